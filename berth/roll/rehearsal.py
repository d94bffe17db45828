"""A roll, played on a copy of the zone in which hosts answer and upgrades succeed at once."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from allocator.model.zone import Zone
from allocator.questions.draining import Rehearsal, planned
from berth.roll import control
from berth.roll.roller import Roller
from berth.roll.room import Move
from berth.roll.steps import Note, Terms, Write
from schemas.explanations import PlannedMove
from schemas.hosts import Left
from schemas.inputs import InventoryChange, StateOp
from schemas.ledger import VmChange
from schemas.model import Machine

_PATIENCE_SECONDS = 5


class RollPlan(msgspec.Struct):
    order: list[str]
    """The machines that would be upgraded. A real roll may choose otherwise, as requests come."""
    vms: int
    """How many are on those now."""
    moves: list[PlannedMove]
    out_of_service: dict[str, str]
    left: dict[str, list[Left]]
    """For each machine that cannot be emptied."""
    stop: str
    """Anything else that would stop the roll."""


class CopiedSite(Rehearsal):
    seconds = 0.0

    def now(self) -> float:
        return self.seconds

    def wait(self) -> None:
        self.seconds += 1

    def write(self, writes: Sequence[Write]) -> bool:
        hosts = control.hosts_among(self.zone, [write.machine_id for write in writes])
        stamps = {host.machine_id: host.note.stamp for host in hosts}
        first = [write for write in writes if write.after in ("", stamps.get(write.machine_id))]
        self.play([InventoryChange("roll", machine_id=w.machine_id, roll=w.roll) for w in first])
        return len(first) == len(writes)

    def change(self, op: StateOp, machine_ids: Sequence[str]) -> None:
        self.play([InventoryChange(op, machine_id=machine_id) for machine_id in machine_ids])

    def move(self, moves: Sequence[Move]) -> None:
        self.play([move.record() for move in moves])


class _Pretence:
    """Upgrades end once the roll has nothing else to do, so that as many are out as would be."""

    is_busy = False

    def __init__(self, site: CopiedSite) -> None:
        self._site, self._began = site, dict[str, float]()

    def start(self, machine: Machine, staying: Sequence[VmChange]) -> None:
        self._began[machine.machine_id] = self._site.now()

    def poll(self) -> Mapping[str, str]:
        ended = {name: "" for name, began in self._began.items() if began < self._site.now()}
        self._began = {name: began for name, began in self._began.items() if name not in ended}
        return ended


def rehearse_roll(zone: Zone, name: str, selection: control.Selection, terms: Terms) -> RollPlan:
    """It changes `zone`. It goes on past a stuck drain, so as to find them all."""
    counts = {m: zone.residents.count(zone.fleet.slot_of[m]) for m in selection.machine_ids}
    plan = RollPlan([], 0, [], selection.out_of_service, dict(selection.held), "")
    if counts:
        site, note = CopiedSite(zone), Note(replace(terms, skips_stuck=True), "rehearsal")
        control.begin(site, name, selection.machine_ids, note)
        outcome = Roller(site, name, note, _Pretence(site), _PATIENCE_SECONDS, lambda _: None).run()
        plan.order, plan.vms = outcome.upgraded, sum(counts[m] for m in outcome.upgraded)
        moves = (planned(change, in_flight=False) for change in site.departures)
        plan.moves = [move for move in moves if move.source in counts]
        plan.left |= outcome.left
        plan.stop = f"{outcome.stop.machine_id}: {outcome.stop.why}" if outcome.stop else ""
    return plan
