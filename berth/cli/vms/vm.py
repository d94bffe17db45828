"""`berth vm`."""

from typing import Any

import click

from berth.cli.common.options import (
    json_option,
    reason_option,
    sender_options,
    tenant_options,
    together,
    with_client,
    with_zone,
)
from berth.cli.common.output import print_decision, print_json, print_table, size_text
from berth.cli.common.vm_options import VmMaker, need_options, with_vm
from berth.client import Client
from berth.files import parse_seconds
from schemas.keys import key_of
from schemas.outputs import Placement
from streams.client.views import running_vms
from streams.kafka.connection import Connection

_request_options = together(
    click.option(
        "--request-id", help="Sending the same id again changes nothing. Made up if absent."
    ),
    reason_option,
    json_option,
    tenant_options,
    sender_options,
    with_client,
)


@click.group()
def vm() -> None:
    """Create, change and list VMs.

    \b
    Example:
      berth vm create web-1 --cpu 2 --memory 4Gi
    """


@vm.command()
@click.argument("vm_ids", nargs=-1, required=True)
@with_vm
@need_options
@click.option("--priority", type=int, default=0, help="It may preempt VMs of lower priority.")
@click.option("--wait", help="Wait this long for room, such as 90 or 10m.")
@_request_options
def create(
    client: Client,
    vm_ids: tuple[str, ...],
    make_vm: VmMaker,
    wait: str | None,
    as_json: bool,
    **request: Any,
) -> None:
    """Place VMs of one size: all of them or none.

    \b
    Example:
      berth vm create web-1 web-2 --cpu 2 --memory 4Gi --group web=apart:rack
    """
    seconds = None if wait is None else parse_seconds("--wait", wait)
    print_decision(client.create(*map(make_vm, vm_ids), wait_seconds=seconds, **request), as_json)


@vm.command()
@click.argument("vm_ids", nargs=-1, required=True)
@_request_options
def delete(client: Client, vm_ids: tuple[str, ...], as_json: bool, **request: Any) -> None:
    """Release VMs.

    \b
    Example:
      berth vm delete web-1
    """
    print_decision(client.delete(*vm_ids, **request), as_json, "no longer waiting")


@vm.command()
@click.argument("vm_id")
@with_vm
@click.option("--allow-move", is_flag=True, help="Move it if the new size does not fit in place.")
@_request_options
def resize(client: Client, vm_id: str, make_vm: VmMaker, as_json: bool, **request: Any) -> None:
    """Give a VM a new size, stated in full.

    \b
    Example:
      berth vm resize web-1 --cpu 4 --memory 8Gi --allow-move
    """
    print_decision(client.resize(make_vm(vm_id), **request), as_json)


@vm.command()
@click.argument("target_id", metavar="REQUEST_ID")
@_request_options
def cancel(client: Client, target_id: str, as_json: bool, **request: Any) -> None:
    """Stop a request, or release its VMs if it has been placed.

    \b
    Example:
      berth vm cancel deploy-42
    """
    print_decision(client.cancel(target_id, **request), as_json, "cancelled")


@vm.command()
@click.argument("vm_id")
@json_option
@tenant_options
@with_client
def show(client: Client, vm_id: str, as_json: bool) -> None:
    """Show where a VM runs.

    \b
    Example:
      berth vm show web-1 --tenant acme
    """
    found = next((placement for placement in client.vms() if placement.vm_id == vm_id), None)
    if found is None:
        raise click.ClickException(f"the tenant has no running VM {vm_id!r}")
    print_json(found) if as_json else _print_vms([found])


@vm.command("list")
@click.option("--tenant", envvar="BERTH_TENANT", help="Only this tenant's.")
@click.option("--machine", help="Only those on this machine, or moving from it.")
@json_option
@with_zone
def list_vms(
    connection: Connection, zone: str, tenant: str | None, machine: str | None, as_json: bool
) -> None:
    """List the running VMs.

    \b
    Example:
      berth vm list --machine m7 --json
    """
    running = running_vms(connection, zone, key_of(tenant, "") if tenant else "")
    found = [
        p
        for p in running
        if machine in (None, p.machine_id, p.previous_machine_id if p.cause == "moving" else None)
    ]
    print_json(found) if as_json else _print_vms(found)


def _print_vms(placements: list[Placement]) -> None:
    print_table(
        (
            "TENANT",
            "VM",
            "ZONE",
            "MACHINE",
            "CAUSE",
            "SIZE",
            "TYPE",
            "PRIORITY",
            "GENERATION",
            "REQUEST",
        ),
        (
            (
                p.tenant,
                p.vm_id,
                p.zone,
                f"{p.previous_machine_id} -> {p.machine_id}"
                if p.cause == "moving"
                else p.machine_id,
                p.cause,
                size_text(p.size),
                p.type,
                p.priority,
                p.generation,
                p.request_id,
            )
            for p in placements
        ),
    )
