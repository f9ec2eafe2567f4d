import base64
import logging
import shutil
import ssl
import subprocess
import threading
import traceback
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.storage.web import MB, WebServer, closed_endpoint, noise
from tools.proxy import Proxy
from tools.relay import FAULTS
from wdsload.errors import DamageError, DeniedError, NotFoundError, StorageError, UsageError
from wdsload.storage import RejectedError, Storage, UnreachableError, spool

DATA = noise(9 * MB)
QUICK = {"backoff": 0.002, "timeout": 0.5}


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("lengths", [True, False])
@pytest.mark.parametrize("size", [0, 1000, 9 * MB])
def test_right_data_from_any_kind_of_server(web, ranges, lengths, size):
    web.ranges, web.lengths = ranges, lengths
    storage, url, data = Storage(), web.put("a.tar", DATA[:size]), DATA[:size]
    assert b"".join(storage.stream(url)) == storage.read_all(url) == data
    assert storage.size(url) == size
    for start, stop in ((0, size // 3), (size // 2, size)):
        assert storage.read(url, start, stop, size=size) == data[start:stop]
    with pytest.raises(DamageError, match=f"ends at byte {size}"):
        storage.read(url, size + 5, size + 9)


def test_a_server_that_ignores_range_is_read_once_in_bounded_memory(web, caplog):
    web.ranges = False
    data = DATA * 4
    storage, url, step = Storage(), web.put("a.tar", data), MB // 4
    tracemalloc.start()
    with ThreadPoolExecutor(3) as pool:
        starts = range(len(data) - step, -1, -step)
        assert all(pool.map(lambda n: storage.read(url, n, n + step) == data[n : n + step], starts))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(data) / 2
    assert len(web.requests) <= 4  # each thread may find out for itself
    assert caplog.text.count("ignores Range") == 1


def test_whole_copies_are_bounded(web, monkeypatch):
    monkeypatch.setattr(spool, "MAX_FILES", 2)
    web.ranges = False
    storage, (a, b, c) = Storage(), (web.put(name, name.encode() * 9) for name in "abc")
    assert [storage.read(url, 1, 2) for url in (a, b, a, c)] == [b"a", b"b", b"a", b"c"]
    web.requests.clear()
    assert [storage.read(url, 1, 2) for url in (a, c, b)] == [b"a", b"c", b"b"]
    assert {path for _, path, _ in web.requests} == {"/b"}


@pytest.mark.parametrize("ranges", [True, False])
def test_a_stream_survives_every_fault(web, ranges):
    web.ranges = ranges
    web.put("a.tar", DATA)
    with Proxy(web.url, script=[step for fault in FAULTS for step in (fault, fault)]) as proxy:
        assert b"".join(Storage(QUICK).stream(f"{proxy.endpoint}/a.tar")) == DATA
        assert proxy.counters()["faults"] == dict.fromkeys(FAULTS, 2)


def test_a_short_body_is_resumed_not_repeated(web):
    web.put("a.tar", DATA)
    with Proxy(web.url, script=["short"] * 4) as proxy:
        storage = Storage({"retries": 1, **QUICK})
        assert storage.read(f"{proxy.endpoint}/a.tar", 9, MB) == DATA[9:MB]
        assert proxy.bytes_sent() == MB - 9


def test_a_change_between_the_halves_of_a_read_is_an_error(web):
    def replace_after_a_half(request):
        if len(web.requests) == 1:
            return 206, {"ETag": "old", "Content-Range": f"bytes 0-4/{len(DATA)}"}, b"12345"

    web.intercept = replace_after_a_half
    with pytest.raises(StorageError, match="changed"):
        Storage().read(web.put("a.tar", DATA), 0, 10)


def test_another_range_than_was_asked_for_is_an_error(web):
    web.intercept = lambda request: (206, {"Content-Range": "bytes 0-4/100"}, b"12345")
    with pytest.raises(StorageError, match="another range"):
        Storage().read(f"{web.url}/a.tar", 5, 10)


class NeverCancelled(threading.Event):
    """Notes each pause instead of sitting it out."""

    def __init__(self):
        super().__init__()
        self.pauses = []
        self.wait = self.pauses.append


def test_pauses_double_and_spent_retries_raise(web):
    cancel = NeverCancelled()
    web.intercept = lambda request: (503, {}, b"")
    with pytest.raises(StorageError, match=f"{web.url}/a after 13 attempts: HTTP 503"):
        Storage().read(f"{web.url}/a", 0, 1, cancel=cancel)
    longest = [min(0.1 * 2**n, 20) for n in range(12)]
    assert all(
        most / 2 <= pause <= most for pause, most in zip(cancel.pauses, longest, strict=True)
    )
    assert len(set(cancel.pauses[-4:])) == 4


def test_retry_after_is_honoured(web):
    cancel = NeverCancelled()
    web.intercept = lambda request: len(web.requests) == 1 and (429, {"Retry-After": 7}, b"")
    assert Storage().read(web.put("a", b"xy"), 0, 1, cancel=cancel) == b"x"
    assert cancel.pauses == [7]


def test_cancelling_ends_the_retries(web):
    cancel = threading.Event()
    web.intercept = lambda request: cancel.set() or (503, {"Retry-After": 60}, b"")
    with pytest.raises(StorageError, match="cancelled"):
        Storage().read(f"{web.url}/a", 0, 1, cancel=cancel)
    assert len(web.requests) == 1


def test_a_server_that_once_answered_gets_every_retry(web):
    storage = Storage({"retries": 5, **QUICK})
    web.put("a", b"xy")
    with Proxy(web.url) as proxy:
        storage.read(f"{proxy.endpoint}/a", 0, 1)
    with pytest.raises(StorageError, match="after 6 attempts"):
        storage.read(f"{proxy.endpoint}/a", 0, 1)


def test_closing_a_stream_ends_its_threads_and_its_requests(web):
    chunks = Storage().stream(web.put("a.tar", DATA * 6))
    next(chunks)
    chunks.close()
    assert not [t for t in threading.enumerate() if t.name.startswith("wdsload-fetch")]
    assert web.bytes_sent <= 18 * MB


def test_connections_are_reused(web):
    ports = set()
    web.intercept = lambda request: ports.add(request.client_address[1])
    storage, url = Storage(), web.put("a.tar", DATA)
    for start in range(5):
        storage.size(url)
        storage.read(url, start, MB)
    assert len(ports) == 1


def test_headers_follow_a_redirect_only_within_the_server(web):
    with WebServer() as other:
        hops = {"/a": "/b", "/b": other.put("c", b"0123456789")}
        web.intercept = lambda request: (302, {"Location": hops[request.path]}, b"moved")
        storage = Storage({"headers": {"Authorization": "Bearer t", "X-Key": "k"}})
        assert storage.read(f"{web.url}/a", 2, 5) == b"234"
    assert [headers["Authorization"] for *_, headers in web.requests] == ["Bearer t"] * 2
    assert not {"Authorization", "X-Key"} & set(other.requests[0][2])


@pytest.mark.parametrize("location", ["/a", "file:///a"])
def test_redirects_that_lead_nowhere(web, location):
    web.intercept = lambda request: (302, {"Location": location}, b"")
    with pytest.raises(StorageError, match="lead nowhere"):
        Storage().read_all(f"{web.url}/a")


def test_a_login_in_the_url(web):
    assert Storage().read_all(web.put("a", b"x").replace("//", "//me:p%40ss@")) == b"x"
    assert web.requests[0][2]["authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()


@pytest.mark.parametrize("query", ["", "?sig=a%2Fb%3D"])
def test_a_url_that_allows_only_get(web, query):
    web.intercept = lambda request: request.command != "GET" and (403, {}, b"")
    assert Storage().size(web.put("a", b"xyz") + query) == 3
    assert web.requests[-1][1] == f"/a{query}"


def test_proxies_from_the_options_and_the_environment(web, monkeypatch):
    url = closed_endpoint() + "/a"
    web.put("a", b"proxied")
    assert Storage({"proxy": web.url}).read_all(url) == b"proxied"
    monkeypatch.setenv("http_proxy", web.url)
    monkeypatch.setenv("no_proxy", "other")
    assert Storage().read_all(url) == b"proxied"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(StorageError, match="after 3 attempts"):
        Storage(QUICK).read_all(url)


@pytest.mark.skipif(not shutil.which("openssl"), reason="no openssl")
def test_certificates_are_checked(tmp_path):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert -config config"
    (tmp_path / "config").write_text("[req]\ndistinguished_name = req\n", "ascii")
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with WebServer(tls) as web:
        url = web.put("a", DATA)
        assert Storage({"verify": tmp_path / "cert"}).read(url, 1, MB) == DATA[1:MB]
        with pytest.raises(StorageError, match="certificate"):
            Storage(QUICK).read_all(url)


@pytest.mark.parametrize(
    ("status", "kind"),
    [(403, DeniedError), (404, NotFoundError), (418, StorageError), (503, StorageError), (0, None)],
)
def test_errors_and_logs_name_the_url_without_its_secrets(web, caplog, status, kind):
    caplog.set_level(logging.DEBUG)
    web.intercept = lambda request: (status, {}, request.path.encode())
    plain = f"{web.url if status else closed_endpoint()}/a.tar"
    url = plain.replace("//", "//me:SECRET@") + "?token=SECRET"
    with pytest.raises(kind or StorageError, match=plain) as caught:
        Storage({"retries": 6, **QUICK}).read(url, 0, 1)
    assert len(web.requests) == {503: 7, 0: 0}.get(status, 1)
    assert caplog.text
    assert "SECRET" not in caplog.text + "".join(traceback.format_exception(caught.value))


def test_misuse(web):
    with pytest.raises(UsageError, match="read-only"), Storage().create(f"{web.url}/a"):
        pass
    with pytest.raises(UsageError, match="not a valid URL"):
        Storage().read_all("http://127.0.0.1:port/a")


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        ({"RateLimit": '"api";r=9;t=5, "resolvers";r=0;t=250'}, 251, 251),
        ({"RateLimit": '"resolvers";r=7;t=250', "Retry-After": 3}, 3, 3),
        ({"Retry-After": "Fri, 31 Dec 2100 23:59:59 GMT"}, 600, 600),
        ({"Retry-After": "soon"}, 0.05, 0.1),
    ],
)
def test_a_pause_that_the_server_asks_for_is_kept_and_logged(web, caplog, headers, least, most):
    cancel = NeverCancelled()
    web.intercept = lambda request: len(web.requests) == 1 and (429, headers, b"")
    assert Storage().read(web.put("a", b"xy"), 0, 1, cancel=cancel) == b"x"
    assert least <= cancel.pauses[0] <= most
    assert (f"Waiting {most} s" in caplog.text) == (most >= 1)


@pytest.mark.parametrize("signed_for_one_range", [False, True])
def test_a_signed_redirect_is_reused_until_it_expires(web, signed_for_one_range):
    signatures = {}

    def sign(request):
        signature = str(len(web.requests))
        signatures[signature] = request.headers["Range"] if signed_for_one_range else None
        return 302, {"Location": f"{cdn.url}/a?{signature}"}, b""

    def check(request):
        allowed = signatures.get(request.path.partition("?")[2], "expired")
        return allowed not in (None, request.headers["Range"]) and (403, {}, b"")

    with WebServer() as cdn:
        cdn.put("a", DATA)
        web.intercept, cdn.intercept = sign, check
        storage = Storage({"headers": {"Authorization": "Bearer t"}})
        for resolved in (1, 2):
            for start in range(5):
                assert storage.read(f"{web.url}/a", start, 99) == DATA[start:99]
            assert len(web.requests) == resolved + signed_for_one_range
            signatures.clear()
        assert not [headers for *_, headers in cdn.requests if "Authorization" in headers]
        web.intercept = lambda request: None  # it now serves the file itself
        web.put("a", DATA)
        assert storage.read(f"{web.url}/a", 5, 99) == DATA[5:99]


def test_a_refusal_is_told_from_an_outage(web):
    for status, kind in ((400, RejectedError), (405, RejectedError), (503, UnreachableError)):
        web.intercept = lambda request, status=status: (status, {}, b"")
        with pytest.raises(kind):
            Storage(QUICK | {"retries": 1}).read_all(f"{web.url}/a")
