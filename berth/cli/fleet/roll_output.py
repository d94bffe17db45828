"""How a roll's plan, standing and outcome are printed."""

from collections import Counter

import msgspec

from allocator.model.zone import Zone
from berth.cli.common.output import exit_unless, print_json, print_table, say
from berth.cli.fleet.drain import print_left, progress_of
from berth.roll import control, presence, steps
from berth.roll.rehearsal import RollPlan
from berth.roll.roller import Outcome
from berth.roll.steps import Host, Terms, counted, rolls_in

_SIGNS = {
    "driving": "runs on this computer",
    "commands": "has crashed, and commands of it still run",
    "ended": "has crashed",
    "elsewhere": "runs on another computer, unless it has crashed",
}


class _Machine(msgspec.Struct):
    machine_id: str
    step: str
    state: str
    why: str


class _Roll(msgspec.Struct):
    name: str
    runner: str
    terms: dict[str, object]
    stopped: bool
    machines: list[_Machine]


def terms_text(terms: Terms) -> str:
    return f"at most {counted(terms.at_once, 'rack' if terms.by_rack else 'host')} at a time"


def print_plan(plan: RollPlan, terms: Terms, as_json: bool) -> None:
    if as_json:
        print_json(plan)
        return
    say(
        f"Would upgrade {counted(len(plan.order), 'machine')}, {terms_text(terms)}, with "
        f"{counted(len(plan.moves), 'move')} for {counted(plan.vms, 'VM')}. Nothing was changed."
    )
    if plan.left:
        fate = "be skipped" if terms.skips_stuck else "stop the roll"
        say(f"{len(plan.left):,} more cannot be emptied, and would {fate}.")
    if plan.stop:
        say(f"It would stop at {plan.stop}")
    if plan.order:
        moves = Counter(move.source for move in plan.moves)
        say("")
        print_table(
            ("TURN", "MACHINE", "MOVES"), ((n, m, moves[m]) for n, m in enumerate(plan.order, 1))
        )
    print_left(plan.left)


def print_outcome(name: str, outcome: Outcome, terms: Terms, as_json: bool) -> None:
    """Exits 3 if the roll has stopped."""
    if as_json:
        print_json(outcome)
    else:
        tally = f"{len(outcome.upgraded):,} upgraded"
        if outcome.skipped:
            tally += f", {len(outcome.skipped):,} skipped ({', '.join(outcome.skipped[:10])}"
            tally += ", ...)" if outcome.skipped[10:] else ")"
        if (stop := outcome.stop) is None:
            say(f"The roll {name!r} is finished: {tally}.")
        else:
            place = f" at {stop.machine_id}" if stop.machine_id else ""
            say(f"The roll {name!r} has stopped{place}, with {tally}: {stop.why}")
            if stop.advice:
                say(stop.advice)
            if stop.can_resume:
                say(f"Go on with `berth maintenance resume{' --run ...' * terms.by_command}`.")
        print_left(outcome.left)
    exit_unless(outcome.stop is None)


def print_rolls(zone: Zone, as_json: bool) -> None:
    rolls = sorted(rolls_in(zone).items())
    if as_json:
        print_json([_described(name, hosts) for name, hosts in rolls])
    elif not rolls:
        say(f"Zone {zone.name} has no roll.")
    else:
        for _, hosts in rolls:
            _print_roll(hosts)


def _described(name: str, hosts: list[Host]) -> _Roll:
    note = hosts[0].note
    machines = [_Machine(h.machine_id, h.step, h.status.state, h.note.why) for h in hosts]
    return _Roll(name, note.runner, msgspec.structs.asdict(note.terms), not note.run, machines)


def _print_roll(hosts: list[Host]) -> None:
    note, counts = hosts[0].note, Counter(host.step for host in hosts)
    standing = _SIGNS[presence.sign_of(note.run)] if note.run else "has stopped"
    say(f"The roll {hosts[0].roll!r} {standing}.")
    say(f"  machines  {', '.join(f'{counts[s]:,} {s}' for s in steps.STEPS if counts[s])}")
    means = "a command" if note.terms.by_command else "hand"
    say(f"  pace      {terms_text(note.terms)}, by {means}")
    say(f"  run by    {note.runner}")
    at_rest = (steps.JOINING, steps.WAITING, steps.DONE)
    rows = [
        (host.machine_id, host.step, host.status.state, _remark(host))
        for host in hosts
        if host.step not in at_rest or host.note.why or host.status.state != "enabled"
    ]
    if rows:
        say("")
        print_table(("MACHINE", "STEP", "STATE", ""), rows)
    print_left({host.machine_id: host.status.left for host in hosts})


def _remark(host: Host) -> str:
    if host.note.why:
        return host.note.why
    if control.awaits_word(host):
        return "waits for `berth maintenance done`"
    return progress_of(host.status) if host.step == steps.DRAINING else ""
