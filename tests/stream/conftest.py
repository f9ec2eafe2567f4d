import pytest

from tests.stream.data import photo, with_counts_only, without_index, write


@pytest.fixture(scope="session")
def hundred(tmp_path_factory):
    return write(tmp_path_factory.mktemp("hundred"), 100, shard_samples=23)


@pytest.fixture(scope="session")
def unindexed(hundred, tmp_path_factory):
    return without_index(hundred, tmp_path_factory.mktemp("unindexed") / "data")


@pytest.fixture(scope="session")
def counted(hundred, tmp_path_factory):
    return with_counts_only(hundred, tmp_path_factory.mktemp("counted") / "data")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write(tmp_path_factory.mktemp("photos"), 22, shard_samples=9, sample=photo)


@pytest.fixture
def reads(monkeypatch):
    """(url, start, stop) of each read of a shard."""
    from wdsload.storage.local import LocalFiles

    log, opened = [], LocalFiles.opened

    def logged(self, url, ranges, size):
        if url.endswith(".tar"):
            log.extend((url, *each) for each in ranges)
        return opened(self, url, ranges, size)

    monkeypatch.setattr(LocalFiles, "opened", logged)
    return log
