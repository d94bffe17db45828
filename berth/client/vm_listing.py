"""A zone's VMs: those that run, and those that have lost their machine and wait for another."""

from msgspec.structs import replace

from allocator.outputs import placement_of
from schemas.keys import key_of
from schemas.outputs import Placement
from streams.client import views
from streams.kafka.connection import Connection
from streams.kafka.encoding import decoder
from streams.kafka.reading import Message, read_all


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
