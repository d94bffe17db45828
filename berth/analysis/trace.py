"""A fleet and all that happens to it, as records in the order in which they happen."""

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike

import msgspec
import numpy as np
from numpy.typing import NDArray

from berth.files import Change, MachinesFile, VmTable, read_changes, read_vm_types, read_vms
from berth.files.edits import Edit, read_edits
from berth.files.errors import FilePath
from berth.files.reservations import AskedReservation, read_reservations
from schemas.inputs import Input, Request
from schemas.model import Machine, MachineState, Vm, VmType
from schemas.units import MAX_SECONDS
from schemas.validation import MAX_NAME_BYTES

log = logging.getLogger(__name__)

# At equal times, steps come in this order, and then in file order.
_END, _CHANGE, _START, _END_AT_START = range(4)
_CHUNK = 8192


class Step(msgspec.Struct, gc=False):
    time: float
    zone: str
    """Empty if the VMs name only a region. Their deletes then name that region too."""
    record: Input
    region: str = ""


class Trace:
    """Records are made only as `steps` yields them. `types` belong in every zone's catalog."""

    def __init__(
        self,
        machines: dict[str, list[Machine]],
        vms: VmTable,
        changes: Sequence[Change] = (),
        lifetimes_known: bool = False,
        types: Sequence[VmType] = (),
        edits: Sequence[Edit] = (),
        states: Mapping[str, Mapping[str, MachineState]] | None = None,
        reservations: Sequence[AskedReservation] = (),
    ) -> None:
        """`states` has for each zone those of its machines that start in one of their own."""
        self.machines, self.vms, self.states = machines, vms, states or {}
        self.lifetimes_known, self.types = lifetimes_known, list(types)
        self.vm_count = len(vms)
        self.first_start = float(vms.starts.min()) if len(vms) else 0.0
        self.last_start = float(vms.starts.max()) if len(vms) else 0.0
        self.reservations = reservations
        self.begins = min([self.first_start, *(asked.time for asked in reservations)])
        self._later_rows = vms.later_rows_of_requests()
        self._create_prefix = self._unused_prefix("create:")
        self._delete_prefix = self._unused_prefix("delete:")
        self.changes = [*changes, *self._as_changes(edits), *self._reserving()]
        self._times, self._kinds, self._rows = self._schedule()

    def __len__(self) -> int:
        """The number of steps."""
        return len(self._times)

    def steps(self) -> Iterator[Step]:
        """Each create, each end of a VM as a delete, and each change, edit and reservation."""
        for at in range(0, len(self), _CHUNK):
            times, kinds, rows = (
                column[at : at + _CHUNK].tolist()
                for column in (self._times, self._kinds, self._rows)
            )
            for time, kind, row in zip(times, kinds, rows, strict=True):
                if kind == _CHANGE:
                    yield Step(*self.changes[row])
                else:
                    profile = self.vms.profiles[row]
                    request = self._create(row) if kind == _START else self._delete(row)
                    yield Step(time, profile.zone, request, profile.region)

    def _schedule(self) -> tuple[NDArray[np.float64], NDArray[np.int8], NDArray[np.int32]]:
        starts, ends = self.vms.starts, self.vms.ends
        opens_request = np.ones(len(starts), dtype=bool)
        opens_request[[row for rows in self._later_rows.values() for row in rows]] = False
        starting, ending = np.flatnonzero(opens_request), np.flatnonzero(np.isfinite(ends))
        change_times = np.array([change.time for change in self.changes], dtype=np.float64)
        times = np.concatenate([starts[starting], ends[ending], change_times])
        rows = np.concatenate([starting, ending, np.arange(len(change_times))], dtype=np.int32)
        end_kinds = np.where(ends[ending] == starts[ending], _END_AT_START, _END)
        kinds = np.concatenate(
            [np.full(len(starting), _START), end_kinds, np.full(len(change_times), _CHANGE)],
            dtype=np.int8,
        )
        order = np.lexsort((kinds, times))  # stable, so file order settles the rest
        return times[order], kinds[order], rows[order]

    def _unused_prefix(self, prefix: str) -> str:
        """A prefix that no request id of the file has, so that made-up ids cannot collide."""
        given = set(self.vms.request_ids)
        unused, attempt = prefix, 1
        while any(request_id.startswith(unused) for request_id in given):
            attempt += 1
            unused = f"{prefix[:-1]}{attempt}:"
        return unused

    def _create(self, row: int) -> Request:
        vms = self.vms
        members: tuple[Vm, ...] = (self._vm(row),)
        if row in self._later_rows:
            members += tuple(map(self._vm, self._later_rows[row]))
        return vms.profiles[row].create(self._id_of_create(row), vms.tenants[row], members)

    def _id_of_create(self, row: int) -> str:
        return self.vms.request_ids[row] or _request_id(self._create_prefix, self.vms.vm_ids[row])

    def _as_changes(self, edits: Sequence[Edit]) -> Iterator[Change]:
        prefix = self._unused_prefix("edit:") if edits else ""
        for number, (time, row, resized, allow_move) in enumerate(edits, 1):
            request = Request("cancel", f"{prefix}{number}", self.vms.tenants[row])
            if resized:
                request.op, request.vms, request.allow_move = "resize", (resized,), allow_move
            else:
                request.cancels = self._id_of_create(row)
            yield Change(time, self.vms.profiles[row].zone, request)

    def _reserving(self) -> Iterator[Change]:
        prefix = self._unused_prefix("reserve:") if self.reservations else ""
        for number, (time, zone, tenant, terms) in enumerate(self.reservations, 1):
            request = Request("reserve", f"{prefix}{number}", tenant, reservation=terms)
            yield Change(time, zone, request)

    def _delete(self, row: int) -> Request:
        vm_id = self.vms.vm_ids[row]
        request_id = _request_id(self._delete_prefix, vm_id)
        return Request("delete", request_id, self.vms.tenants[row], (Vm(vm_id),))

    def _vm(self, row: int) -> Vm:
        vms, lifetime = self.vms, None
        if self.lifetimes_known:
            lifetime = float(vms.ends[row] - vms.starts[row])
            lifetime = min(lifetime, float(MAX_SECONDS))  # the longest there is stands for never
        return vms.profiles[row].vm(vms.vm_ids[row], lifetime)


