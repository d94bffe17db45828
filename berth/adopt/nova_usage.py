"""Checks the listed servers against what Nova counts on each host.

That count has each server at its true size, and has those that a listing leaves out.
"""

from collections import Counter, defaultdict

from allocator.model.zone import Zone
from berth.adopt.listing import Listing
from berth.adopt.nova_hosts import machines_known
from berth.importers.openstack import MIB
from schemas.hardware import HUGE_PAGES
from schemas.model import Resources
from schemas.units import GIB, amounts_of, describe, number_text, per_unit

# The default of Nova's reserved_host_memory_mb.
_USUAL_RESERVE = 512 * MIB
_BY_NAME = (
    "its servers give only the name of their flavor, which may have had another size. "
    "List them with --os-compute-api-version 2.46, and give --flavors"
)


def add_doubts(listing: Listing, zone: Zone) -> None:
    listed: defaultdict[str, Counter[str]] = defaultdict(Counter)
    by_name = set()
    for key, (machine_id, adoptee) in (listing.vms or {}).items():
        listed[machine_id].update(dict(amounts_of(adoptee.vm.size or Resources())))
        listed[machine_id]["memory"] += (
            listed[machine_id].pop(HUGE_PAGES, 0) * GIB // per_unit(HUGE_PAGES)
        )
        if key in listing.sized_by_name:
            by_name.add(machine_id)
    for name, machine in machines_known(listing, zone).items():
        used = listing.used.get(name)
        mismatch = _mismatch(used, listed[name], machine.reserve or Resources()) if used else ""
        if mismatch and listing.is_up[name]:  # a host that is down no longer counts
            listing.doubts[name] = mismatch
        elif name in by_name and (mismatch or not used):
            listing.doubts[name] = _BY_NAME


def _mismatch(used: Resources, listed: Counter[str], reserve: Resources) -> str:
    for name, counted, reserved in (
        ("cpu", used.cpu_millis, reserve.cpu_millis),
        ("memory", used.memory_bytes, reserve.memory_bytes or _USUAL_RESERVE),
    ):
        if counted > listed[name] + reserved:
            causes = f"Add the soft-deleted servers, give what the host keeps as --reserve-{name}"
        # Where Nova counted no server, all came later, and so have today's flavors.
        elif counted < listed[name] and used.cpu_millis:
            causes = "List the hypervisors and the servers again"
        else:
            continue
        return (
            f"Nova counts {describe(name, counted)} in use, and the listed servers have "
            f"{number_text(name, listed[name])}. {causes}, or see if a flavor was made again "
            "with another size"
        )
    return ""
