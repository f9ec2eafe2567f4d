import pytest

from tests.codecs.files import Store
from wdsload.codecs.failures import warn_once


@pytest.fixture
def store(tmp_path):
    warn_once.cache_clear()
    return Store(tmp_path)
