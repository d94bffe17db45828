"""How `berth defrag` shows a plan."""

from allocator.defrag.plan import Plan, PlannedMove, Usage
from berth.cli.common.output import print_table, say
from berth.defrag.progress import Result

_STEPS_SHOWN = 50


def print_plan(plan: Plan) -> None:
    rows = [
        (step, f"{m.tenant}/{m.vm_id}", m.source, m.destination, m.serves, _order(step, m))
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
    if plan.flaws_before:
        say(f"Flaws: {plan.flaws_before:,} before, and {plan.flaws_after:,} after.")
    say(f"No arrangement of these VMs uses fewer than {plan.fewest_machines:,} machines.")
    if not plan.goal_met:
        say("No plan that reaches the goal was found within the budget.")


def _order(step: int, move: PlannedMove) -> str:
    words = [f"with {step - 1}"] if move.with_previous else []
    return ",".join([*map(str, move.after), *words])


def print_result(plan: Plan, is_quiet: bool, result: Result) -> None:
    if not is_quiet:
        move, fate = plan.moves[result.step - 1], result.fate.replace("_", " ")
        words = (f"step {result.step}, {move.tenant}/{move.vm_id}", fate, result.reason)
        say(": ".join(filter(None, words)))


def usage_text(usage: Usage) -> str:
    density = "" if usage.packing_density is None else f", density {usage.packing_density:.4f}"
    return f"{usage.machines_in_use:,} machines in use{density}"
