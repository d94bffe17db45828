"""Plans a failover as a whole, since VMs that each take their best machine may not all fit."""

from collections.abc import Iterator, Sequence
from itertools import product

from allocator.headroom import layout as h
from allocator.headroom.guard import Headroom, wanted
from allocator.headroom.kinds import fate_of
from allocator.headroom.proofs import Proof, homes_after
from allocator.headroom.rehearsal import by_urgency, left_without_room
from allocator.model import columns as col
from allocator.model.columns import NOWHERE
from allocator.model.zone import is_spot
from allocator.placing.holds import FIRST, lift_holds
from allocator.placing.placer import Placer
from allocator.preempting.planner import Preemption
from allocator.table.layout import ANY_KIND, HELD, ROOM
from allocator.table.trial import Trial
from schemas.ledger import VmChange
from schemas.model import Seat

# With no headroom set, a larger failover is not planned. With it, it may be this many times larger.
_MOST_VMS, _WITH_HEADROOM = 500, 20

Restarts = dict[int, tuple[int, Seat | None]]
"""For each VM's generation, its machine and its seat, in the order of placing."""


class Rescue:
    def __init__(self, headroom: Headroom, placer: Placer, preemption: Preemption) -> None:
        self._headroom, self._firm, self._zone = headroom, headroom.firm, placer.zone
        self._placer, self._preemption = placer, preemption

    def homes(self, slots: list[int]) -> dict[int, int]:
        """Where the rows of these machines would go, so that all of them fit."""
        return next(self._packings(slots), {}) if self._headroom.is_on else {}

    def plan(self, down: Sequence[VmChange]) -> Restarts:
        """Empty if the VMs may as well go one by one, or cannot all be saved.

        Of the plans that save them, it takes the first that leaves the rest of the headroom.
        """
        zone, is_on = self._zone, self._headroom.is_on
        firm = [v for v in down if fate_of(v.vm) == h.RESTARTS and not is_spot(zone, v)]
        vms = {zone.table.find(v.tenant, v.vm.vm_id): v for v in firm if v.vm.on_failure != "lose"}
        if not 0 < len(vms) <= _MOST_VMS * (_WITH_HEADROOM if is_on else 1):
            return {}
        with Trial(zone.table) as trial:
            for vm in () if is_on else down:
                trial.take_out(vm)
            if not (is_on or left_without_room(self._placer, self._preemption, [*vms.values()])):
                return {}
        slots = zone.fleet.in_order(map(zone.table.slot_of, vms))
        owed, best, most = self._still_owed(slots), Restarts(), -1
        for homes in self._choices(slots):
            with Trial(zone.table) as trial:
                for vm in down:
                    trial.take_out(vm)
                restarts = self._tried(trial, vms, homes)
                if restarts and (kept := sum(self._survived(*each) for each in owed)) > most:
                    best, most = restarts, kept
            if most == sum(failures for _, failures in owed):
                break
        return best

    def _choices(self, slots: list[int]) -> Iterator[dict[int, int] | None]:
        if self._headroom.is_on:
            yield None  # the policy's own
        yield from self._packings(slots)

    def _packings(self, slots: list[int]) -> Iterator[dict[int, int]]:
        """Failing in turn, as the proofs play it, and at once. Then without exposed VMs."""
        facts, sequences = self._zone.fleet.machines.facts, []
        for scope, failures in wanted(self._zone.settings).items() or [(col.IN_MACHINE, 2)]:
            runs: dict[int, list[int]] = {}
            for slot in slots:
                runs.setdefault(facts.item(scope, slot), []).append(slot)
            if 1 < len(runs) <= failures:
                sequences.append([*runs.values()])
        choices = product((False, True) if self._firm.exposed else (False,), (*sequences, [slots]))
        for without_exposed, sequence in choices:
            self._firm.current().terms[h.SPARES_EXPOSED] = without_exposed
            homes = homes_after(self._firm, sequence, as_if_whole=True)
            if homes and NOWHERE not in homes.values():
                yield homes

    def _tried(
        self, trial: Trial, vms: dict[int, VmChange], homes: dict[int, int] | None
    ) -> Restarts:
        """Leaves the VMs in the trial. The rules judge each, as they would any placement."""
        zone, table, placer, restarts = self._zone, self._zone.table, self._placer, Restarts()
        by_policy = sorted(vms, key=lambda row: by_urgency(vms[row]))
        for row in by_policy if homes is None else filter(vms.__contains__, homes):
            vm = vms[row]
            slot = placer.choose(vm) if homes is None else homes[row]
            if homes is not None:
                here, state = table.rows_on(slot, ANY_KIND), table.state()
                priorities = state.shapes["priority"][state.rows["shape"][here]]
                is_hold = state.rows["kind"][here] == HELD
                trial.lift(
                    here[(priorities < zone.settings.evictable_below) & ~is_hold].tolist(), ROOM
                )
                if self._headroom.is_on:
                    trial.lift(table.rows_on(slot, HELD).tolist())
                else:
                    lift_holds(zone, trial, vm.priority, [vm], FIRST)
            if not placer.admits(vm, slot):
                return {}
            restarts[vm.generation] = slot, table.seat_of(trial.add(vm, slot))
        return restarts

    def _still_owed(self, slots: list[int]) -> list[tuple[int, int]]:
        facts = self._zone.fleet.machines.facts
        return [
            (scope, max(failures - len(set(facts[scope, slots].tolist())), 0))
            for scope, failures in wanted(self._zone.settings).items()
        ]

    def _survived(self, scope: int, most: int) -> int:
        self._firm.current().terms[h.SPARES_EXPOSED] = True
        return next((n for n in range(most, 0, -1) if Proof(self._firm, scope, n).holds()), 0)
