"""`berth maintenance done`, `skip` and `abandon`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from allocator.model.zone import Zone
from berth.cli.common.output import exit_unless, refusal, say
from berth.cli.fleet.machine_choice import Choice
from berth.roll import control, presence, steps
from berth.roll.live import LiveSite
from berth.roll.steps import Host, RollError
from streams.kafka.connection import Connection


@contextmanager
def site_of(
    connection: Connection, zone: str, actor: str, timeout: float, reason: str
) -> Iterator[LiveSite]:
    try:
        with LiveSite(connection, zone, actor, timeout, reason or "rolling maintenance") as site:
            yield site
    except RollError as error:
        raise refusal(str(error)) from None


def done(choice: Choice, **sender: Any) -> None:
    with site_of(choice.connection, choice.zone, **sender) as site:
        told = control.give_word(site, choice.resolve(zone=site.zone))
        for name in told:
            say(f"{name}: upgraded. The roll enables it, now or when it is resumed.")
        _account_for_the_rest(site.zone, choice, told, "waits for a word")


def skip(choice: Choice, **sender: Any) -> None:
    with site_of(choice.connection, choice.zone, **sender) as site:
        hosts = control.release(site, choice.resolve(zone=site.zone))
        for host in hosts:
            say(f"{host.machine_id}: out of the roll {host.roll!r}; {_standing(site.zone, host)}")
        _account_for_the_rest(site.zone, choice, [h.machine_id for h in hosts], "is in a roll")


def abandon(connection: Connection, zone: str, name: str | None, **sender: Any) -> None:
    with site_of(connection, zone, **sender) as site:
        before = control.find(site.zone, name)
        hosts = control.abandon(site, before[0].roll)
        for run in {host.note.run for host in before}:
            presence.forget(run)
        for host in hosts:
            if host.step not in (steps.JOINING, steps.WAITING, steps.DONE):
                say(f"{host.machine_id}: {_standing(site.zone, host)}")
        upgraded = sum(host.step in (steps.UPGRADED, steps.DONE) for host in hosts)
        say(f"The roll {before[0].roll!r} is abandoned: {upgraded:,} of {len(hosts):,} upgraded.")


def _standing(zone: Zone, host: Host) -> str:
    state = zone.statuses.of(host.machine_id).state
    if state != "enabled" and host.step in (steps.UPGRADING, steps.FAILED):
        return f"it may be half upgraded, and is {state} until you enable it"
    return f"it is {state}"


def _account_for_the_rest(zone: Zone, choice: Choice, served: Collection[str], what: str) -> None:
    missed = [name for name in choice.machine_ids if name not in served]
    hosts = {host.machine_id: host for host in control.hosts_among(zone, missed)}
    for name in missed:
        if (host := hosts.get(name)) is None:
            say(f"{name}: " + ("in no roll" if name in zone.fleet.slot_of else "no such machine"))
        elif host.step == steps.UPGRADING:
            say(f"{name}: its command decides. If the roll has crashed, resume it.")
        else:
            say(f"{name}: waits for no word, since its step is {host.step}")
    if not (served or missed):
        say(f"None of these machines {what}.")
    exit_unless(bool(served) and not missed)
