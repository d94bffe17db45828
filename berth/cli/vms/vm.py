"""`berth vm`."""

import sys
from typing import Any

import click
from msgspec.structs import replace

from berth.cli.common.changes import print_changes, values_of
from berth.cli.common.hardware import hardware_options, take_hardware
from berth.cli.common.output import print_decision, refusal, warn
from berth.cli.common.vm_options import (
    VmMaker,
    amount_options,
    take_amounts,
    type_option,
    with_priority,
    with_vm,
)
from berth.cli.vms.changing import change, start, stop
from berth.cli.vms.correcting import correct
from berth.cli.vms.listing import list_vms, show, the_vm
from berth.cli.vms.requesting import request_options, until_option, wait_for_hosts
from berth.client import Client
from berth.files import parse_seconds
from schemas.model import Needs, Resources, Vm
from schemas.units import amounts_of, resources_of


@click.group(commands=[change, correct, list_vms, show, start, stop])
def vm() -> None:
    """Create, change and list VMs.

    \b
    Example:
      berth vm create web-1 --cpu 2 --memory 4Gi
    """


@vm.command()
@click.argument("vm_ids", nargs=-1, required=True)
@with_vm
@with_priority
@click.option("--wait", help="Wait this long for room, such as 90 or 10m.")
@until_option("running")
@request_options
def create(
    client: Client,
    vm_ids: tuple[str, ...],
    make_vm: VmMaker,
    wait: str | None,
    until: str | None,
    as_json: bool,
    **request: Any,
) -> None:
    """Place VMs of one size: all of them or none.

    \b
    Examples:
      berth vm create web-1 web-2 --cpu 2 --memory 4Gi --group web=apart:rack
      berth vm create web-3 --reservation launch
    """
    seconds = None if wait is None else parse_seconds("--wait", wait)
    print_decision(client.create(*map(make_vm, vm_ids), wait_seconds=seconds, **request), as_json)
    wait_for_hosts(client, until, vm_ids, as_json)


@vm.command()
@click.argument("vm_ids", nargs=-1, required=True)
@request_options
def delete(client: Client, vm_ids: tuple[str, ...], as_json: bool, **request: Any) -> None:
    """Release VMs.

    \b
    Example:
      berth vm delete web-1
    """
    decision = client.delete(*vm_ids, **request)
    print_decision(decision, as_json, "no longer waiting: its whole request is cancelled")


@vm.command()
@click.argument("vm_id")
@amount_options
@type_option
@hardware_options
@click.option("--allow-move", is_flag=True, help="Move it if the new size does not fit in place.")
@request_options
def resize(client: Client, vm_id: str, vm_type: str, as_json: bool, **request: Any) -> None:
    """Change the amounts and needs that are given, and keep the others. A type gives a new size.

    \b
    Example:
      berth vm resize web-1 --cpu 4 --memory 8Gi --allow-move
    """
    amounts, hardware = take_amounts(request), take_hardware(request)
    if bool(amounts or hardware) == bool(vm_type):
        raise click.UsageError("give either the amounts to change, or a type")
    before, had = _as_it_is(client, vm_id)
    size = None if vm_type else resources_of(dict(amounts_of(before)) | amounts)
    needs = replace(had, **hardware) if hardware else None
    print_decision(client.resize(Vm(vm_id, size, vm_type, needs), **request), as_json)
    if not as_json:
        after = {**values_of(size or _as_it_is(client, vm_id)[0]), **values_of(needs or had)}
        print_changes(vm_id, {**values_of(before), **values_of(had)}, after)


@vm.command()
@click.argument("target_id", metavar="REQUEST_ID")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before deleting its VMs.")
@request_options
def cancel(client: Client, target_id: str, yes: bool, as_json: bool, **request: Any) -> None:
    """Stop a request, or delete its VMs if it has been placed. On a terminal it asks first.

    \b
    Example:
      berth vm cancel deploy-42
    """
    if not yes and _is_on_a_terminal():
        doomed = [
            each for each in client.list_vms() if each.request_id == target_id and each.generation
        ]
        for each in doomed:
            fate = f"runs on {each.machine_id}" if each.machine_id else "is stranded"
            warn(f"{each.vm_id} {fate} in {each.zone}")
        if doomed:
            these = "this VM" if len(doomed) == 1 else f"these {len(doomed):,} VMs"
            click.confirm(f"The request has been placed. Delete {these}?", abort=True, err=True)
    print_decision(client.cancel(target_id, **request), as_json, "cancelled")


def _is_on_a_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty()


def _as_it_is(client: Client, vm_id: str) -> tuple[Resources, Needs]:
    try:
        found = the_vm(client, vm_id)
    except LookupError as error:
        raise refusal(str(error)) from None
    if not (found.machine_id and found.size):
        later = "" if found.state == "gone" else ", and can be resized once it is placed"
        raise refusal(f"{vm_id!r} is {found.state}{later}")
    return found.size, found.needs or Needs()
