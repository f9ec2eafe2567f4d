import contextlib
import os
import uuid
from dataclasses import dataclass

import pytest

from tests.storage.web import WebServer
from tools.bucket import KINDS, Bucket, is_installed, port_variable
from tools.proxy import Proxy
from wdsload.storage import Storage

# gcsfs would otherwise look for Google's metadata server.
os.environ.update(GCSFS_NO_TELEMETRY="1", NO_GCE_CHECK="true")


@dataclass
class Place:
    """An empty prefix in a bucket, with a proxy in front of it."""

    bucket: Bucket
    proxy: Proxy
    url: str

    def options(self, **more):
        return self.bucket.options_via(self.proxy.endpoint) | {"backoff": 0.005} | more

    def storage(self, cache_dir=None, cache_size=None, **more):
        return Storage(self.options(**more), cache_dir, cache_size)

    def put(self, name, data):
        with Storage(self.bucket.options).create(f"{self.url}/{name}") as writer:
            writer.write(data)
        return f"{self.url}/{name}"


@pytest.fixture(scope="session")
def new_place():
    running = {}
    with contextlib.ExitStack() as stack:

        def serve(kind):
            if port := os.environ.get(port_variable(kind)):
                return Bucket(kind, int(port))
            if not is_installed(kind):
                in_ci = os.environ.get("CI", "").lower() in ("true", "1")
                (pytest.fail if in_ci else pytest.skip)(f"no {kind}: source .ci/servers")
            return stack.enter_context(Bucket(kind))

        def make(kind):
            if kind not in running:
                bucket = serve(kind)
                running[kind] = bucket, stack.enter_context(Proxy(bucket.endpoint))
            bucket, proxy = running[kind]
            proxy.configure(latency=0, bandwidth=0, fault_rate=0, script=[])
            proxy.reset()
            return Place(bucket, proxy, f"{bucket.url}/{uuid.uuid4().hex}")

        yield make


@pytest.fixture(params=KINDS)
def place(request, new_place):
    return new_place(request.param)


@pytest.fixture(params=["moto", "minio"])
def s3(request, new_place):
    return new_place(request.param)


@pytest.fixture
def moto(new_place):
    return new_place("moto")


@pytest.fixture
def web():
    with WebServer() as server:
        yield server
