"""Gives an adopted server what its flavor asks of the hardware."""

from msgspec.structs import replace

from berth.importers.nova_specs import Hardware
from schemas.hardware import HUGE_PAGES
from schemas.model import Machine, Needs, Resources, Vm
from schemas.units import GIB, amounts_of, per_unit, resources_of


def has_huge_pages(size: Resources) -> bool:
    return any(amount.name == HUGE_PAGES for amount in size.custom)


def with_hardware(vm: Vm, specs: Hardware | None, machine: Machine | None) -> Vm:
    """Only as far as its machine is known to have the parts. Else no machine could ever take it."""
    if vm.size is None or machine is None:
        return vm
    amounts, needs = dict(amounts_of(vm.size)), vm.needs or Needs()
    # Its type may have given it huge pages, which are then the flavor's memory, and not more.
    is_huge = specs.huge_pages if specs else HUGE_PAGES in amounts
    amounts.pop(HUGE_PAGES, None)
    pages, rest = divmod(vm.size.memory_bytes * per_unit(HUGE_PAGES), GIB)
    if is_huge and has_huge_pages(machine.capacity) and not rest:
        amounts |= {"memory": 0, HUGE_PAGES: pages}
    if specs:
        nodes = specs.numa_nodes if specs.numa_nodes <= max(len(machine.numa_nodes), 1) else 0
        dedicated = specs.dedicated_cores or needs.dedicated_cores
        needs = replace(needs, numa_nodes=nodes or needs.numa_nodes, dedicated_cores=dedicated)
    return replace(vm, size=resources_of(amounts), needs=None if needs == Needs() else needs)
