"""`berth vm stop`, `berth vm start` and `berth vm change`."""

from typing import Any, get_args

import click

from berth.cli.common.output import print_decision
from berth.cli.common.vm_options import group_options, metadata_option, take_groups
from berth.cli.vms.requesting import request_options, until_option, wait_for_hosts
from berth.client import Client
from schemas.model import OnFailure

_vm_ids = click.argument("vm_ids", nargs=-1, required=True)


@click.command()
@_vm_ids
@until_option("stopped")
@request_options
def stop(
    client: Client, vm_ids: tuple[str, ...], until: str | None, as_json: bool, **request: Any
) -> None:
    """Have VMs switched off. They keep their machines, their room and their quota.

    \b
    Example:
      berth vm stop web-1 --until stopped
    """
    print_decision(client.stop(*vm_ids, **request), as_json, verb="is to stop on")
    wait_for_hosts(client, until, vm_ids, as_json)


@click.command()
@_vm_ids
@until_option("running")
@request_options
def start(
    client: Client, vm_ids: tuple[str, ...], until: str | None, as_json: bool, **request: Any
) -> None:
    """Have VMs switched on, where they are.

    \b
    Example:
      berth vm start web-1 --until running
    """
    print_decision(client.start(*vm_ids, **request), as_json, verb="is to start on")
    wait_for_hosts(client, until, vm_ids, as_json)


@click.command()
@_vm_ids
@metadata_option("Add or replace this entry of its metadata.")
@click.option("--remove-metadata", "removed", multiple=True, metavar="KEY", help="Remove this one.")
@click.option("--priority", type=int, help="Below the zone's evictable_below, it may be evicted.")
@click.option("--on-failure", type=click.Choice(get_args(OnFailure)), help="As for a create.")
@click.option("--migrate/--no-migrate", "migratable", default=None, help="As for a create.")
@group_options
@click.option("--leave", "leave_groups", multiple=True, metavar="GROUP", help="Leave this group.")
@click.option("--as-flaw", is_flag=True, help="Record a hard rule that is broken; for operators.")
@request_options
def change(
    client: Client,
    vm_ids: tuple[str, ...],
    metadata: dict[str, str],
    removed: tuple[str, ...],
    as_json: bool,
    **request: Any,
) -> None:
    """Change what is given, and keep the rest. The VMs run on where they are.

    \b
    Examples:
      berth vm change web-1 --metadata cost_centre=4711 --on-failure stay
      berth vm change web-1 web-2 --group web=apart:rack
    """
    if both := metadata.keys() & removed:
        raise click.UsageError(f"the metadata {min(both)!r} is both set and removed")
    request["groups"] = take_groups(request)
    decision = client.change(*vm_ids, metadata={**metadata, **dict.fromkeys(removed)}, **request)
    print_decision(decision, as_json, verb="changed on")
