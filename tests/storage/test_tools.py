import ast
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.storage.web import MB, noise
from tools.proxy import Proxy
from wdsload.storage import Storage


@pytest.mark.skipif(os.name == "nt", reason="no SIGTERM")
def test_the_bucket_command_serves_until_it_is_stopped():
    command, root = [sys.executable, "-m", "tools.bucket"], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[0]
            storage = Storage(ast.literal_eval(process.stdout.readline().partition("=")[2]))
            with storage.create(f"{url}/a") as writer:
                writer.write(b"x")
            assert storage.read_all(f"{url}/a") == b"x"
            (server,) = psutil.Process(process.pid).children()
        finally:
            process.terminate()
    assert (process.returncode, server.is_running()) == (0, False)


def test_the_proxy_delays_caps_and_counts(web):
    web.put("a", noise(MB))
    with Proxy(web.url, latency=0.1, bandwidth=5 * MB) as proxy:
        began = time.monotonic()
        assert Storage().read_all(f"{proxy.endpoint}/a") == noise(MB)
        assert time.monotonic() - began >= 0.29  # a lower bound holds on any machine
        assert proxy.counters() == {"requests": {"/a": 1}, "bytes": {"/a": MB}, "faults": {}}


def test_the_proxys_faults_are_seeded(web):
    web.put("a", noise(100))
    seen = []
    with Proxy(web.url, fault_rate=0.3, faults=["reset", "500", "503"]) as proxy:
        for seed in (1, 1, 2):
            proxy.reset()
            proxy.configure(seed=seed)
            for start in range(40):
                Storage({"backoff": 1e-4}).read(f"{proxy.endpoint}/a", start, start + 1)
            seen.append(proxy.counters()["faults"])
    assert seen[0] == seen[1] != seen[2]
