import pytest

from tests.precompute.data import source
from tests.storage.conftest import new_place  # noqa: F401


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return source(tmp_path_factory.mktemp("source"))
