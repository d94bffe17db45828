"""Works out how many failures a zone survives, and what the worst further one would strand."""

from collections.abc import Generator, Iterator
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from allocator.engine.cached import CachedEngine
from allocator.headroom import layout as h
from allocator.headroom.firm_view import FirmView
from allocator.headroom.guard import wanted
from allocator.headroom.kinds import fate_of
from allocator.headroom.proofs import (
    dealt_lanes,
    homes_after,
    is_small,
    lanes_for,
    worst_sequence,
)
from allocator.headroom.rehearsal import left_without_room
from allocator.model import columns as col
from allocator.model.columns import NOWHERE
from allocator.model.zone import Zone, is_spot
from allocator.placing.limits import Limit
from allocator.placing.placer import Placer
from allocator.preempting.planner import Preemption
from allocator.table.layout import RESERVED
from allocator.table.trial import Trial
from schemas.keys import key_of
from schemas.reservations import Resilience
from schemas.settings import MAX_HEADROOM

# Beyond 2 and the zone's own setting, it goes on while machines times lanes are no more than this.
_MOST_PLANS = 10_000
_MACHINES_IN_A_STEP = 200
_MOST_NAMED = 100


class _Outdated(Exception):
    """The view has been made anew between two steps."""


class Survey:
    def __init__(self, firm: FirmView, placer: Placer, preemption: Preemption) -> None:
        self._firm, self._zone, self._placer, self._preemption = firm, firm.zone, placer, preemption
        self.result: tuple[Resilience, ...] = ()

    def steps(self) -> Iterator[None]:
        """The zone may change between two. Each machine is then judged as it was at its turn."""
        while True:
            with suppress(_Outdated):
                found = []
                for scope, setting in {col.IN_MACHINE: 0, **wanted(self._zone.settings)}.items():
                    found.append((yield from self._of_scope(scope, setting)))
                self.result = tuple(found)
                return

    def _of_scope(self, scope: int, setting: int) -> Generator[None, None, Resilience]:
        firm, name = self._firm, "machine" if scope == col.IN_MACHINE else "rack"
        machines, survives = len(firm.fleet.records), 0
        for failures in range(1, min(len(firm.domains(scope)), MAX_HEADROOM) + 1):
            if failures > max(setting, 2) and machines * lanes_for(failures) > _MOST_PLANS:
                break
            is_exact = is_small(firm, scope, failures)
            worst = yield from self._by_lanes(scope, failures, failures == 1 and not is_exact)
            if worst is not None and is_exact:
                worst = worst_sequence(firm, scope, failures, finds_worst=True) or None
            if worst is not None:
                return self._with_its_vms(Resilience(name, survives, at_least=True), worst)
            survives = failures
        return Resilience(name, survives, at_least=survives < len(firm.domains(scope)))

    def _by_lanes(
        self, scope: int, failures: int, finds_worst: bool
    ) -> Generator[None, None, list[int] | None]:
        """None if they hold. Otherwise the worst domain, if it looks for that."""
        firm = self._firm
        lanes, epoch = dealt_lanes(firm, scope, failures), firm.epoch
        while (cursor := lanes.terms.item(h.CURSOR)) < len(firm.current().by_domain):
            if firm.epoch != epoch:
                raise _Outdated
            firm.view.terms[h.SPARES_EXPOSED] = False
            task = h.FIND_WORST_DOMAIN if finds_worst else h.PROVE
            if firm.run(task, lanes, cursor + _MACHINES_IN_A_STEP):
                return []
            yield
        return [lanes.terms.item(h.WORST_DOMAIN)] if lanes.terms[h.MOST_STRANDED] else None

    def _with_its_vms(self, found: Resilience, worst: list[int]) -> Resilience:
        """The failure is rehearsed as it would really go, which may strand nothing after all."""
        zone, firm, table, limiter = self._zone, self._firm, self._zone.table, self._placer.limiter
        sequence = [run for domain in worst if (run := firm.machines_of(domain).tolist())]
        slots = [slot for run in sequence for slot in run]
        firm.view.terms[h.SPARES_EXPOSED] = False
        if not slots or NOWHERE not in (homes_after(firm, sequence) or {0: NOWHERE}).values():
            return found
        down = [vm for slot in slots for vm in zone.residents.on(slot) if fate_of(vm.vm) != h.STAYS]
        earmarks = [row for slot in slots for row in table.rows_on(slot, RESERVED).tolist()]
        vms = [vm for vm in down if fate_of(vm.vm) == h.RESTARTS and not is_spot(zone, vm)]
        domains = np.unique(zone.fleet.machines.facts[col.IN_MACHINE, slots]).tolist()
        with Trial(table) as trial:
            trial.lift([*earmarks, *(table.find(vm.tenant, vm.vm.vm_id) for vm in down)])
            with limiter.keeping_off(Limit("apart", "", "machine", domains, inside=False)):
                claims = [*map(firm.kinds.claim_of, earmarks), *vms]
                stranded = left_without_room(self._placer, self._preemption, claims)
        if not stranded:
            return found
        first = [zone.fleet.records[run[0]] for run in sequence]
        names = [key_of(vm.tenant, vm.vm.vm_id) for vm in stranded if vm.machine_id]
        is_rack = found.scope == "rack"
        return replace(
            found,
            at_least=False,
            worst=tuple(
                f"{m.cluster}/{m.rack}" if is_rack and m.rack else m.machine_id for m in first
            ),
            stranded_count=len(stranded),
            stranded=tuple(names[:_MOST_NAMED]),
        )


def resilience_of(zone: Zone) -> tuple[Resilience, ...]:
    """For a copy of a zone, in one go."""
    placer = Placer(CachedEngine(zone))
    survey = Survey(FirmView(placer.engine), placer, Preemption(placer))
    for _ in survey.steps():
        pass
    return survey.result
