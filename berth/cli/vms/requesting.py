"""What the commands that send a request about VMs have in common."""

from collections.abc import Sequence

import click

from berth.cli.common.options import (
    Decorator,
    json_option,
    reason_option,
    sender_options,
    tenant_options,
    together,
    with_client,
)
from berth.cli.common.output import say
from berth.client import Client

sending_options = together(
    click.option(
        "--request-id", help="Sending the same id again changes nothing. Made up if absent."
    ),
    reason_option,
    json_option,
    sender_options,
    with_client,
)
request_options = together(tenant_options, sending_options)


def until_option(state: str) -> Decorator:
    text = "Then wait for the host to say so, for as long again as --timeout."
    return click.option("--until", type=click.Choice([state]), help=text)


def wait_for_hosts(client: Client, state: str | None, vm_ids: Sequence[str], quiet: bool) -> None:
    for vm in client.wait_until(state, *vm_ids) if state else ():
        if not quiet:
            say(f"{vm.vm_id} is {vm.state} on {vm.machine_id}")
