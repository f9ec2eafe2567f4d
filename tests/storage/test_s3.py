"""What is special to S3. The plain web server stands in where a test must script the answers."""

import json
import os
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.storage.web import MB, noise
from wdsload.errors import DeniedError, NotFoundError, StorageError, UsageError
from wdsload.storage import Storage, expand

URL = "s3://bucket/a.tar"
KEYS = {"key": "testkey", "secret": "testsecret"}


@pytest.fixture
def aws(web, tmp_path, monkeypatch):
    """A home with no AWS settings. Returns the options that reach the stand-in."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    web.put("bucket/a.tar", b"0123456789")
    return {"endpoint_url": web.url, "region": "us-east-1", "backoff": 0.002}


def save_key(tmp_path, key, profile="default"):
    text = f"[{profile}]\naws_access_key_id={key}\naws_secret_access_key=s\n"
    (tmp_path / "credentials").write_text(text, encoding="utf-8")


def refusal(status, code, **headers):
    return status, headers, f"<Error><Code>{code}</Code><Message>m</Message></Error>".encode()


def signature(web):
    _, path, headers = web.requests[-1]
    in_url = parse_qs(urlsplit(path).query).get("X-Amz-Credential")
    return f"Credential={in_url[0]}" if in_url else headers.get("Authorization")


@pytest.mark.parametrize("call", [lambda s: s.read(URL, 0, 10), lambda s: range(s.size(URL))])
def test_expired_credentials_are_looked_up_again(web, aws, tmp_path, call):
    save_key(tmp_path, "OLD")
    storage = Storage(aws)
    storage.read(URL, 0, 1)
    save_key(tmp_path, "NEW")
    web.intercept = lambda request: "=OLD/" in signature(web) and refusal(400, "ExpiredToken")
    assert len(call(storage)) == 10
    assert "=NEW/" in signature(web)


def test_credentials_that_stay_expired(web, aws):
    web.intercept = lambda request: refusal(400, "ExpiredToken")
    with pytest.raises(StorageError, match=f"{URL} after 3 attempts: the credentials have expired"):
        Storage(aws | KEYS).read_all(URL)


def test_profiles(web, aws, tmp_path):
    save_key(tmp_path, "WORK", profile="work")
    Storage(aws | {"profile": "work"}).read_all(URL)
    assert "=WORK/" in signature(web)
    with pytest.raises(StorageError, match=r"profile \(none\) could not be found"):
        Storage(aws | {"profile": "none"}).read_all(URL)


def test_a_credential_process(web, aws, tmp_path):
    keys = json.dumps({"Version": 1, "AccessKeyId": "MADE", "SecretAccessKey": "s"})
    (tmp_path / "keys.py").write_text(f"print({keys!r})", encoding="utf-8")
    config = f'[default]\ncredential_process="{sys.executable}" "{tmp_path / "keys.py"}"\n'
    (tmp_path / "config").write_text(config, encoding="utf-8")
    Storage(aws).read_all(URL)
    assert "=MADE/" in signature(web)


def test_an_assumed_role(web, aws, moto, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", moto.bucket.endpoint)
    save_key(tmp_path, "BASE", profile="base")
    role = "role_arn=arn:aws:iam::123456789012:role/reader"
    config = f"[default]\n{role}\nsource_profile=base\nregion=us-east-1\n"
    (tmp_path / "config").write_text(config, encoding="utf-8")
    Storage(aws).read_all(URL)
    assert "Credential=ASIA" in signature(web)


def test_no_credentials_and_anonymous_access(web, aws):
    with pytest.raises(StorageError, match=f"{URL}.*anon=True"):
        Storage(aws).read_all(URL)
    assert Storage(aws | {"anon": True}).read(URL, 1, 3) == b"12"
    assert signature(web) is None


def test_a_bucket_in_another_region(web, aws):
    moved = refusal(301, "PermanentRedirect", **{"x-amz-bucket-region": "eu-west-1"})
    web.intercept = lambda request: "/eu-west-1/" not in signature(web) and moved
    storage = Storage(aws | KEYS)
    assert [storage.read(URL, n, n + 1) for n in range(3)] == [b"0", b"1", b"2"]
    assert len(web.requests) == 5  # the first request, and the one signed URL, were refused


def test_requester_pays(web, aws):
    Storage(aws | KEYS | {"requester_pays": True}).read_all(URL)
    assert web.requests[-1][2]["x-amz-request-payer"] == "requester"


def test_an_endpoint_that_is_a_web_site(web, aws):
    web.intercept = lambda request: (
        200,
        {"Content-Type": "text/html"},
        b"<!doctype html><p>Welcome",
    )
    with pytest.raises(StorageError, match=r"s3://bucket/d/.*endpoint"):
        Storage(aws | KEYS).list("s3://bucket/d")


def test_keys_do_not_belong_in_the_url(aws):
    with pytest.raises(UsageError, match=r"^s3://bucket/a holds a login"):
        Storage(aws).read_all("s3://key:SECRET@bucket/a")


def test_a_wrong_secret(new_place):
    place = new_place("minio")  # moto takes any secret
    with pytest.raises(DeniedError, match="SignatureDoesNotMatch"):
        place.storage(secret="wrong").size(place.put("a", b"x"))


def test_a_missing_bucket(s3):
    with pytest.raises(NotFoundError, match="The bucket of s3://other/d/ does not exist"):
        s3.storage().list("s3://other/d")


def test_more_than_a_thousand_objects(s3):
    client, prefix = s3.bucket.s3_client(), s3.url.rpartition("/")[2]
    names = [f"{n:04}.tar" for n in range(1003)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: client.put_object(Bucket="bucket", Key=f"{prefix}/{n}"), names))
    assert expand(f"{s3.url}/*.tar", s3.storage()) == [f"{s3.url}/{name}" for name in names]


def open_uploads(place):
    uploads = place.bucket.s3_client().list_multipart_uploads(Bucket="bucket").get("Uploads", [])
    return [upload for upload in uploads if upload["Key"].split("/")[0] in place.url]


def test_a_failed_upload_is_aborted(s3):
    with pytest.raises(ZeroDivisionError), s3.storage().create(f"{s3.url}/a") as writer:
        writer.write(bytes(9 * MB))
        assert len(open_uploads(s3)) == 1
        raise ZeroDivisionError
    assert open_uploads(s3) == []


def test_an_upload_survives_lost_replies(s3):
    data, url = noise(8 * MB), f"{s3.url}/a"
    s3.proxy.configure(script=["", "reset", "503", "", "reset"])  # begin, one part, complete
    with s3.storage().create(url) as writer:
        writer.write(data)
    assert s3.storage().read_all(url) == data


def test_an_upload_holds_a_few_parts_at_a_time(moto):
    storage, url, piece = moto.storage(), f"{moto.url}/a", bytes(MB)
    storage.list(moto.url)
    moto.proxy.configure(latency=0.1)
    tracemalloc.start()
    with storage.create(url) as writer:
        for _ in range(96):
            writer.write(piece)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert storage.size(url) == 96 * MB
    assert peak < 64 * MB
    storage.delete(url)


def test_a_directory_bucket_is_listed_only_by_prefixes_that_end_in_a_slash(web):
    def express(request):
        query = parse_qs(urlsplit(request.path).query, keep_blank_values=True)
        if "session" in query:
            keys = "<AccessKeyId>k</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"
            rest = "<SessionToken>t</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration>"
            session = f"<Credentials>{keys}{rest}</Credentials>"
            return 200, {}, f"<CreateSessionResult>{session}</CreateSessionResult>".encode()
        if query["prefix"] != ["d/"]:
            return 400, {}, b"<Error><Code>InvalidRequest</Code></Error>"
        names = ("train-1", "val-0", "train-0")  # in no order
        items = "".join(f"<Contents><Key>d/{n}.tar</Key><Size>1</Size></Contents>" for n in names)
        return 200, {}, f"<ListBucketResult>{items}</ListBucketResult>".encode()

    web.intercept = express
    storage = Storage({"endpoint_url": web.url, "key": "k", "secret": "s", "region": "us-west-2"})
    folder = "s3://data--usw2-az1--x-s3/d"
    assert expand(f"{folder}/train-*.tar", storage) == [f"{folder}/train-{n}.tar" for n in (0, 1)]
    assert len(storage.list(folder)) == 3


@pytest.mark.parametrize("accepted", [True, False])
def test_later_reads_share_a_signed_url_where_the_bucket_allows_it(web, accepted):
    url, refuse = "s3://bucket/a", [not accepted]
    web.put("bucket/a", b"0123456789")
    web.intercept = lambda request: "Signature" in request.path and refuse[0] and (403, {}, b"")
    storage = Storage({"endpoint_url": web.url, "key": "k", "secret": "s", "region": "us-east-1"})

    def signed_urls_in_four_reads():
        web.requests.clear()
        assert [storage.read(url, n, n + 1) for n in range(4)] == [b"0", b"1", b"2", b"3"]
        return [path for _, path, _ in web.requests if "X-Amz-Signature" in path]

    assert len(signed_urls_in_four_reads()) == (3 if accepted else 1)
    refuse[0] = True  # as when signatures expire
    assert len(signed_urls_in_four_reads()) == (4 if accepted else 0)
    refuse[0] = False
    assert len(signed_urls_in_four_reads()) == (4 if accepted else 0)
