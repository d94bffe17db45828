"""`berth vm show` and `berth vm list`."""

from collections.abc import Sequence

import click

from berth.cli.common.hardware import seat_text
from berth.cli.common.options import client_of, json_option, tenant_options, with_client
from berth.cli.common.output import print_json, print_table, size_text
from berth.cli.common.vm_options import metadata_option
from berth.cli.common.zones import Zones, with_zones
from berth.client import Client
from schemas.views import VmView
from streams.views.vm_rows import left_machine
from streams.views.vms import STATES


@click.command()
@click.argument("vm_id")
@json_option
@tenant_options
@with_client
def show(client: Client, vm_id: str, as_json: bool) -> None:
    """Show a VM's state, its machine and its metadata, or why it waits or is gone.

    \b
    Example:
      berth vm show web-1 --tenant acme
    """
    try:
        found = the_vm(client, vm_id)
    except LookupError as error:
        raise click.ClickException(str(error)) from None
    if as_json:
        print_json(found)
        return
    _print_vms([found])
    if found.metadata:
        click.echo()
        print_table(("METADATA", ""), found.metadata.items())


@click.command("list")
@click.option("--tenant", envvar="BERTH_TENANT", help="Only this tenant's.")
@click.option("--machine", help="Only those on this machine, moving from it, or stranded by it.")
@click.option(
    "--state",
    "states",
    type=click.Choice(STATES),
    multiple=True,
    show_default="all but gone",
    help="Only those in this state.",
)
@metadata_option("Only those with this metadata.")
@json_option
@with_zones
def list_vms(
    zones: Zones,
    tenant: str | None,
    machine: str | None,
    states: tuple[str, ...],
    metadata: dict[str, str],
    as_json: bool,
) -> None:
    """List VMs, with their states.

    \b
    Example:
      berth vm list --state stranded --metadata team=web --json
    """
    zone = None if zones.region else zones.names[0]
    with client_of(zones.connection, zone, region=zones.region, tenant=tenant or "") as client:
        found = client.list_vms(
            states=states, metadata=metadata, machine_id=machine or "", all_tenants=not tenant
        )
    print_json(found) if as_json else _print_vms(found)


def the_vm(client: Client, vm_id: str) -> VmView:
    """Raises LookupError unless exactly one has that id."""
    if (found := client.vm(vm_id)) is None:
        raise LookupError(f"the tenant has no VM {vm_id!r}")
    return found


def _ends(vm: VmView) -> str:
    left = left_machine(vm)
    return f"{left} -> {vm.machine_id or 'none'}" if left else vm.machine_id


def _print_vms(vms: Sequence[VmView]) -> None:
    header = ("TENANT", "VM", "ZONE", "MACHINE", "STATE", "CAUSE", "SIZE", "TYPE", "PRIORITY")
    names = ["NAME"] * any("name" in vm.metadata for vm in vms)
    seats = ["SEAT"] * any(vm.seat for vm in vms)
    print_table(
        (
            *header,
            "GENERATION",
            "REQUEST",
            *names,
            *seats,
            "WHY" if any(vm.reason for vm in vms) else "",
        ),
        (
            (
                *(vm.tenant, vm.vm_id, vm.zone, _ends(vm), vm.state, vm.cause),
                *(size_text(vm.size), vm.type, vm.priority if vm.size or vm.type else ""),
                *(vm.generation, vm.request_id, *(vm.metadata.get("name", "") for _ in names)),
                *(seat_text(vm.seat) for _ in seats),
                vm.reason,
            )
            for vm in vms
        ),
    )
