"""A web server whose habits a test can set."""

import random
import re
import socket
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

MB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def closed_endpoint():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"http://127.0.0.1:{probe.getsockname()[1]}"


class WebServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []
        self.bytes_sent = 0
        self.ranges = self.etags = self.lengths = True
        self.intercept = lambda request: None  # or (status, headers, body)
        self.lock = threading.Lock()

    def put(self, name, data):
        self.files[f"/{name}"] = data, f'"{zlib.crc32(data)}"'
        return f"{self.url}/{name}"

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, dict(self.headers)))
        status, headers, body = self.server.intercept(self) or self.file()
        self.send_response(status)
        chunked = not self.server.lengths
        framing = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": len(body)}
        for name, value in (framing | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            with self.server.lock:
                self.server.bytes_sent += len(body)
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body) if chunked else body)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def file(self):
        path = unquote(urlsplit(self.path).path)
        if path not in self.server.files:
            return 404, {}, b"not found"
        data, etag = self.server.files[path]
        headers = {"ETag": etag} if self.server.etags else {}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not wanted or not self.server.ranges:
            return 200, headers, data
        start, stop = int(wanted[1]), min(int(wanted[2] or len(data)) + 1, len(data))
        if start >= len(data):
            return 416, {"Content-Range": f"bytes */{len(data)}"}, b""
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
        return 206, headers, data[start:stop]

    def log_message(self, *_):
        pass
