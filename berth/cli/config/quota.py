"""`berth quota`."""

from typing import Any

import click

from allocator.model.quotas import limits_of
from berth.cli.common.options import json_option, sender_options, with_client, with_zone
from berth.cli.common.output import print_decision, print_json, print_table
from berth.cli.common.vm_options import amount_options, take_amounts
from berth.client import Client
from berth.files.quotas import quota_of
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
@click.option("--vms", type=click.IntRange(0), help="The number of VMs.")
@amount_options
@sender_options
@with_client
def set_quota(client: Client, name: str, vms: int | None, **amounts: Any) -> None:
    """Replace a tenant's quota. What is not named has no limit, and running VMs stay.

    \b
    Example:
      berth quota set acme --cpu 200 --memory 1Ti --gpu 0
    """
    print_decision(client.set_quota(quota_of(name, vms, take_amounts(amounts))), False)


@quota.command()
@click.argument("name", metavar="TENANT")
@sender_options
@with_client
def remove(client: Client, name: str) -> None:
    """Remove a tenant's quota.

    \b
    Example:
      berth quota remove acme
    """
    print_decision(client.remove_quota(name), False, "removed")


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
        (
            tenant,
            name,
            *(
                n if name == "vms" else number_text(name, n)
                for n in (quotas.used(tenant, name), limit)
            ),
        )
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
