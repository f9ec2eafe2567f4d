"""The server behind `tools.proxy`: relays HTTP/1.1, slowly or badly on request.

It passes heads on as they are, so request signatures hold, and moves bodies in large pieces.
"""

import contextlib
import json
import random
import socket
import socketserver
import struct
import threading
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from io import BufferedIOBase
from typing import Any
from urllib.parse import unquote, urlsplit

FAULTS = ("reset", "stall", "short", "429", "500", "503")
CONTROL_PATH = "/_proxy"
_PIECE = 1 << 18
_LONGEST_STALL = 600


@dataclass
class Conditions:
    latency: float = 0.0  # seconds, added to each request
    bandwidth: float = 0.0  # bytes a second in each connection; 0 for no cap
    fault_rate: float = 0.0
    faults: list[str] = field(default_factory=lambda: list(FAULTS))
    seed: int = 0
    script: list[str] = field(default_factory=list)  # for the next requests, in order; "" for none


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, upstream: str, port: int, conditions: Conditions) -> None:
        super().__init__(("127.0.0.1", port), _Connection)
        address = urlsplit(upstream)
        self.upstream = (address.hostname or "127.0.0.1", address.port or 80)
        self.conditions = conditions
        self._lock = threading.Lock()
        self._counts: dict[str, Counter[str]] = {
            k: Counter() for k in ("requests", "bytes", "faults")
        }
        self._seen: Counter[str] = Counter()

    def count(self, kind: str, key: str, amount: int = 1) -> None:
        with self._lock:
            self._counts[kind][key] += amount

    def next_fault(self, request: str) -> str:
        """Drawn from the request and its repeats, so the order of threads does not matter."""
        with self._lock:
            if self.conditions.script:
                return self.conditions.script.pop(0)
            if not self.conditions.fault_rate:
                return ""
            self._seen[request] += 1
            draw = random.Random(f"{self.conditions.seed} {request} {self._seen[request]}")
            failing = draw.random() < self.conditions.fault_rate
            return draw.choice(self.conditions.faults) if failing else ""

    def control(self, order: dict[str, Any]) -> bytes:
        with self._lock:
            if order.pop("reset", False):
                for counter in (*self._counts.values(), self._seen):
                    counter.clear()
            self.conditions = replace(self.conditions, **order)
            return json.dumps(self._counts).encode()


class _Connection(socketserver.StreamRequestHandler):
    server: Relay
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self._buffer = memoryview(bytearray(_PIECE))
        with contextlib.suppress(OSError):
            while self._serve_request():
                pass

    def _serve_request(self) -> bool:
        """Whether the connection stays open."""
        line, headers = _read_head(self.rfile)
        if not line:
            return False
        method, target, _ = line.split(" ", 2)
        if "transfer-encoding" in headers:
            self._answer("411", b"")
            return False
        if headers.pop("expect", None):
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = self.rfile.read(int(_value(headers, "content-length") or 0))
        path = unquote(urlsplit(target).path)
        if path == CONTROL_PATH:
            return self._answer("200", self.server.control(json.loads(body or b"{}")))

        self.server.count("requests", path)
        fault = self.server.next_fault(f"{method} {path} {_value(headers, 'range')}")
        conditions = self.server.conditions
        if fault:
            self.server.count("faults", fault)
        time.sleep(conditions.latency + len(body) / (conditions.bandwidth or float("inf")))
        if fault.isdigit():
            return self._answer(fault, b"")
        with socket.create_connection(self.server.upstream) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            upstream.sendall(_head(line, headers | {"connection": "Connection: close"}))
            upstream.sendall(body)
            with upstream.makefile("rb") as reply:
                return self._relay(reply, method, path, fault)

    def _relay(self, reply: BufferedIOBase, method: str, path: str, fault: str) -> bool:
        line, headers = _read_head(reply)
        if not line:
            return False
        status = line.split(" ")[1]
        length = _value(headers, "content-length")
        bodiless = method == "HEAD" or status in ("204", "304")
        size = 0 if bodiless else int(length) if length else None
        framed = size is not None or "transfer-encoding" in headers
        headers["connection"] = "Connection: " + ("keep-alive" if framed else "close")
        if not fault or size:  # a fault strikes halfway through the body, or else before the head
            self.wfile.write(_head("HTTP/1.1" + line[len("HTTP/1.x") :], headers))
            self._copy(reply, path, size // 2 if fault and size else size)
        if fault == "stall":
            self.connection.settimeout(_LONGEST_STALL)
            self.connection.recv(1)  # until the client hangs up
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()
        return framed and not fault

    def _copy(self, reply: BufferedIOBase, path: str, size: int | None) -> None:
        bandwidth = self.server.conditions.bandwidth
        piece = int(min(_PIECE, max(bandwidth / 20, 1))) if bandwidth else _PIECE
        sent, began = 0, time.monotonic()
        while size is None or sent < size:
            count = reply.readinto(
                self._buffer[: piece if size is None else min(piece, size - sent)]
            )
            if not count:
                if size is not None:
                    raise ConnectionError("the upstream reply came short")
                return
            sent += count
            if bandwidth and (early := began + sent / bandwidth - time.monotonic()) > 0:
                time.sleep(early)
            self.server.count("bytes", path, count)
            self.connection.sendall(self._buffer[:count])

    def _answer(self, status: str, body: bytes) -> bool:
        head = f"HTTP/1.1 {status} Proxy\r\nContent-Length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)
        return True


def _read_head(stream: BufferedIOBase) -> tuple[str, dict[str, str]]:
    """The first line, and each header's whole line by its name in lower case."""
    first = stream.readline().decode("latin-1").strip()
    headers = {}
    while first and (line := stream.readline().decode("latin-1").strip()):
        headers[line.partition(":")[0].lower()] = line
    return first, headers


def _value(headers: dict[str, str], name: str) -> str:
    return headers.get(name, "").partition(":")[2].strip()


def _head(first: str, headers: dict[str, str]) -> bytes:
    return "\r\n".join([first, *headers.values(), "", ""]).encode("latin-1")
