"""Choosing machines by id, rack or cluster, and saying what became of them."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from berth.cli.common.options import (
    Command,
    Decorator,
    client_of,
    reason_option,
    sender_options,
    together,
    with_zone,
)
from berth.cli.common.output import warn
from berth.client import Client
from berth.client.asking import ask_once
from berth.files.errors import check_known, shown
from schemas.hosts import MachineStatus
from schemas.inputs import STATE_AFTER
from schemas.outputs import Decision
from schemas.zone_questions import MachinesAt, Place
from streams.kafka.connection import Connection

if TYPE_CHECKING:
    from allocator.model.zone import Zone


class Choice(NamedTuple):
    connection: Connection
    zone: str
    machine_ids: Sequence[str]
    racks: Sequence[str]
    cluster: str | None

    @property
    def is_by_place(self) -> bool:
        return bool(self.racks) or self.cluster is not None

    def resolve(self, leaving_out: Collection[str] = (), zone: "Zone | None" = None) -> list[str]:
        """Machines in the states `leaving_out` are taken only if they are named."""
        return self.split(leaving_out, zone)[0]

    def split(
        self, leaving_out: Collection[str], zone: "Zone | None" = None
    ) -> tuple[list[str], list[str]]:
        """Those that are taken, and those that are left out."""
        chosen, left_out = dict.fromkeys(self.machine_ids), []
        for place in self._members(self._places(zone)) if self.is_by_place else ():
            if place.state in leaving_out and place.machine_id not in chosen:
                warn(f"{place.machine_id} is {place.state}, and is left so unless you name it")
                left_out.append(place.machine_id)
            else:
                chosen[place.machine_id] = None
        return list(chosen), left_out

    def read_zone(self) -> "Zone":
        from streams.ledger.history import zone_now  # loads Numba

        return zone_now(self.connection, self.zone)

    def _places(self, zone: "Zone | None") -> list[Place]:
        asked = MachinesAt(tuple(self.racks), self.cluster)
        if zone is None:
            return ask_once(self.connection, self.zone, asked, list[Place])
        from allocator.questions.machines import machines_at  # loads Numba

        return machines_at(zone.fleet, asked)

    def _members(self, machines: list[Place]) -> list[Place]:
        if self.cluster is not None:
            check_known("cluster", [self.cluster], {machine.cluster for machine in machines})
            machines = [machine for machine in machines if machine.cluster == self.cluster]
        check_known("rack", self.racks, {machine.rack for machine in machines} - {""})
        for rack in self.racks:
            if len(clusters := sorted({m.cluster for m in machines if m.rack == rack})) > 1:
                names = ", ".join(map(shown, clusters[:5]))
                raise ValueError(
                    f"several clusters have a rack {shown(rack)}: give --cluster ({names})"
                )
        members = (m for m in machines if not self.racks or m.rack in self.racks)
        return sorted(members, key=lambda place: place.machine_id)


def statuses_by_id(client: Client) -> dict[str, MachineStatus]:
    return {status.machine_id: status for status in client.machine_statuses()}


def state_changes(
    change: str,
    machine_ids: Sequence[str],
    decisions: Sequence[Decision],
    before: Mapping[str, MachineStatus],
) -> Iterator[str]:
    after = STATE_AFTER.get(change, "removed")
    for name, decision in zip(machine_ids, decisions, strict=True):
        old = before.get(name) or MachineStatus(name, "enabled")
        if not decision.code and old.state != after:
            yield f"{name}: {old.state} -> {after}"
        if not decision.code and old.avoided_until and after == "enabled":
            yield f"{name}: no longer avoided"


def with_choice(or_none: bool = False) -> Decorator:
    """Adds the selectors and the options of a sender, and passes `choice`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def chosen(connection: Connection, zone: str, **arguments: Any) -> Any:
            choice = Choice(connection, zone, *map(arguments.pop, Choice._fields[2:]))
            if not (or_none or choice.machine_ids or choice.is_by_place):
                raise click.UsageError("name machines, a --rack or a --cluster")
            return command(choice=choice, **arguments)

        return together(
            click.argument("machine_ids", nargs=-1),
            click.option("--rack", "racks", multiple=True, help="Every machine of this rack."),
            click.option(
                "--cluster", help="Every machine of this cluster, or the cluster of --rack."
            ),
            reason_option,
            sender_options,
            with_zone,
        )(chosen)

    return decorate


def with_machines(or_none: bool = False) -> Decorator:
    """The same, and passes `client` in place of the sender's options."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def connected(choice: Choice, actor: str, timeout: float, **arguments: Any) -> Any:
            with client_of(choice.connection, choice.zone, actor=actor, timeout=timeout) as client:
                return command(client=client, choice=choice, **arguments)

        return with_choice(or_none)(connected)

    return decorate
