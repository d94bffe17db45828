"""`berth adopt`."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from allocator.model.zone import Zone
from berth.adopt import adopting
from berth.adopt.from_csv import add_vms
from berth.adopt.listing import Finding, Listing, read_fleet
from berth.adopt.nova_hosts import add_hypervisors, add_services, add_unknown_disks
from berth.adopt.nova_usage import add_doubts
from berth.cli.common import options
from berth.cli.common.listing_options import hypervisor_fields, listing_options, server_reader
from berth.cli.common.options import FILE
from berth.cli.common.output import DIFFERS, REJECTED, print_json, say
from berth.importers.openstack import read_all_servers
from streams.client.views import only_zone
from streams.kafka.connection import Connection, check_zone_name
from streams.kafka.topics import list_zones
from streams.ledger.history import zone_now
from streams.runtime.memory import spare_the_collector

log = logging.getLogger(__name__)

_SHOWN_OF_A_KIND = 20
_HEADINGS = {
    "machine_new": "New machines",
    "vm_new": "New VMs",
    "machine_changed": "Machines that differ, left as they are",
    "machine_gone": "Machines that are not listed, left in the zone",
    "vm_elsewhere": "VMs on another machine; --correct records that",
    "vm_resized": "VMs of another size; --correct records that",
    "vm_switched": "VMs that were switched on or off, left as they are",
    "vm_gone": "VMs that are not listed as running, left in the zone",
    "left_out": "VMs that hold no room, left out",
    "status_unknown": "Machines that are cordoned, since no --services says if they are enabled",
    "disk_unknown": "Machines given the disk that their VMs use; see --disk, --shared-storage",
    "overfull": "Overfull machines, taken as they are",
    "unsuitable": "Machines with VMs that ask for another kind, taken as they are",
    "broken_group": "Broken groups, taken as they are",
    "skewed_group": "Uneven groups, taken as they are",
    "soft_group": "Preferred groups that do not hold, taken as they are",
    "refused": "Refused",
}


@click.command()
@click.option("--vms", type=FILE, help="The VMs, as CSV with a machine_id column.")
@click.option(
    "--servers",
    type=FILE,
    multiple=True,
    help="`openstack server list --long --all-projects -f json`; again for the soft-deleted.",
)
@listing_options
@click.option("--correct", is_flag=True, help="Also record VMs' listed machines and sizes.")
@click.option("--dry-run", is_flag=True, help="Send nothing, and exit 5 if the zone has drifted.")
@options.json_option
@options.zone_option
@options.sender_options
@options.with_connection
def adopt(
    connection: Connection,
    zone: str | None,
    machines: Path | None,
    vms: Path | None,
    servers: tuple[Path, ...],
    correct: bool,
    dry_run: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Take in machines with the VMs already on them, and report how the zone differs.

    It never deletes or moves a VM. Without --correct, it changes nothing that the zone has.

    \b
    Examples:
      berth adopt --machines machines.csv --vms vms.csv --dry-run
      berth adopt --hypervisors h.json --services c.json --servers s.json \\
        --flavors f.json --server-groups g.json --cpu-ratio 4
    """
    hypervisors = given["hypervisors"]
    if (vms and servers) or not (vms or servers or machines or hypervisors):
        raise click.UsageError("give --machines or --hypervisors, and one of --vms and --servers")
    if (given["flavors"] or given["server_groups"] or given["shared_storage"]) and not servers:
        raise click.UsageError("--flavors, --server-groups and --shared-storage go with --servers")
    spare_the_collector()
    zone, listing = read_fleet(machines, zone) if machines else (zone, Listing())
    name = check_zone_name(zone or only_zone(connection))
    copy = zone_now(connection, name) if name in list_zones(connection) else Zone(name)
    add_openstack(listing, copy, servers, **given)
    if vms:
        add_vms(listing, copy, vms)
    sender = {"actor": given["actor"], "timeout": given["timeout"]}
    with options.client_of(connection, name, **sender) as client:
        send = None if dry_run else partial(client.send_inventory, reason="berth adopt")
        report = adopting.adopt(copy, listing, send, correct)
    print_json(report) if as_json else _print(report)
    if any(finding.kind == "refused" for finding in report.findings):
        raise click.exceptions.Exit(REJECTED)
    if dry_run and report.has_drifted:
        raise click.exceptions.Exit(DIFFERS)


def add_openstack(listing: Listing, zone: Zone, servers: Sequence[Path], **given: Any) -> None:
    fields = hypervisor_fields(**given)
    if given["hypervisors"]:
        add_hypervisors(listing, zone, given["hypervisors"], fields)
    if given["services"]:
        add_services(listing, zone, given["services"])
    if servers:
        server_reader(**given).add_servers(listing, zone, read_all_servers(servers), servers[0])
        add_unknown_disks(listing, zone)
        add_doubts(listing, zone)
        if not given["server_groups"] and (listing.vms or {}).keys() - zone.vms.keys():
            log.warning("without --server-groups the new VMs join no group, now or later")


def _print(report: adopting.Report) -> None:
    kinds: defaultdict[str, list[Finding]] = defaultdict(list)
    for finding in report.findings:
        kinds[finding.kind].append(finding)
    for kind, heading in _HEADINGS.items():
        if findings := kinds[kind]:
            say(f"{heading}: {len(findings):,}")
            for finding in findings[:_SHOWN_OF_A_KIND]:
                say(f"  {finding.subject}: {finding.detail}".removesuffix(": "))
            if more := findings[_SHOWN_OF_A_KIND:]:
                say(f"  and {len(more):,} more; --json gives them all")
    counts = f"{report.machines_adopted:,} machines and {report.vms_adopted:,} VMs"
    say(f"{'Would adopt' if report.dry_run else 'Adopted'} {counts} into zone {report.zone}.")
    if report.vms_corrected:
        say(f"{'Would correct' if report.dry_run else 'Corrected'} {report.vms_corrected:,} VMs.")
