"""What users read from a zone's output topics."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from schemas.keys import split_key
from schemas.outputs import Decision, Placement, ZoneSummary
from streams.kafka.connection import Connection
from streams.kafka.encoding import decoder
from streams.kafka.errors import StreamError
from streams.kafka.own_topics import owners_by_zone
from streams.kafka.reading import Message, TopicReader, read_all
from streams.kafka.topics import list_zones

DEFAULT_ZONE = "default"
TOMBSTONE_HEADERS = ("cause", "previous_machine_id", "generation", "request_id", "sequence", "time")
# Enough to pass the markers and aborted records after the last summary.
_SUMMARY_TAIL = 32
_SUMMARY_SECONDS = 5


def placement_in(message: Message, zone: str, decode: Callable[[bytes], Placement]) -> Placement:
    """A tombstone becomes a placement with no machine."""
    if value := message.value():
        return decode(value)
    told = {name: (text or b"").decode() for name, text in message.headers() or ()}
    return Placement(
        *split_key(message.key().decode()),
        machine_id="",
        previous_machine_id=told["previous_machine_id"],
        cause=told["cause"],
        generation=int(told["generation"]),
        request_id=told["request_id"],
        sequence=int(told["sequence"]),
        time=float(told["time"]),
        zone=zone,
        reason=told.get("reason", ""),
    )


def running_vms(connection: Connection, zone: str, key_prefix: str = "") -> Iterator[Placement]:
    latest: dict[bytes, bytes] = {}
    prefix = key_prefix.encode()
    for message in read_all(connection, zone, "placements"):
        if (value := message.value()) and message.key().startswith(prefix):
            latest[message.key()] = value
        else:
            latest.pop(message.key(), None)
    return map(decoder(connection, Placement), (latest[key] for key in sorted(latest)))


def past_decision(connection: Connection, zone: str, key: str) -> Decision | None:
    """Reads all of `decisions`."""
    wanted, found = key.encode(), None
    for message in read_all(connection, zone, "decisions"):
        if message.key() == wanted:
            found = message.value()
    return decoder(connection, Decision)(found) if found else None


def zone_summary(connection: Connection, zone: str) -> ZoneSummary | None:
    message = last_summary(connection, zone)
    return decoder(connection, ZoneSummary)(message.value()) if message else None


def last_summary(connection: Connection, zone: str) -> Message | None:
    with TopicReader(connection, zone, "summary", decodes=False) as reader:
        first, end = reader.bounds()
        for start in dict.fromkeys((max(first, end - _SUMMARY_TAIL), first)):
            if messages := list(reader.start_at({0: start}).to_end()):
                return messages[-1]
    return None


def await_summary(connection: Connection, zone: str, sequence: int) -> None:
    """Gives the summary a moment to take in the event with that number."""
    deadline = time.monotonic() + _SUMMARY_SECONDS
    while time.monotonic() < deadline:
        if (summary := zone_summary(connection, zone)) and summary.sequence > sequence:
            return
        time.sleep(0.1)


def _summaries(connection: Connection) -> list[ZoneSummary]:
    """Reading one is mostly waiting, so they are read side by side."""
    with ThreadPoolExecutor() as pool:
        found = pool.map(partial(zone_summary, connection), list_zones(connection))
        return [summary for summary in found if summary]


def regions_by_zone(connection: Connection) -> dict[str, str]:
    return {summary.zone: summary.region for summary in _summaries(connection)}


def region_summaries(connection: Connection, region: str) -> list[ZoneSummary]:
    return in_region(_summaries(connection), region)


def in_region(summaries: list[ZoneSummary], region: str) -> list[ZoneSummary]:
    if found := [summary for summary in summaries if summary.region == region]:
        return found
    regions = ", ".join(sorted({s.region for s in summaries if s.region})) or "none"
    raise StreamError(f"no zone has machines in the region {region!r}; the regions are: {regions}")


def only_zone(connection: Connection) -> str:
    """The zone that is meant when none is named. One without machines counts only if alone."""
    zones = list_zones(connection)
    if len(zones) > 1:
        in_use = [z for z in zones if (summary := zone_summary(connection, z)) and summary.machines]
        if len(in_use) != 1:
            raise StreamError(f"name a zone: there are {', '.join(zones)}")
        return in_use[0]
    if not zones and len(zones := sorted(owners_by_zone(connection))) > 1:  # all that a tenant sees
        raise StreamError(f"name a zone: there are {', '.join(zones)}")
    return zones[0] if zones else DEFAULT_ZONE
