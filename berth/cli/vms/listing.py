"""`berth vm show` and `berth vm list`."""

from collections.abc import Sequence

import click

from berth.cli.common.options import json_option, tenant_options, with_client, with_zone
from berth.cli.common.output import print_json, print_table, size_text
from berth.client import Client
from berth.client.vm_listing import running_and_stranded
from schemas.outputs import Placement
from streams.kafka.connection import Connection


@click.command()
@click.argument("vm_id")
@json_option
@tenant_options
@with_client
def show(client: Client, vm_id: str, as_json: bool) -> None:
    """Show where a VM runs, or why it is stranded.

    \b
    Example:
      berth vm show web-1 --tenant acme
    """
    try:
        found = the_vm(client, vm_id)
    except LookupError as error:
        raise click.ClickException(str(error)) from None
    print_json(found) if as_json else _print_vms([found])


@click.command("list")
@click.option("--tenant", envvar="BERTH_TENANT", help="Only this tenant's.")
@click.option("--machine", help="Only those on this machine, moving from it, or stranded by it.")
@json_option
@with_zone
def list_vms(
    connection: Connection, zone: str, tenant: str | None, machine: str | None, as_json: bool
) -> None:
    """List the VMs that run, and those that are stranded.

    \b
    Example:
      berth vm list --machine m7 --json
    """
    vms = running_and_stranded(connection, zone, tenant)
    found = [vm for vm in vms if machine is None or machine in _ends(vm)]
    print_json(found) if as_json else _print_vms(found)


def the_vm(client: Client, vm_id: str) -> Placement:
    """Raises LookupError unless exactly one has that id."""
    found = [vm for vm in client.vms(stranded=True) if vm.vm_id == vm_id]
    if not found:
        raise LookupError(f"the tenant has no running VM {vm_id!r}")
    if len(found) > 1:
        zones = ", ".join(vm.zone for vm in found)
        raise LookupError(f"the tenant has a VM {vm_id!r} in each of zones {zones}; name the zone")
    return found[0]


def _ends(vm: Placement) -> list[str]:
    is_under_way = vm.cause in ("moving", "stranded", "preempted")
    return [vm.previous_machine_id, vm.machine_id or "none"] if is_under_way else [vm.machine_id]


def _print_vms(vms: Sequence[Placement]) -> None:
    header = ("TENANT", "VM", "ZONE", "MACHINE", "CAUSE", "SIZE", "TYPE", "PRIORITY", "GENERATION")
    print_table(
        (*header, "REQUEST", "WHY" if any(vm.reason for vm in vms) else ""),
        (
            (
                *(vm.tenant, vm.vm_id, vm.zone, " -> ".join(_ends(vm)), vm.cause),
                *(size_text(vm.size), vm.type, vm.priority if vm.size else ""),
                *(vm.generation, vm.request_id, vm.reason),
            )
            for vm in vms
        ),
    )
