"""The one definition of stranded: what is free, but what no size that asks for it can use."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from schemas.model import Needs, Resources, VmType
from schemas.units import amounts_of
from streams.observer.room import Floats, FreeRoom, Shape, shape_of

Shapes = frozenset[Shape]


def shapes_of(
    running: Iterable[tuple[Resources | None, Needs | None]], types: Iterable[VmType]
) -> Shapes:
    """The sizes that count: those of the VMs that run, and of the catalog."""
    kinds = [*running, *((vm_type.size, vm_type.needs) for vm_type in types)]
    return frozenset(shape_of(size, needs) for size, needs in kinds if size and amounts_of(size))


def stranded(room: FreeRoom, shapes: Shapes) -> Floats:
    """By resource and machine: what is left if the size that can use most of it fills the machine.

    A resource that no size asks for is stranded where the fewest cores or the least memory that
    any size takes are not free, since a VM that came for it would need those too.
    """
    usable, wanted = np.zeros_like(room.free), set[str]()
    for shape, names in _worth_trying(shapes).items():
        copies, asked = room.copies(shape), room.asked(shape)
        wanted |= names
        for name in names & room.rows.keys():
            row = usable[room.rows[name]]
            np.maximum(row, copies * asked[name], out=row)
    least = Resources(
        min((shape.size.cpu_millis for shape in shapes), default=0),
        min((shape.size.memory_bytes for shape in shapes), default=0),
    )
    is_open = room.copies(Shape(least)) > 0 if amounts_of(least) else True
    for name in room.rows.keys() - wanted:
        usable[room.rows[name]] = room.free[room.rows[name]] * is_open
    return room.free - usable


@lru_cache(16)
def _worth_trying(shapes: Shapes) -> dict[Shape, set[str]]:
    """Each with the resources for which it is. Of hundreds of sizes, most are not."""
    worth: defaultdict[Shape, set[str]] = defaultdict(set)
    plain: defaultdict[str, list[dict[str, int]]] = defaultdict(list)
    for shape in sorted(shapes, key=lambda s: (s.size.cpu_millis, s.size.memory_bytes, s[1:])):
        asked = dict(amounts_of(shape.size))
        for name in asked:
            if shape.dedicated_cores or not any(_makes_up(p, asked, name) for p in plain[name]):
                worth[shape].add(name)
                if not (any(shape[1:]) or shape.size.gpu_millis or shape.size.custom):
                    plain[name].append(asked)
    return worth


def _makes_up(smaller: dict[str, int], asked: dict[str, int], name: str) -> bool:
    """Whether some VMs of a plain size take just as much of it, and no more of anything else."""
    count, rest = divmod(asked[name], smaller[name])
    return not rest and all(count * n <= asked.get(other, 0) for other, n in smaller.items())
