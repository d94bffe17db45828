"""The commands of `berth machines` that set a state, confirm a failover or answer for a host."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, get_args

import click

from berth.cli.common.options import (
    client_of,
    json_option,
    reason_option,
    sender_options,
    tenant_option,
    with_zone,
)
from berth.cli.common.output import (
    exit_unless,
    print_decision,
    print_tally,
    say,
    warn,
    warn_of_rejections,
)
from berth.cli.fleet.machine_choice import Choice, state_changes, statuses_by_id, with_machines
from berth.client import Client
from berth.client.hosts import Answer
from berth.client.operations import MachineChange
from schemas.hosts import MachineStatus
from schemas.inputs import HostAnswer
from schemas.model import OUT_OF_TOUCH
from streams.kafka.connection import Connection


def _state_command(
    name: str, change: MachineChange, done: str, purpose: str, leaving_out: Collection[str] = ()
) -> click.Command:
    @click.command(name, help=f"{purpose}\n\n\b\nExample:\n  berth machines {name} m7 m8")
    @with_machines()
    def command(client: Client, choice: Choice, reason: str) -> None:
        machine_ids, before = choice.resolve(leaving_out), statuses_by_id(client)
        if change == "enable":
            machine_ids = list(_not_merely_avoided(machine_ids, choice.machine_ids, before))
        decisions = client.change_machines(change, *machine_ids, reason=reason)
        for line in state_changes(change, machine_ids, decisions, before):
            say(line)
        all_applied = print_tally(machine_ids, decisions, done)
        if change == "fenced" and (held := _held(client)):
            say(f"The failover is held on {_some(held)}: so many at once may be a false alarm.")
            say("If they are really off, run `berth machines confirm-failover`.")
        exit_unless(all_applied)

    return command


def _not_merely_avoided(
    machine_ids: Sequence[str], named: Collection[str], statuses: Mapping[str, MachineStatus]
) -> Iterator[str]:
    """Enabling a machine that is enabled would only forget that starts fail on it."""
    for name in machine_ids:
        status = statuses.get(name)
        if status and status.state == "enabled" and status.avoided_until and name not in named:
            warn(f"{name} is avoided after failed starts, and is left so unless you name it")
        else:
            yield name


STATE_COMMANDS = (
    _state_command("enable", "enable", "enabled", "Let machines take VMs again.", OUT_OF_TOUCH),
    _state_command(
        "cordon",
        "cordon",
        "cordoned",
        "Place no new VM on machines. Theirs stay.",
        (*OUT_OF_TOUCH, "draining"),
    ),
    _state_command(
        "unreachable",
        "unreachable",
        "marked unreachable",
        "Say that machines do not answer. Their VMs may still run, so they stay.",
        ("fenced",),
    ),
    _state_command(
        "fence",
        "fenced",
        "fenced",
        "Say that machines are off, so that their VMs are placed again.\n\n"
        "Cut their power or their storage first: Berth does not, and a VM could run twice.",
    ),
    _state_command("remove", "remove", "removed", "Take empty machines out of the zone."),
)


@click.command("confirm-failover")
@with_machines(or_none=True)
def confirm_failover(client: Client, choice: Choice, reason: str) -> None:
    """Place the VMs of fenced machines whose failover is held: of those named, or of all.

    \b
    Example:
      berth machines confirm-failover --rack r7
    """
    held, chosen = _held(client), choice.resolve()
    if released := [name for name in held if not chosen or name in chosen]:
        names = released if chosen else []
        decisions = client.confirm_failover(*names, reason=reason)
        exit_unless(not warn_of_rejections(names or ["all"], decisions))
        say(f"The failover goes ahead on {_some(released)}.")
    elif not chosen:
        say("No failover is held.")
    missed = [name for name in (choice.machine_ids if released else chosen) if name not in held]
    if missed:
        say(f"No failover is held on {_some(missed)}.")
    exit_unless(not missed)


@click.command()
@click.argument("machine_id")
@click.argument("what", type=click.Choice(get_args(HostAnswer)))
@click.argument("vm_id")
@click.option(
    "--generation", type=int, default=0, help="Only if this is current. Without it, whichever is."
)
@reason_option
@json_option
@tenant_option
@sender_options
@with_zone
def answer(
    connection: Connection,
    zone: str,
    machine_id: str,
    what: HostAnswer,
    tenant: str,
    vm_id: str,
    generation: int,
    reason: str,
    as_json: bool,
    **sender: Any,
) -> None:
    """Say, in place of a host, that a VM has started, has failed to start or has stopped.

    Look first: after start_failed or stopped, Berth takes it that no copy runs there.

    \b
    Example:
      berth machines answer m7 stopped web-1 --tenant acme
    """
    with client_of(connection, zone, **sender) as client:
        (decision,) = client.answer(Answer(what, machine_id, tenant, vm_id, generation, reason))
    if decision.reason and not decision.code and not as_json:
        say(f"{vm_id} has no machine now: {decision.reason}" if decision.vms else decision.reason)
    else:
        print_decision(decision, as_json, verb="now belongs on")


def _held(client: Client) -> list[str]:
    return [status.machine_id for status in client.machine_statuses() if status.failover_held]


def _some(machine_ids: Sequence[str]) -> str:
    more = f" and {len(machine_ids) - 5:,} more" if len(machine_ids) > 5 else ""
    return ", ".join(machine_ids[:5]) + more
