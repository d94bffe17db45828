"""Moves VMs off draining and fenced machines. Those on an unreachable one may still run."""

from collections.abc import Iterable

from allocator.creating import Creating
from allocator.guard import refusal_for
from allocator.recorder import Recorder, changed
from allocator.trial import Trial
from allocator.zone import Zone
from schemas.inputs import OPERATOR
from schemas.ledger import Verdict, VmChange

_MAX_REPORTED = 20


def evacuate(recorder: Recorder, creating: Creating, slots: Iterable[int]) -> None:
    """Highest priority first. What cannot move stays, or is lost if its machine is fenced."""
    zone = recorder.zone
    vms = [vm for slot in slots for vm in zone.residents.get(slot, {}).values()]
    vms.sort(key=lambda vm: (-vm.priority, vm.generation))
    changes: list[VmChange] = []
    problems: list[str] = []
    with Trial(zone) as trial:
        dead = [vm for vm in vms if _is_fenced(zone, vm)]
        for vm in dead:
            trial.take_out(vm)
        for unit in [[vm] for vm in dead] + _units(vm for vm in vms if not _is_fenced(zone, vm)):
            mark, fenced = trial.mark(), _is_fenced(zone, unit[0])
            try:
                changes += _move(creating, trial, unit, fenced)
            except Exception as error:
                trial.roll_back(mark)
                changes += [changed(vm, "lost") for vm in unit if fenced]
                fate, reason = "is lost" if fenced else "stays", refusal_for(error).reason
                problems += [f"{vm.tenant}/{vm.vm.vm_id} {fate}: {reason}" for vm in unit]
    if vms:
        more = [f"and {len(problems) - _MAX_REPORTED} more"] if problems[_MAX_REPORTED:] else []
        report = "\n".join(problems[:_MAX_REPORTED] + more)
        recorder.record(Verdict(OPERATOR, "", "evacuate", "applied", reason=report), changes)


def _is_fenced(zone: Zone, vm: VmChange) -> bool:
    return zone.fleet.states[zone.fleet.slot_of[vm.machine_id]] == "fenced"


def _units(vms: Iterable[VmChange]) -> list[list[VmChange]]:
    """Members of a `together` group can leave their domain only all at once."""
    units: dict[object, list[VmChange]] = {}
    for vm in vms:
        ties = [group.name for group in vm.vm.groups if group.rule == "together" and group.hard]
        units.setdefault((vm.tenant, ties[0]) if ties else vm.generation, []).append(vm)
    return list(units.values())


def _move(creating: Creating, trial: Trial, unit: list[VmChange], is_out: bool) -> list[VmChange]:
    for vm in () if is_out else unit:
        trial.take_out(vm)
    with creating.lower_holds_lifted(unit[0].priority):
        slots = creating.placer.search(unit, trial)
        if slots is None:
            raise creating.refusals.of(unit)
    records = creating.placer.zone.fleet.records
    return [changed(vm, "moved", records[s].machine_id) for vm, s in zip(unit, slots, strict=True)]
