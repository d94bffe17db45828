"""Sends what a listing has and the zone lacks, and nothing else."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from allocator.model.zone import Zone
from allocator.reconcile import Allocator
from berth.adopt.drift import drift
from berth.adopt.flaws import flaws_of
from berth.adopt.listing import Finding, Listing
from berth.client.hosts import Adoption
from schemas.inputs import OPERATOR, Adoptee
from schemas.keys import key_of
from schemas.outputs import Decision
from schemas.validation import MAX_VMS, check

Send = Callable[[Sequence[Adoption]], list[Decision]]


class Report(Struct):
    zone: str
    dry_run: bool
    machines_adopted: int
    vms_adopted: int
    findings: list[Finding]


def adopt(zone: Zone, listing: Listing, send: Send | None) -> Report:
    """`zone` is a copy, on which the adoption is rehearsed. With no `send`, that is all."""
    findings, had = drift(zone, listing), set(zone.fleet.slot_of)
    adoptions, refused = _new_in(listing, zone)
    decisions = rehearse(zone, adoptions)
    if send and adoptions:
        decisions = send(adoptions)
    added, vms = set[str](), 0
    for adoption, decision in zip(adoptions, decisions, strict=True):
        name = adoption.record().subject
        if decision.code:
            why = f"{decision.reason}; its {len(adoption.vms):,} new VMs are not adopted"
            refused.append(Finding("refused", name, why))
        else:
            added.add(name)
            vms += len(decision.vms)
    findings += [*listing.left_out, *_unknowns(listing, added - had), *flaws_of(zone), *refused]
    return Report(zone.name, send is None, len(added - had), vms, findings)


def _unknowns(listing: Listing, machines: set[str]) -> Iterator[Finding]:
    for name in sorted(machines):
        if listing.state_of(name) == "cordoned" and listing.is_enabled[name] is None:
            yield Finding("status_unknown", name)
        if name in listing.guessed_disks:
            yield Finding("disk_unknown", name)


def rehearse(zone: Zone, adoptions: Sequence[Adoption]) -> list[Decision]:
    """Raises InvalidInput, before anything is sent, if a record could not be."""
    allocator, decisions = Allocator(zone), []
    for number, adoption in enumerate(adoptions):
        record = adoption.record()
        record.request_id = f"adopt:{number}"
        check(record)
        allocator.handle(record)
        decisions.append(allocator.take_batch().decisions[key_of(OPERATOR, record.request_id)])
    return decisions


def _new_in(listing: Listing, zone: Zone) -> tuple[list[Adoption], list[Finding]]:
    known = zone.fleet.slot_of
    machines = {name: m for name, m in (listing.machines or {}).items() if name not in known}
    vms: defaultdict[str, list[Adoptee]] = defaultdict(list, {name: [] for name in machines})
    refused = []
    for key, (machine_id, adoptee) in (listing.vms or {}).items():
        if key in zone.vms:
            continue
        if machine_id not in known and machine_id not in machines:
            refused.append(Finding("refused", key, f"no one machine is named {machine_id!r}"))
        elif key in zone.waitlist.by_vm or key in zone.remnants.by_vm:
            refused.append(Finding("refused", key, "it waits for room, or is to be stopped"))
        else:
            vms[machine_id].append(adoptee)
    adoptions = []
    for name, own in vms.items():
        if doubt := listing.doubts.get(name):
            refused.append(Finding("refused", name, f"nothing new is adopted there: {doubt}"))
            continue
        state = listing.state_of(name)
        for first in range(0, len(own) or 1, MAX_VMS):
            adoptions.append(
                Adoption(machines.get(name, name), own[first : first + MAX_VMS], state)
            )
    return adoptions, refused
