"""`berth defrag`."""

import re
import time
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import click

from allocator.defrag.plan import Plan, Usage
from allocator.defrag.planner import plan_emptying, plan_repairs, plan_room
from allocator.model.zone import Zone
from allocator.rules.base import RuleError
from berth.analysis.trace import load_trace
from berth.cli.analysis.capacity import zones_at
from berth.cli.common import options
from berth.cli.common.options import FILE
from berth.cli.common.output import REJECTED, print_json, say
from berth.cli.fleet.defrag_output import print_plan, print_result, usage_text
from berth.defrag.applying import apply_plan
from berth.defrag.plan_file import read_plan, write_plan
from berth.defrag.progress import AS_PLANNED
from berth.files import InputError, parse_time
from berth.files.errors import suggestion
from berth.files.policies import policy_text
from streams.client.views import only_zone
from streams.kafka.connection import Connection
from streams.ledger.history import zone_now
from streams.runtime.memory import spare_the_collector


def _budget(_: object, __: object, text: str | None) -> Callable[[int], int] | None:
    """The number of moves, given the number of VMs."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,12})|([0-9]{1,3}(?:\.[0-9]+)?) ?%", text)):
        raise click.BadParameter("give a number of moves, or a share of the VMs such as 5%")
    return lambda vms: int(match[1] or Decimal(match[2]) * vms / 100)


@click.command()
@click.option(
    "--empty", type=click.IntRange(1), help="Stop once so many fewer machines are in use."
)
@click.option("--density", type=click.FloatRange(0, 1), help="Stop at this packing density.")
@click.option("--repair", is_flag=True, help="Only mend the zone's flaws.")
@click.option("--any-vm", is_flag=True, help="Even one that has just moved, or will soon end.")
@click.option("--room-for", metavar="TYPE", help="Make room for this VM type instead.")
@click.option("--count", type=click.IntRange(1), help="How many of that type must fit at once.")
@click.option(
    "--budget",
    metavar="N_OR_PERCENT",
    callback=_budget,
    show_default="5% of the VMs, and at least 20",
    help="The most moves.",
)
@click.option("--save", type=FILE, help="Write the plan to a new JSON file.")
@click.option("--plan", "saved", type=FILE, help="Use this saved plan, and make none.")
@click.option("--apply", is_flag=True, help="Carry the plan out.")
@click.option("--parallel", type=click.IntRange(1), default=100, help="The most moves in flight.")
@click.option(
    "--patience",
    type=click.FloatRange(0),
    default=3600,
    show_default=True,
    help="Stop after so many seconds in which no step has ended.",
)
@click.option("--machines", type=FILE, help="With --vms: plan for a simulation.")
@click.option("--vms", type=FILE, help="The simulation's VMs.")
@click.option("--at", metavar="TIME", show_default="the last start", help="Its time.")
@click.option("--policy", metavar="NAME_OR_FILE", help="Its policy: a preset or a TOML file.")
@click.option("--types", type=FILE, help="Its catalog of VM types, as CSV.")
@options.json_option
@options.tenant_option
@options.zone_option
@options.sender_options
@options.with_connection
def defrag(
    connection: Connection, zone: str | None, saved: Path | None, save: Path | None, **given: Any
) -> None:
    """Plan few moves that mend flaws and empty machines, or that make room for a type.

    Nothing moves without --apply. It exits 3 if the goal is out of reach, or a step went wrong.

    \b
    Examples:
      berth defrag --budget 2% --save plan.json
      berth defrag --plan plan.json --apply
      berth defrag --room-for xlarge --count 4
      berth defrag --machines machines.csv --vms vms.csv --density 0.99
    """
    _check_options(
        {name for name, value in given.items() if value is not False and value not in (None, "")},
        saved,
    )
    if given["apply"] and given["machines"]:
        raise click.UsageError("--apply needs a live zone, not --machines")
    if save and save.exists():
        raise InputError(save, None, "already exists")
    spare_the_collector()
    if saved:
        plan = read_plan(saved)
        if zone not in (None, plan.zone):
            raise InputError(saved, None, f"the plan is for zone {plan.zone}, not {zone}")
    elif given["machines"]:
        plan = _make_plan(_simulated(zone, **given), **given)
    else:
        live = zone_now(connection, zone or only_zone(connection))
        live.begin(max(live.now, time.time()), live.format)  # a quiet zone's clock stands still
        plan = _make_plan(live, **given)
    if save:
        write_plan(save, plan)
    if not given["as_json"]:
        print_plan(plan)
    elif not given["apply"]:
        print_json(plan)
    went_well = _apply(connection, plan, **given) if given["apply"] else True
    if not (went_well and plan.goal_met):
        raise click.exceptions.Exit(REJECTED)


def _check_options(named: set[str], saved: Path | None) -> None:
    goals = named & {"empty", "density", "room_for", "repair"}
    of_a_simulation = named & {"machines", "vms", "at", "policy", "types"}
    if len(goals) > 1:
        raise click.UsageError("give only one of --empty, --density, --repair and --room-for")
    if "count" in named and "room_for" not in named:
        raise click.UsageError("--count goes with --room-for")
    if of_a_simulation and not named >= {"machines", "vms"}:
        raise click.UsageError("a simulation needs --machines and --vms")
    if saved and (goals or of_a_simulation or named & {"budget", "any_vm"}):
        raise click.UsageError("a saved plan takes no goal, budget or simulation")


def _simulated(
    zone: str | None,
    machines: Path,
    vms: Path,
    at: str | None,
    policy: str | None,
    types: Path | None,
    **_: object,
) -> Zone:
    trace = load_trace(machines, vms, types=types)
    if zone not in trace.machines and (zone or len(trace.machines) > 1):
        raise InputError(
            machines, None, f"give one of its zones as --zone: {', '.join(trace.machines)}"
        )
    moment = trace.last_start if at is None else parse_time("--at", at)
    return zones_at(trace, policy_text(policy), moment)[zone or next(iter(trace.machines))]


def _make_plan(
    zone: Zone,
    budget: Callable[[int], int] | None,
    empty: int | None,
    density: float | None,
    room_for: str | None,
    count: int | None,
    tenant: str,
    repair: bool,
    any_vm: bool,
    **_: object,
) -> Plan:
    moves = budget(len(zone.vms)) if budget else max(len(zone.vms) // 20, 20)
    if room_for is not None and room_for not in zone.types:
        hint = suggestion(room_for, zone.types)
        raise ValueError(f"the catalog has no VM type {room_for!r}{hint}")
    try:
        if repair:
            return plan_repairs(zone, moves, any_vm)
        if room_for is None:
            return plan_emptying(zone, moves, empty, density, any_vm)
        return plan_room(zone, moves, zone.types[room_for], count or 1, tenant, any_vm)
    except RuleError as error:
        raise click.ClickException(f"the zone's validators must run here too: {error}") from None


def _apply(
    connection: Connection,
    plan: Plan,
    parallel: int,
    patience: float,
    as_json: bool,
    actor: str,
    timeout: float,
    **_: object,
) -> bool:
    with options.client_of(connection, plan.zone, actor=actor, timeout=timeout) as client:
        report = partial(print_result, plan, as_json)
        read_zone = partial(zone_now, connection, plan.zone)
        results = apply_plan(client, plan, read_zone, parallel, patience, report)
    zone = zone_now(connection, plan.zone)
    in_use = {vm.machine_id for vm in zone.vms.values()} | zone.remnants.by_machine.keys()
    empty = [machine_id for machine_id in plan.emptied if machine_id not in in_use]
    now = Usage(len(zone.residents), zone.packing_density)
    if as_json:
        print_json({"plan": plan, "results": results, "empty": empty, "now": now})
    else:
        fates = Counter(result.fate.replace("_", " ") for result in results)
        say(", ".join(f"{count:,} {fate}" for fate, count in fates.items()) or "Nothing to move")
        say(f"Now: {usage_text(now)}. Emptied: {', '.join(empty) or 'none'}.")
    return all(result.fate in AS_PLANNED for result in results)
