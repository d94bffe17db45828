"""Checksums by which records are compared with the ledger, without keeping either.

They are the same in every process. They catch faults, not a forger: whoever can write these
topics can write the ledger too. Those of the large topics are worked out a column at a time.
"""

from collections.abc import Sequence
from zlib import crc32

import numpy as np
from msgspec import msgpack
from msgspec.structs import replace

from schemas.codec import HEADER_BYTES, codec
from schemas.hosts import MachineStatus, StopOrder
from schemas.inputs import ConfigChange, Input, InventoryChange, Request
from schemas.ledger import LedgerRecord, Remnant, VmChange
from schemas.outputs import Decision, Placement
from schemas.reservations import GONE, Booking
from streams.audit.skimming.outline import Column, Columns, Joined, Outline
from streams.audit.skimming.steps import hash_of

VERDICT, CHANGE = "events.Verdict.", "events.VmChange."

_ANSWER = (
    *("tenant", "request_id", "op", "outcome"),
    *("code", "reason", "policy_version", "could_promise"),
)
# Each field of a placement or a tombstone, and that of the change which it repeats.
_ANY_PLACEMENT = {
    "tenant": "tenant",
    "vm_id": "vm.vm_id",
    "previous_machine_id": "previous_machine_id",
    "generation": "generation",
    "request_id": "request_id",
}
_RUNNING = {
    "machine_id": "machine_id",
    "size": "vm.size",
    "type": "vm.type",
    "image": "vm.needs.image",
    "priority": "priority",
    "stopped": "vm.stopped",
    "dedicated_cores": "vm.needs.dedicated_cores",
    "metadata": "vm.metadata",
}
_INPUTS = {f"{VERDICT}input.{k.__name__}": k for k in (Request, InventoryChange, ConfigChange)}

DECISIONS = Outline(
    Decision,
    (*_ANSWER, "zones", "time", "sequence", "zone", "vms#", "vms.vm_id", "vms.machine_id"),
    items="vms",
)
PLACEMENTS = Outline(
    Placement, (*_ANY_PLACEMENT, *_RUNNING, "cause", "seat", "time", "sequence", "zone")
)
LEDGER_PATHS = (
    *("time", "events#", *_INPUTS),
    *(VERDICT + name for name in (*_ANSWER, "input.Request.zones")),
    *(
        CHANGE + name
        for name in (*_ANY_PLACEMENT.values(), *_RUNNING.values(), "cause", "seat", "reason")
    ),
)
_LEDGER = Outline(LedgerRecord, LEDGER_PATHS, items="events")

_WEIGHTS = np.array([hash_of(f"weight {n}") | 1 for n in range(16)])
_ROUTE, _WAITING, _PREEMPTED = map(hash_of, ("route", "waiting", "preempted"))
_CORRECTED, _ADOPTED = map(hash_of, ("corrected", "adopted"))
_pack = msgpack.Encoder().encode


def _mixed(*columns: Column) -> Column:
    """Any one column that differs gives another result."""
    total: Column = _WEIGHTS[: len(columns)] @ np.array(columns)
    total ^= total >> 32 & 0xFFFFFFFF
    total *= _WEIGHTS[-1]
    return total


def _of_lists(vm_ids: Column, machine_ids: Column, lengths: Column) -> Column:
    """The VMs of each decision, in their order."""
    ends = lengths.cumsum()
    places = np.arange(len(vm_ids)) - (ends - lengths).repeat(lengths)
    sums: Column = np.append(0, _mixed(vm_ids, machine_ids, places).cumsum())
    totals: Column = sums[ends] - sums[ends - lengths]
    return totals


def of_inputs(values: Sequence[bytes]) -> Column:
    """They are odd, since 0 stands for no input."""
    data = Joined(values)
    bodies = np.minimum(data.starts + HEADER_BYTES, data.ends)
    return _mixed(data.hashes(ends=bodies), data.hashes(starts=bodies)) | 1


def of_input(given: Input) -> int:
    return int(of_inputs([codec(type(given)).encode(given)])[0])


def of_decisions(found: Columns) -> Column:
    vms = _of_lists(found["vms.vm_id"], found["vms.machine_id"], found["vms#"])
    return _mixed(*(found[name] for name in _ANSWER), found["zones"], found["time"], vms)


