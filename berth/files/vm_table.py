"""A workload in columns: millions of VMs take far less memory this way than as requests."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

from berth.files.errors import shown
from schemas.inputs import Request
from schemas.model import Group, Needs, OnFailure, Pair, Resources, Vm


class Profile(msgspec.Struct, frozen=True, gc=False):
    """All that a row says apart from its names and times. Rows that agree share one."""

    size: Resources | None = None
    type: str = ""
    needs: Needs | None = None
    groups: tuple[Group, ...] = ()
    lifetime_seconds: float | None = None
    zone: str = ""
    region: str = ""
    """Set only in place of a zone."""
    priority: int = 0
    wait_seconds: float | None = None
    actor: str = ""
    reason: str = ""
    on_failure: OnFailure | None = None
    migratable: bool | None = None
    stopped: bool = False
    requeue: bool = False
    metadata: tuple[Pair, ...] = ()
    reservation: str = ""

    def vm(self, vm_id: str, known_lifetime: float | None = None) -> Vm:
        lifetime = self.lifetime_seconds if known_lifetime is None else known_lifetime
        return Vm(
            vm_id,
            self.size,
            self.type,
            self.needs,
            self.groups,
            lifetime,
            self.on_failure,
            self.migratable,
            self.stopped,
            self.requeue,
            self.metadata,
            self.reservation,
        )

    def create(self, request_id: str, tenant: str, vms: tuple[Vm, ...]) -> Request:
        return Request(
            "create",
            request_id,
            tenant,
            vms,
            self.priority,
            self.wait_seconds,
            actor=self.actor,
            reason=self.reason,
        )


@dataclass(frozen=True, eq=False)
class VmTable:
    """One entry in each column for each VM, in file order."""

    vm_ids: list[str]
    tenants: list[str]
    request_ids: list[str]
    """Empty for a VM that is a request of its own, with no id given."""
    profiles: list[Profile]
    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    """Infinite for a VM that never ends."""

    def __len__(self) -> int:
        return len(self.vm_ids)

    @property
    def has_dates(self) -> bool:
        """Whether its times count from 1970, and not from the start of a trace."""
        return bool(self.starts.max(initial=0) > 1e9)

    @cached_property
    def draws_on_reservations(self) -> bool:
        return any(profile.reservation for profile in self.profiles)

    def row_started_before(self, vm_id: str, time: float) -> int:
        """For a row of another file that is about a VM. Raises ValueError with the cause."""
        if (row := self._row_of.get(vm_id)) is None:
            raise ValueError(f"vm_id {shown(vm_id)} is not in the file of VMs")
        if time <= self.starts[row]:
            raise ValueError(f"the time must be after the start of {shown(vm_id)}")
        return row

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return {vm_id: row for row, vm_id in enumerate(self.vm_ids)}

    def later_rows_of_requests(self) -> dict[int, list[int]]:
        """For the first row of each request for several VMs, its other rows."""
        first_rows: dict[tuple[str, str], int] = {}
        later: dict[int, list[int]] = {}
        for row, request_id in enumerate(self.request_ids):
            if request_id:
                first = first_rows.setdefault((self.tenants[row], request_id), row)
                if first != row:
                    later.setdefault(first, []).append(row)
        return later
