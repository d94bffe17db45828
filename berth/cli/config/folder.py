"""`berth diff`, `berth apply` and `berth export`."""

import filecmp
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from berth.apply.exporting import write_zone
from berth.apply.plan import Plan
from berth.apply.planning import Planner
from berth.apply.sending import PlanSender
from berth.cli.common.options import (
    FOLDER,
    client_settings,
    json_option,
    reason_option,
    sender_options,
)
from berth.cli.common.output import DIFFERS, exit_unless, print_json, printable, refusal, say, warn
from berth.cli.common.zones import Zones, with_zones
from berth.cli.config.plan_output import plans_json, print_plans
from berth.files.folder import FILES, ZONES, Folder
from streams.ledger.history import zone_now

_folder_argument = click.argument("folder", metavar="DIR", type=FOLDER)
_yes_option = click.option("--yes", is_flag=True, help="Do not ask.")


@click.command()
@_folder_argument
@click.option("--prune", is_flag=True, help="What a file lacks is a difference too.")
@json_option
@with_zones
def diff(zones: Zones, folder: Path, prune: bool, as_json: bool) -> None:
    """Show what `berth apply` would change, and exit 5 if there is anything. It sends nothing.

    DIR holds any of machines.csv, types.csv, quotas.csv, policy.toml and settings.toml. A zone's
    own files may be in DIR/zones/NAME.

    \b
    Example:
      berth diff fleet --zone z1
    """
    plans = Planner(Folder(folder), prune).plans(zones.connection, zones.zone, zones.region)
    print_json(plans_json(plans)) if as_json else print_plans(plans)
    if any(plan.differs for plan in plans):
        raise click.exceptions.Exit(DIFFERS)


@click.command()
@_folder_argument
@click.option("--prune", is_flag=True, help="Also remove what a file lacks.")
@_yes_option
@reason_option
@json_option
@sender_options
@with_zones
def apply(
    zones: Zones, folder: Path, prune: bool, yes: bool, reason: str, as_json: bool, **sender: Any
) -> None:
    """Make zones agree with a folder, by sending only what differs.

    DIR is as for `berth diff`. A file or a column that is left out changes nothing. It asks before
    it removes or shrinks much, and sends nothing if a zone would refuse any part.

    \b
    Example:
      berth apply fleet --region eu
    """
    planner, where = Planner(Folder(folder), prune), (zones.connection, zones.zone, zones.region)
    plans = planner.plans(*where)
    if not as_json:
        print_plans(plans)
    sent, rejections = 0, list[str]()
    try:
        if any(plan.refusals for plan in plans):
            raise refusal("nothing was sent, since part of the plan would be refused")
        if not yes and any(plan.cautions for plan in plans):
            _confirm(plans, as_json)
            if planner.plans(*where) != plans:
                raise refusal(
                    "nothing was sent, since the plan has changed meanwhile; run it again"
                )
        for plan in filter(lambda plan: plan.differs, plans):
            settings = client_settings(zones.connection, plan.zone)
            with PlanSender(**settings, **sender) as client:
                answers = zip(plan.steps, client.carry_out(plan, reason), strict=True)
            refused = [f"{plan.zone}: {s.subject}: {d.reason}" for s, d in answers if d.code]
            sent, rejections = sent + len(plan.steps), rejections + refused
            for line in refused:
                warn(f"Rejected in {line}")
            if plan.steps and not as_json:
                say(f"{len(plan.steps) - len(refused):,} applied in {plan.zone}")
    finally:
        if as_json:
            done = {"applied": sent - len(rejections), "rejections": rejections}
            print_json(plans_json(plans) | done)
    exit_unless(not rejections)


def _confirm(plans: Sequence[Plan], as_json: bool) -> None:
    if not _is_on_a_terminal():
        raise refusal("nothing was sent: read the plan's cautions, and give --yes to go on")
    if as_json:
        print_plans(plans, err=True)
    click.confirm("Apply this plan?", abort=True, err=True)


def _is_on_a_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty()


@click.command()
@_folder_argument
@_yes_option
@json_option
@with_zones
def export(zones: Zones, folder: Path, yes: bool, as_json: bool) -> None:
    """Write machines, types, quotas, policy and settings as a folder for `berth apply`.

    The zones of a region each go to DIR/zones/NAME. It asks before it replaces a file that differs.

    \b
    Example:
      berth export fleet --region eu
    """
    is_nested = zones.region or (folder / ZONES).is_dir()
    places = {zone: Path(ZONES, zone) if is_nested else Path() for zone in zones.names}
    files = [place / name for place in places.values() for name in FILES]
    with TemporaryDirectory() as scratch:
        for zone, place in places.items():
            write_zone(zone_now(zones.connection, zone), scratch / place)
        new = [file for file in files if not _is_same(scratch / file, folder / file)]
        if not yes and (lost := [str(folder / f) for f in new if (folder / f).exists()]):
            if not _is_on_a_terminal():
                raise refusal(f"nothing was written: give --yes to replace {', '.join(lost)}")
            click.confirm(printable(f"Replace {', '.join(lost)}?"), abort=True, err=True)
        for file in new:
            _replace(scratch / file, folder / file)
    if as_json:
        print_json({"zones": list(places), "written": [str(folder / file) for file in new]})
    else:
        say(f"{len(new)} of the {len(files)} files of {', '.join(places)} written to {folder}")


def _is_same(new: Path, old: Path) -> bool:
    return old.exists() and filecmp.cmp(new, old, shallow=False)


def _replace(new: Path, target: Path) -> None:
    """Half of a file would pass for a fleet that has lost machines."""
    target.parent.mkdir(parents=True, exist_ok=True)
    Path(shutil.copy(new, target.with_name(f".{target.name}.partial"))).replace(target)
