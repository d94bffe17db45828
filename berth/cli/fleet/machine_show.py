"""`berth machines show`."""

from collections.abc import Iterator

import click

from berth.cli.common.hardware import seat_text
from berth.cli.common.options import json_option, with_zone
from berth.cli.common.output import print_json, print_table, say, size_text, time_text
from berth.cli.fleet.drain import print_left, progress_of
from berth.cli.fleet.maintenance import window_text
from berth.cli.fleet.moves import print_moves
from berth.client.asking import ask_once
from schemas.hardware import NODE_RESOURCES
from schemas.hosts import MachineStatus
from schemas.ledger import Remnant, VmChange
from schemas.model import Machine
from schemas.units import describe, number_text
from schemas.zone_questions import MachineReport, OneMachine, PartUsage
from streams.kafka.connection import Connection


@click.command()
@click.argument("machine_id")
@json_option
@with_zone
def show(connection: Connection, zone: str, machine_id: str, as_json: bool) -> None:
    """Show a machine's state, health, windows, nodes, devices, VMs and moves, and what to stop.

    \b
    Example:
      berth machines show m7
    """
    try:
        report = ask_once(connection, zone, OneMachine(machine_id), MachineReport)
    except LookupError as error:
        raise click.ClickException(str(error)) from None
    print_json(report) if as_json else _print(report)


def _print(report: MachineReport) -> None:
    say(f"Machine {report.machine.machine_id}: {report.status.state}")
    for name, text in _facts(report.machine, report.status):
        say(f"  {name:<9} {text}")
    if report.parts:
        say("")
        print_table(("PART", "USED", "NOTES"), map(_part_row, report.parts))
    if report.vms:
        say("")
        print_table(
            (
                "TENANT",
                "VM",
                "SIZE",
                "PRIORITY",
                "ON FAILURE",
                "MIGRATABLE",
                "CAUSE",
                "GENERATION",
                "SEAT" if any(vm.seat for vm in report.vms) else "",
            ),
            map(_vm_row, report.vms),
        )
    if report.moves:
        say("")
        print_moves(
            (vm.tenant, vm.vm.vm_id, vm.previous_machine_id, vm.machine_id, vm.generation)
            for vm in report.moves
        )
    if report.stops:
        say("")
        print_table(
            ("TENANT", "MUST STOP", "CAUSE", "GENERATION", "WHEN"), map(_stop_row, report.stops)
        )
    print_left({report.machine.machine_id: report.status.left})


def _facts(machine: Machine, status: MachineStatus) -> Iterator[tuple[str, str]]:
    yield "place", f"cluster {machine.cluster}" + (f", rack {machine.rack}" if machine.rack else "")
    yield "capacity", size_text(machine.capacity)
    if machine.taints:
        yield "taints", ", ".join(machine.taints)
    if status.state == "draining":
        yield "drain", progress_of(status)
    if status.roll:
        yield "roll", f"{status.roll.step} in {status.roll.name!r}; see `berth maintenance show`"
    if status.failover_held:
        yield "failover", "held until `berth machines confirm-failover`"
    health = f"failed starts in a row: {status.failed_starts}" if status.failed_starts else "good"
    if status.avoided_until is not None:
        health += f"; avoided until {time_text(status.avoided_until)}, or until it is enabled"
    yield "health", health
    for window in status.windows:
        yield "window", window_text(window)
    if status.awaits_maintenance or machine.maintenance_due:
        yield "due", "for maintenance, so new VMs go elsewhere if they can"


def _part_row(part: PartUsage) -> tuple[object, ...]:
    notes = {
        f"on node {part.numa_node}": part.numa_node >= 0 and part.resource not in NODE_RESOURCES,
        "failed": part.failed,
        "overfull": part.used > part.usable,
    }
    used = f"{number_text(part.resource, part.used)} of {describe(part.resource, part.usable)}"
    return part.name, used, ", ".join(note for note, applies in notes.items() if applies)


def _vm_row(change: VmChange) -> tuple[object, ...]:
    vm = change.vm
    terms = (change.priority, vm.failure_action, "yes" if vm.may_move else "no")
    return (
        change.tenant,
        vm.vm_id,
        size_text(vm.size),
        *terms,
        change.cause,
        change.generation,
        seat_text(change.seat),
    )


def _stop_row(remnant: Remnant) -> tuple[object, ...]:
    when = "once it is back" if remnant.kind == "away" else time_text(remnant.stop_at)
    return remnant.copy.tenant, remnant.copy.vm.vm_id, remnant.cause, remnant.generation, when
