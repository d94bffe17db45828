"""Runs the observer for some zones: the Faust app, and its API."""

import asyncio
import hashlib
import logging
import signal
import socket
from collections.abc import Callable, Sequence
from pathlib import Path

from aiohttp import web

from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.kafka.topics import TOPICS, create_topics, origin_of, partitions_of
from streams.observer.api import Api
from streams.observer.checkpoints import ROWS_IN_FLIGHT
from streams.observer.credentials import credentials_from
from streams.observer.driver import App
from streams.observer.follower import Follower
from streams.observer.guard import Listener
from streams.observer.metrics import metrics_route
from streams.observer.watch import TABLES
from streams.runtime.memory import spare_the_collector

log = logging.getLogger(__name__)

_SAVE_SECONDS = 2.0
_STOP_SECONDS = 10

Extension = Callable[[web.Application, Api], None]
"""Adds routes to the server before it starts."""


def observe(
    connection: Connection, zones: Sequence[str], state: Path, listener: Listener, extend: Extension
) -> None:
    """Returns on SIGTERM or SIGINT. Of processes with the same zones, one works at a time."""
    zones = sorted(set(zones))
    for zone in zones:
        partitions_of(connection, zone, "ledger")
        create_topics(connection, zone, {name: TOPICS[name] for name in ("alerts", *TABLES)})
    # Tables that came from another cluster, or from an earlier ledger, are never opened.
    origins = "\n".join(origin_of(connection, zone) for zone in zones)
    folder = state / connection.prefix / zones[0] / f"observer-{_digest(origins)}"
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)  # it holds every tenant's VMs
    asyncio.run(_serve(connection, zones, folder, listener, extend))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _app(connection: Connection, zones: Sequence[str], folder: Path) -> App:
    return App(
        ".".join([connection.topic(zones[0], "observer"), *zones[1:]]),
        broker=[f"kafka://{address.strip()}" for address in connection.bootstrap.split(",")],
        broker_credentials=credentials_from(connection.settings),
        # With a steady name, a restart need not wait for the old session to time out.
        consumer_group_instance_id=_digest(f"{socket.gethostname()}:{folder.resolve()}"),
        broker_session_timeout=6,
        broker_heartbeat_interval=1,
        # Ledger records are large, so few are taken at a time.
        broker_max_poll_records=64,
        stream_buffer_maxsize=256,
        stream_wait_empty=False,
        store="rocksdb://",
        datadir=folder,
        topic_allow_declare=False,
        topic_disable_leader=True,
        topic_partitions=1,
        web_enabled=False,
    )


async def _serve(
    connection: Connection,
    zones: Sequence[str],
    folder: Path,
    listener: Listener,
    extend: Extension,
) -> None:
    app = _app(connection, zones, folder)
    followers = {zone: Follower(app, connection, zone, _SAVE_SECONDS) for zone in zones}
    api, server = Api(followers), listener.guarded_application()
    server.add_routes([*api.routes(), metrics_route(followers)])
    extend(server, api)
    runner = await _listen(server, listener)
    probes = [asyncio.create_task(f.lag.probe(connection, zone)) for zone, f in followers.items()]
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    spare_the_collector()
    running = asyncio.create_task(_run(app))
    await asyncio.wait(
        [running, asyncio.create_task(stopping.wait())], return_when="FIRST_COMPLETED"
    )
    for probe in probes:
        probe.cancel()
    await runner.cleanup()
    await asyncio.wait([asyncio.create_task(app.stop())], timeout=_STOP_SECONDS)
    if not stopping.is_set():
        raise StreamError(f"the observer has failed: {app.crash_reason or running.exception()!r}")


async def _listen(server: web.Application, listener: Listener) -> web.AppRunner:
    runner = web.AppRunner(server, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, listener.host, listener.port).start()
    except OSError as error:
        await runner.cleanup()
        raise StreamError(
            f"cannot listen on {listener.host}:{listener.port}: {error.strerror}"
        ) from None
    host = f"[{listener.host}]" if ":" in listener.host else listener.host
    log.info("the dashboard and the API are at http://%s:%d/", host, runner.addresses[0][1])
    return runner


async def _run(app: App) -> None:
    app.producer.buffer.max_messages = ROWS_IN_FLIGHT  # or Faust warns at each save
    await app.start()
    await app.wait()
