"""`berth maintenance roll` and `resume`."""

import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click
from msgspec.structs import replace

from berth.cli.common.output import exit_unless, warn
from berth.cli.fleet.drain import print_left
from berth.cli.fleet.machine_choice import Choice
from berth.cli.fleet.roll_output import print_outcome, print_plan, terms_text
from berth.cli.fleet.roll_steering import site_of
from berth.client.operations import new_id
from berth.roll import control, presence, steps
from berth.roll.live import LiveSite
from berth.roll.rehearsal import rehearse_roll
from berth.roll.roller import Outcome, Roller
from berth.roll.steps import Host, Note, RollError, Terms, counted
from berth.roll.upgraders import ByHand, Commands, Upgrader
from streams.kafka.connection import Connection


def start(
    choice: Choice,
    name: str,
    wishes: Mapping[str, Any],
    command: str | None,
    patience: float,
    dry_run: bool,
    as_json: bool,
    **sender: Any,
) -> None:
    terms = Terms(**wishes)
    with site_of(choice.connection, choice.zone, **sender) as site:
        selection = control.select(site.zone, name, choice.resolve(zone=site.zone), terms)
        for machine_id, state in selection.out_of_service.items():
            warn(f"{machine_id} is {state}, and is left alone")
        for caution in control.cautions(site.zone, selection.machine_ids):
            warn(caution)
        if dry_run:
            plan = rehearse_roll(site.zone, name, selection, terms)
            print_plan(plan, terms, as_json)
            exit_unless(bool(plan.order) and not plan.stop and (terms.skips_stuck or not plan.left))
            return
        _check_can_begin(selection, terms, as_json)

        def enter(note: Note) -> None:
            control.begin(site, name, selection.machine_ids, note)

        outcome = _drive(site, name, _note(terms, sender["actor"]), enter, command, patience)
    outcome.skipped += selection.held
    outcome.left |= selection.held
    print_outcome(name, outcome, terms, as_json)


def _check_can_begin(selection: control.Selection, terms: Terms, as_json: bool) -> None:
    if selection.held and not (terms.skips_stuck and selection.machine_ids):
        if not as_json:
            print_left(selection.held)
        codes = sorted({vm.code for vms in selection.held.values() for vm in vms})
        raise RollError(
            f"VMs that may not move are on {len(selection.held):,} of the machines, so nothing was "
            "changed. Move them first, pass over those machines with --skip-stuck, or upgrade "
            f"under the VMs with {' '.join(f'--may-stay {code}' for code in codes)}"
        )
    if not selection.machine_ids:
        raise RollError("none of these machines is in service")


def resume(
    connection: Connection,
    zone: str,
    name: str | None,
    wishes: Mapping[str, Any],
    command: str | None,
    patience: float,
    by_hand: bool,
    take_over: bool,
    as_json: bool,
    **sender: Any,
) -> None:
    with site_of(connection, zone, **sender) as site:
        hosts = control.find(site.zone, name)
        name, before = hosts[0].roll, hosts[0].note.terms
        if before.by_command and command is None and not by_hand:
            raise click.UsageError(
                "the roll ran a command, which is not stored: give --run again, or --by-hand"
            )

        def enter(note: Note) -> None:
            control.take_over(site, name, note, lambda hosts: _await_the_end(hosts, take_over))
            for run in {host.note.run for host in hosts}:
                presence.forget(run)
            to_do = [h.machine_id for h in control.find(site.zone, name) if h.step != steps.DONE]
            for caution in control.cautions(site.zone, to_do):
                warn(caution)

        note = _note(replace(before, **wishes), sender["actor"])
        outcome = _drive(site, name, note, enter, command, patience)
    print_outcome(name, outcome, note.terms, as_json)


def _await_the_end(hosts: list[Host], is_sure: bool) -> None:
    """A command of an earlier process could reboot a machine that this one has enabled."""
    for run in {host.note.run for host in hosts}:
        if (sign := presence.sign_of(run)) == "driving":
            raise RollError(f"the roll {hosts[0].roll!r} still runs, on this computer")
        if sign == "commands":
            warn("Waiting for the commands that it started before to end.")
            while presence.sign_of(run) == "commands":
                time.sleep(0.1)
        at_work = [h for h in hosts if h.note.run == run and h.step == steps.UPGRADING]
        if sign == "elsewhere" and at_work and at_work[0].note.terms.by_command and not is_sure:
            raise RollError(
                f"{at_work[0].note.runner} has started the command for "
                f"{', '.join(host.machine_id for host in at_work[:5])}, and it may still run. "
                "Resume on that computer, or make sure that it has ended and give --take-over"
            )


def _note(terms: Terms, actor: str) -> Note:
    return Note(terms, new_id(), f"{actor[:100]}@{socket.gethostname()}")


def _drive(
    site: LiveSite,
    name: str,
    note: Note,
    enter: Callable[[Note], None],
    command: str | None,
    patience: float,
) -> Outcome:
    """The locks' files stay if it ends at a time when commands may run."""
    with presence.Presence(note.run) as locks:
        try:
            enter(note)
        except RollError:
            presence.forget(note.run)
            raise
        to_do = sum(host.step != steps.DONE for host in control.find(site.zone, name))
        warn(f"The roll {name!r} has {counted(to_do, 'machine')} to go, {terms_text(note.terms)}.")
        upgrader: Upgrader
        if command is None:
            upgrader = ByHand(
                sys.stdin.fileno() if sys.stdin and sys.stdin.isatty() else None, warn
            )
        else:
            upgrader = Commands(command, site.zone.name, name, locks.commands)
        roller = Roller(site, name, note, upgrader, patience, warn)
        with _interrupting(roller):
            outcome = roller.run()
    presence.forget(note.run)
    return outcome


@contextmanager
def _interrupting(roller: Roller) -> Iterator[None]:
    """The first Ctrl-C stops the roll between two steps. The second ends the process."""
    is_ignored = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    if is_ignored or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, before)
        roller.is_interrupted = True

    before = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
