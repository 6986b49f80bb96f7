import os

import pytest

from tests.environments.stacks import Installation
from tests.support import needs


@pytest.fixture
def stack(tmp_path, tmp_path_factory):
    """Gives a Installation by name. Builds are shared among tests, and among xdist's workers."""
    if not needs.unshare_command():
        pytest.skip("needs private mount namespaces")
    base = tmp_path_factory.getbasetemp()
    builds = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "builds"
    builds.mkdir(exist_ok=True)
    return lambda name="current": Installation(tmp_path, name, builds)
