"""Which steps of a plan may start, and what has become of the others. It does no I/O."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from allocator.defrag.plan import Plan
from allocator.model.zone import Zone
from schemas.keys import key_of
from schemas.outputs import Placement

Fate = Literal["moved", "gone", "stale", "refused", "failed", "skipped", "in_flight", "not_started"]
# After these, the VM's old room is free, as later steps expect.
AS_PLANNED = ("moved", "gone")


class Result(Struct):
    step: int
    fate: Fate
    reason: str = ""


class Progress:
    """Steps are counted from 1."""

    def __init__(
        self, plan: Plan, zone: Zone, most_in_flight: int, report: Callable[[Result], None]
    ) -> None:
        self.moves, self._report = dict(enumerate(plan.moves, 1)), report
        self.results: dict[int, Result] = {}
        self.in_flight: set[int] = set()
        self._most_in_flight = min(most_in_flight, zone.settings.moves_per_zone)
        self._most_at_a_machine = zone.settings.moves_per_machine
        self._at_machine: Counter[str] = Counter()
        self._since = zone.sequence
        self._step_of = {key_of(m.tenant, m.vm_id): step for step, m in self.moves.items()}
        self._first_of: dict[int, int] = {}
        """Steps that start at once are a unit, which goes by the number of its first."""
        self._units: defaultdict[int, list[int]] = defaultdict(list)
        self._waits_for: defaultdict[int, set[int]] = defaultdict(set)
        self._followers: defaultdict[int, list[int]] = defaultdict(list)
        self._serving: defaultdict[str, list[int]] = defaultdict(list)
        for step, move in self.moves.items():
            self._serving[move.serves].append(step)
            first = self._first_of[step] = self._first_of[step - 1] if move.with_previous else step
            self._units[first].append(step)
            for earlier in (earlier for earlier in move.after if earlier < first):
                self._waits_for[first].add(earlier)
                self._followers[earlier].append(step)
        self._ready = deque(first for first in self._units if not self._waits_for[first])
        self._compare_with(zone, plan)

    @property
    def is_over(self) -> bool:
        return len(self.results) == len(self.moves)

    def start_some(self) -> list[list[int]]:
        """The next units that the limits allow. Their steps now count as in flight."""
        started, passed_over = [], []
        while self._ready and len(self.in_flight) < self._most_in_flight:
            first = self._ready.popleft()
            unit = [
                s for s in self._units[first] if s not in self.results and s not in self.in_flight
            ]
            busiest = max((self._at_machine[end] for s in unit for end in self._ends(s)), default=0)
            if busiest >= self._most_at_a_machine:
                passed_over.append(first)
            elif unit:
                for step in unit:
                    self._take_off(step)
                started.append(unit)
        self._ready.extendleft(reversed(passed_over))
        return started

    def put_off(self, unit: list[int]) -> None:
        """Others' moves have used up a limit of the zone."""
        for step in unit:
            self._land(step)
        self._ready.append(self._first_of[unit[0]])

    def see(self, event: Placement) -> None:
        step = self._step_of.get(key_of(event.tenant, event.vm_id))
        if step and step not in self.results and event.sequence >= self._since:
            self._judge(step, event.cause, event.machine_id)

    def end(self, step: int, fate: Fate, reason: str = "") -> None:
        """If it went wrong, skips what depends on it, and what has now lost its purpose."""
        ending = deque([Result(step, fate, reason)])
        while ending:
            result = ending.popleft()
            if result.step in self.results:
                continue
            self._land(result.step)
            self.results[result.step] = result
            self._report(result)
            if result.fate in AS_PLANNED:
                self._release_followers(result.step)
                continue
            serves = self.moves[result.step].serves
            for others, why in (
                (self._followers[result.step], f"it needs step {result.step}"),
                (self._serving.pop(serves, []), f"without step {result.step} it gains nothing"),
            ):
                ending += (Result(s, "skipped", why) for s in others if s not in self.in_flight)

    def give_up(self) -> None:
        for step in sorted(self.moves.keys() - self.results.keys()):
            self.results[step] = (
                Result(step, "in_flight", "no host has answered")
                if step in self.in_flight
                else Result(step, "not_started")
            )
            self._report(self.results[step])

    def _compare_with(self, zone: Zone, plan: Plan) -> None:
        """Finds what has gone stale before anything moves, and what an earlier run has done."""
        changed = []
        for key, step in self._step_of.items():
            vm, move = zone.vms.get(key), self.moves[step]
            if vm is None:
                self.end(step, "gone")
            elif vm.machine_id == move.destination:
                self._judge(step, vm.cause, vm.machine_id)
            elif (vm.generation, vm.machine_id) != (move.generation, move.source):
                changed.append((step, vm.cause, vm.machine_id))
        for change in changed:
            self._judge(*change)
        for machine_id in plan.emptied:
            residents = zone.residents.get(zone.fleet.slot_of.get(machine_id, -1), {})
            if residents.keys() - self._step_of.keys():
                for step in set(self._serving.get(machine_id, ())) - self.in_flight:
                    self.end(step, "skipped", f"{machine_id} has a VM that the plan does not know")

    def _judge(self, step: int, cause: str, machine_id: str) -> None:
        if not machine_id:
            self.end(step, "gone")
        elif machine_id != self.moves[step].destination:
            fate: Fate = "failed" if cause == "returned" else "stale"
            self.end(step, fate, f"the VM was {cause}, and is on {machine_id}")
        elif cause != "moving":
            self.end(step, "moved")
        elif step not in self.in_flight:
            self._take_off(step)

    def _release_followers(self, step: int) -> None:
        for follower in dict.fromkeys(map(self._first_of.__getitem__, self._followers[step])):
            self._waits_for[follower].discard(step)
            if not self._waits_for[follower]:
                self._ready.append(follower)

    def _ends(self, step: int) -> tuple[str, str]:
        return self.moves[step].source, self.moves[step].destination

    def _take_off(self, step: int) -> None:
        self.in_flight.add(step)
        self._at_machine.update(self._ends(step))

    def _land(self, step: int) -> None:
        if step in self.in_flight:
            self.in_flight.remove(step)
            self._at_machine.subtract(self._ends(step))
