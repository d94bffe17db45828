"""Which inputs a batch decides: those that fit its time, with each tenant held to its share.

Inputs are decided as they come, until a tenant's have cost more than a turn. Its further requests
are then deferred, in their order, and the position moves past them. Batches alternate between new
inputs and deferred ones, of which the tenant that has had the least time goes first.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from allocator.duties import Duty, duty_of
from schemas.deferrals import Deferrals, Lane
from schemas.inputs import Input, Invalid, Request, Unreadable
from schemas.ledger import Position, Resumed
from schemas.outputs import DeadLetter
from streams.reconciler.inputs import Arrivals, Content, Inputs, Place
from streams.reconciler.lanes import MOST_LANES, MOST_SPANS, Lanes
from streams.runtime.meter import Meter

Steps = Callable[[Sequence[Input | Invalid], Sequence[Sequence[str]]], Iterator[int]]
"""As `Allocator.steps`."""

# Inputs are checked and looked up a chunk at a time, which is wasted on those that it stops before.
_LEAST_IN_A_CHUNK, _MOST_IN_A_CHUNK, _BYTES_IN_A_CHUNK = 64, 8192, 256 << 10
_REFILL_SECONDS = 0.005
# A burst is read ahead of the lanes' turn, to reach the requests behind it, but not for ever.
_BYTES_IN_A_BURST, _MOST_BURSTS_IN_A_ROW = 256 << 10, 16


class Progress:
    """What a batch has done with the inputs."""

    def __init__(self) -> None:
        self.inputs = self.deferred_inputs = self.deferred_bytes = 0
        self.letters: list[DeadLetter] = []
        self.moved: dict[Place, int] = {}
        self.deferred = Deferrals()
        self.resumed: dict[Lane, int] = {}

    def positions(self) -> tuple[Position, ...]:
        return tuple(
            Position(*place, offset, self.deferred.listed(*place), self._resumed_in(place))
            for place, offset in self.moved.items()
        )

    def _resumed_in(self, place: Place) -> tuple[Resumed, ...]:
        lanes = self.resumed.items()
        return tuple(Resumed(t, offset) for (t, p), offset in lanes if place == ("requests", p))


class Turns:
    def __init__(self, inputs: Inputs, lanes: Lanes, meter: Meter) -> None:
        self._inputs, self._lanes, self._meter = inputs, lanes, meter
        self._positions = dict(inputs.positions)
        self._arrivals, self._next, self._chunk = Arrivals(), 0, _MOST_IN_A_CHUNK
        self._is_lanes_turn = self._is_singly = False
        self._bursts = 0
        self.only_input: Duty = ()
        """That of the last batch, if it was to have just one."""

    @property
    def handled(self) -> dict[Place, int]:
        """The offsets up to which no input is left to decide."""
        return self._lanes.deferrals.handled(self._positions)

    def read(self, timeout: float) -> None:
        """It waits only if there is nothing to decide."""
        lanes = self._lanes
        if lanes.deferrals.lanes:
            lanes.refill(0 if lanes.ready() else min(timeout, _REFILL_SECONDS))
            timeout = 0
        if not (self._has_arrivals or (self._is_lanes_turn and lanes.ready())):
            self._arrivals, self._next = self._inputs.take(timeout), 0

    def serve(self, steps: Steps, singly: bool = False) -> Progress:
        self._steps, self._is_singly, self.only_input = steps, singly, ()
        progress = self._progress = Progress()
        self._meter.start()
        if not (self._is_lanes_turn and self._lanes.ready()):
            self._serve_arrivals()
        if progress.deferred_bytes >= _BYTES_IN_A_BURST and self._bursts < _MOST_BURSTS_IN_A_ROW:
            self._bursts, self._is_lanes_turn = self._bursts + 1, False
            return progress
        if not progress.inputs:  # which would have to wait for a costly request
            self._serve_lanes()
        self._bursts, self._is_lanes_turn = 0, not progress.resumed
        if not (self._has_arrivals or self._lanes.deferrals.lanes):
            self._meter.forgive(math.inf)
        return progress

    @property
    def _has_arrivals(self) -> bool:
        return self._next < len(self._arrivals.contents)

    @property
    def _is_batch_full(self) -> bool:
        return self._meter.is_late or bool(self.only_input)

    def _serve_arrivals(self) -> None:
        arrivals, check = self._arrivals, self._inputs.checked
        while self._has_arrivals and not self._is_batch_full:
            first = self._next
            now, later, end = self._split()
            if end == first:
                break  # the lanes are full, and must drain first
            contents = check([arrivals.contents[n] for n in now], [arrivals.values[n] for n in now])
            count = self._decide(contents, [arrivals.choices[n] for n in now], is_new=True)
            self._dead_letter(contents[:count], lambda n: arrivals.origin(now[n]))  # noqa: B023
            if count < len(now):
                end, self._chunk = now[count], max(2 * count, _LEAST_IN_A_CHUNK)
            else:
                self._chunk = min(2 * self._chunk, _MOST_IN_A_CHUNK)
            for index in later[: bisect_right(later, end)]:
                self._defer(index)
            places, offsets = arrivals.places[first:end], arrivals.offsets[first:end]
            self._move(dict(zip(places, offsets, strict=True)))
            self._next = end
        if not self._has_arrivals:
            self._move(arrivals.moved)
            self._arrivals, self._next = Arrivals(), 0

    def _split(self) -> tuple[Sequence[int], list[int], int]:
        """The next chunk: the indexes to decide, those to defer, and its end."""
        arrivals, first, deferrals = self._arrivals, self._next, self._lanes.deferrals
        values = arrivals.values[first : first + (1 if self._is_singly else self._chunk)]
        end = first + max(bisect_right([*accumulate(map(len, values))], _BYTES_IN_A_CHUNK), 1)
        held = deferrals.tenants.union(filter(self._meter.has_had_turn, self._meter.debts))
        if not held:
            return range(first, end), [], end
        now: list[int] = []
        later: list[int] = []
        lanes = set(deferrals.lanes)
        for index in range(first, end):
            if (tenant := getattr(arrivals.contents[index], "tenant", "")) not in held:
                now.append(index)
                continue
            lanes.add((tenant, arrivals.places[index][1]))
            if len(lanes) > MOST_LANES or deferrals.spans + len(later) >= MOST_SPANS:
                return now, later, index
            later.append(index)
        return now, later, end

    def _defer(self, index: int) -> None:
        arrivals, offset = self._arrivals, self._arrivals.offsets[index]
        lane = getattr(arrivals.contents[index], "tenant", ""), arrivals.places[index][1]
        self._lanes.add(lane, offset, arrivals.values[index])
        self._progress.deferred.add(lane, offset, offset)
        self._progress.deferred_inputs += 1
        self._progress.deferred_bytes += len(arrivals.values[index])

    def _serve_lanes(self) -> None:
        meter, lanes, inputs, most = self._meter, self._lanes, self._inputs, 1
        while (ready := lanes.ready()) and not self._is_batch_full:
            lane = min(ready, key=lambda lane: meter.debts.get(lane[0], 0.0))
            meter.forgive(meter.debts.get(lane[0], 0.0))
            offsets, values = lanes.head(lane, most)
            del values[max(bisect_right([*accumulate(map(len, values))], _BYTES_IN_A_CHUNK), 1) :]
            contents = inputs.checked(inputs.decoded(values), values)
            meter.charge(lane[0])
            count = self._decide(contents, (), is_new=False)
            place: Place = ("requests", lane[1])
            self._dead_letter(contents[:count], lambda n: (place, offsets[n]))  # noqa: B023
            lanes.remove(lane, offsets[:count])
            self._progress.resumed[lane] = offsets[count - 1]
            self._move({place: self._positions[place]})
            most = min(2 * count, _MOST_IN_A_CHUNK)

    def _decide(
        self, contents: list[Content], choices: Sequence[Sequence[str]], is_new: bool
    ) -> int:
        """Returns how many it got through, at least one, before a turn or the batch ran out."""
        meter, done = self._meter, 0
        indexes = [n for n, content in enumerate(contents) if type(content) is not Unreadable]
        records: list[Input | Invalid] = contents  # type: ignore[assignment]
        if len(indexes) < len(contents):
            records = [records[n] for n in indexes]
            choices = choices and [choices[n] for n in indexes]
        if self._is_singly and records:
            self.only_input = duty_of(records[0])
        meter.charge("")
        for count in self._steps(records, choices) if records else ():
            if count == done:  # it has done the zone's own work
                meter.charge("")
                continue
            last = records[count - 1]
            tenant = last.tenant if type(last) is Request else ""
            meter.charge(tenant, count - done if is_new else 0)
            done = count
            if meter.is_late or meter.has_had_turn(tenant):
                break
        self._progress.inputs += done
        return indexes[done] if done < len(indexes) else len(contents)

    def _dead_letter(
        self, contents: list[Content], origin_of: Callable[[int], tuple[Place, int]]
    ) -> None:
        self._progress.letters += [
            self._inputs.letter(content, *origin_of(n))
            for n, content in enumerate(contents)
            if type(content) is Unreadable
        ]

    def _move(self, moved: dict[Place, int]) -> None:
        self._progress.moved |= moved
        self._positions |= moved
