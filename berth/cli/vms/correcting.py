"""`berth vm correct`."""

from typing import Any

import click

from berth.cli.common.options import (
    json_option,
    reason_option,
    sender_options,
    tenant_option,
    with_client,
)
from berth.cli.common.output import print_decision, refusal
from berth.cli.common.vm_options import amount_options, take_amounts, type_option
from berth.cli.vms.listing import the_vm
from berth.client import Client
from schemas.inputs import Adoptee
from schemas.model import Vm
from schemas.units import amounts_of, resources_of


@click.command()
@click.argument("vm_id")
@click.option("--machine", help="Where it was found.")
@amount_options
@type_option
@reason_option
@json_option
@tenant_option
@sender_options
@with_client
def correct(
    client: Client, vm_id: str, machine: str | None, vm_type: str, as_json: bool, **given: Any
) -> None:
    """Record that a VM is on another machine, or has another size. No host is told to act.

    \b
    Example:
      berth vm correct web-1 --machine m8 --memory 16Gi
    """
    amounts = take_amounts(given)
    if (amounts and vm_type) or not (machine or amounts or vm_type):
        raise click.UsageError("give --machine, or either the amounts that differ or a type")
    try:
        found = the_vm(client, vm_id)
    except LookupError as error:
        raise refusal(f"{error}; `berth adopt` takes in one that the zone lacks") from None
    if not (machine_id := machine or found.machine_id):
        raise refusal(f"{vm_id!r} is {found.state}; give the --machine on which it was found")
    had = dict(amounts_of(found.size)) if found.size else {}
    vm = Vm(vm_id, resources_of(had | amounts) if amounts else None, vm_type)
    (decision,) = client.correct({machine_id: [Adoptee(found.tenant, vm)]}, **given)
    print_decision(decision, as_json, "it is on record so already", verb="is recorded on")
