"""http:// and https://, on urllib3."""

import logging
import os
import threading
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import urllib3

from wdsload.errors import DeniedError, NotFoundError, UsageError
from wdsload.storage import backend
from wdsload.storage.backend import Entry, RejectedError, Reply, Upload, Version
from wdsload.storage.content_encoding import is_gzip
from wdsload.storage.retry import RETRYABLE_STATUSES, RetryPolicy, TransientError
from wdsload.storage.urls import is_http, origin, redact, scrub

_MAX_REDIRECTS = 10
_REDIRECTS_KEPT = 4096
_UNREACHABLE = (
    urllib3.exceptions.ConnectTimeoutError,  # refusals and unknown names too
    urllib3.exceptions.SSLError,
    urllib3.exceptions.ProxyError,
)
_requesting = threading.local()


def _scrub_log(record: logging.LogRecord) -> bool:
    if getattr(_requesting, "now", False):
        record.msg, record.args = scrub(record.getMessage()), ()
    return True


# urllib3 logs each request with its query, which holds the signature of a signed URL.
for _name in ("urllib3.connectionpool", "urllib3.connection"):
    logging.getLogger(_name).addFilter(_scrub_log)


class Http:
    def __init__(self, options: Mapping[str, Any], policy: RetryPolicy) -> None:
        self.policy = policy
        self._options = options
        self._managers: dict[str | None, urllib3.PoolManager] = {}
        self._proxies: dict[tuple[str, str], str | None] = {}
        self._redirects: dict[str, str] = {}  # where a URL last led, if to another server

    def get(self, url: str, start: int, stop: int | None, pinned: Version | None = None) -> Reply:
        wanted = backend.range_header(start, stop)
        headers = {"Range": wanted} if wanted else {}
        # A first read asks the server itself, which alone knows what the URL leads to now.
        response = self._get_again(url, headers) if pinned else self._request("GET", url, headers)
        try:
            if response.status == 416 and wanted:  # the object ends before `start`
                _close(response)
                reply = self.get(url, 0, None)
                reply.close()
                total = response.headers.get("Content-Range", "").rpartition("/")[2]
                size = int(total) if total.isdecimal() else reply.version.size
                return backend.empty_reply(reply.version._replace(size=size))
            if response.status in (401, 403) and self._headers_for(url) != self._options.get(
                "headers", {}
            ):
                raise DeniedError(
                    f"Access to {redact(url)} was refused (HTTP {response.status}). The headers "
                    "were not sent, since the source does not name that server. If you trust it, "
                    f"add the storage option headers_for={origin(url)!r}."
                )
            _check_status(url, response)
            size = _length(response)
            if response.status == 206:
                header = response.headers.get("Content-Range", "")
                size = backend.size_in_content_range(url, header, start)
        except BaseException:
            _close(response)
            raise

        def read(count: int) -> bytes:
            try:
                return response.read(count, decode_content=False)
            except (urllib3.exceptions.HTTPError, OSError) as error:
                raise TransientError(scrub(str(error))) from None

        whole = response.status == 200
        return Reply(_version(size, response), whole, read, lambda: _close(response))

    def stat(self, url: str) -> Version:
        if "?" not in url:  # a signature is good for GET only
            response = self._request("HEAD", url, {})
            _close(response)
            if response.status == 200 and _tag(response) and _length(response):
                return _version(_length(response), response)
        reply = self.get(url, 0, 1)
        try:
            reply.read(1)  # frees the connection for the next request
        finally:
            reply.close()
        return reply.version

    def list(self, folder: str, starts_with: str, recursive: bool) -> list[Entry]:
        return []

    def upload(self, url: str) -> Upload:
        raise _read_only(url)

    def put_if(self, url: str, data: bytes, tag: str | None) -> bool:
        raise _read_only(url)

    def delete(self, url: str) -> None:
        raise _read_only(url)

    def _get_again(self, url: str, headers: dict[str, str]) -> urllib3.BaseHTTPResponse:
        """Goes straight to where the URL led before. The Hub limits the requests to itself."""
        if not (address := self._redirects.get(url)):
            return self._request("GET", url, headers)
        response = self._request("GET", url, headers, address)
        if response.status in (200, 206, 416):
            return response
        # The signature has expired, or was made for one range. So get one without naming a range.
        _close(response)
        response = self._request("GET", url, headers, range_only_elsewhere=True)
        if response.status == 200 and headers and url not in self._redirects:
            _close(response)  # the server no longer redirects
            return self._request("GET", url, headers)
        return response

    def _request(
        self,
        method: str,
        url: str,
        headers: dict[str, str],
        address: str | None = None,
        range_only_elsewhere: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        """Follows redirects. The user's headers go only to the server that the user named."""
        address, private = address or url, self._headers_for(url)
        _requesting.now = True
        try:
            if login := _login(url):
                private = urllib3.make_headers(basic_auth=login) | private
            if not range_only_elsewhere:
                private |= headers
            for _ in range(_MAX_REDIRECTS + 1):
                named = _same_server(url, address)
                response = self._manager(address).urlopen(
                    method,
                    _without_login(address),
                    headers=(private if named else headers) | {"Accept-Encoding": "identity"},
                    redirect=False,
                    preload_content=False,
                    decode_content=False,
                )
                if not (location := response.get_redirect_location()):
                    if method == "GET":
                        useful = not named and response.status in (200, 206, 416)
                        self._keep_redirect(url, address if useful else None)
                    return response
                _close(response)
                address = urljoin(address, location)
                if not is_http(address):
                    break
        except ValueError:
            raise UsageError(f"{redact(url)} is not a valid URL. Check host and port.") from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            self._keep_redirect(url, None)
            advice = backend.CHECK_ADDRESS if isinstance(error, _UNREACHABLE) else ""
            raise TransientError(scrub(str(error)), advice=advice) from None
        finally:
            _requesting.now = False
        raise RejectedError(f"The redirects from {redact(url)} lead nowhere. Check the URL.")

    def _headers_for(self, url: str) -> dict[str, str]:
        """A server that only an index or a view names gets none."""
        named = self.policy.servers.named
        if named is not None:
            servers = [*named, *self._options.get("headers_for", ())]
            if not any(_same_server(server, url) for server in servers):
                return {}
        return dict(self._options.get("headers", {}))

    def _keep_redirect(self, url: str, address: str | None) -> None:
        if address is None:
            self._redirects.pop(url, None)
            return
        if len(self._redirects) >= _REDIRECTS_KEPT:
            self._redirects.clear()
        self._redirects[url] = address

    def _manager(self, url: str) -> urllib3.PoolManager:
        server = urlsplit(_without_login(url))[:2]
        if server not in self._proxies:
            self._proxies[server] = self._options.get("proxy") or _system_proxy(*server)
        proxy = self._proxies[server]
        if proxy not in self._managers:
            self._managers.setdefault(proxy, self._new_manager(proxy))
        return self._managers[proxy]

    def _new_manager(self, proxy: str | None) -> urllib3.PoolManager:
        verify = self._options.get("verify", os.environ.get("REQUESTS_CA_BUNDLE") or True)
        timeout = urllib3.Timeout(connect=self.policy.connect_timeout, read=self.policy.timeout)
        settings: dict[str, Any] = {
            "maxsize": backend.CONNECTIONS,
            "retries": False,
            "timeout": timeout,
            "cert_reqs": "CERT_REQUIRED" if verify else "CERT_NONE",
            "ca_certs": verify if isinstance(verify, str) else None,
        }
        if not proxy:
            return urllib3.PoolManager(**settings)
        headers = urllib3.make_headers(proxy_basic_auth=_login(proxy))
        return urllib3.ProxyManager(_without_login(proxy), proxy_headers=headers, **settings)


def _system_proxy(scheme: str, host: str) -> str | None:
    proxy = urllib.request.getproxies().get(scheme)
    if not proxy or urllib.request.proxy_bypass(host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _login(url: str) -> str | None:
    parts = urlsplit(url)
    return unquote(f"{parts.username}:{parts.password or ''}") if parts.username else None


def _without_login(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _same_server(named: str, address: str) -> bool:
    first, second = urlsplit(named), urlsplit(address)
    same_place = (first.hostname, first.port) == (second.hostname, second.port)
    return same_place and second.scheme in (first.scheme, "https")


def _check_status(url: str, response: urllib3.BaseHTTPResponse) -> None:
    status = response.status
    if status in (200, 206):
        return
    if status in RETRYABLE_STATUSES:
        raise TransientError(f"HTTP {status}", headers=response.headers)
    if status in (404, 410):
        raise NotFoundError(f"{redact(url)} does not exist (HTTP {status}). Check the URL.")
    if status in (401, 403, 407):
        raise DeniedError(
            f"Access to {redact(url)} was refused (HTTP {status}). Check the URL and the "
            "credentials; a signed URL may have expired."
        )
    raise RejectedError(f"The server of {redact(url)} answered HTTP {status}. Check the URL.")


def _length(response: urllib3.BaseHTTPResponse) -> int | None:
    text = response.headers.get("Content-Length", "")
    return int(text) if text.isdecimal() else None


def _version(size: int | None, response: urllib3.BaseHTTPResponse) -> Version:
    return Version(size, _tag(response), is_gzip(response.headers.get("Content-Encoding")))


def _tag(response: urllib3.BaseHTTPResponse) -> str:
    headers = response.headers
    return headers.get("ETag", "").removeprefix("W/") or headers.get("Last-Modified", "")


def _close(response: urllib3.BaseHTTPResponse) -> None:
    if response.length_remaining == 0:
        response.drain_conn()  # keeps the connection
    response.close()
    response.release_conn()


def _read_only(url: str) -> UsageError:
    return UsageError(f"Cannot write to {redact(url)}: HTTP is read-only. Use a folder or bucket.")
