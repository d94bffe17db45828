"""`berth tenant`."""

from typing import Any

import click
from msgspec.structs import asdict, replace

from berth.cli.access.topics import make_own_topics
from berth.cli.common.changes import (
    print_changes,
    values_of,
    with_named_or_existing_zone,
    zone_before_change,
)
from berth.cli.common.options import client_of, json_option, sender_options, with_zone
from berth.cli.common.output import (
    exit_unless,
    print_decision,
    print_json,
    print_table,
    say,
    size_text,
)
from berth.client import Client
from schemas.access import DEFAULT_RATE, Tenant
from schemas.validation import MAX_VMS
from schemas.views import VmView
from streams.kafka.connection import Connection
from streams.kafka.own_topics import TENANT
from streams.ledger.history import zone_now

_SHOWN = 20


@click.group()
def tenant() -> None:
    """Say which tenants a gateway serves, and what each may ask for.

    \b
    Example:
      berth tenant add acme --max-priority 10
    """


@tenant.command()
@click.argument("name")
@click.option("--max-priority", type=int, show_default="0", help="The highest that it may ask for.")
@click.option(
    "--rate", type=int, show_default=str(DEFAULT_RATE), help="Requests a second, at each gateway."
)
@click.option("--may-pin/--may-not-pin", default=None, help="Let it name a VM's machine.")
@click.option(
    "--encoding",
    type=click.Choice(["avro", "json"]),
    show_default="avro",
    help="Of its own `events` topic.",
)
@sender_options
@with_named_or_existing_zone
def add(
    connection: Connection, zone: str, name: str, actor: str, timeout: float, **rights: Any
) -> None:
    """Add a tenant. For one that exists, change what is given and keep the rest.

    \b
    Example:
      berth tenant add acme --max-priority 10 --rate 200
    """
    before = zone_before_change(connection, zone).access.tenants.get(name)
    given = {right: value for right, value in rights.items() if value is not None}
    after = replace(before or Tenant(name), **given)
    with client_of(connection, zone, actor=actor, timeout=timeout) as client:
        decision = client.put_tenant(after)
    if before and not decision.code:
        print_changes(name, values_of(before), values_of(after))
    else:
        terms = f"priorities up to {after.max_priority}, and {after.rate:,} requests a second"
        print_decision(decision, False, f"{name} is a tenant of {zone}, with {terms}.")
        make_own_topics(connection, zone, TENANT, name)


@tenant.command("list")
@json_option
@with_zone
def list_tenants(connection: Connection, zone: str, as_json: bool) -> None:
    """List the tenants, with their rights and how many VMs each has.

    \b
    Example:
      berth tenant list
    """
    state = zone_now(connection, zone)
    rows = [
        asdict(each) | {"vms": state.quotas.used(name, "vms")}
        for name, each in sorted(state.access.tenants.items())
    ]
    if as_json:
        print_json(rows)
    else:
        header = [name.upper().replace("_", " ") for name in (*Tenant.__struct_fields__, "vms")]
        print_table(header, ([*row.values()] for row in rows))


@tenant.command()
@click.argument("name")
@click.option("--delete-vms", is_flag=True, help="Also delete all that it runs or waits for.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before deleting them.")
@sender_options
@with_zone
def remove(
    connection: Connection, zone: str, name: str, delete_vms: bool, yes: bool, **sender: Any
) -> None:
    """End a tenant's access and its tokens, and show what it still runs. Its VMs stay.

    With --delete-vms it also clears up after a tenant that has been removed before.

    \b
    Example:
      berth tenant remove acme --delete-vms
    """
    with client_of(connection, zone, tenant=name, **sender) as client:
        vms = client.list_vms()
        if delete_vms and vms and not yes:
            _print_vms(vms)
            click.confirm(f"Delete these {len(vms):,} VMs?", abort=True, err=True)
        decision = client.remove_tenant(name)
        if not (delete_vms and vms and decision.code == "unknown_tenant"):
            print_decision(decision, False, f"{name} is removed, and its tokens are revoked.")
        if delete_vms:
            _delete_all(client, name)
        elif vms := client.list_vms():
            say(f"It still has {len(vms):,} VMs. --delete-vms deletes them.")
            _print_vms(vms)


def _delete_all(client: Client, name: str) -> None:
    """It lists them again and again, since VMs may come and go meanwhile."""
    deleted = 0
    while vm_ids := [vm.vm_id for vm in client.list_vms()]:
        for first in range(0, len(vm_ids), MAX_VMS):
            run = vm_ids[first : first + MAX_VMS]
            decision = client.delete(*run, reason=f"the tenant {name} is removed")
            if decision.code not in ("", "unknown_vm"):
                say(f"{deleted:,} VMs are deleted, and then: {decision.reason}")
                exit_unless(False)
            deleted += 0 if decision.code else len(run)
    say(f"{deleted:,} VMs are deleted.")


def _print_vms(vms: list[VmView]) -> None:
    rows = ((vm.vm_id, vm.state, vm.machine_id, size_text(vm.size)) for vm in vms[:_SHOWN])
    print_table(("VM", "STATE", "MACHINE", "SIZE"), rows)
    if len(vms) > _SHOWN:
        say(f"and {len(vms) - _SHOWN:,} more, which `berth vm list --tenant` shows")
