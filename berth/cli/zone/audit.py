"""`berth audit`."""

import atexit
import gc

import click

from berth.analysis.replay.bars import ledger_progress
from berth.cli.common.options import json_option, with_zone
from berth.cli.common.output import print_json, say
from streams.audit.run import AuditReport, audit_zone
from streams.kafka.connection import Connection

VIOLATION = 4
_FLAWS_SHOWN = 20
_FAULTS_SHOWN = 5


@click.command()
@click.option(
    "--settled",
    is_flag=True,
    help="Also fail if an input is not yet answered, or a VM is down that could run.",
)
@json_option
@with_zone
def audit(connection: Connection, zone: str, settled: bool, as_json: bool) -> None:
    """Replay a zone's topics, and check every promise that they can show.

    It only reads, and the zone may be running. At the first violation it names the topic and the
    offset, and exits 4.

    \b
    Example:
      berth audit --zone z1
    """
    atexit.register(gc.freeze)  # or Python's last collection visits all that the audit kept
    with ledger_progress() as progress:
        report = audit_zone(connection, zone, settled=settled, progress=progress)
    if as_json:
        print_json(report)
    elif report.violation:
        say(f"zone {zone} is NOT clean: {report.violation}")
    else:
        _print_clean(report)
    if report.violation:
        raise click.exceptions.Exit(VIOLATION)


def _print_clean(report: AuditReport) -> None:
    origin = f", from the snapshot at event {report.first_sequence:,}" * bool(report.first_sequence)
    say(f"zone {report.zone} is clean: {report.events:,} events in {report.seconds:.1f} s{origin}")
    outcomes = [f"{count:,} {outcome}" for outcome, count in report.outcomes.items()]
    say(f"  answers    {', '.join([*outcomes, f'{report.waiting:,} waiting'])}")
    say(
        f"  inputs     {report.inputs:,} handled, of which {report.dead_letters:,} unreadable; "
        f"{report.inputs_pending:,} not yet reached"
    )
    say(f"  no room    {report.rejections_searched:,} rejections confirmed on every machine")
    say(f"  snapshots  {report.snapshots:,} agree with the ledger")
    say(
        f"  now        {report.vms:,} VMs on {report.machines:,} machines; "
        f"{report.moves:,} moves and {report.unconfirmed_stops:,} stops are not yet confirmed"
    )
    if report.reservations:
        risks = report.reservations_at_risk
        say(f"  reserved   {report.reservations:,} reservations, of which {risks:,} are at risk")
    if report.admissions:
        examined = f"{report.admissions_examined:,} of {report.admissions:,}"
        say(f"  headroom   failures were played out after {examined} admissions")
    if report.stranded:
        say(f"  stranded   {report.stranded:,} VMs wait for a machine")
    if report.faults:
        say(f"  faults     Berth failed on {report.faults:,} inputs, which may be sent again")
    for fault in report.last_faults[-_FAULTS_SHOWN:]:
        sender = f"tenant {fault.tenant!r}" if fault.tenant else "the operator"
        say(f"  fault      {fault.op} {fault.request_id!r} of {sender}: {fault.cause}")
    for flaw in report.inherited[:_FLAWS_SHOWN]:
        say(f"  inherited  {flaw.message}")
    if more := len(report.inherited[_FLAWS_SHOWN:]):
        say(f"  inherited  and {more:,} more, which --json lists")
