"""The VMs that a drain cannot move, and when it is worth trying them again."""

from collections.abc import Hashable

import numpy as np

from allocator.engine.base import Engine
from allocator.model.columns import Ints
from allocator.model.zone import size_of
from allocator.recorder import Listener
from allocator.rules.base import RuleError
from allocator.rules.enough_resources import enough_resources
from schemas.hosts import Left
from schemas.keys import key_of
from schemas.ledger import VmChange

# VMs that a group rule keeps back look hopeful whenever room is freed. Beyond a few, each one that
# is tried again buys a pause, so that they cannot take over the reconciler.
_TRIES_WITHOUT_PAUSE = 32
_PAUSE_SECONDS = 0.002


class Stuck(Listener):
    def __init__(self, engine: Engine) -> None:
        self._engine, self._zone = engine, engine.zone
        self.reasons: dict[int, Left] = {}
        """By generation, of those that are not worth a try now."""
        self._hopeful: dict[Hashable, list[VmChange]] = {}
        """Of those, the ones that room would help, by what they ask for."""
        self._freed: set[int] = set()
        self._regrouped: set[str] = set()
        self._paused_until = -np.inf

    @property
    def has_news(self) -> bool:
        return bool(self._freed or self._regrouped) and self._zone.now >= self._paused_until

    def on_freed(self, slot: int) -> None:
        if self._hopeful:
            self._freed.add(slot)

    def on_changed(self, vm: VmChange) -> None:
        if self._hopeful and vm.vm.groups:
            self._regrouped.add(vm.tenant)

    def add(self, vm: VmChange, code: str, reason: str, room_would_help: bool) -> None:
        self.reasons[vm.generation] = Left(vm.tenant, vm.vm.vm_id, code, reason[:400])
        if room_would_help:
            traits = self._engine.traits_of(vm)
            kind = (vm.vm.size, vm.vm.needs, bool(vm.vm.groups), vm.priority, traits)
            self._hopeful.setdefault(kind, []).append(vm)

    def forget_all(self) -> None:
        self.reasons, self._hopeful, self._freed, self._regrouped = {}, {}, set(), set()

    def release(self) -> set[str]:
        """Forgets those that freed room or changed groups may help. Gives their machines."""
        if not self.has_news:
            return set()
        slots = np.fromiter(self._freed, np.int64, len(self._freed))
        holders = (w for slot in self._freed for w in self._zone.waitlist.holders.get(slot, ()))
        lowest_holder = min((waiter.request.priority for waiter in holders), default=np.inf)
        released: list[VmChange] = []
        for kind, vms in list(self._hopeful.items()):
            regrouped = vms[0].vm.groups and any(vm.tenant in self._regrouped for vm in vms)
            if regrouped or vms[0].priority > lowest_holder or self._fits_any(vms[0], slots):
                released += self._hopeful.pop(kind)
        self._freed, self._regrouped = set(), set()
        beyond = max(len(released) - _TRIES_WITHOUT_PAUSE, 0)
        self._paused_until = self._zone.now + beyond * _PAUSE_SECONDS
        for vm in released:
            self.reasons.pop(vm.generation, None)
        running = self._zone.vms
        return {vm.machine_id for vm in released if key_of(vm.tenant, vm.vm.vm_id) in running}

    def _fits_any(self, vm: VmChange, slots: Ints) -> bool:
        fleet = self._zone.fleet
        has_room = enough_resources(fleet.machines.free, slots, fleet.demand(size_of(vm)))
        roomy = slots[np.broadcast_to(has_room, slots.shape)].tolist()
        try:
            return any(self._engine.admits(vm, slot) for slot in roomy)
        except RuleError:
            return False