def of_placements(found: Columns) -> Column:
    """Of what stays as it is until the VM's next change. `in_full` adds the rest."""
    names = (*_ANY_PLACEMENT, "cause", *_RUNNING)
    return _mixed(*(found[name] for name in names))


def of_tombstones(tenants: Column, vm_ids: Column, headers: dict[str, list[bytes]]) -> Column:
    previous, request_ids, causes, reasons = (
        Joined(headers[name]).hashes()
        for name in ("previous_machine_id", "request_id", "cause", "reason")
    )
    generations = np.fromiter(map(int, headers["generation"]), np.int64)
    return _mixed(tenants, vm_ids, previous, generations, request_ids, causes, reasons)


def in_full(digests: Column, times: Column, seats: Column) -> Column:
    """A running VM does not tell when it changed, and may have been given another seat since."""
    return _mixed(digests, times, seats)


def of_vms(vms: Sequence[VmChange]) -> Column:
    """Those of the placements that they call for."""
    return _of_changes(_LEDGER.of_records([LedgerRecord(0, 0.0, tuple(vms))]))


def _of_changes(ledger: Columns) -> Column:
    common = [ledger[CHANGE + name] for name in _ANY_PLACEMENT.values()]
    cause = ledger[CHANGE + "cause"]
    for_hosts = np.where(cause == _CORRECTED, _ADOPTED, cause)
    running = _mixed(*common, for_hosts, *(ledger[CHANGE + name] for name in _RUNNING.values()))
    gone = _mixed(*common, cause, ledger[CHANGE + "reason"])
    return np.where(ledger[CHANGE + "machine_id"], running, gone)


def called_for(ledger: Columns, starts_commit: Column) -> Column:
    """For each event, that of its decision, placement or tombstone, or else 0.

    `starts_commit` holds the first event of each commit that has any.
    """
    outcome, cause = ledger[VERDICT + "outcome"], ledger[CHANGE + "cause"]
    times = ledger["time"].repeat(ledger["events#"])
    heads = outcome != 0
    heads[starts_commit] = True
    listed = (cause != 0) & (cause != _PREEMPTED)
    lengths = np.bincount(heads.cumsum()[listed] - 1, minlength=heads.sum())
    to, previous = ledger[CHANGE + "machine_id"], ledger[CHANGE + "previous_machine_id"]
    vm_ids, machine_ids = ledger[CHANGE + "vm.vm_id"], np.where(to, to, previous)
    vms = _of_lists(vm_ids[listed], machine_ids[listed], lengths)
    zones = ledger[VERDICT + "input.Request.zones"] * (ledger[VERDICT + "op"] == _ROUTE)
    answer = (*(ledger[VERDICT + name] for name in _ANSWER), zones, times)
    digests = np.zeros(ledger.items, np.int64)
    digests[heads] = _mixed(*(column[heads] for column in answer), vms)
    digests[(outcome == _WAITING) | (ledger[VERDICT + "request_id"] == 0)] = 0
    seats = np.where(to, ledger[CHANGE + "seat"], 0)
    return np.where(cause, in_full(_of_changes(ledger), times, seats), digests)


def answered(ledger: Columns) -> Column:
    """For each event, that of the input that it answers, or else 0."""
    headers = Joined([codec(kind).header for kind in _INPUTS.values()]).hashes()
    bodies = np.array([ledger[path] for path in _INPUTS])
    body = bodies.sum(axis=0)
    return np.where(body, _mixed(headers @ (bodies != 0), body) | 1, 0)


def of_status(status: MachineStatus) -> int:
    return crc32(_pack(status))


def of_booking(booking: Booking) -> int:
    """A tombstone tells less."""
    gone = booking.tenant, booking.reservation.reservation_id, booking.state, booking.time
    return crc32(_pack(gone if booking.state in GONE else replace(booking, zone="")))


def of_stop_order(order: StopOrder) -> int:
    copy = order.machine_id, order.tenant, order.vm_id
    return crc32(_pack((*copy, order.generation, order.cause, order.stop_at, order.time)))


def of_remnant(remnant: Remnant, time: float) -> int:
    """That of the stop order that it calls for."""
    copy = remnant.copy.machine_id, remnant.copy.tenant, remnant.copy.vm.vm_id
    return crc32(_pack((*copy, remnant.generation, remnant.cause, remnant.stop_at, time)))
