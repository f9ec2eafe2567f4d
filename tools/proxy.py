"""A loopback proxy that adds latency, a bandwidth cap and faults, and counts what passes.

python -m tools.proxy http://127.0.0.1:9000 --latency 0.05 --bandwidth 40MB --fault-rate 0.2

with Bucket() as bucket, Proxy(bucket.endpoint, latency=0.05, bandwidth=40e6) as proxy:
    options = bucket.options_via(proxy.endpoint)
"""

import argparse
import contextlib
import http.client
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from tools.relay import CONTROL_PATH, FAULTS, Conditions, Relay
from wdsload.arguments import parse_size


class Proxy:
    """Runs in a process of its own, `pid`. `conditions` are the fields of `Conditions`."""

    def __init__(self, upstream: str, **conditions: Any) -> None:
        self._upstream = upstream
        self._conditions = conditions

    def __enter__(self) -> "Proxy":
        with contextlib.ExitStack() as stack:
            command = [sys.executable, "-m", "tools.proxy", self._upstream]
            process = stack.enter_context(
                subprocess.Popen(
                    command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True
                )
            )
            stack.callback(process.kill)
            if not process.stdout or not (line := process.stdout.readline()):
                raise RuntimeError("The proxy did not start.")
            self.pid = process.pid
            self.endpoint: str = line.split()[0]
            self.configure(**self._conditions)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def configure(self, **conditions: Any) -> None:
        Conditions(**conditions)  # refuses an unknown name here
        self._control(conditions)

    def reset(self) -> None:
        """Zeroes the counters."""
        self._control({"reset": True})

    def requests(self, suffix: str = "") -> int:
        """Requests for the paths that end in `suffix`."""
        return self._total("requests", suffix)

    def bytes_sent(self, suffix: str = "") -> int:
        """Body bytes sent to clients, for the paths that end in `suffix`."""
        return self._total("bytes", suffix)

    def counters(self) -> dict[str, dict[str, int]]:
        """Counts of `requests` and `bytes` by path, and of `faults` by kind."""
        return self._control({})

    def _total(self, kind: str, suffix: str) -> int:
        return sum(n for path, n in self.counters()[kind].items() if path.endswith(suffix))

    def _control(self, order: dict[str, Any]) -> dict[str, dict[str, int]]:
        host = self.endpoint.removeprefix("http://")
        with contextlib.closing(http.client.HTTPConnection(host, timeout=30)) as connection:
            connection.request("POST", CONTROL_PATH, json.dumps(order))
            return dict(json.load(connection.getresponse()))


def main() -> None:
    parser = argparse.ArgumentParser(description="Relays HTTP slowly or badly, until Ctrl-C.")
    parser.add_argument("upstream", help="e.g. http://127.0.0.1:9000")
    parser.add_argument("--port", type=int, default=0, help="default: a free one")
    parser.add_argument("--latency", type=float, default=0, help="seconds added to each request")
    parser.add_argument(
        "--bandwidth",
        type=lambda text: parse_size("--bandwidth", text),
        default=0,
        help="bytes a second in each connection, e.g. 40MB",
    )
    parser.add_argument("--fault-rate", type=float, default=0, help="share of requests that fail")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = vars(parser.parse_args())
    upstream, port = arguments.pop("upstream"), arguments.pop("port")
    if not upstream.startswith("http://"):
        parser.error("the upstream must start with http://")
    with Relay(upstream, port, Conditions(**arguments)) as relay:
        endpoint = f"http://127.0.0.1:{relay.server_address[1]}"
        print(f"{endpoint} relays {upstream}. Counters: {endpoint}{CONTROL_PATH}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            relay.serve_forever()


if __name__ == "__main__":
    main()
