"""`berth machines drain --excess`."""

import math
from functools import partial

from allocator.defrag.planner import plan_relief
from berth.cli.common.output import exit_unless, print_json, print_table, say
from berth.cli.fleet.defrag_output import print_result
from berth.cli.fleet.machine_choice import Choice
from berth.client import Client
from berth.defrag.applying import apply_plan
from berth.defrag.progress import AS_PLANNED
from berth.files.errors import check_known

_IN_FLIGHT = 100


def drain_excess(client: Client, choice: Choice, dry_run: bool, as_json: bool) -> None:
    zone = choice.read_zone()
    machine_ids = choice.resolve((), zone)
    check_known("machine", machine_ids, zone.fleet.slot_of)
    plan = plan_relief(zone, machine_ids)
    if plan.moves and not as_json:
        rows = ((move.tenant, move.vm_id, move.source, move.destination) for move in plan.moves)
        print_table(("TENANT", "VM", "FROM", "TO"), rows)
        if zone.settings.confirm_moves and not dry_run:
            say("Waiting for hosts to confirm the moves; `berth moves confirm` does so by hand.")
    results = []
    if plan.moves and not dry_run:
        report = partial(print_result, plan, as_json)
        results = apply_plan(client, plan, choice.read_zone, _IN_FLIGHT, math.inf, report)
    is_relieved = plan.goal_met and all(result.fate in AS_PLANNED for result in results)
    if as_json:
        print_json({"plan": plan, "results": results})
    elif not is_relieved:
        say("That is not enough: other VMs may not move, or fit nowhere. See `berth status`.")
    elif not plan.moves:
        say("No VM has to move.")
    exit_unless(is_relieved)
