"""What `simulate` and `run` share."""

from pathlib import Path

import click

from berth.cli.common.options import FILE, FOLDER, together
from berth.files.reservations import OUTCOMES_FILE
from berth.files.settings import parse_setting
from schemas.model import Quota
from schemas.settings import Setting

_RESERVATIONS = (
    "Reservations: {reservations_confirmed:,} confirmed, {reservations_rejected:,} rejected, "
    "{reservations_at_risk:,} ever at risk. Their VMs: {draws_placed:,} placed, "
    "{draws_rejected:,} rejected"
)


def _settings(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[Setting]:
    for pair in given:
        if "=" not in pair:
            raise ValueError(f"--set takes NAME=VALUE, such as evictable_below=1, not {pair!r}")
    return [parse_setting(*pair.split("=", 1)) for pair in given]


set_option = click.option(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_settings,
    help="A setting of each zone. It may be repeated.",
)
reservations_option = click.option(
    "--reservations", type=FILE, help="Reservations that tenants ask for on the way, as CSV."
)
setup_options = together(
    click.option("--policy", metavar="NAME_OR_FILE", help="A preset or a TOML file."),
    click.option("--types", type=FILE, help="A catalog of VM types, as CSV."),
    click.option("--quotas", type=FILE, help="Tenants' quotas, as CSV. They hold in each zone."),
)
trace_options = together(
    click.option("--machines", type=FILE, required=True, help="The fleet, as CSV."),
    click.option("--vms", type=FILE, required=True, help="The VMs, as CSV."),
    click.option("--out", type=FOLDER, required=True, help="For decisions.csv and summary.json."),
    click.option("--edits", type=FILE, help="Resizes and cancels of those VMs, as CSV."),
    setup_options,
    set_option,
)


def quotas_in(path: Path | None) -> list[Quota]:
    from berth.files.quotas import read_quotas  # loads Numba

    return read_quotas(path) if path else []


def print_summary(summary: dict[str, object], out: Path) -> None:
    outcomes = ("placed", "rejected", "preempted", "moved", "stranded", "lost")
    line = ", ".join(
        f"{summary[name]:,} {name}" for name in outcomes if summary[name] or name in outcomes[:2]
    )
    if isinstance(density := summary["packing_density"], float):
        line += f"; packing density {density:.4f}"
    click.echo(line)
    if "reservations_confirmed" in summary:
        click.echo(_RESERVATIONS.format_map(summary) + f"; see {out / OUTCOMES_FILE}")
    if isinstance(seconds := summary.get("seconds"), float) and isinstance(
        requests := summary["requests"], int
    ):
        click.echo(
            f"{requests:,} requests through {summary['broker']} in {seconds:.1f} s "
            f"({requests / max(seconds, 0.001):,.0f} a second), {summary['conflicts']:,} conflicts"
        )
    click.echo(f"Wrote {out / 'decisions.csv'} and {out / 'summary.json'}")
