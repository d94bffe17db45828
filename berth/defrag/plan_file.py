"""A plan as JSON. People may edit one, so it is checked when it is read."""

from pathlib import Path

import msgspec

from allocator.defrag.plan import Plan
from berth.files import InputError
from berth.files.json_file import read_json
from schemas.inputs import InventoryChange, VmRef
from schemas.validation import check, check_name


def write_plan(path: Path, plan: Plan) -> None:
    with path.open("xb") as file:
        file.write(msgspec.json.format(msgspec.json.encode(plan)) + b"\n")


def read_plan(path: Path) -> Plan:
    expected = "a plan that `berth defrag --save` wrote"
    try:
        plan = msgspec.convert(read_json(path, expected), Plan)
    except msgspec.ValidationError as error:
        raise InputError(path, None, f"{error}: it must be {expected}") from None
    steps: dict[tuple[str, str], int] = {}
    for number, move in enumerate(plan.moves, 1):
        try:
            check_name("destination", move.destination)
            vm = VmRef(move.tenant, move.vm_id, move.generation)
            check(InventoryChange("move", machine_id=move.destination, vm=vm))
            if (first := steps.setdefault((move.tenant, move.vm_id), number)) != number:
                raise ValueError(f"step {first} moves the same VM")
            if move.with_previous and number == 1:
                raise ValueError("`with_previous` needs a step before it")
            if not all(0 < earlier < number for earlier in move.after):
                raise ValueError("`after` may name only earlier steps")
        except ValueError as error:
            raise InputError(path, None, f"step {number}: {error}") from None
    return plan
