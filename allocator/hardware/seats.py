"""Between a seat as a record and its words in the table."""

from collections.abc import Sequence

import numpy as np

from allocator.hardware import parts as p
from allocator.hardware.fitting import seat_costs
from allocator.hardware.parts import BEST, NO_SEAT, SEAT_WORDS, WORD_BITS
from allocator.model.columns import DEVICES, NODES, Ints
from allocator.model.fleet import Fleet
from allocator.table.interning import Numbering
from schemas.hardware import NODE_RESOURCES, WHOLE, devices_of
from schemas.model import DeviceRef, Needs, Resources, Seat
from schemas.units import amounts_of, resources_of

Words = tuple[int, ...]
UNSEATED: Words = (0,) * SEAT_WORDS
_Shares = tuple[tuple[int, Resources], ...]
_REMEMBERED = 8192


class Seats:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.shares = Numbering(self._describe_shares)
        self.shares[()]  # so that 0 stands for an even split
        self._records: dict[object, Seat] = {}

    def choose(
        self, slot: int, size: Resources, needs: Needs | None, force: bool = False
    ) -> Seat | None:
        """The best as the machine stands. Unless forced, it raises LookupError if there is none."""
        if not self.are_needed_on(slot, needs):
            return None
        fleet, slots = self._fleet, np.array([slot])
        if seat_costs(fleet, slots, size, needs)[0] == NO_SEAT:
            if not force:
                raise LookupError(f"the VM has no seat on {fleet.records[slot].machine_id!r}")
            seat_costs(fleet, slots, size, needs, force=True)
        words = fleet.hardware.bench["seats"][0, BEST].tolist()
        if words[p.SHARES] == p.UNEVEN:
            takes = fleet.hardware.bench["takes"][0, BEST].tolist()
            each = {
                n: dict(zip(NODE_RESOURCES, takes[n], strict=True))
                for n in _bits(words[p.NODE_BITS])
            }
            words[p.SHARES] = self.shares[tuple((n, resources_of(its)) for n, its in each.items())]
        return self.record(slot, words)

    def record(self, slot: int, words: Sequence[int]) -> Seat | None:
        if not any(words):
            return None
        machine = self._fleet.records[slot]
        key = (*words, machine.devices and (machine.devices, machine.capacity))
        if words[p.SHARES] or (seat := self._records.get(key)) is None:
            bits = sum(word << WORD_BITS * n for n, word in enumerate(words[p.DEVICE_BITS :]))
            taken = [*map(devices_of(machine).__getitem__, _bits(bits))]
            if len(self._records) == _REMEMBERED:
                self._records.clear()
            seat = self._records[key] = Seat(
                _bits(words[p.NODE_BITS]),
                tuple(share for _, share in self.shares.keys_by_number[words[p.SHARES]]),
                tuple(device.index for device in taken if device.resource == "gpu"),
                tuple(DeviceRef(d.resource, d.index) for d in taken if d.resource != "gpu"),
            )
        return seat

    def words(self, slot: int, seat: Seat | None) -> Words:
        if seat is None or slot < 0:
            return UNSEATED
        # A hold, or a copy that is away, may name a device that its machine has lost since.
        gpu_millis = self._fleet.records[slot].capacity.gpu_millis
        bits = sum(1 << index for index in seat.gpu_devices if index * WHOLE < gpu_millis)
        for place, device in enumerate(
            devices_of(self._fleet.records[slot]) if seat.other_devices else ()
        ):
            bits |= (DeviceRef(device.resource, device.index) in seat.other_devices) << place
        shares = self.shares[tuple(zip(seat.numa_nodes, seat.numa_shares, strict=False))]
        devices = (
            bits >> WORD_BITS * n & (1 << WORD_BITS) - 1 for n in range(SEAT_WORDS - p.DEVICE_BITS)
        )
        return sum(1 << node for node in seat.numa_nodes), shares, *devices

    def are_needed_on(self, slot: int, needs: Needs | None) -> bool:
        facts = self._fleet.machines.facts
        return bool(
            facts.item(NODES, slot) or facts.item(DEVICES, slot) or (needs and needs.numa_nodes)
        )

    def forget_unused(self, used: Ints) -> None:
        self.shares.keep_only(np.append(used, 0))

    def _describe_shares(self, number: int, shares: _Shares) -> None:
        fleet = self._fleet
        if number == len(table := fleet.hardware.shares):
            fleet.hardware = fleet.hardware._replace(shares=np.concatenate((table, table)))
            fleet.layout += 1
        for node, share in shares:
            fleet.hardware.shares[number, node] = [
                dict(amounts_of(share)).get(n, 0) for n in NODE_RESOURCES
            ]


def _bits(mask: int) -> tuple[int, ...]:
    return tuple(place for place in range(mask.bit_length()) if mask >> place & 1)
