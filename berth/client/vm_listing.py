"""A zone's VMs: those that run, and those that have lost their machine and wait for another."""

from collections.abc import Collection, Mapping

from msgspec import convert, to_builtins
from msgspec.structs import replace

from allocator.outputs import placement_of
from schemas.keys import key_of
from schemas.metadata import dict_of
from schemas.outputs import Placement
from schemas.views import VmPage, VmView
from streams.client import views
from streams.kafka.connection import Connection
from streams.kafka.encoding import decoder
from streams.kafka.errors import StreamError
from streams.kafka.reading import Message, read_all
from streams.views.vm_rows import left_machine
from streams.views.vms import STATES, states_among


def running_and_stranded(connection: Connection, zone: str, tenant: str | None) -> list[Placement]:
    """`placements` has only a tombstone for a stranded VM, with no size, and only for 7 days.

    So the ledger is read too if anything waits, unless ACLs hide it, as they do from a tenant.
    """
    prefix = key_of(tenant, "") if tenant else ""
    found = _in_placements(connection, zone, prefix)
    stranded = [key for key, vm in found.items() if not vm.machine_id]
    summary = views.zone_summary(connection, zone)
    anything_waits = stranded or (summary and summary.waiting)
    if anything_waits and connection.topic(zone, "ledger") in connection.metadata().topics:
        from streams.ledger.history import zone_now  # loads Numba

        state = zone_now(connection, zone)
        for key in stranded:
            del found[key]
            if vm := state.vms.get(key):  # it has been placed since
                found[key] = placement_of(vm, vm.generation - 1, state.now, zone)
        for key, waiter in state.waitlist.by_vm.items():
            if waiter.stranded and key.startswith(prefix):
                vm = waiter.stranded.vm
                placement = placement_of(vm, vm.generation - 1, waiter.since, zone)
                found[key] = replace(placement, reason=vm.reason)
    return [found[key] for key in sorted(found)]


def _in_placements(connection: Connection, zone: str, prefix: str) -> dict[str, Placement]:
    latest: dict[bytes, Message] = {}
    start = prefix.encode()
    for message in read_all(connection, zone, "placements"):
        if not message.key().startswith(start):
            continue
        if message.value() or ("cause", b"stranded") in message.headers():
            latest[message.key()] = message
        else:
            latest.pop(message.key(), None)
    decode = decoder(connection, Placement)
    return {key.decode(): views.placement_in(each, zone, decode) for key, each in latest.items()}


class PlacedVms:
    """VMs as `placements` alone tells of them, for a client that may not read the ledger.

    That topic does not say what hosts have answered, or what waits.
    """

    def __init__(self, connection: Connection, zone: str) -> None:
        self._connection, self._zone = connection, zone
        self._vms: dict[str, Placement] = {}

    def catch_up(self) -> None:
        self._vms = _in_placements(self._connection, self._zone, "")

    def poll(self, timeout: float) -> bool:
        raise StreamError(f"hosts' answers are in the ledger of {self._zone}, which ACLs hide")

    def show(self, tenant: str, vm_id: str) -> VmView | None:
        return _view_of(vm) if (vm := self._vms.get(key_of(tenant, vm_id))) else None

    def page(
        self,
        tenant: str | None,
        *,
        after: str = "",
        limit: int = 1000,
        states: Collection[str] = (),
        metadata: Mapping[str, str] | None = None,
        machine_id: str = "",
    ) -> VmPage:
        """All are on one page."""
        wanted, pairs = states_among(states), (metadata or {}).items()
        vms = (_view_of(vm) for _, vm in sorted(self._vms.items()) if tenant in (None, vm.tenant))
        vms = (vm for vm in vms if vm.state in wanted and pairs <= vm.metadata.items())
        return VmPage([vm for vm in vms if machine_id in ("", vm.machine_id, left_machine(vm))])

    def close(self) -> None:
        self._vms = {}


def _view_of(vm: Placement) -> VmView:
    state = vm.cause if vm.cause in STATES else "stopped" if vm.stopped else "running"
    return convert(to_builtins(vm) | {"metadata": dict_of(vm.metadata), "state": state}, VmView)
