"""What `adopt` and `shadow` share: the files that describe somebody else's fleet."""

from pathlib import Path
from typing import Any

import click

from berth.cli.common.options import FILE, tenant_option, together
from berth.files import parse_amount
from berth.files.values import parse_percent
from schemas.model import Resources

listing_options = together(
    click.option("--machines", type=FILE, help="The machines, as CSV."),
    click.option("--hypervisors", type=FILE, help="`openstack hypervisor list --long -f json`"),
    click.option("--flavors", type=FILE, help="`openstack flavor list --all -f json`"),
    click.option(
        "--server-groups",
        type=FILE,
        help="`openstack server group list --long --all-projects -f json`",
    ),
    click.option("--cpu-ratio", metavar="RATIO", help="The hypervisors' cpu_allocation_ratio."),
    click.option("--memory-ratio", metavar="RATIO", help="Their ram_allocation_ratio."),
    click.option("--reserve-memory", metavar="AMOUNT", help="What each keeps, such as 512Mi."),
    tenant_option,
)


def hypervisor_fields(
    hypervisors: Path | None,
    cpu_ratio: str | None,
    memory_ratio: str | None,
    reserve_memory: str | None,
    **_: object,
) -> dict[str, Any]:
    """The fields of Machine that the options give."""
    fields: dict[str, Any] = {}
    if cpu_ratio:
        fields["cpu_overcommit_percent"] = parse_percent("--cpu-ratio", cpu_ratio)
    if memory_ratio:
        fields["memory_overcommit_percent"] = parse_percent("--memory-ratio", memory_ratio)
    if reserve_memory:
        fields["reserve"] = Resources(memory_bytes=parse_amount("memory", reserve_memory))
    if fields and not hypervisors:
        raise click.UsageError("ratios and reserves go with --hypervisors; a CSV file has columns")
    return fields
