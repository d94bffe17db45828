"""What a VM's owner has chosen, or is taken to have chosen, under the rules of each format."""

from msgspec.structs import replace

from schemas.ledger import VmChange
from schemas.model import Vm


def _is_bound_by_disk(vm: Vm, version: int) -> bool:
    return version > 1 and vm.size is not None and vm.size.disk_bytes > 0


def on_failure(vm: Vm, version: int) -> str:
    if vm.on_failure is not None:
        return vm.on_failure
    return "stay" if _is_bound_by_disk(vm, version) else "restart"


def is_migratable(vm: Vm, version: int, with_disk: bool = False) -> bool:
    if vm.migratable is not None:
        return vm.migratable
    return with_disk or not _is_bound_by_disk(vm, version)


def stays_after_failed_start(vm: VmChange, version: int) -> bool:
    has_data = _is_bound_by_disk(vm.vm, version) and not vm.unstarted
    return has_data and on_failure(vm.vm, version) == "stay"


def as_read_from_format_1(vm: Vm) -> Vm:
    """That format could not tell `restart` and true from no choice at all."""
    return replace(
        vm,
        on_failure=None if vm.on_failure == "restart" else vm.on_failure,
        migratable=False if vm.migratable is False else None,
    )
