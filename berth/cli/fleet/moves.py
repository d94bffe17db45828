"""`berth moves`."""

from collections.abc import Iterable
from operator import attrgetter

import click

from berth.cli.common.options import (
    json_option,
    reason_option,
    sender_options,
    tenant_option,
    together,
    with_client,
)
from berth.cli.common.output import print_decision, print_table, refusal
from berth.cli.common.zones import Zones, with_zones
from berth.client import Client
from berth.client.hosts import Answer
from streams.client.views import running_vms

_HEADER = ("TENANT", "MOVING", "FROM", "TO", "GENERATION")
_row = attrgetter("tenant", "vm_id", "previous_machine_id", "machine_id", "generation")
_about_a_vm = together(
    click.argument("vm_id"), reason_option, json_option, tenant_option, sender_options, with_client
)


@click.group()
def moves() -> None:
    """Move VMs. A move holds room at both ends until it is confirmed or cancelled.

    \b
    Example:
      berth moves start web-1 --to m8
    """


@moves.command("list")
@click.option("--tenant", envvar="BERTH_TENANT", help="Only this tenant's.")
@click.option("--machine", help="Only those from this machine, or to it.")
@json_option
@with_zones
def list_moves(zones: Zones, tenant: str | None, machine: str | None, as_json: bool) -> None:
    """List the moves in flight.

    \b
    Example:
      berth moves list --machine m7
    """
    found = {
        zone: [
            p
            for p in running_vms(zones.connection, zone)
            if p.cause == "moving"
            and tenant in (None, p.tenant)
            and machine in (None, p.machine_id, p.previous_machine_id)
        ]
        for zone in zones.names
    }
    if as_json:
        zones.print_json(found)
    else:
        zones.print_table(_HEADER, {zone: map(_row, found[zone]) for zone in found})


@moves.command()
@click.option("--to", default="", metavar="MACHINE", help="Without it, Berth chooses.")
@click.option(
    "--with-disk", is_flag=True, help="Even if it has a local disk, which its host must copy."
)
@_about_a_vm
def start(client: Client, vm_id: str, to: str, with_disk: bool, reason: str, as_json: bool) -> None:
    """Start to move a VM.

    \b
    Example:
      berth moves start web-1 --tenant acme
    """
    print_decision(
        client.move(vm_id, to, with_disk=with_disk, reason=reason), as_json, verb="goes to"
    )


@moves.command()
@_about_a_vm
def confirm(client: Client, vm_id: str, reason: str, as_json: bool) -> None:
    """Say, in place of its host, that a VM has arrived. Its old room is freed.

    \b
    Example:
      berth moves confirm web-1
    """
    move = next((p for p in client.vms() if p.vm_id == vm_id and p.cause == "moving"), None)
    if move is None:
        raise refusal(f"the tenant has no VM {vm_id!r} that is moving")
    (decision,) = client.answer(Answer.to(move, "started", reason))
    print_decision(decision, as_json, verb="moved to")


@moves.command()
@_about_a_vm
def cancel(client: Client, vm_id: str, reason: str, as_json: bool) -> None:
    """Send a moving VM back. A draining machine will try to move it again.

    \b
    Example:
      berth moves cancel web-1
    """
    print_decision(client.cancel_move(vm_id, reason=reason), as_json, verb="returned to")


def print_moves(rows: Iterable[tuple[str, str, str, str, int]]) -> None:
    print_table(_HEADER, rows)
