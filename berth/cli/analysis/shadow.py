"""`berth shadow`."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click

from allocator.model.zone import Zone
from berth.adopt.listing import Listing, read_fleet
from berth.analysis.shadow.following import Score, Shadow
from berth.analysis.shadow.listings import Listings
from berth.analysis.shadow.worlds import Choice
from berth.cli.common.listing_options import hypervisor_fields, listing_options, server_reader
from berth.cli.common.options import FILE, json_option
from berth.cli.common.output import print_json, print_table, say
from berth.files import InputError, csv_writer, parse_seconds, parse_time, read_vm_types
from berth.files.growing import follow_vms
from berth.files.machines import DEFAULT_ZONE
from berth.files.policies import policy_text
from berth.files.vms import read_vm_rows
from schemas.inputs import ConfigChange
from streams.runtime.memory import spare_the_collector

_SHOWN_OF_A_KIND = 10


@click.command()
@click.argument("listings", nargs=-1, type=FILE)
@click.option("--vms", type=FILE, help="Placements as CSV, with machine_id, start and end; or -.")
@listing_options
@click.option("--follow", is_flag=True, help="Go on reading as the file changes, until Ctrl-C.")
@click.option("--since", metavar="TIME", help="With --vms: earlier VMs stay where they are.")
@click.option("--every", metavar="SECONDS", help="The time between listings, for their files' own.")
@click.option("--policy", metavar="NAME_OR_FILE", help="A preset or a TOML file.")
@click.option("--types", type=FILE, help="A catalog of VM types, as CSV.")
@click.option("--zone", help="The zone, if the files have several.")
@click.option("--out", type=FILE, help="Write each choice to a new CSV file.")
@json_option
def shadow(
    listings: tuple[Path, ...],
    vms: Path | None,
    follow: bool,
    since: str | None,
    every: str | None,
    out: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Follow another scheduler, and say what Berth would have chosen and saved.

    Give its placements as --vms, or as LISTINGS: successive outputs of `openstack server list
    --long --all-projects -f json`, or .csv files. It needs no broker, and changes nothing.

    \b
    Examples:
      berth shadow --machines machines.csv --vms placed.csv --out choices.csv
      berth shadow --machines machines.csv --vms placed.csv --follow
      berth shadow --hypervisors h.json --flavors f.json --cpu-ratio 4 servers-*.json
    """
    if bool(vms) == bool(listings) or not (given["machines"] or given["hypervisors"]):
        raise click.UsageError("give --machines or --hypervisors, and either --vms or listings")
    if (since and listings) or (every and (vms or follow)) or (follow and listings[1:]):
        raise click.UsageError(
            "--since goes with --vms, --every with listings, --follow with one file"
        )
    if out and out.exists():
        raise InputError(out, None, "already exists")
    start = parse_time("--since", since) if since else -math.inf
    interval = parse_seconds("--every", every) if every else None
    if interval is not None and interval <= 0:
        raise click.UsageError("--every must be more than 0")
    is_live = follow or str(vms) == "-"
    spare_the_collector()
    with ExitStack() as stack:
        printer = _Printer(is_live, as_json, out, stack)
        source = _set_up(printer.take, **given)
        printer.machines_in_use = lambda: source.shadow.worlds.machines_in_use
        with suppress(KeyboardInterrupt, SystemExit) if is_live else ExitStack():
            if vms:
                _play_rows(source, vms, start, is_live)
            elif follow:
                source.follow(listings[0])
            else:
                source.play(listings, interval)
        printer.open_file()
    score = source.shadow.score()
    print_json(score) if as_json else _print(score)


def _set_up(
    report: Callable[[Choice], None],
    machines: Path | None,
    zone: str | None,
    policy: str | None,
    types: Path | None,
    **given: Any,
) -> Listings:
    zone, fleet = read_fleet(machines, zone) if machines else (zone, Listing())
    shadow = Shadow(Zone(zone or DEFAULT_ZONE), report)
    setup = [ConfigChange("put_type", vm_type=t) for t in (read_vm_types(types) if types else ())]
    if text := policy_text(policy):
        setup.append(ConfigChange("put_policy", policy=text))
    for change in setup:
        if (decision := shadow.worlds.send(change)[0]).code:
            raise ValueError(decision.reason)
    hosts = given["hypervisors"], given["services"], hypervisor_fields(**given)
    return Listings(shadow, fleet, *hosts, server_reader(**given))


