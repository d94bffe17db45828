"""The copies that VMs have left on machines, found by machine, by VM and by group."""

from collections.abc import Hashable
from typing import TypeVar

from schemas.inputs import InventoryChange
from schemas.ledger import Remnant
from streams.audit.hosts import VmKey

RemnantKey = tuple[str, int]
"""The machine, and the generation of the change that left the copy."""

_Key = TypeVar("_Key", bound=Hashable)
_Item = TypeVar("_Item", bound=Hashable)


def key_of_remnant(remnant: Remnant) -> RemnantKey:
    return remnant.copy.machine_id, remnant.generation


def vm_of(remnant: Remnant) -> VmKey:
    return remnant.copy.tenant, remnant.copy.vm.vm_id


def is_answered_by(remnant: Remnant, given: InventoryChange) -> bool:
    """Whether the input says that this copy has stopped."""
    vm = given.vm
    return (
        vm is not None
        and (given.op, given.machine_id) == ("stopped", remnant.copy.machine_id)
        and (vm.tenant, vm.vm_id) == vm_of(remnant)
        and vm.generation in (0, remnant.generation)
        and remnant.kind != "source"
    )


class Remnants:
    """No index holds an empty set, so each is false while there is nothing to look up."""

    def __init__(self) -> None:
        self.all: dict[RemnantKey, Remnant] = {}
        self.moves: dict[VmKey, Remnant] = {}
        """The source of each move in flight."""
        self.moving_members: dict[tuple[str, str], set[VmKey]] = {}
        """By tenant and group."""
        self.by_vm: dict[VmKey, set[RemnantKey]] = {}
        self._by_machine: dict[str, set[RemnantKey]] = {}

    def on(self, machine_id: str) -> list[Remnant]:
        return [self.all[key] for key in sorted(self._by_machine.get(machine_id, ()))]

    def add(self, remnant: Remnant) -> None:
        key, vm = key_of_remnant(remnant), vm_of(remnant)
        self.all[key] = remnant
        self.by_vm.setdefault(vm, set()).add(key)
        self._by_machine.setdefault(key[0], set()).add(key)
        if remnant.kind == "source":
            self.moves[vm] = remnant
            for group in remnant.copy.vm.groups:
                self.moving_members.setdefault((vm[0], group.name), set()).add(vm)

    def pop(self, key: RemnantKey) -> Remnant | None:
        remnant = self.all.pop(key, None)
        if remnant is not None:
            vm = vm_of(remnant)
            _discard(self.by_vm, vm, key)
            _discard(self._by_machine, key[0], key)
            if self.moves.get(vm) is remnant:
                del self.moves[vm]
                for group in remnant.copy.vm.groups:
                    _discard(self.moving_members, (vm[0], group.name), vm)
        return remnant


def _discard(index: dict[_Key, set[_Item]], key: _Key, item: _Item) -> None:
    items = index.get(key, set())
    items.discard(item)
    if not items:
        index.pop(key, None)
