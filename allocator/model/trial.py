"""Changes that are made to see what would happen, and are always undone."""

from allocator.model.zone import Zone, size_of
from schemas.keys import key_of
from schemas.ledger import VmChange


class Trial:
    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        self._steps: list[tuple[VmChange, int, int, bool]] = []
        self.victims: dict[str, VmChange] = {}

    def __enter__(self) -> "Trial":
        return self

    def __exit__(self, *_: object) -> None:
        self.roll_back(0)

    def mark(self) -> int:
        return len(self._steps)

    def add(self, vm: VmChange, slot: int) -> None:
        self._do(vm, slot, 1, room_only=False)

    def take_out(self, vm: VmChange) -> None:
        self._do(vm, self._zone.fleet.slot_of[vm.machine_id], -1, room_only=False)

    def move(self, claim: VmChange, source: int, slot: int) -> None:
        self._do(claim, source, -1, room_only=False)
        self.add(claim, slot)

    def evict(self, vm: VmChange) -> None:
        """A victim still counts in its groups, so that it can be spared without breaking them."""
        self._do(vm, self._zone.fleet.slot_of[vm.machine_id], -1, room_only=True)

    def spare(self, vm: VmChange) -> None:
        self._do(vm, self._zone.fleet.slot_of[vm.machine_id], 1, room_only=True)

    def roll_back(self, mark: int) -> None:
        while len(self._steps) > mark:
            vm, slot, sign, room_only = self._steps.pop()
            self._change(vm, slot, -sign, room_only)

    def _do(self, vm: VmChange, slot: int, sign: int, room_only: bool) -> None:
        self._change(vm, slot, sign, room_only)
        self._steps.append((vm, slot, sign, room_only))

    def _change(self, vm: VmChange, slot: int, sign: int, room_only: bool) -> None:
        if not room_only:
            self._zone.occupy(vm, slot, sign)
            return
        self._zone.fleet.charge(slot, size_of(vm), sign, 0)
        key = key_of(vm.tenant, vm.vm.vm_id)
        if sign < 0:
            self.victims[key] = vm
        else:
            del self.victims[key]
