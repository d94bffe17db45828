"""Beginning a roll, taking it over, and what an operator can say to it from anywhere."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from allocator.model.zone import Zone
from berth.files.errors import check_known, shown
from berth.roll import steps
from berth.roll.drain_watch import fixed_on
from berth.roll.site import Site
from berth.roll.steps import Host, Note, RollError, Terms, Write, has_begun, rolls_in
from schemas.hosts import Left


class Selection(NamedTuple):
    machine_ids: list[str]
    out_of_service: dict[str, str]
    """These are left alone. Each has its state."""
    held: dict[str, list[Left]]
    """These are left out for VMs that will never move, and may not stay."""


def select(zone: Zone, name: str, machine_ids: Collection[str], terms: Terms) -> Selection:
    check_known("machine", machine_ids, zone.fleet.slot_of)
    _check_is_alone(zone, name, set(machine_ids))
    selection = Selection([], {}, {})
    for machine_id in machine_ids:
        if (state := zone.fleet.state_of(machine_id)) != "enabled":
            selection.out_of_service[machine_id] = state
        elif held := [vm for vm in fixed_on(zone, machine_id) if vm.code not in terms.may_stay]:
            selection.held[machine_id] = held
        else:
            selection.machine_ids.append(machine_id)
    return selection


def _check_is_alone(zone: Zone, name: str, chosen: set[str]) -> None:
    for other, hosts in rolls_in(zone).items():
        if not has_begun(hosts):
            continue
        if shared := [host.machine_id for host in hosts if host.machine_id in chosen]:
            raise RollError(
                f"the roll {other!r} already has {len(shared):,} of these machines, such as "
                f"{shared[0]}. `berth maintenance show` says how it stands; go on with "
                "`berth maintenance resume`, or end it with `berth maintenance abandon`"
            )
        if other == name:
            raise RollError(f"other machines are in a roll {name!r}; give this one another --name")


def cautions(zone: Zone, machine_ids: Sequence[str]) -> Iterator[str]:
    if not any(zone.fleet.slot_of[machine_id] in zone.residents for machine_id in machine_ids):
        return
    if not zone.settings.confirm_moves:
        yield (
            "confirm_moves is off, so a machine counts as empty as soon as its VMs are given "
            "others, though a host may still be moving them."
        )
    elif zone.settings.confirm_release is None:
        yield (
            "No host of this zone has ever reported a start, and the roll waits until each move "
            "is confirmed. If no dispatcher runs, confirm them with `berth moves confirm`, or "
            "first run `berth settings set confirm_moves false`."
        )


def begin(site: Site, name: str, machine_ids: Sequence[str], note: Note) -> None:
    """What an earlier start has left, if it was cut short, gives way."""
    chosen = set(machine_ids)
    for other, hosts in rolls_in(site.zone).items():
        if not has_begun(hosts) and (other == name or any(h.machine_id in chosen for h in hosts)):
            site.write([host.out() for host in hosts])
    _check_is_alone(site.zone, name, chosen)
    site.write([Write(machine_id, "", note.at(name, steps.JOINING)) for machine_id in machine_ids])
    own = [host for host in rolls_in(site.zone).get(name, ()) if host.note.run == note.run]
    if len(own) < len(chosen) or not site.write([host.to(steps.WAITING) for host in own]):
        hosts = rolls_in(site.zone).get(name, [])
        site.write([host.out() for host in hosts if host.note.run == note.run])
        raise RollError("someone else has changed these machines at the same moment; try again")


def find(zone: Zone, name: str | None) -> list[Host]:
    """The machines of the roll with that name, or of the only one."""
    rolls = rolls_in(zone)
    names = ", ".join(map(repr, sorted(rolls)))
    if not rolls:
        raise RollError(f"zone {zone.name} has no roll: any that it had is finished or abandoned")
    if name is None and len(rolls) > 1:
        raise ValueError(f"name a roll: there are {names}")
    if name is not None and name not in rolls:
        raise RollError(f"there is no roll {shown(name)}; there are: {names}")
    return rolls[next(iter(rolls)) if name is None else name]


def take_over(site: Site, name: str, note: Note, check: Callable[[list[Host]], None]) -> None:
    """Any other process that drives the roll then stops. `check` may refuse or delay that."""
    if not has_begun(find(site.zone, name)):
        raise RollError(
            f"the roll {name!r} was cut short before it had listed its machines, and has "
            "changed none. Run `berth maintenance roll` again"
        )
    while others := [host for host in find(site.zone, name) if host.note.run != note.run]:
        check(others)
        site.write([Write(h.machine_id, h.note.stamp, note.at(name, _resumed(h))) for h in others])
    # Moves that had failed too often are tried again.
    site.change("drain", [h.machine_id for h in find(site.zone, name) if _is_as_drained(h)])


def _resumed(host: Host) -> str:
    if host.step in (steps.DRAINING, steps.UPGRADING, steps.FAILED):
        if host.status.state == "enabled":
            return steps.WAITING
        return steps.FAILED if host.step == steps.UPGRADING else host.step
    return host.step if host.step in (steps.UPGRADED, steps.DONE) else steps.WAITING


def _is_as_drained(host: Host) -> bool:
    return host.step == steps.DRAINING and host.status.state == "draining"


def hosts_among(zone: Zone, machine_ids: Collection[str]) -> list[Host]:
    chosen = set(machine_ids)
    return [h for hosts in rolls_in(zone).values() for h in hosts if h.machine_id in chosen]


def awaits_word(host: Host) -> bool:
    is_by_hand = host.step == steps.UPGRADING and not host.note.terms.by_command
    return is_by_hand or host.step == steps.FAILED


def give_word(site: Site, machine_ids: Collection[str]) -> list[str]:
    """Says that they are upgraded, of those that wait for it, and gives these."""
    told: dict[str, None] = {}
    while ready := list(filter(awaits_word, hosts_among(site.zone, machine_ids))):
        told |= dict.fromkeys(host.machine_id for host in ready)
        if site.write([host.to(steps.UPGRADED, why="") for host in ready]):
            break
    return list(told)


def release(site: Site, machine_ids: Collection[str]) -> list[Host]:
    """Takes machines out of their roll, and gives each as it last stood in it.

    One that the roll has drained is enabled, unless it may be half upgraded.
    """
    last: dict[str, Host] = {}
    while hosts := hosts_among(site.zone, machine_ids):
        last |= {host.machine_id: host for host in hosts}
        site.write([host.out() for host in hosts])
    whole = [name for name, host in last.items() if host.step in (steps.DRAINING, steps.UPGRADED)]
    site.change(
        "enable", [name for name in whole if site.zone.statuses.of(name).state == "draining"]
    )
    return list(last.values())


def abandon(site: Site, name: str) -> list[Host]:
    """Its process is stopped first, or that would go on with the machines not yet released."""
    while hosts := [h for h in rolls_in(site.zone).get(name, ()) if h.note.run != steps.ABANDONED]:
        site.write([host.to(host.step, run=steps.ABANDONED) for host in hosts])
    return release(site, [host.machine_id for host in rolls_in(site.zone).get(name, ())])
