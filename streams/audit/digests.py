"""Checksums by which records are compared with the ledger, without keeping either.

They are the same in every process. They catch faults, not a forger: whoever can write these
topics can write the ledger too.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any
from zlib import adler32, crc32

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from schemas.hosts import MachineStatus, StopOrder
from schemas.inputs import Request
from schemas.keys import split_key
from schemas.ledger import Remnant, Verdict, VmChange
from schemas.model import Resources
from schemas.outputs import Decision, Placement

_pack = msgpack.Encoder().encode


@lru_cache(maxsize=16384)
def _of_size(size: Resources | None) -> int:
    return crc32(_pack(size))


def of_input(value: bytes) -> int:
    """Wider than the others, since an input is looked for among all, and not at one event."""
    return crc32(value) << 32 | adler32(value)


def of_inputs(values: Sequence[bytes]) -> NDArray[np.uint64]:
    """The same for each."""
    high, low = (np.fromiter(map(f, values), np.uint64, len(values)) for f in (crc32, adler32))
    return high << np.uint64(32) | low


def of_decision(decision: Decision) -> int:
    fields = (
        decision.tenant,
        decision.request_id,
        decision.op,
        decision.outcome,
        decision.code,
        decision.reason,
        [(vm.vm_id, vm.machine_id) for vm in decision.vms],
        decision.zones,
        decision.policy_version,
        decision.time,
    )
    return crc32(_pack(fields))


def of_verdict(verdict: Verdict, vms: list[tuple[str, str]], time: float) -> int:
    """That of the decision that it calls for."""
    given = verdict.input
    fields = (
        verdict.tenant,
        verdict.request_id,
        verdict.op,
        verdict.outcome,
        verdict.code,
        verdict.reason,
        vms,
        given.zones if verdict.op == "route" and type(given) is Request else (),
        verdict.policy_version,
        time,
    )
    return crc32(_pack(fields))


def of_placement(placement: Placement) -> int:
    fields = (
        placement.tenant,
        placement.vm_id,
        placement.machine_id,
        placement.previous_machine_id,
        placement.cause,
        placement.generation,
        placement.request_id,
        placement.time,
        _of_size(placement.size),
        placement.type,
        placement.image,
        placement.priority,
        placement.stopped,
        placement.seat,
        placement.dedicated_cores,
        placement.metadata,
    )
    return crc32(_pack(fields))


def of_status(status: MachineStatus) -> int:
    return crc32(_pack(status))


def of_stop_order(order: StopOrder) -> int:
    copy = order.machine_id, order.tenant, order.vm_id
    return crc32(_pack((*copy, order.generation, order.cause, order.stop_at, order.time)))


def of_remnant(remnant: Remnant, time: float) -> int:
    """That of the stop order that it calls for."""
    copy = remnant.copy.machine_id, remnant.copy.tenant, remnant.copy.vm.vm_id
    return crc32(_pack((*copy, remnant.generation, remnant.cause, remnant.stop_at, time)))


def of_tombstone(key: str, headers: Mapping[str, Any]) -> int:
    fields = (
        *split_key(key),
        headers["previous_machine_id"].decode(),
        headers["cause"].decode(),
        int(headers["generation"]),
        headers["request_id"].decode(),
        float(headers["time"]),
        headers.get("reason", b"").decode(),
    )
    return crc32(_pack(fields))


def of_change(change: VmChange, time: float) -> int:
    """That of the placement or the tombstone that it calls for."""
    vm, previous = change.vm, change.previous_machine_id
    if not change.machine_id:
        gone = (
            change.tenant,
            vm.vm_id,
            previous,
            change.cause,
            change.generation,
            change.request_id,
            time,
            change.reason,
        )
        return crc32(_pack(gone))
    fields = (
        change.tenant,
        vm.vm_id,
        change.machine_id,
        previous,
        change.cause_for_hosts,
        change.generation,
        change.request_id,
        time,
        _of_size(vm.size),
        vm.type,
        vm.needs.image if vm.needs else "",
        change.priority,
        vm.stopped,
        change.seat,
        vm.needs.dedicated_cores if vm.needs else False,
        vm.metadata,
    )
    return crc32(_pack(fields))
