"""A bucket on this machine: `python -m tools.bucket [--kind minio]`, or `with Bucket() as bucket`.

Every server listens on 127.0.0.1 only, takes made-up keys and has its telemetry off.
"""

import argparse
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

KINDS = ("moto", "minio", "gcs", "azurite")
PROGRAM_OF = {"minio": "minio", "azurite": "azurite-blob"}  # pip brings the others
_SCHEME_OF = {"moto": "s3", "minio": "s3", "gcs": "gs", "azurite": "az"}
_NAME = "bucket"
_KEY, _SECRET = "testkey", "testsecret"
_ACCOUNT, _ACCOUNT_KEY = "testacct", "dGVzdHNlY3JldA=="
_SERVER_ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "MINIO_ROOT_USER": _KEY,
    "MINIO_ROOT_PASSWORD": _SECRET,
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
    "MINIO_CALLHOME_ENABLE": "off",
    "AZURITE_ACCOUNTS": f"{_ACCOUNT}:{_ACCOUNT_KEY}",
    "APPLICATION_INSIGHTS_NO_STATSBEAT": "true",
}
_START_PATIENCE = 90


def is_installed(kind: str) -> bool:
    return kind not in PROGRAM_OF or shutil.which(PROGRAM_OF[kind]) is not None


def port_variable(kind: str) -> str:
    """The environment variable that tells the tests of a bucket that is already being served."""
    return f"WDSLOAD_TEST_{kind.upper()}_PORT"


class Bucket:
    """An empty bucket at `url`, reached with `options`. The server's process is `pid`."""

    def __init__(self, kind: str = "moto", port: int = 0) -> None:
        self.kind = kind
        self.port = port or _free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.url = f"{_SCHEME_OF[kind]}://{_NAME}"
        self.options = self.options_via(self.endpoint)

    def options_via(self, endpoint: str) -> dict[str, Any]:
        """The storage options that reach this bucket at another address, such as a proxy's."""
        if self.kind == "gcs":
            return {"endpoint_url": endpoint, "anon": True}
        if self.kind == "azurite":
            account = f"AccountName={_ACCOUNT};AccountKey={_ACCOUNT_KEY}"
            place = f"DefaultEndpointsProtocol=http;BlobEndpoint={endpoint}/{_ACCOUNT}"
            return {"connection_string": f"{account};{place}"}
        return {"endpoint_url": endpoint, "key": _KEY, "secret": _SECRET, "region": "us-east-1"}

    def s3_client(self) -> Any:
        import botocore.session

        return botocore.session.Session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=_KEY,
            aws_secret_access_key=_SECRET,
        )

    def __enter__(self) -> "Bucket":
        if not is_installed(self.kind):
            raise RuntimeError(f"{PROGRAM_OF[self.kind]} is not on PATH. Run: source .ci/servers")
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bucket-")))
            self._process = subprocess.Popen(
                self._command(folder),
                cwd=folder,
                env=os.environ | _SERVER_ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context((folder / "log").open("wb")),
                stderr=subprocess.STDOUT,
            )
            self.pid = self._process.pid
            stack.callback(self._process.wait)
            stack.callback(self._process.kill)
            self._await_port(folder / "log")
            self._make_bucket()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def wait(self) -> None:
        self._process.wait()

    def _command(self, folder: Path) -> list[str]:
        port, data = str(self.port), str(folder / "data")
        program = shutil.which(PROGRAM_OF.get(self.kind, "")) or ""
        return {
            "moto": [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port],
            "minio": [
                *(program, "server", data, "--address", f"127.0.0.1:{port}"),
                *("--certs-dir", str(folder / "certs"), "--quiet"),
            ],
            "gcs": [
                *(sys.executable, str(Path(__file__).with_name("gcs_emulator.py"))),
                *("start", "-H", "127.0.0.1"),
                *("--port", port, "--in-memory", "--default-bucket", _NAME),
            ],
            "azurite": [
                *(program, "--blobHost", "127.0.0.1", "--blobPort", port, "--location", data),
                *("--disableTelemetry", "--skipApiVersionCheck", "--silent"),
            ],
        }[self.kind]

    def _await_port(self, log: Path) -> None:
        deadline = time.monotonic() + _START_PATIENCE
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.05)
        output = log.read_text(encoding="utf-8", errors="replace")[-2000:]
        raise RuntimeError(f"{self.kind} did not start:\n{output}")

    def _make_bucket(self) -> None:
        if self.kind == "azurite":
            from azure.storage.blob import BlobServiceClient

            with BlobServiceClient.from_connection_string(
                self.options["connection_string"]
            ) as client:
                client.create_container(_NAME)
        elif self.kind != "gcs":
            with contextlib.closing(self.s3_client()) as s3:
                s3.create_bucket(Bucket=_NAME)  # botocore retries while MinIO answers 503


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def main() -> None:
    parser = argparse.ArgumentParser(description="Serves an empty bucket until Ctrl-C.")
    parser.add_argument("--kind", choices=KINDS, default="moto")
    parser.add_argument("--port", type=int, default=0, help="default: a free one")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Bucket(arguments.kind, arguments.port) as bucket:
            flags = " ".join(f"--storage-option '{k}={v}'" for k, v in bucket.options.items())
            print(f"{bucket.url} is served at {bucket.endpoint}. Ctrl-C stops it and deletes it.")
            print(f"Python:       storage_options={bucket.options}")
            print(f"Command line: {flags}", flush=True)
            bucket.wait()
    except KeyboardInterrupt:
        pass
    except RuntimeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
