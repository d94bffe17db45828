"""The ledgers of a region's zones, or of one zone, read as one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from heapq import merge
from itertools import repeat

from msgspec import Struct, defstruct, structs

from berth.analysis.replay.recording import Recording, Until
from berth.analysis.replay.rows import EventRow
from streams.kafka.connection import Connection


class Recordings:
    def __init__(
        self,
        connection: Connection,
        zones: Sequence[str],
        progress: Callable[[int, int], None],
        names_zones: bool,
    ) -> None:
        self.names_zones, self._progress = names_zones, progress
        self._done, self._totals = dict.fromkeys(zones, 0), dict.fromkeys(zones, 0)
        self.by_zone = {z: Recording(connection, z, partial(self._advance, z)) for z in zones}

    def events(self, since: float, until: Until) -> Iterator[tuple[str, EventRow]]:
        """Each with its zone, in order of time. A zone's own keep the order of its ledger."""
        each = (zip(repeat(zone), r.events(since, until)) for zone, r in self.by_zone.items())
        return merge(*each, key=lambda event: event[1].time)

    def table(
        self, kind: type[Struct], rows: Iterable[tuple[str, Struct]]
    ) -> tuple[type[Struct], Iterator[Struct]]:
        """Takes rows with their zones. With `names_zones`, the zone becomes the first column."""
        if not self.names_zones:
            return kind, (row for _, row in rows)
        fields = [("zone", str), *((field.name, field.type) for field in structs.fields(kind))]
        zoned = defstruct(kind.__name__, fields)
        return zoned, (zoned(zone, *structs.astuple(row)) for zone, row in rows)

    def _advance(self, zone: str, done: int, total: int) -> None:
        self._done[zone], self._totals[zone] = done, total
        self._progress(sum(self._done.values()), sum(self._totals.values()))
