"""The HTTP server of `pgdrain worker --listen`."""

import errno
import logging
import re
import socket
import socketserver
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus

from prometheus_client import MetricsHandler

from pgdrain.errors import BadArgument
from pgdrain.hosts.standalone.exporter import Exporter

log = logging.getLogger(__name__)
_ADDRESS = re.compile(r"(?:\[(?P<v6>[\w:.%]+)\]|(?P<host>[\w.-]+)):(?P<port>\d{1,5})", re.ASCII)
_HOSTS = "Use 127.0.0.1 for this machine alone, or 0.0.0.0 for every interface."
_CURES: dict[int | None, str] = {
    errno.EADDRINUSE: "Stop the process that has the port, or choose another port.",
    errno.EACCES: "Choose a port from 1024 up.",
}


@contextmanager
def listening(address: str, names: Sequence[str] = ()) -> Iterator[Exporter]:
    """Serves /metrics and /healthz from a thread, until the block ends."""
    host, port = _parse(address)
    exporter = Exporter(names)
    try:
        server = _Server(host, port, exporter)
    except OSError as error:
        cure = _CURES.get(error.errno, _HOSTS)
        raise BadArgument(f"Cannot listen on {address}: {error.strerror}. {cure}") from None
    except UnicodeError:
        raise BadArgument(f"Cannot listen on {address}: that is no host name. {_HOSTS}") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        log.info("listening", extra={"address": address})
        try:
            yield exporter
        finally:
            server.shutdown()


def _parse(address: str) -> tuple[str, int]:
    if not (match := _ADDRESS.fullmatch(address)):
        raise BadArgument(
            f'--listen "{address}" is not HOST:PORT. Write 127.0.0.1:9810 or [::1]:9810 for this '
            "machine alone, or 0.0.0.0:9810 for every interface."
        )
    if not 1 <= (port := int(match["port"])) <= 65535:
        raise BadArgument(f"--listen has the port {port}. Choose one from 1 to 65535.")
    return match["v6"] or match["host"], port


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, exporter: Exporter) -> None:
        self.exporter = exporter
        self.address_family, *_, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        super().__init__(place, _Handler)  # type: ignore[arg-type]


class _Handler(MetricsHandler):
    server: _Server
    timeout = 10  # A client that says nothing must not keep its thread.

    def handle(self) -> None:
        self.registry = self.server.exporter.registry
        with suppress(ConnectionError):  # The client has gone.
            super().handle()

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            super().do_GET()
        elif path != "/healthz":
            self._answer(HTTPStatus.NOT_FOUND, "There are only /metrics and /healthz.")
        elif problem := self.server.exporter.problem():
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, problem)
        else:
            self._answer(HTTPStatus.OK, "ok")

    def _answer(self, status: HTTPStatus, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"{text}\n".encode())