def _play_rows(source: Listings, path: Path, since: float, is_live: bool) -> None:
    shadow, fleet = source.shadow, source.read_machines()
    shadow.see_machines(fleet)
    types = list(shadow.worlds.zone.types.values())
    if is_live:
        with click.open_file(str(path), "rb") as stream:
            for rows in follow_vms(str(path), stream, types):  # type: ignore[arg-type]
                shadow.see_rows(rows, fleet, since, is_live)
        return
    rows = read_vm_rows(path, types=types)
    if not any(profile.needs and profile.needs.machine_id for profile in rows.profiles):
        raise InputError(path, None, "no VM has a machine_id, which must say where it was placed")
    shadow.see_rows(rows, fleet, since, is_live)


class _Printer:
    """Live, it prints each choice. Otherwise it prints the first few that need a look."""

    def __init__(self, is_live: bool, as_json: bool, out: Path | None, stack: ExitStack) -> None:
        self._is_live, self._as_json, self._out, self._stack = is_live, as_json, out, stack
        self._write: Callable[[Iterable[object]], None] | None = None
        self._shown: dict[str, int] = {}
        self.machines_in_use: Callable[[], tuple[int, int]] = lambda: (0, 0)

    def open_file(self) -> None:
        """Not until the input has been read, so that bad input leaves no file behind."""
        if self._out and not self._write:
            target: Any = self._out
            if self._is_live and self._out.suffix != ".gz":  # each row at once
                target = self._stack.enter_context(self._out.open("w", 1, "utf-8", newline=""))
            self._write = self._stack.enter_context(csv_writer(target, Choice._fields))

    def take(self, choice: Choice) -> None:
        self.open_file()
        if self._write:
            self._write(choice)
        kind = choice.real_fault[:7] or (choice.reason and choice.outcome)
        if self._as_json:
            if self._is_live:
                print_json(choice._asdict())
        elif self._is_live and (kind or choice.outcome != "inherited"):
            say(
                "{}; machines in use: {:,} real, {:,} Berth".format(
                    _line(choice), *self.machines_in_use()
                )
            )
        elif kind and (shown := self._shown.get(kind, 0)) < _SHOWN_OF_A_KIND:
            self._shown[kind] = shown + 1
            say(_line(choice))


def _line(choice: Choice) -> str:
    fault = f" ({choice.real_fault})" if choice.real_fault else ""
    ours = choice.berth_machine_id or f"{choice.outcome.replace('_', ' ')}: {choice.reason}"
    real = choice.real_machine_id or "nowhere"
    return f"{choice.tenant}/{choice.vm_id}: really {real}{fault}; Berth {ours.removesuffix(': ')}"


def _print(score: Score) -> None:
    counts = (f"{n:,} {outcome.replace('_', ' ')}" for outcome, n in score.outcomes.items())
    say(f"Over {score.hours:,.1f} hours: {', '.join(counts) or 'no VMs'}.")
    say(f"Berth chose the real machine for {score.same_machine:,}.")
    if score.overfull or score.unknown_machine:
        say(
            f"Of the real placements, {score.overfull:,} overfill a machine "
            f"and {score.unknown_machine:,} name an unknown one."
        )
    if score.late:
        say(f"{score.late:,} VMs came out of order, and were taken to start when they came.")
    figures = {"at peak": score.peak, "at the end": score.end, "machine-hours": score.machine_hours}
    rows = (
        (name, *(f"{round(n, 1):,}" for n in (each.real, each.berth, each.saved)))
        for name, each in figures.items()
    )
    print_table(("MACHINES IN USE", "REAL", "BERTH", "SAVED"), rows)
    if score.outcomes.keys() & {"rejected", "preempted"}:
        say("Berth's figures include the real machines of the VMs that it would not have run.")
