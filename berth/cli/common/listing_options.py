"""What `adopt` and `shadow` share: the files that describe somebody else's fleet."""

from pathlib import Path
from typing import Any

import click

from berth.adopt.nova_servers import ServerReader
from berth.cli.common.options import FILE, tenant_option, together
from berth.files import parse_amount
from berth.files.values import parse_percent

listing_options = together(
    click.option("--machines", type=FILE, help="The machines, as CSV."),
    click.option("--hypervisors", type=FILE, help="`openstack hypervisor list --long -f json`"),
    click.option("--services", type=FILE, help="`openstack compute service list -f json`"),
    click.option("--flavors", type=FILE, help="`openstack flavor list --all --long -f json`"),
    click.option(
        "--server-groups",
        type=FILE,
        multiple=True,
        help="`openstack server group list --long --all-projects -f json`; once for each part.",
    ),
    click.option("--cpu-ratio", metavar="RATIO", help="The hypervisors' cpu_allocation_ratio."),
    click.option("--memory-ratio", metavar="RATIO", help="Their ram_allocation_ratio."),
    click.option("--reserve-cpu", metavar="CORES", help="Their reserved_host_cpus."),
    click.option("--reserve-memory", metavar="AMOUNT", help="What each keeps, such as 512Mi."),
    click.option("--disk", metavar="AMOUNT", help="What each has for local disks, such as 2Ti."),
    click.option(
        "--shared-storage",
        is_flag=True,
        help="No server's disk is local: Nova keeps them on Ceph, NFS or the like.",
    ),
    tenant_option,
)


def hypervisor_fields(
    hypervisors: Path | None,
    cpu_ratio: str | None,
    memory_ratio: str | None,
    reserve_cpu: str | None,
    reserve_memory: str | None,
    disk: str | None,
    **_: object,
) -> dict[str, Any]:
    """What the options say of every hypervisor."""
    fields: dict[str, Any] = {}
    if cpu_ratio:
        fields["cpu_overcommit_percent"] = parse_percent("--cpu-ratio", cpu_ratio)
    if memory_ratio:
        fields["memory_overcommit_percent"] = parse_percent("--memory-ratio", memory_ratio)
    if reserve_cpu:
        fields.setdefault("reserve", {})["cpu_millis"] = parse_amount("cpu", reserve_cpu)
    if reserve_memory:
        fields.setdefault("reserve", {})["memory_bytes"] = parse_amount("memory", reserve_memory)
    if disk:
        fields["disk_bytes"] = parse_amount("disk", disk)
    if fields and not hypervisors:
        raise click.UsageError(
            "ratios, reserves and --disk go with --hypervisors; a CSV file has columns"
        )
    return fields


def server_reader(
    flavors: Path | None,
    server_groups: tuple[Path, ...],
    tenant: str,
    shared_storage: bool,
    **_: object,
) -> ServerReader:
    return ServerReader(flavors, server_groups, tenant, shared_storage)
