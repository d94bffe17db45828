"""Consolidation in the background: short rounds that mend flaws and empty machines.

A round plans afresh, and starts those of its moves that can start. So no plan has to be kept: a
machine that is half emptied is the cheapest to empty in the next round, under any leader.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice

from allocator.defrag.empty_machines import EmptyMachines
from allocator.defrag.emptying import Emptying
from allocator.defrag.repairing import Repairing
from allocator.defrag.sketch import Move, Sketch
from allocator.engine.cached import CachedEngine
from allocator.flaws.tracker import Flaws
from allocator.headroom.guard import Headroom
from allocator.model.last_hour import HOUR
from allocator.operations import moves
from allocator.placing.placer import Placer
from allocator.recorder import Recorder
from allocator.refusal import Refusal

# The pause between rounds doubles while they find nothing, and they end in a zone that has long
# been still.
_LEAST_PAUSE, _MOST_PAUSE, _STILL_SECONDS = 10.0, 300.0, 2 * HOUR
# The hour's moves are spread over it, in spells of this length.
_SPELL = 900
# What has failed is not tried again for this long.
_REST = 900
# The bounds of one round. A repair, or a search for a chain of moves, may read every machine.
_MOST_MOVES, _MOST_MACHINES = 256, 512
_MOST_SEARCHES, _MACHINES_READ = 64, 1_000_000
_MACHINES_A_SECOND = 20_000
_CACHE_BYTES = 32 << 20


class Consolidation:
    def __init__(
        self, recorder: Recorder, placer: Placer, flaws: Flaws, headroom: Headroom
    ) -> None:
        self._recorder, self._zone = recorder, recorder.zone
        self._placer, self._flaws, self._headroom = placer, flaws, headroom
        self._engine = CachedEngine(self._zone, _CACHE_BYTES)
        self._empty_machines = EmptyMachines(recorder)
        self._resting: dict[Hashable, float] = {}
        self._pause, self._ran_at, self._changed_at = 0.0, -math.inf, self._zone.now
        self._load, self._seen = (0, 0), (0, 0)
        self._in_flight = 0
        """The moves in flight, if the last round had to leave some of its own for later."""

    @property
    def is_on(self) -> bool:
        """Or it has yet to take back what it published."""
        return bool(self._zone.settings.consolidate_moves_per_hour or self._zone.statuses.empty)

    @property
    def next_time(self) -> float:
        zone = self._zone
        if not zone.settings.consolidate_moves_per_hour or not zone.fleet.records:
            return math.inf
        has_news = self._seen != self._news() or len(zone.remnants.sources) < self._in_flight
        is_still = self._load == self._its_load() and not has_news
        if is_still and self._ran_at > self._changed_at + _STILL_SECONDS:
            return math.inf
        least = 1 + len(zone.fleet.records) // _MACHINES_A_SECOND
        return max(self._ran_at + max(least, 0 if has_news else self._pause), zone.now)

    def work(self, serve_waiters: Callable[[], None]) -> None:
        """Call it last in each batch. A move may let in a request that waits."""
        zone = self._zone
        if zone.now < self._ran_at:  # a wrong clock has been set back
            self._ran_at, self._resting = zone.now, {}
        if zone.now >= self.next_time:
            self._round()
            if zone.waitlist.in_order:
                serve_waiters()
        self._empty_machines.withdraw()

    def _news(self) -> tuple[int, int]:
        return self._zone.settings.consolidate_moves_per_hour, self._zone.fleet.described

    def _its_load(self) -> tuple[int, int]:
        return len(self._zone.vms), self._zone.cpu_allocated

    def _round(self) -> None:
        zone, rate = self._zone, self._zone.settings.consolidate_moves_per_hour
        was_known = self._seen == self._news()
        if self._load != self._its_load() or not was_known:
            self._changed_at = zone.now
        self._resting = {k: t for k, t in self._resting.items() if t > zone.now and was_known}
        budget = min(rate - zone.last_hour.moves_since(zone.now - HOUR), _MOST_MOVES)
        share = rate * _SPELL / HOUR - zone.last_hour.moves_since(zone.now - _SPELL + 60)
        # A machine that it has begun to empty is finished, whatever is left of the spell's share.
        share = max(share, 1) if self._in_flight else share
        planned: Sequence[Move] = ()
        try:
            if budget > 0 and share > 0 and not zone.statuses.held:
                planned = self._plan(budget, share)
        except Exception as error:
            self._recorder.refusal_for(error)
        started = sum(map(self._start, _at_once(planned)))
        self._empty_machines.publish()
        self._in_flight = len(zone.remnants.sources) if started < len(planned) else 0
        if started or budget <= 0 or share <= 0:
            self._pause, self._changed_at = _LEAST_PAUSE if started else 60.0, zone.now
        else:
            self._pause = min(max(2 * self._pause, _LEAST_PAUSE), _MOST_PAUSE)
        self._ran_at, self._load, self._seen = zone.now, self._its_load(), self._news()

    def _plan(self, budget: int, share: float) -> list[Move]:
        zone = self._zone
        searches = min(_MACHINES_READ // len(zone.fleet.records) + 1, _MOST_SEARCHES)
        self._flaws.look()
        with Sketch(zone, self._engine) as sketch:
            tasks = Repairing(sketch, budget).tasks(self._flaws)
            untried = (task for task in tasks if task[0] not in self._resting)
            for name, task in islice(untried, searches):
                if (before := len(sketch.moves)) >= share:
                    return sketch.moves[:]
                task()
                if len(sketch.moves) == before and name not in zone.remnants.moves_of:
                    self._resting[name] = zone.now + _REST
            emptying = Emptying(sketch, budget, counts_cores=True)
            emptying.is_done = lambda: len(sketch.moves) >= share
            resting = [name for name in self._resting if isinstance(name, int)]
            machines = min(max(len(zone.fleet.records) // 20, _MOST_SEARCHES), _MOST_MACHINES)
            for slot in emptying.run_briefly(resting, machines, searches):
                self._resting[slot] = zone.now + _REST
            return sketch.moves[:]

    def _start(self, unit: Sequence[Move]) -> int:
        """One that needs the room of a move in flight is refused, and is planned again later."""
        zone, vms = self._zone, [move.vm for move in unit]
        try:
            changes = moves.checked_moves(self._placer, vms, [move.destination for move in unit])
        except Refusal:
            return 0
        if moves.limit_in_the_way(zone, vms, [change.machine_id for change in changes]):
            return 0
        if not self._headroom.allows_moves(changes):
            return 0
        self._recorder.consolidate(changes)
        return len(changes)


def _at_once(planned: Sequence[Move]) -> Iterator[Sequence[Move]]:
    starts = [index for index, move in enumerate(planned) if not move.with_previous]
    return (planned[start:end] for start, end in zip(starts, [*starts[1:], None], strict=False))
