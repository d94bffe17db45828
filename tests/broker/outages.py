"""What a zone's watchers say of a broker that freezes. It borrows a broker that is about to end."""

import asyncio
import os
import signal
import time

from streams.client.stalls import StallWatch
from streams.kafka.connection import Connection
from streams.kafka.topics import create_zone
from streams.observer.lag import Lag
from tests.streams.live import eventually


def causes(watch):
    watch.refresh()
    watch.wait(time.monotonic() + 1)
    return reading.causes if (reading := watch.reading()) else []


async def assert_a_frozen_broker_is_noticed(kafka):
    connection = Connection(kafka.bootstrap)
    create_zone(connection, "z1")
    watch, lag = StallWatch(connection, "z1"), Lag()
    probe = asyncio.create_task(lag.probe(connection, "z1"))
    await asyncio.to_thread(eventually, lambda: causes(watch) == ["no_leader", "no_agent"])
    os.killpg(kafka.pid(), signal.SIGSTOP)
    try:
        await asyncio.to_thread(eventually, lambda: causes(watch) == ["no_broker"])
        await asyncio.to_thread(eventually, lambda: lag.silent_seconds > 7)  # a probe has timed out
        assert watch.reading().seconds > 1
    finally:
        probe.cancel()
        os.killpg(kafka.pid(), signal.SIGCONT)
