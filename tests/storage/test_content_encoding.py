import gzip

import pytest

import wdsload
from tests.storage.test_training import COUNT, write
from tests.storage.web import Handler, noise
from wdsload.errors import DamageError
from wdsload.storage import Storage, content_encoding

DATA = noise(1000) * 300
PACKED = gzip.compress(DATA)


@pytest.fixture
def labelled(web):
    """It serves what it holds, by ranges too, and calls all of it gzip, as a bucket would."""

    def label(request):
        status, headers, body = Handler.file(request)
        return status, headers | ({"Content-Encoding": "gzip"} if status < 300 else {}), body

    web.intercept = label
    return web


def check_inflated(storage, url):
    assert storage.read_all(url) == DATA
    for start in (len(DATA) - 10, 5):
        assert storage.read(url, start, start + 9, size=len(DATA)) == DATA[start : start + 9]
    assert b"".join(storage.stream(url, size=len(DATA))) == DATA


@pytest.mark.parametrize("cached", [False, True])
def test_on_a_web_server(labelled, tmp_path, cached):
    check_inflated(Storage(None, tmp_path if cached else None), labelled.put("a", PACKED))


def test_on_s3(s3):
    key = s3.url.split("/", 3)[3] + "/a"
    s3.bucket.s3_client().put_object(Bucket="bucket", Key=key, Body=PACKED, ContentEncoding="gzip")
    check_inflated(s3.storage(), f"{s3.url}/a")


def test_on_azure(new_place):
    from azure.storage.blob import BlobClient, ContentSettings

    place = new_place("azurite")
    address = place.bucket.options["connection_string"], "bucket", place.url.split("/")[3] + "/a"
    with BlobClient.from_connection_string(*address) as blob:
        blob.upload_blob(PACKED, content_settings=ContentSettings(content_encoding="gzip"))
    check_inflated(place.storage(), f"{place.url}/a")


def test_a_whole_dataset_uploaded_so(labelled, tmp_path):
    write(tmp_path / "data")
    for path in (tmp_path / "data").rglob("*"):
        if path.is_file():
            labelled.put(path.relative_to(tmp_path).as_posix(), gzip.compress(path.read_bytes(), 1))
    dataset = wdsload.Dataset(f"{labelled.url}/data")
    assert len(dataset) == COUNT
    assert [s["bin"] for s in dataset] == [s["bin"] for s in wdsload.Dataset(tmp_path / "data")]


def test_a_compressed_shard_and_a_false_label_are_left_as_they_are(labelled):
    url = labelled.put("a.tar.gz", PACKED)
    assert b"".join(Storage().stream(url)) == Storage().read_all(url) == PACKED
    assert Storage().read_all(labelled.put("a.json", b"{}")) == b"{}"


def test_damage_and_the_limit(labelled, monkeypatch):
    with pytest.raises(DamageError, match="does not inflate"):
        Storage().read_all(labelled.put("a.json", PACKED[:-20]))
    monkeypatch.setattr(content_encoding, "MAX_SMALL_OBJECT", len(DATA) - 1)
    with pytest.raises(DamageError, match="inflates to more than"):
        Storage().read_all(labelled.put("a.json", PACKED))
