"""s3://, on botocore."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import botocore.session
import urllib3
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError

from wdsload.errors import DeniedError, NotFoundError, StorageError, UsageError
from wdsload.storage import backend
from wdsload.storage.backend import Entry, RejectedError, Reply, Upload, Version
from wdsload.storage.content_encoding import is_gzip
from wdsload.storage.http import Http
from wdsload.storage.multipart import MultipartUpload
from wdsload.storage.retry import RETRYABLE_STATUSES, RetryPolicy, TransientError
from wdsload.storage.urls import origin, redact, scrub

_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired", "RequestExpired"}
_RETRYABLE_CODES = {
    "RequestTimeout",
    "SlowDown",
    "InternalError",
    "IncompleteBody",
    "OperationAborted",
}
_SIGNED_URLS_KEPT = 4096
_DIRECTORY_BUCKETS = ("--x-s3", "--xa-s3")
_NO_CREDENTIALS = (
    exceptions.NoCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.TokenRetrievalError,
    exceptions.SSOError,
)
_LOG_IN = (
    "Log in (aws configure, or aws sso login), or set the storage option anon=True "
    "for a public bucket."
)


class _S3Rejection(RejectedError):
    """Carries S3's error code."""

    code = ""


class S3:
    def __init__(self, options: Mapping[str, Any], policy: RetryPolicy) -> None:
        if ("key" in options) != ("secret" in options):
            raise UsageError("The storage options 'key' and 'secret' go together. Give both.")
        self.policy = policy
        self._options = options
        self._client: Any = None
        self._lock = threading.Lock()
        bundle = {"verify": path} if (path := os.environ.get("AWS_CA_BUNDLE")) else {}
        self._http = Http(bundle | dict(options), policy)
        self._signed_urls: dict[str, str] = {}
        self._accepts_signed: dict[str, bool] = {}  # for each bucket, as its first answer showed

    def get(self, url: str, start: int, stop: int | None, pinned: Version | None = None) -> Reply:
        # The first read of an object goes through botocore, which explains its errors best.
        is_plain = pinned and not self._options.get("requester_pays")
        if is_plain and (reply := self._get_presigned(url, start, stop)):
            return reply
        wanted = backend.range_header(start, stop)
        try:
            answer = self.call("get_object", url, **({"Range": wanted} if wanted else {}))
        except _S3Rejection as refusal:
            if refusal.code != "InvalidRange":
                raise
            return backend.empty_reply(self._head(url))
        body, size = answer["Body"], answer.get("ContentLength")
        if ranged := answer.get("ContentRange"):
            size = backend.size_in_content_range(url, ranged, start)

        def read(count: int) -> bytes:
            try:
                return body.read(count)  # type: ignore[no-any-return]
            except (exceptions.BotoCoreError, urllib3.exceptions.HTTPError, OSError) as error:
                raise TransientError(scrub(str(error))) from None

        return Reply(_version(size, answer), not ranged, read, body.close)

    def stat(self, url: str) -> Version:
        try:
            return self._head(url)
        except (_S3Rejection, DeniedError):  # only the reply to a GET says why
            reply = self.get(url, 0, 1)
            reply.close()
            return reply.version

    def list(self, folder: str, starts_with: str, recursive: bool) -> list[Entry]:
        bucket, prefix = _split(folder)
        if bucket.endswith(_DIRECTORY_BUCKETS):  # they take only prefixes that end in a slash
            starts_with = ""
        request = {"Prefix": prefix + starts_with} | ({} if recursive else {"Delimiter": "/"})
        entries: list[Entry] = []
        while True:
            page = self.policy.run(folder, lambda: self.call("list_objects_v2", folder, **request))
            entries += (
                Entry(folder + item["Key"][len(prefix) :], item["Size"])
                for item in page.get("Contents", [])
                if not item["Key"].endswith("/")  # consoles make these to show a folder
            )
            if not page.get("IsTruncated"):
                return entries
            request["ContinuationToken"] = page["NextContinuationToken"]

    def upload(self, url: str) -> Upload:
        return MultipartUpload(url, self.call, self.policy)

    def put_if(self, url: str, data: bytes, tag: str | None) -> bool:
        condition = {"IfNoneMatch": "*"} if tag is None else {"IfMatch": tag}
        request = {"Body": data, "ContentMD5": backend.content_md5(data)}
        try:
            self.call("put_object", url, **request, **condition)
        except NotFoundError:
            if tag is None:
                raise
            return False
        except _S3Rejection as refusal:
            if refusal.code in ("PreconditionFailed", "ConditionalRequestConflict"):
                return False
            if refusal.code != "NotImplemented":
                raise
            self.call("put_object", url, **request)  # a look-alike that has no conditional writes
        return True

    def delete(self, url: str) -> None:
        self.call("delete_object", url)

    def call(self, operation: str, url: str, **request: Any) -> Any:
        request["Bucket"], key = _split(url)
        if operation != "list_objects_v2":
            if not key:
                raise NotFoundError(f"{redact(url)} is a bucket, not an object. Check the URL.")
            request["Key"] = key
        if self._options.get("requester_pays"):
            request["RequestPayer"] = "requester"
        with self._connection(url) as client:
            return getattr(client, operation)(**request)

    def _get_presigned(self, url: str, start: int, stop: int | None) -> Reply | None:
        """By plain HTTP, with one signature for all the ranges of an object.

        A request through botocore holds the GIL for about 3 ms, several times as long as a plain
        one. None if it was refused: the signature may have expired, or a policy may forbid them.
        """
        bucket = origin(url)
        if not self._accepts_signed.get(bucket, True):
            return None
        if not (address := self._signed_urls.get(url)):
            if len(self._signed_urls) >= _SIGNED_URLS_KEPT:
                self._signed_urls.clear()
            name, key = _split(url)
            with self._connection(url) as client:
                address = client.generate_presigned_url("get_object", {"Bucket": name, "Key": key})
            self._signed_urls[url] = address
        try:
            reply = self._http.get(address, start, stop)
        except (StorageError, TransientError) as error:
            if isinstance(error, TransientError) and self._accepts_signed.get(bucket):
                raise
            self._signed_urls.pop(url, None)
            self._accepts_signed.setdefault(bucket, False)
            return None
        self._accepts_signed[bucket] = True
        return reply

    def _head(self, url: str) -> Version:
        answer = self.call("head_object", url)
        return _version(answer.get("ContentLength"), answer)

    @contextlib.contextmanager
    def _connection(self, url: str) -> Iterator[Any]:
        client = None
        try:
            with self._lock:
                client = self._client = self._client or self._connect()
            yield client
        except exceptions.ClientError as error:
            if error.response.get("Error", {}).get("Code") in _EXPIRED:
                self._forget(client)
                raise TransientError("the credentials have expired", advice="Renew them.") from None
            raise _explain(url, error.response) from None
        except _NO_CREDENTIALS as error:
            self._forget(client)
            raise TransientError(scrub(str(error)), advice=_LOG_IN) from None
        except exceptions.ConnectionClosedError as error:
            raise TransientError(scrub(str(error))) from None
        except (exceptions.ConnectionError, ResponseParserError) as error:
            raise TransientError(scrub(str(error)), advice=backend.CHECK_ADDRESS) from None
        except (exceptions.HTTPClientError, exceptions.IncompleteReadError) as error:
            raise TransientError(scrub(str(error))) from None
        except (exceptions.BotoCoreError, ValueError, RuntimeError) as error:
            raise StorageError(
                f"Cannot use {redact(url)}: {scrub(str(error))}. "
                "Check the URL, the storage options and the AWS settings."
            ) from None

    def _forget(self, client: Any) -> None:
        """A new session looks for credentials afresh, so it sees a renewed file or login."""
        with self._lock:
            if self._client is client:
                self._client = None

    def _connect(self) -> Any:
        option = self._options.get
        session = botocore.session.Session(profile=option("profile"))
        session.register_component("data_loader", _service_models())
        config = Config(
            retries={"mode": "standard", "total_max_attempts": 1},
            connect_timeout=self.policy.connect_timeout,
            read_timeout=self.policy.timeout,
            max_pool_connections=backend.CONNECTIONS,
            # Samples have checksums of their own, and many S3 look-alikes lack these.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            signature_version=botocore.UNSIGNED if option("anon") else None,
            s3={"addressing_style": style} if (style := option("addressing_style")) else None,
            proxies={"http": proxy, "https": proxy} if (proxy := option("proxy")) else None,
        )
        client = session.create_client(
            "s3",
            region_name=option("region"),
            endpoint_url=option("endpoint_url"),
            aws_access_key_id=option("key"),
            aws_secret_access_key=option("secret"),
            aws_session_token=option("token") if option("key") else None,
            verify=option("verify"),
            config=config,
        )
        client.meta.events.register_first("choose-signer.s3.GetObject", _version_4_for_urls)
        return client


