"""The requests that a zone has passed, and that still wait for their tenant's turn."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import TypeVar

from schemas.ledger import Deferred, Position

Lane = tuple[str, int]
"""A tenant and a partition of `requests`."""
S = TypeVar("S", bound=str)


class Deferrals:
    """It follows from the ledger's positions, and holds only offsets."""

    def __init__(self, positions: Iterable[Position] = ()) -> None:
        self.lanes: dict[Lane, deque[tuple[int, int]]] = {}
        """The first and last offset of each unbroken span, in order. No lane is empty."""
        self.spans = 0
        for position in positions:
            self.apply(position)

    @property
    def tenants(self) -> set[str]:
        return {tenant for tenant, _ in self.lanes}

    def apply(self, position: Position) -> None:
        if position.source == "requests" and position.offset < 0:  # the topic was made again
            for lane in [lane for lane in self.lanes if lane[1] == position.partition]:
                self.spans -= len(self.lanes.pop(lane))
        for deferred in position.deferred:
            for first, last in zip(deferred.firsts, deferred.lasts, strict=False):
                self.add((deferred.tenant, position.partition), first, last)
        for resumed in position.resumed:
            self.resume((resumed.tenant, position.partition), resumed.offset)

    def add(self, lane: Lane, first: int, last: int) -> None:
        spans = self.lanes.setdefault(lane, deque())
        if spans and spans[-1][1] + 1 == first:
            spans[-1] = spans[-1][0], last
        else:
            spans.append((first, last))
            self.spans += 1

    def resume(self, lane: Lane, offset: int) -> None:
        """The lane has been handled up to here. It moves behind all other lanes."""
        spans = self.lanes.pop(lane, deque())
        while spans and spans[0][1] <= offset:
            spans.popleft()
            self.spans -= 1
        if spans:
            spans[0] = max(spans[0][0], offset + 1), spans[0][1]
            self.lanes[lane] = spans

    def offsets(self, lane: Lane) -> Iterator[int]:
        return chain.from_iterable(range(first, last + 1) for first, last in self.lanes[lane])

    def offsets_in(self, source: str, partition: int) -> list[int]:
        lanes = (lane for lane in self.lanes if (source, partition) == ("requests", lane[1]))
        return [offset for lane in lanes for offset in self.offsets(lane)]

    def holds(self, source: str, partition: int, offset: int) -> bool:
        lanes = (s for (_, p), s in self.lanes.items() if (source, partition) == ("requests", p))
        return any(first <= offset <= last for spans in lanes for first, last in spans)

    def listed(self, source: str, partition: int) -> tuple[Deferred, ...]:
        return tuple(
            Deferred(tenant, *zip(*spans, strict=True))
            for (tenant, number), spans in sorted(self.lanes.items())
            if (source, partition) == ("requests", number)
        )

    def positions(self, offsets: Mapping[tuple[S, int], int]) -> tuple[Position, ...]:
        """As a checkpoint holds them."""
        return tuple(Position(*at, offset, self.listed(*at)) for at, offset in offsets.items())  # type: ignore[arg-type]

    def handled(self, offsets: Mapping[tuple[S, int], int]) -> dict[tuple[S, int], int]:
        """Each offset, taken back to just before the first request that is deferred there."""
        firsts: dict[tuple[str, int], int] = {}
        for (_, partition), spans in self.lanes.items():
            place = "requests", partition
            firsts[place] = min(firsts.get(place, spans[0][0]), spans[0][0])
        return {at: firsts.get(at, offset + 1) - 1 for at, offset in offsets.items()}
