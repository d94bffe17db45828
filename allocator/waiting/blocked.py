"""What keeps each waiter waiting, so that it is tried again only when that has changed.

Waiters that ask for the same are one kind. If the first of a kind cannot be placed, neither can
those behind it, since they see no more room. A kind is tried when it has been woken, or when a
machine that it may use has freed enough for the VM at which it got stuck.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Hashable, Iterable, Iterator

import numpy as np

from allocator.model.columns import Floats, Ints, Mask
from allocator.model.waitlist import Waiter
from allocator.model.zone import Zone
from allocator.placing.holds import is_within, longest_lifetime, room_for
from allocator.table.layout import Records, State
from schemas.compiled import direct, kernel

# The machines that a kind may use are kept as bits, by slot. In a larger zone, slots share a bit.
_BITS = 8192
_KIND, _PRIORITY, _SEQUENCE = range(3)
_GONE = -1
_BY_KIND = [
    "_demands",
    "_allowed",
    "_lifetimes",
    "_failed_in",
    "_sizes",
    "_is_woken",
    "_is_hopeless",
]


@kernel
def _next_hopeful(
    state: State,
    queue: Ints,
    start: int,
    known: tuple[Ints, Records, Floats, Ints, Mask],
    turn: int,
    freed: Ints,
    rooms: Ints,
    terms: tuple[int, float],
) -> int:
    """`rooms` bounds each freed machine's from above, without and with all that may be lent.

    Both only shrink along the queue. The last of `rooms` is scratch.
    """
    (demands, allowed, lifetimes, failed_in, is_woken), (evictable_below, now) = known, terms
    for place in range(start, len(queue)):
        kind, priority, sequence = queue[place]
        if kind == _GONE or failed_in[kind] == turn:
            continue
        if is_woken[kind]:
            return place
        for index, slot in enumerate(freed):
            may_use = allowed[kind, slot % _BITS >> 3] >> slot % 8 & 1
            end = now + lifetimes[kind]
            bound = 2 * index + (end < np.inf)
            if may_use and is_within(demands[kind], rooms[bound]):
                ceiling, fits = min(priority, evictable_below), True
                for room, until in ((bound, now if end < np.inf else end), (len(rooms) - 1, end)):
                    if fits:
                        room_for(state, slot, priority, sequence, until, ceiling, rooms[room])
                        fits = is_within(demands[kind], rooms[room])
                if fits:
                    return place
    return len(queue)


_find_hopeful = direct(_next_hopeful)


def _doubled(array: Records) -> Records:
    return np.concatenate((array, np.zeros_like(array)))


class Blocked:
    """It lasts as long as the zone keeps its resources."""

    def __init__(self, zone: Zone) -> None:
        self._zone, self.resources = zone, len(zone.fleet.resources)
        self._waiters: list[Waiter] = []
        """In order. Those that are gone stay for a while, so that a removal moves nothing."""
        self._queue = np.zeros((8, 3), np.int64)
        self._kind_of: dict[Waiter, int] = {}
        self._numbers: dict[Hashable, int] = {}
        self._described: dict[int, tuple[Hashable, Collection[Hashable]]] = {}
        self._unused: list[int] = []
        self._minding: dict[Hashable, set[int]] = {}
        self._demands = np.zeros((8, self.resources), np.int64)
        self._allowed = np.zeros((8, _BITS // 8), np.uint8)
        self._lifetimes = np.zeros(8)
        self._failed_in, self._sizes = np.zeros(8, np.int64), np.zeros(8, np.int64)
        self._is_woken, self._is_hopeless = np.zeros(8, bool), np.zeros(8, bool)
        self._turn, self.has_woken = 0, False

    def __contains__(self, waiter: Waiter) -> bool:
        return waiter in self._kind_of

    def put(self, waiter: Waiter, key: Hashable, minds: Collection[Hashable]) -> bool:
        """Gives it the kind with that key, and returns whether it has just joined others there.

        A new kind is awake, and later wakes at `minds`.
        """
        place = bisect_left(self._waiters, waiter.place, key=lambda other: other.place)
        if waiter in self._kind_of:
            if self._numbers.get(key) == self._kind_of[waiter]:
                return False
            self._leave_kind(waiter)
        else:
            self._insert(place, waiter)
        if (kind := self._numbers.get(key)) is None:
            kind = self._new_kind(key, minds)
            self._lifetimes[kind] = longest_lifetime(waiter.request.vms)
        self._kind_of[waiter] = self._queue[place, _KIND] = kind
        self._sizes[kind] += 1
        return bool(self._sizes[kind] > 1)

    def remove(self, waiter: Waiter) -> None:
        self._leave_kind(waiter)
        self._queue[bisect_left(self._waiters, waiter.place, key=lambda w: w.place), _KIND] = _GONE
        if len(self._waiters) > 2 * len(self._kind_of):
            queue = self._queue[: len(self._waiters)]
            self._waiters = [each for each in self._waiters if each in self._kind_of]
            queue[: len(self._waiters)] = queue[queue[:, _KIND] != _GONE]

    def block(self, waiter: Waiter, demand: Ints, allowed: Mask) -> None:
        """Its kind has failed, and needs this much on one of those machines."""
        kind, bits = self._kind_of[waiter], np.zeros(-(-len(allowed) // _BITS) * _BITS, bool)
        bits[: len(allowed)] = allowed
        self._allowed[kind] = np.packbits(bits.reshape(-1, _BITS).any(axis=0), bitorder="little")
        self._demands[kind], self._is_hopeless[kind] = demand, not allowed.any()
        self._is_woken[kind] = False
        self.pass_over(waiter)

    def pass_over(self, waiter: Waiter) -> None:
        """For the rest of this turn, with all of its kind."""
        self._failed_in[self._kind_of[waiter]] = self._turn

    def is_woken(self, waiter: Waiter) -> bool:
        return bool(self._is_woken[self._kind_of[waiter]])

    def wake(self, waiter: Waiter) -> None:
        self._is_woken[self._kind_of[waiter]] = self.has_woken = True

    def wake_minding(self, subjects: Iterable[Hashable]) -> None:
        for subject in subjects:
            if kinds := self._minding.get(subject):
                self._is_woken[list(kinds)] = self.has_woken = True

    def allow(self, slot: int) -> None:
        """The machine has changed, so any kind may be able to use it now."""
        self._allowed[:, slot % _BITS >> 3] |= 1 << slot % 8
        self._is_hopeless[:] = False

    def hopeful(self, freed: Collection[int]) -> Iterator[Waiter]:
        """One turn through the queue. Each must be placed, ended, blocked or passed over."""
        self._turn, self.has_woken, start = self._turn + 1, False, 0
        slots = np.fromiter(freed, np.int64, len(freed))
        rooms = np.full((2 * len(slots) + 1, self.resources), np.iinfo(np.int64).max)
        while True:
            known = self._demands, self._allowed, self._lifetimes, self._failed_in, self._is_woken
            queue, state = self._queue[: len(self._waiters)], self._zone.table.state()
            terms = self._zone.settings.evictable_below, float(self._zone.now)
            place = _find_hopeful(state, queue, start, known, self._turn, slots, rooms, terms)
            if place == len(queue):
                return
            yield (waiter := self._waiters[place])
            start = bisect_right(self._waiters, waiter.place, key=lambda other: other.place)

    def first_with_a_chance(self, count: int) -> list[Waiter]:
        kinds = self._queue[: len(self._waiters), _KIND]
        places = np.flatnonzero((kinds != _GONE) & ~self._is_hopeless[kinds])[:count]
        return [self._waiters[place] for place in places.tolist()]

    def first_of_each_kind(self) -> list[Waiter]:
        """But for the kinds that no machine could hold."""
        kinds, places = np.unique(self._queue[: len(self._waiters), _KIND], return_index=True)
        places = np.sort(places[(kinds != _GONE) & ~self._is_hopeless[kinds]])
        return [self._waiters[place] for place in places.tolist()]

    def _insert(self, place: int, waiter: Waiter) -> None:
        if (end := len(self._waiters)) == len(self._queue):
            self._queue = _doubled(self._queue)
        self._waiters.insert(place, waiter)
        self._queue[place + 1 : end + 1] = self._queue[place:end]
        self._queue[place] = _GONE, waiter.priority, waiter.sequence

    def _new_kind(self, key: Hashable, minds: Collection[Hashable]) -> int:
        kind = self._numbers[key] = self._unused.pop() if self._unused else len(self._numbers)
        if kind == len(self._sizes):
            for name in _BY_KIND:
                setattr(self, name, _doubled(getattr(self, name)))
        self._described[kind] = key, minds
        for subject in minds:
            self._minding.setdefault(subject, set()).add(kind)
        self._failed_in[kind], self._is_hopeless[kind] = 0, False
        self._is_woken[kind] = self.has_woken = True
        return kind

    def _leave_kind(self, waiter: Waiter) -> None:
        kind = self._kind_of.pop(waiter)
        self._sizes[kind] -= 1
        if not self._sizes[kind]:
            key, minds = self._described.pop(kind)
            self._unused.append(self._numbers.pop(key))
            for subject in minds:
                self._minding[subject].remove(kind)
                if not self._minding[subject]:
                    del self._minding[subject]
