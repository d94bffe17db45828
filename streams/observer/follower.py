"""One zone's Faust agent, with its two tables."""

import asyncio
import logging
from functools import partial
from typing import Any

import faust

from schemas.alerts import Alert
from streams.audit.start import Start, read_start
from streams.client.stalls import StallWatch
from streams.kafka.connection import Connection
from streams.kafka.encoding import encoder
from streams.ledger.snapshots import starting_points
from streams.observer.checkpoints import Checkpoints
from streams.observer.driver import App
from streams.observer.lag import Lag
from streams.observer.saver import Saver
from streams.observer.watch import CLUSTERS, TABLES, WINDOWS, ZoneWatch, alert_key

log = logging.getLogger(__name__)

_BYTES: dict[str, Any] = {"key_type": bytes, "value_type": bytes, "partitions": 1}
_RAW = {"key_serializer": "raw", "value_serializer": "raw", **_BYTES}
# Faust's defaults would let each table take over 2 GB.
_ROCKSDB = {"block_cache_size": 32 << 20, "write_buffer_size": 16 << 20}


class Follower:
    def __init__(self, app: App, connection: Connection, zone: str, save_seconds: float) -> None:
        self._app, self._connection, self._zone = app, connection, zone
        topic = partial(connection.topic, zone)
        self._saver = Saver(save_seconds, app.crash)
        self._ledger = topic("ledger")
        self._alerts = app.topic(topic("alerts"), **_RAW)
        self._tables: dict[str, Any] = {
            name: app.Table(
                topic(name),
                changelog_topic=app.topic(topic(name), acks=False, **_RAW),
                options=dict(_ROCKSDB),
                **_BYTES,
            )
            for name in TABLES
        }
        self._checkpoints: Checkpoints | None = None
        self._busy = asyncio.Lock()
        self._watch: ZoneWatch | None = None
        self.lag, self.stalls = Lag(), StallWatch(connection, zone)
        app.resumers[self._ledger] = self._resume

        async def follow(stream: Any) -> None:
            try:
                async for event in stream.events():
                    async with self._busy:
                        message = event.message
                        await self._read(message.offset, message.value, message.timestamp or 0)
            except Exception as error:
                # Faust would restart the agent, and go on from the next record.
                await app.crash(error)

        app.agent(app.topic(self._ledger, **_RAW), name=f"follow-{zone}")(follow)

    def watch_if_active(self) -> ZoneWatch | None:
        active = any(tp.topic == self._ledger for tp in self._app.assignor.assigned_actives())
        return self._watch if active and self._app.recovered else None

    async def _resume(self) -> int:
        async with self._busy:
            if not (self._watch and self._checkpoints and self._checkpoints.is_current()):
                await self._saver.abandon()
                saved = self._checkpoints = Checkpoints(self._tables)
                self._watch = ZoneWatch(self._zone, saved.rows(CLUSTERS), saved.rows(WINDOWS))
            await self._skip_what_is_trimmed(self._watch)
            offset = self._watch.progress.next_offset
            log.info("following zone %s from offset %d", self._zone, offset)
            return offset

    async def _read(self, offset: int, value: bytes | None, stored_at: float) -> None:
        watch, checkpoints = self._watch, self._checkpoints
        assert watch is not None and checkpoints is not None
        if watch.follows_a_gap(offset, value):
            await self._skip_what_is_trimmed(watch)
        # Alerts are in Kafka before any save that would keep them from being raised again.
        await self._publish(watch.read(offset, value, stored_at))
        if watch.between_commits and self._saver.is_due:
            self._saver.start(checkpoints, watch.take_changed(), faust.current_event())

    async def _skip_what_is_trimmed(self, watch: ZoneWatch) -> None:
        if start := await asyncio.to_thread(self._start_if_trimmed, watch.progress.next_offset):
            await self._publish(watch.skip_to(start))

    def _start_if_trimmed(self, offset: int) -> Start | None:
        """The oldest snapshot, if the ledger no longer reaches back to the offset."""
        oldest = starting_points(self._connection, self._zone)[0]
        if oldest is None or oldest.checkpoint.ledger_offset < offset:
            return None
        return read_start(self._connection, self._zone, oldest)

    async def _publish(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            log.error("zone %s, offset %d: %s", alert.zone, alert.offset, alert.message)
        if alerts:
            records = await asyncio.to_thread(self._encoded, alerts)
            await asyncio.gather(*(self._alerts.send_soon(key=k, value=v) for k, v in records))

    def _encoded(self, alerts: list[Alert]) -> list[tuple[bytes, bytes]]:
        """It may wait for a schema registry."""
        encode = encoder(self._connection, self._zone, "alerts")
        return [(alert_key(alert), encode(alert)) for alert in alerts]
