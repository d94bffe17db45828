"""`berth machines drain`."""

from collections.abc import Mapping, Sequence
from contextlib import closing

import click

from berth.cli.common.options import json_option
from berth.cli.common.output import (
    exit_unless,
    print_json,
    print_table,
    say,
    warn,
    warn_of_rejections,
)
from berth.cli.fleet.machine_choice import Choice, state_changes, statuses_by_id, with_machines
from berth.cli.vms.reservation import print_bookings
from berth.client import Client
from berth.client.asking import ask_once
from schemas.explanations import DrainPlan
from schemas.hosts import Left, MachineStatus
from schemas.model import OUT_OF_TOUCH
from schemas.zone_questions import DrainDryRun
from streams.client.fleet_views import follow_statuses


@click.command()
@click.option(
    "--dry-run", is_flag=True, help="Say what would move, stay or be at risk, and change nothing."
)
@click.option("--wait", is_flag=True, help="Go on until they are empty, or nothing more can move.")
@click.option(
    "--excess", is_flag=True, help="Move just enough off overfull ones, and wait for that."
)
@json_option
@with_machines()
def drain(
    client: Client,
    choice: Choice,
    reason: str,
    dry_run: bool,
    wait: bool,
    excess: bool,
    as_json: bool,
) -> None:
    """Move the VMs off machines, a few at a time, until the machines get another state.

    With --dry-run or --wait, it exits 3 unless they can be emptied.

    \b
    Examples:
      berth machines drain --rack r7 --dry-run
      berth machines drain m7 m8 --wait
      berth machines drain m7 --excess
    """
    if dry_run and wait:
        raise click.UsageError("give --dry-run or --wait, not both")
    if excess:
        from berth.cli.fleet.relief import drain_excess  # loads Numba

        drain_excess(client, choice, dry_run, as_json)
        return
    machine_ids, left_out = choice.split(OUT_OF_TOUCH)
    if dry_run:
        plan = _rehearse(choice, machine_ids, left_out)
        print_json(plan) if as_json else _print_plan(plan)
        exit_unless(plan.can_be_emptied)
        return
    out_of_reach = _unreached(choice, left_out)
    before = statuses_by_id(client)
    decisions = client.change_machines("drain", *machine_ids, reason=reason)
    for line in state_changes("drain", machine_ids, decisions, before):
        warn(line)
    warn_of_rejections(machine_ids, decisions)
    began = {m: d.sequence for m, d in zip(machine_ids, decisions, strict=True) if not d.code}
    statuses = _follow(choice, began, wait)
    if as_json:
        print_json(statuses)
    else:
        for status in statuses:
            say(f"{status.machine_id}: {progress_of(status)}")
        print_left({**{status.machine_id: status.left for status in statuses}, **out_of_reach})
    are_empty = all(map(_is_empty, statuses)) and not out_of_reach
    exit_unless(len(began) == len(machine_ids) and (are_empty or not wait))


def progress_of(status: MachineStatus) -> str:
    if status.state != "draining":
        return f"no longer draining, but {status.state}"
    counts = (
        (status.leaving, "for hosts to confirm"),
        (status.vms - status.stuck, "yet to move"),
        (status.stuck, "cannot move"),
    )
    return ", ".join(f"{number:,} {what}" for number, what in counts if number) or "empty"


def print_left(left: Mapping[str, Sequence[Left]]) -> None:
    rows = [(m, vm.tenant, vm.vm_id, vm.code, vm.reason) for m, vms in left.items() for vm in vms]
    if rows:
        say("")
        print_table(("LEFT ON", "TENANT", "VM", "CODE", "WHY"), rows)


def _is_empty(status: MachineStatus) -> bool:
    return status.state == "draining" and not status.vms and not status.leaving


def _is_at_rest(status: MachineStatus) -> bool:
    return status.state != "draining" or (status.vms == status.stuck and not status.leaving)


def _follow(choice: Choice, began: Mapping[str, int], wait: bool) -> list[MachineStatus]:
    """The statuses from after the drains began. With `wait`, once nothing more can move."""
    latest: dict[str, MachineStatus] = {}
    with closing(follow_statuses(choice.connection, choice.zone)) as batches:
        for batch in batches:
            news = {
                s.machine_id: s for s in batch if s.sequence > began.get(s.machine_id, s.sequence)
            }
            latest |= news
            if len(latest) == len(began) and (not wait or all(map(_is_at_rest, latest.values()))):
                break
            for status in news.values() if wait else ():
                warn(f"{status.machine_id}: {progress_of(status)}")
    return [latest[machine_id] for machine_id in began]


def _rehearse(choice: Choice, machine_ids: list[str], left_out: list[str]) -> DrainPlan:
    asked = DrainDryRun(tuple(machine_ids), tuple(left_out))
    try:
        return ask_once(choice.connection, choice.zone, asked, DrainPlan)
    except LookupError as error:
        raise ValueError(str(error)) from None


def _unreached(choice: Choice, left_out: list[str]) -> dict[str, list[Left]]:
    """The VMs of the machines that the selectors leave out."""
    return _rehearse(choice, [], left_out).left if left_out else {}


def _print_plan(plan: DrainPlan) -> None:
    left = sum(map(len, plan.left.values()))
    verdict = "Can be emptied" if plan.can_be_emptied else "Cannot be emptied"
    say(f"{verdict}: {len(plan.moves):,} would move, and {left:,} be left. Nothing was changed.")
    if plan.moves:
        say("")
        print_table(
            ("TENANT", "VM", "FROM", "TO", ""),
            (
                (m.tenant, m.vm_id, m.source, m.destination, "in flight" if m.in_flight else "")
                for m in plan.moves
            ),
        )
    print_left(plan.left)
    if plan.at_risk:
        say("")
        say("These reservations would be at risk:")
        print_bookings(plan.at_risk)
