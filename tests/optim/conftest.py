import importlib.util

import pytest

from tests.support import needs


def pytest_collection_modifyitems(items):
    for item in items:
        if "tests/optim/" in item.nodeid:
            item.add_marker(needs.compiler)


@pytest.fixture(scope="package", autouse=True)
def own_cache(tmp_path_factory):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("optim-cache")))
        yield
