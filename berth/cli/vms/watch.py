"""`berth watch`."""

from contextlib import suppress

import click

from berth.cli.common.options import json_option, with_client
from berth.cli.common.output import print_json, say, size_text, time_text
from berth.client import Client


@click.command()
@click.option("--from-start", is_flag=True, help="Begin with what the topic already holds.")
@click.option("--tenant", "only_tenant", help="Only this tenant's VMs.")
@click.option("--machine", help="Only VMs that come to this machine, or leave it.")
@json_option
@with_client
def watch(
    client: Client, from_start: bool, only_tenant: str | None, machine: str | None, as_json: bool
) -> None:
    """Print placement events as they happen, one a line, until Ctrl-C.

    A VM is placed, resized, moving, moved, returned, restarted, adopted or changed. One that is
    gone is released, preempted, lost or stranded.

    \b
    Example:
      berth watch --from-start --json
    """
    with suppress(KeyboardInterrupt), client.placements(from_start) as placements:
        for event in placements:
            ends = (event.previous_machine_id, event.machine_id)
            if only_tenant not in (None, event.tenant) or machine not in (None, *ends):
                continue
            if as_json:
                print_json(event)
                continue
            when = time_text(event.time)
            way = " -> ".join(end or "-" for end in ends)
            vm = f"{event.tenant}/{event.vm_id}"
            say(f"{when}  {vm}  {event.cause}  {way}  {size_text(event.size)}")
