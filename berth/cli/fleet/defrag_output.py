"""How `berth defrag` shows a plan."""

from allocator.defrag.plan import Plan, Usage
from berth.cli.common.output import print_table, say

_STEPS_SHOWN = 50


def print_plan(plan: Plan) -> None:
    rows = [
        (step, f"{m.tenant}/{m.vm_id}", m.source, m.destination, m.serves, _numbers(m.after))
        for step, m in enumerate(plan.moves[:_STEPS_SHOWN], 1)
    ]
    if rows:
        print_table(("STEP", "VM", "FROM", "TO", "FOR", "AFTER"), rows)
    if more := len(plan.moves) - len(rows):
        say(f"and {more:,} more; --save and --json give them all")
    share = f" ({len(plan.moves) / plan.vms:.1%})" if plan.vms else ""
    say(f"The plan moves {len(plan.moves):,} of {plan.vms:,} VMs{share} in zone {plan.zone}.")
    if room := plan.room:
        say(f"Of the {room.wanted:,} wanted, {room.before:,} fit now and {room.after:,} after.")
    say(f"Before: {usage_text(plan.before)}. After: {usage_text(plan.after)}.")
    say(f"No arrangement of these VMs uses fewer than {plan.fewest_machines:,} machines.")
    if not plan.goal_met:
        say("No plan that reaches the goal was found within the budget.")


def _numbers(steps: tuple[int, ...]) -> str:
    return ",".join(map(str, steps))


def usage_text(usage: Usage) -> str:
    density = "" if usage.packing_density is None else f", density {usage.packing_density:.4f}"
    return f"{usage.machines_in_use:,} machines in use{density}"