def _version_4_for_urls(signature_version: Any, **_: Any) -> str | None:
    """botocore would sign URLs with version 2, which newer buckets refuse."""
    return "s3v4-query" if signature_version in ("v4-query", "s3v4-query") else None


@functools.cache
def _service_models() -> Any:
    """Parsing these is most of the cost of a client, so sessions and forks share them."""
    return botocore.session.Session().get_component("data_loader")


def _version(size: int | None, answer: Mapping[str, Any]) -> Version:
    return Version(size, answer.get("ETag", ""), is_gzip(answer.get("ContentEncoding")))


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    if "@" in bucket or redact(url) != url:
        raise UsageError(
            f"{redact(url)} holds a login or a query. Give credentials as storage options."
        )
    return bucket, key


def _explain(url: str, response: Mapping[str, Any]) -> Exception:
    metadata = response.get("ResponseMetadata", {})
    status = metadata.get("HTTPStatusCode")
    code = scrub(str(response.get("Error", {}).get("Code") or status))
    answer = f"HTTP {status}" if code == str(status) else f"HTTP {status}, {code}"
    headers = metadata.get("HTTPHeaders", {})
    if status == 500 and "html" in headers.get("content-type", ""):  # botocore's word for a bad 200
        return TransientError("the answer is a web page", advice=backend.CHECK_ADDRESS)
    if status in RETRYABLE_STATUSES or code in _RETRYABLE_CODES:
        return TransientError(answer, headers=headers)
    if code == "NoSuchBucket":
        return NotFoundError(f"The bucket of {url} does not exist. Check name and endpoint.")
    if status == 404:
        return NotFoundError(f"{url} does not exist ({answer}). Check the URL.")
    if status in (401, 403):
        return DeniedError(
            f"Access to {url} was refused ({answer}). Check the credentials and the URL: without "
            "the right to list the bucket, a missing object is refused too."
        )
    message = scrub(str(response.get("Error", {}).get("Message") or "no reason given"))
    refusal = _S3Rejection(
        f"The request for {url} failed ({answer}): {message}. Check the endpoint and the region."
    )
    refusal.code = code
    return refusal
