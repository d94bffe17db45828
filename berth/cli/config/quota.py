"""`berth quota`."""

from collections.abc import Mapping
from typing import Any

import click

from allocator.model.quotas import EVERY_TENANT, limits_of
from berth.cli.common.changes import changes_text, with_named_or_existing_zone, zone_before_change
from berth.cli.common.options import client_of, json_option, sender_options, with_zone
from berth.cli.common.output import print_decision, print_json, print_table
from berth.cli.common.vm_options import amount_options, take_amount_texts
from berth.files.quotas import parse_limit, quota_of
from schemas.model import Quota
from schemas.units import number_text
from streams.kafka.connection import Connection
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
@with_named_or_existing_zone
def set_quota(
    connection: Connection, zone: str, name: str, vms: str | None, **options: Any
) -> None:
    """Change the limits that are given, and keep the others. `none` lifts one. Running VMs stay.

    A tenant's first quota starts from that of *.

    \b
    Example:
      berth quota set acme --cpu 200 --memory 1Ti --gpu 0 --vms none
    """
    texts = take_amount_texts(options) | ({} if vms is None else {"vms": vms})
    if not (given := {resource: parse_limit(resource, text) for resource, text in texts.items()}):
        raise click.UsageError("give a limit to change, such as --vms 50 or --cpu none")
    before = _limits_for(name, zone_before_change(connection, zone).quotas.records)
    after = {resource: n for resource, n in (before | given).items() if n is not None}
    with client_of(connection, zone, **options) as client:
        decision = client.set_quota(quota_of(name, after))
    print_decision(decision, False, _change_text(name, before, after))


@quota.command()
@click.argument("name", metavar="TENANT")
@sender_options
@with_zone
def remove(connection: Connection, zone: str, name: str, **sender: Any) -> None:
    """Remove a tenant's quota. That of * then applies to it.

    \b
    Example:
      berth quota remove acme
    """
    records = zone_now(connection, zone).quotas.records
    others = {tenant: record for tenant, record in records.items() if tenant != name}
    with client_of(connection, zone, **sender) as client:
        decision = client.remove_quota(name)
    change = _change_text(name, _limits_for(name, records), _limits_for(name, others))
    print_decision(decision, False, f"removed the quota of {change}")


def _limits_for(tenant: str, records: Mapping[str, Quota]) -> dict[str, int]:
    record = records.get(tenant) or records.get(EVERY_TENANT)
    return limits_of(record) if record else {}


def _change_text(tenant: str, *limits: Mapping[str, int]) -> str:
    before, after = ({name: _shown(name, n) for name, n in each.items()} for each in limits)
    return f"{tenant}: {changes_text(before, after) or 'its limits are as they were'}"


def _shown(resource: str, amount: int) -> str:
    return str(amount) if resource == "vms" else number_text(resource, amount)


@quota.command("list")
@json_option
@with_zone
def list_quotas(connection: Connection, zone: str, as_json: bool) -> None:
    """List the quotas, with what is used of each.

    \b
    Example:
      berth quota list
    """
    quotas = zone_now(connection, zone).quotas
    rows = [
        (tenant, name, _shown(name, quotas.used(tenant, name)), _shown(name, limit))
        for tenant, record in sorted(quotas.records.items())
        for name, limit in limits_of(record).items()
    ]
    if as_json:
        print_json(
            [
                {"tenant": t, "resource": r, "used": float(u), "limit": float(n)}
                for t, r, u, n in rows
            ]
        )
    else:
        print_table(("TENANT", "RESOURCE", "USED", "LIMIT"), rows)
