"""`berth quota`."""

from collections.abc import Mapping
from typing import Any

import click

from allocator.model.quotas import Quotas, limits_of
from berth.cli.common.changes import changes_text, zone_before_change
from berth.cli.common.options import client_of, json_option, sender_options
from berth.cli.common.output import exit_unless, print_answer
from berth.cli.common.vm_options import amount_options, take_amount_texts
from berth.cli.common.zones import Zones, with_zones
from berth.client.link import existing_zone
from berth.files.quotas import limit_text, limits_for, parse_limit, quota_of
from streams.ledger.history import zone_now


@click.group()
def quota() -> None:
    """Limit what tenants may run in a zone. The tenant * stands for each that has no quota.

    \b
    Example:
      berth quota set acme --cpu 200 --vms 50
    """


@quota.command("set")
@click.argument("name", metavar="TENANT")
@click.option("--vms", help="The number of VMs.")
@amount_options
@sender_options
@with_zones
def set_quota(zones: Zones, name: str, vms: str | None, **options: Any) -> None:
    """Change the limits that are given, and keep the others. `none` lifts one. Running VMs stay.

    A tenant's first quota starts from that of *. In a region, each zone gets the whole limit.

    \b
    Example:
      berth quota set acme --cpu 200 --memory 1Ti --gpu 0 --vms none
    """
    texts = take_amount_texts(options) | ({} if vms is None else {"vms": vms})
    if not (given := {resource: parse_limit(resource, text) for resource, text in texts.items()}):
        raise click.UsageError("give a limit to change, such as --vms 50 or --cpu none")
    connection, carried_out = zones.connection, True
    names = zones.names if zones.zone or zones.region else [existing_zone(connection)]
    known = {zone: zone_before_change(connection, zone).quotas.records for zone in names}
    for zone, records in known.items():
        before = limits_for(name, records)
        after = {resource: n for resource, n in (before | given).items() if n is not None}
        with client_of(connection, zone, **options) as client:
            decision = client.set_quota(quota_of(name, after))
        carried_out &= print_answer(decision, _change_text(name, before, after), zones.prefix(zone))
    exit_unless(carried_out)


@quota.command()
@click.argument("name", metavar="TENANT")
@sender_options
@with_zones
def remove(zones: Zones, name: str, **sender: Any) -> None:
    """Remove a tenant's quota. That of * then applies to it.

    \b
    Example:
      berth quota remove acme
    """
    known = {zone: zone_now(zones.connection, zone).quotas.records for zone in zones.names}
    carried_out = True
    for zone in [zone for zone in known if name in known[zone]] or known:
        others = {tenant: record for tenant, record in known[zone].items() if tenant != name}
        with client_of(zones.connection, zone, **sender) as client:
            decision = client.remove_quota(name)
        change = _change_text(name, limits_for(name, known[zone]), limits_for(name, others))
        carried_out &= print_answer(decision, f"removed the quota of {change}", zones.prefix(zone))
    exit_unless(carried_out)


def _change_text(tenant: str, *limits: Mapping[str, int]) -> str:
    before, after = ({name: limit_text(name, n) for name, n in each.items()} for each in limits)
    return f"{tenant}: {changes_text(before, after) or 'its limits are as they were'}"


@quota.command("list")
@json_option
@with_zones
def list_quotas(zones: Zones, as_json: bool) -> None:
    """List the quotas, with what is used of each.

    \b
    Example:
      berth quota list
    """
    rows = {zone: _rows(zone_now(zones.connection, zone).quotas) for zone in zones.names}
    if as_json:
        zones.print_json({zone: map(_record, rows[zone]) for zone in rows})
    else:
        zones.print_table(("TENANT", "RESOURCE", "USED", "LIMIT"), rows)


def _rows(quotas: Quotas) -> list[tuple[str, ...]]:
    return [
        (tenant, name, limit_text(name, quotas.used(tenant, name)), limit_text(name, limit))
        for tenant, record in sorted(quotas.records.items())
        for name, limit in limits_of(record).items()
    ]


def _record(row: tuple[str, ...]) -> dict[str, object]:
    tenant, resource, used, limit = row
    return {"tenant": tenant, "resource": resource, "used": float(used), "limit": float(limit)}
