"""A client's view of VMs and their usage, through indexes that it keeps in a cache folder."""

import hashlib
import logging
import os
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from berth.client.link import Link
from berth.client.own_vms import OwnVms
from berth.client.vm_listing import PlacedVms
from schemas.questions import Question
from schemas.views import UsageReport, VmPage, VmView
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.views.follower import LedgerIndex
from streams.views.usage import UsageIndex, check_groups
from streams.views.vm_rows import FAILED_START
from streams.views.vms import FIRST_ANSWER_SECONDS, NO_HOSTS, VmIndex

log = logging.getLogger(__name__)

Index = TypeVar("Index", bound=LedgerIndex)
_POLL_SECONDS = 0.2


class VmSource(Protocol):
    def catch_up(self) -> None: ...
    def poll(self, timeout: float) -> bool: ...
    def show(self, tenant: str, vm_id: str) -> VmView | None: ...
    def page(
        self,
        tenant: str | None,
        *,
        after: str = "",
        limit: int = 1000,
        states: Collection[str] = (),
        metadata: Mapping[str, str] | None = None,
        machine_id: str = "",
    ) -> VmPage: ...
    def close(self) -> None: ...


def index_path(connection: Connection, zone: str, kind: type[LedgerIndex]) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    folder = Path(os.environ.get("BERTH_INDEXES") or cache / "berth" / "indexes")
    cluster = hashlib.sha256(connection.bootstrap.encode()).hexdigest()[:12]
    return folder / f"{cluster}.{connection.topic(zone, kind.__name__)}.db"


def _opened(kind: type[Index], connection: Connection, zone: str) -> Index:
    try:
        return kind(connection, zone, index_path(connection, zone, kind))
    except OSError as error:  # as in a container whose files are read-only
        log.warning("the index is built in memory, since it cannot be kept: %s", error)
        return kind(connection, zone)


class Views:
    def __init__(self, link: Link, tenant: str) -> None:
        self._link, self._tenant = link, tenant
        self._sources: dict[str, VmSource] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            while self._sources:
                self._sources.popitem()[1].close()

    def vm(self, vm_id: str) -> VmView | None:
        return self._among(self._caught_up(), vm_id)

    def list_vms(
        self,
        states: Collection[str],
        metadata: Mapping[str, str] | None,
        machine_id: str,
        all_tenants: bool,
    ) -> list[VmView]:
        tenant, found = None if all_tenants else self._tenant, []
        for source in self._caught_up():
            after: str | None = ""
            while after is not None:
                page = source.page(
                    tenant, after=after, states=states, metadata=metadata, machine_id=machine_id
                )
                found += page.vms
                after = page.next
        return found

    def wait_until(self, state: str, vm_ids: Sequence[str], timeout: float) -> list[VmView]:
        if state not in ("running", "stopped"):
            raise ValueError(f"a host confirms running or stopped, not {state!r}")
        sources, deadline, found = self._caught_up(), time.monotonic() + timeout, []
        for vm_id in vm_ids:
            while not _has_come_to(state, vm_id, vm := self._among(sources, vm_id)):
                assert vm is not None
                if time.monotonic() > deadline:
                    raise TimeoutError(f"after {timeout:g} s, {_standing(vm)}")
                for source in sources:
                    source.poll(_POLL_SECONDS / len(sources))
            found += [vm] if vm else []
        return found

    def usage(
        self, since: float | None, until: float | None, by: Sequence[str], all_tenants: bool
    ) -> UsageReport:
        check_groups(by)
        if own := self._link.own:
            question = Question("usage", since=since, until=until, by=tuple(by))
            return own.questions(self._link.zone()).ask(question, UsageReport)
        with _opened(UsageIndex, self._link.connection, self._link.zone()) as index:
            index.catch_up()
            return index.report(since, until, by, None if all_tenants else self._tenant)

    def _caught_up(self) -> list[VmSource]:
        with self._lock:
            zones = self._link.zones()
            for zone in set(zones) - self._sources.keys():
                self._sources[zone] = self._source(zone)
            sources = [self._sources[zone] for zone in zones]
        for source in sources:
            source.catch_up()
        return sources

    def _source(self, zone: str) -> VmSource:
        if own := self._link.own:
            return OwnVms(own.questions(zone))
        connection = self._link.connection
        if connection.topic(zone, "ledger") in connection.metadata().topics:
            return _opened(VmIndex, connection, zone)
        return PlacedVms(connection, zone)

    def _among(self, sources: list[VmSource], vm_id: str) -> VmView | None:
        found = [vm for source in sources if (vm := source.show(self._tenant, vm_id))]
        if len(alive := [vm for vm in found if vm.state != "gone"]) > 1:
            zones = ", ".join(vm.zone for vm in alive)
            raise LookupError(
                f"the tenant has a VM {vm_id!r} in each of zones {zones}; name the zone"
            )
        return max(alive or found, key=lambda vm: vm.time, default=None)


def _has_come_to(state: str, vm_id: str, vm: VmView | None) -> bool:
    """Raises StreamError where waiting is of no use."""
    if vm is None:
        raise StreamError(f"the tenant has no VM {vm_id!r}")
    if vm.state == state and vm.confirmed:
        return True
    is_unheard = vm.reason == NO_HOSTS and time.time() - vm.time > FIRST_ANSWER_SECONDS
    if is_unheard:
        raise StreamError(
            f"{vm_id!r} is on {vm.machine_id}, but {NO_HOSTS}. Does a dispatcher run?"
        )
    if (
        vm.state == "gone"
        or vm.stopped != (state == "stopped")
        or vm.reason.startswith(FAILED_START)
    ):
        raise StreamError(_standing(vm))
    return False


def _standing(vm: VmView) -> str:
    state = f"gone ({vm.cause})" if vm.state == "gone" else vm.state
    unanswered = "its host has not answered" if vm.machine_id and not vm.confirmed else ""
    return ": ".join(filter(None, (f"{vm.vm_id!r} is {state}", vm.reason or unanswered)))
