"""A batch of requests on its way through the kernel, for the reconciler and for agents alike.

A request is plain if it creates or deletes one VM, and the kernel can see it through. Python takes
each other one in its turn, and changes the zone through the same table.
"""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress

import numpy as np

from allocator.engine.cached import NONE_LISTED, CachedEngine
from allocator.headroom.guard import no_guard
from allocator.headroom.layout import Guard
from allocator.model.columns import NOWHERE
from allocator.placing.claims import resolve_type
from allocator.placing.limits import is_free_to_roam
from allocator.requests import plain_kernel as k
from allocator.table import layout as at
from allocator.table.interning import terms_of
from allocator.table.layout import CREATE, DELETE, NO_HINT, PACKED, ROW, SHORT_HASH
from allocator.table.table import no_seats
from schemas.compiled import direct
from schemas.inputs import Request
from schemas.ledger import VmChange
from schemas.model import Vm
from schemas.validation import InvalidInput, check

# Fewer requests are not worth the arrays.
LEAST = 6
# A new shape may cost a pass over the zone, and the caller has a time budget to keep.
_LINKS_IN_A_RUN = 16
_decide = direct(k.decide)
_NOT_PLAIN = PACKED.pack(*[0] * 10, at.MOVING, 0)
_NO_LIMITS = np.zeros((0, 0), np.int64), np.zeros(0, np.int64)


def _is_valid(request: Request) -> bool:
    """Agents are given requests unchecked, so each new shape is checked here."""
    with suppress(InvalidInput):
        check(request)
        return True
    return False


class PlainRequests:
    def __init__(self, engine: CachedEngine, proposes: bool) -> None:
        self._engine, self._zone, self._table = engine, engine.zone, engine.zone.table
        self._links = np.zeros((0, 2, 2), np.int64)
        self._numbering = -1
        self._terms = np.zeros(6, np.int64)
        self._terms[k.PROPOSES] = proposes

    def load(
        self, requests: Sequence[Request], proposed: Sequence[Sequence[str]], skip: Container[int]
    ) -> None:
        """The fleet and the zone's config must not change until they are all taken."""
        zone, table, book = self._zone, self._table, self._engine.rulebook
        tenants, shapes, pack, now = table.tenants, table.shape_numbers, PACKED.pack, zone.now
        slot_of, reserved, packed = zone.fleet.slot_of, zone.fleet.reservations, []
        may_create = not book.reads_usage and "tenant" not in book.traits
        self.vms: list[Vm] = []
        """Each request's first VM, with its type filled in."""
        for index, request in enumerate(requests):
            vm, row, tenant = request.vms[0] if request.vms else Vm(""), _NOT_PLAIN, request.tenant
            name = vm.vm_id
            if len(request.vms) != 1 or index in skip:
                pass
            elif request.op == "delete":
                row = pack(
                    hash(name), hash(name + "/"), 0, 0, 0, tenants[tenant], 0, 0, 0, 0, DELETE, 0
                )
            elif (
                request.op == "create"
                and may_create
                and not (vm.groups or vm.reservation or tenant in reserved)
            ):
                if vm.size is None and vm.type in zone.types:
                    vm = resolve_type(zone, vm)
                key = terms_of(vm), request.priority, ""
                choice, lifetime = proposed[index], vm.lifetime_seconds
                slot = slot_of.get(choice[0]) if choice else NOWHERE
                if (size := vm.size) and slot is not None and (key in shapes or _is_valid(request)):
                    row = pack(
                        hash(name),
                        hash(name + "/"),
                        0,
                        now,
                        NO_HINT if lifetime is None else lifetime,
                        tenants[tenant],
                        shapes[key],
                        slot,
                        0,
                        hash(request.request_id) & SHORT_HASH,
                        CREATE,
                        at.UNSTARTED if size.disk_bytes else 0,
                    )
            packed.append(row)
            self.vms.append(vm)
        self._requests, self.rows = requests, np.frombuffer(bytearray().join(packed), ROW)
        """Once a request is taken, its change. A delete's has the slot that the VM left."""
        self.seats = no_seats(len(requests))
        self.results = np.zeros((len(requests), 3), np.int64)
        owners = [request.tenant for request in requests] if zone.quotas.records else []
        self._limits = zone.quotas.limits_for(owners) if owners else _NO_LIMITS

    def run(
        self,
        start: int,
        generation: int,
        stops_after_deletes: bool = False,
        guard: Callable[[], Guard] = no_guard,
    ) -> tuple[int, bool]:
        """Returns where it stopped, and whether that request is for Python to take.

        The first request gets this generation, or an agent's ticket, and each next one 2 more.
        """
        engine, table, terms = self._engine, self._table, self._terms
        if self.rows["cause"].item(start) == at.MOVING:
            return start, True
        terms[k.GENERATION], terms[k.STOPS_AFTER_DELETES] = generation, stops_after_deletes
        terms[k.MAY_DELETE] = not self._zone.settings.confirm_release
        self._zone.packing.count_bursts(self._zone.now)
        first, links = start, 0
        while True:
            headroom = guard()
            engine.refresh()
            state = table.state(len(self.rows) - start)
            if len(self._links) != len(state.shapes) or self._numbering != table.numbering:
                self._links, self._numbering = (
                    np.zeros((len(state.shapes), 2, 2), np.int64),
                    table.numbering,
                )
            terms[k.EPOCH], terms[k.FORECAST_MASK] = engine.epoch, engine.rulebook.forecast_mask
            known = (
                engine.caches,
                self._zone.packing.forecasts,
                self._links,
                *self._limits,
                terms,
                headroom,
            )
            start, why = _decide(state, *known, self.rows, self.seats, start, self.results)
            table.tell_groups()
            is_enough = (links := links + 1) > _LINKS_IN_A_RUN and start > first
            if why != k.NEEDS_EVALUATION or is_enough or not self._link(start):
                engine.look_ups += start - first
                return start, why == k.NOT_PLAIN or start == first

    def _link(self, index: int) -> bool:
        """False if that fails. Python then meets the same error, and knows what to make of it."""
        request, row = self._requests[index], self.rows[index]
        claim = VmChange(
            "placed", request.tenant, self.vms[index], "", "", "", request.priority, 0, 0
        )
        claim.forecast, number = int(row["forecast"]), k.UNLINKABLE
        with suppress(Exception):
            if is_free_to_roam(claim):
                query = self._engine.query(claim)
                if query.listed is NONE_LISTED and not len(query.imaged):
                    number = query.evaluation
            self._links[row["shape"], claim.forecast & self._terms[k.FORECAST_MASK]] = (
                self._engine.epoch,
                number,
            )
            return True
        return False
