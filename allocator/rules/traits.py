"""What a rule may know of a VM. Caches are keyed by the traits that rules declare."""

from collections.abc import Callable, Hashable

from allocator.model.fleet import Fleet
from schemas.ledger import VmChange
from schemas.model import Needs, Resources

NO_NEEDS = Needs()


class Traits:
    """Holds only the traits that the rule declared."""

    size: Resources
    type: str
    tenant: str
    priority: int
    requires: tuple[str, ...]
    forbids: tuple[str, ...]
    min_hardware_generation: int
    image: str
    tolerates: tuple[str, ...]
    prefers: tuple[str, ...]
    needs_gpu: bool
    reservation: str
    """The tenant if any machine is reserved for it, else empty. Far fewer values than `tenant`."""

    def __init__(self, names: tuple[str, ...], values: tuple[Hashable, ...]) -> None:
        vars(self).update(zip(names, values, strict=True))

    def __getattr__(self, name: str) -> object:
        raise AttributeError(f"{name!r} is not among the rule's `traits`")


READERS: dict[str, Callable[[VmChange, Fleet], Hashable]] = {
    "size": lambda claim, _: claim.vm.size,
    "type": lambda claim, _: claim.vm.type,
    "tenant": lambda claim, _: claim.tenant,
    "priority": lambda claim, _: claim.priority,
    "requires": lambda claim, _: (claim.vm.needs or NO_NEEDS).requires,
    "forbids": lambda claim, _: (claim.vm.needs or NO_NEEDS).forbids,
    "min_hardware_generation": lambda claim, _: (
        (claim.vm.needs or NO_NEEDS).min_hardware_generation
    ),
    "image": lambda claim, _: (claim.vm.needs or NO_NEEDS).image,
    "tolerates": lambda claim, _: (claim.vm.needs or NO_NEEDS).tolerates,
    "prefers": lambda claim, _: (claim.vm.needs or NO_NEEDS).prefers,
    "needs_gpu": lambda claim, _: bool(claim.vm.size and claim.vm.size.gpu_millis),
    "reservation": lambda claim, fleet: claim.tenant if claim.tenant in fleet.reservations else "",
}


def trait_values(names: tuple[str, ...], claim: VmChange, fleet: Fleet) -> tuple[Hashable, ...]:
    return tuple([READERS[name](claim, fleet) for name in names])
