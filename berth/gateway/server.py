"""Serves the gateway's HTTP API on a thread of its own."""

import logging
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import uvicorn

from berth.gateway.app import application
from berth.gateway.callers import Callers
from berth.gateway.events import Events
from berth.gateway.oidc import Issuer
from berth.gateway.zones import Zones
from streams.gateway.gateway import Gateway
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.observer.guard import is_loopback
from streams.runtime.service import Service

log = logging.getLogger(__name__)

_HEAD_BYTES = 64 * 1024
_LAST_ANSWERS_SECONDS = 5


@dataclass(frozen=True)
class Api:
    host: str
    port: int
    certificate: Path | None = None
    key: Path | None = None
    behind_tls_proxy: bool = False
    issuer: Issuer | None = None

    def __post_init__(self) -> None:
        if self.key and not self.certificate:
            raise ValueError("--tls-key needs --tls-cert")
        if not (self.certificate or self.behind_tls_proxy or is_loopback(self.host)):
            raise ValueError(
                f"on {self.host!r}, tokens would cross the network in the clear; "
                "give --tls-cert and --tls-key, or --behind-tls-proxy"
            )


@contextmanager
def serving_api(connection: Connection, service: Service, api: Api) -> Iterator[int]:
    """Yields the port, which the system chooses if it is given as 0."""
    callers = Callers(cast(Mapping[str, Gateway], service.workers), api.issuer)
    events = Events(zones := Zones(connection))
    config = uvicorn.Config(
        application(callers, zones, events, service.ailments, service.obstacles),
        http="h11",  # the faster parser has no limit on the length of headers
        h11_max_incomplete_event_size=_HEAD_BYTES,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,  # a client may put its token in the address
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=_LAST_ANSWERS_SECONDS,
        ssl_certfile=api.certificate,
        ssl_keyfile=api.key,
    )
    try:
        config.load()
    except OSError as error:
        raise ValueError(f"cannot use the TLS certificate and its key: {error}") from None
    server = uvicorn.Server(config)
    with closing(zones), _listener(api) as listener:
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],), name="api", daemon=True)
        thread.start()
        log.info("the API is at %s://%s:%d", "https" if api.certificate else "http", api.host, port)
        try:
            yield port
        finally:
            events.is_closing = server.should_exit = True
            thread.join()


def _listener(api: Api) -> socket.socket:
    family = socket.AF_INET6 if ":" in api.host else socket.AF_INET
    try:
        listener = socket.create_server((api.host, api.port), family=family)
    except OSError as error:
        raise StreamError(f"cannot listen on {api.host}:{api.port}: {error.strerror}") from None
    # Connections inherit it. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
