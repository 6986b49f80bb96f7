import pytest

from tests.cluster.network import Cluster


@pytest.fixture
def cluster(tmp_path):
    made = []
    yield lambda size: made.append(Cluster(tmp_path, size)) or made[-1]
    for each in made:
        each.close()
