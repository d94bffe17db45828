"""A tenant's own `events` topic, as server-sent events. An event's id is its offset there."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator

from berth.gateway.callers import Caller
from berth.gateway.problems import Refused
from berth.gateway.zones import Zones
from schemas.access import Tenant
from schemas.metadata import to_json
from streams.client.own_events import event_in
from streams.gateway.rates import TooFast
from streams.kafka.errors import StreamError
from streams.kafka.own_topics import TENANT, owner_named
from streams.kafka.reading import Message, TopicReader

MOST_STREAMS = 8
FROM_THE_OLDEST = -1
_KINDS = (b"decision", b"placement", b"reservation")
_IDLE_SECONDS, _QUIET_SECONDS = 0.05, 15


class Events:
    def __init__(self, zones: Zones) -> None:
        self._zones = zones
        self._open: Counter[str] = Counter()
        self.is_closing = False

    async def after(self, caller: Caller, last: int | None, follow: bool) -> AsyncIterator[bytes]:
        """With no last id, from now on."""
        if self._open[caller.tenant.name] >= MOST_STREAMS:
            raise TooFast(f"a tenant may have {MOST_STREAMS} streams open at a gateway", 5)
        first, end = await self._zones.ask(caller, _bounds, caller)
        start = end if last is None else first if last == FROM_THE_OLDEST else last + 1
        if not first <= start <= end:
            raise Refused(410, "the events after that id are not kept; list the VMs, and go on")
        return self._stream(caller, start, None if follow else end)

    async def _stream(self, caller: Caller, start: int, end: int | None) -> AsyncIterator[bytes]:
        name, reader = caller.tenant.name, None
        self._open[name] += 1
        try:
            yield f"id: {start - 1}\nretry: 1000\n\n".encode()
            if self._open[name] > MOST_STREAMS or start == end:
                return
            reader = await self._zones.ask(caller, _reader, caller)
            reader.start_at({0: start})
            sent_at = time.monotonic()
            while not self.is_closing and (end is None or reader.reached[0] < end):
                text = b"".join(map(_event, reader.poll(0, 200)))
                if not caller.still_holds():
                    return
                if text or time.monotonic() - sent_at > _QUIET_SECONDS:
                    sent_at = time.monotonic()
                    yield text or b":\n\n"  # so that no proxy takes it for dead
                await asyncio.sleep(0 if text else _IDLE_SECONDS)
        except (StreamError, Refused):
            return  # the client comes again, and is then told why
        finally:
            self._open[name] -= 1
            if reader:
                asyncio.get_running_loop().run_in_executor(None, reader.close)


def _reader(tenant: Tenant, caller: Caller) -> TopicReader:
    gateway = caller.gateway
    return TopicReader(gateway.connection, gateway.zone, owner_named(TENANT, tenant.name).events)


def _bounds(tenant: Tenant, caller: Caller) -> tuple[int, int]:
    caller.loaded.follower.catch_up()
    with _reader(tenant, caller) as reader:
        return reader.bounds()


def _event(message: Message) -> bytes:
    if (kind := message.key().partition(b"/")[0]) not in _KINDS:
        return b""
    return b"id: %d\nevent: %b\ndata: %b\n\n" % (message.offset(), kind, to_json(event_in(message)))