def _request_id(prefix: str, vm_id: str) -> str:
    request_id = prefix + vm_id
    if len(request_id) * 4 <= MAX_NAME_BYTES or len(request_id.encode()) <= MAX_NAME_BYTES:
        return request_id
    # No vm_id starts with a space, so this cannot be the id made for another VM.
    return f"{prefix} {hashlib.sha256(vm_id.encode()).hexdigest()}"


def load_trace(
    machines: FilePath,
    vms: FilePath,
    changes: FilePath | None = None,
    lifetimes_known: bool = False,
    types: FilePath | Sequence[VmType] | None = None,
    edits: FilePath | None = None,
    reservations: FilePath | None = None,
) -> Trace:
    """Reads and checks all the files, raising InputError before any step is made."""
    fleet = (file := MachinesFile(machines)).machines()
    catalog = read_vm_types(types) if isinstance(types, str | PathLike) else types or ()
    workload = read_vms(vms, fleet, catalog)
    planned = () if changes is None else read_changes(changes, fleet, workload)
    edited = () if edits is None else read_edits(edits, workload)
    asked = reservations_in(reservations, fleet, workload, catalog)
    return Trace(fleet, workload, planned, lifetimes_known, catalog, edited, file.states, asked)


def reservations_in(
    path: FilePath | None,
    machines: Mapping[str, Sequence[Machine]],
    vms: VmTable,
    types: Sequence[VmType],
) -> list[AskedReservation]:
    if path is not None:
        return read_reservations(path, machines, vms, types)
    if vms.draws_on_reservations:
        log.warning("some VMs draw on reservations, but no file of --reservations is given")
    return []
