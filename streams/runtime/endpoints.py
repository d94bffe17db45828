"""A service's HTTP endpoints: /metrics, /healthz and /readyz."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from streams.kafka.errors import StreamError

log = logging.getLogger(__name__)

Check = Callable[[], list[str]]
"""Says what is wrong."""


@contextmanager
def serving(
    metrics: Collector, health: Check, readiness: Check, host: str, port: int
) -> Iterator[int]:
    """Yields the port, which the system chooses if it is given as 0."""
    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)
    checks = {"/healthz": health, "/readyz": readiness}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._answer(HTTPStatus.OK, generate_latest(registry), "; version=0.0.4")
            elif path not in checks:
                self._answer(HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n")
            elif faults := checks[path]():
                self._answer(HTTPStatus.SERVICE_UNAVAILABLE, "\n".join([*faults, ""]).encode())
            else:
                self._answer(HTTPStatus.OK, b"ok\n")

        def _answer(self, status: HTTPStatus, body: bytes, version: str = "") -> None:
            self.send_response(status)
            self.send_header("Content-Type", f"text/plain{version}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            log.warning("an HTTP request failed", exc_info=True)

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise StreamError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        log.info("metrics and health are on %s:%d", host, server.server_port)
        try:
            yield server.server_port
        finally:
            server.shutdown()
