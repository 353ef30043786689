"""Stands between the workers and moto, where it can spoil or hold a request to S3."""

import hashlib
import re
import threading
from collections import defaultdict
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from pgdrain_cli.sandbox.host import LOOPBACK

ERRORS = {403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}
_OWN_HEADERS = ("connection", "content-length", "date", "expect", "server", "transfer-encoding")


@dataclass
class Request:
    pid: int
    key: str
    released: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)
    is_dropped: bool = False
    outlasts_block: bool = False

    def drop(self):
        self.is_dropped = True
        self.released.set()


class Proxy(ThreadingHTTPServer):
    def __init__(self, moto):
        super().__init__((LOOPBACK, 0), _Handler)
        self.url, self.moto = f"http://{LOOPBACK}:{self.server_port}", urlsplit(moto).netloc
        self.puts = defaultdict(list)  # Each key has the hash of every whole body that was sent.
        self._rule, self._lock = None, threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    @contextmanager
    def catching(self, how, ending="", most=None):
        """Yields the list of the requests that it has caught, of those whose key ends so.

        `how` is a status from ERRORS, "cut", "unanswered", "before_store" or "after_store". The
        last two hold a request until it is released or dropped, or the block ends.
        """
        caught = []
        self._rule = how, ending, most, caught
        try:
            yield caught
        finally:
            with self._lock:
                self._rule = None
            for request in caught:
                if not request.outlasts_block:
                    request.released.set()

    def catches(self, request, *hows):
        """Which of these is to be done to the request, if any."""
        with self._lock:
            if self._rule:
                how, ending, most, caught = self._rule
                if how in hows and request.key.endswith(ending) and len(caught) != most:
                    caught.append(request)
                    return how
        return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # A fault has killed the worker.
            super().handle()

    def log_message(self, *arguments):
        pass

    def do_PUT(self):
        pid = int(re.search(r"app/chaos-(\d+)", self.headers["User-Agent"])[1])
        request = Request(pid, unquote(urlsplit(self.path).path).split("/", 2)[-1])
        try:
            self.close_connection = not self._relay(request)
        finally:
            request.ended.set()

    do_GET = do_DELETE = do_PUT

    def _relay(self, request):
        """False if the connection is to be closed without a whole answer."""
        proxy, size = self.server, int(self.headers.get("Content-Length", 0))
        if size and proxy.catches(request, "cut"):
            self.rfile.read(size // 2)
            return False
        if len(body := self.rfile.read(size)) < size:
            return False
        if self.command == "PUT":
            proxy.puts[request.key].append(hashlib.sha256(body).hexdigest())
        if status := proxy.catches(request, *ERRORS):
            error = f"<Error><Code>{ERRORS[status]}</Code><Message>Chaos</Message></Error>"
            return self._answer(status, {}, error.encode())
        is_put = self.command != "GET"  # A writer reads too, but that stores nothing.
        if is_put and not self._passes(request, "before_store"):
            return False
        with closing(HTTPConnection(proxy.moto, timeout=60)) as moto:
            moto.request(self.command, self.path, body, _passed_on(self.headers))
            answer = moto.getresponse()
            content = answer.read()
        if is_put and (
            proxy.catches(request, "unanswered") or not self._passes(request, "after_store")
        ):
            return False
        is_cut = content and proxy.catches(request, "cut")
        return self._answer(answer.status, _passed_on(answer.headers), content, is_cut)

    def _passes(self, request, point):
        if self.server.catches(request, point):
            request.released.wait()
        return not request.is_dropped

    def _answer(self, status, headers, content, is_cut=False):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if is_cut else content)
        return not is_cut


def _passed_on(headers):
    return {name: value for name, value in headers.items() if name.lower() not in _OWN_HEADERS}
