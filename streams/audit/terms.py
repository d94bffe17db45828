"""What a VM's owner has chosen, or is taken to have chosen, under the rules of each format."""

from msgspec.structs import replace

from schemas.inputs import Change, Request
from schemas.ledger import Stranded, VmChange
from schemas.model import Vm
from schemas.settings import Settings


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


def stays_with_its_disk(vm: Vm, version: int) -> bool:
    return _is_bound_by_disk(vm, version) and on_failure(vm, version) == "stay"


def stays_after_failed_start(vm: VmChange, version: int) -> bool:
    return stays_with_its_disk(vm.vm, version) and not vm.unstarted


def is_spot(vm: VmChange, settings: Settings) -> bool:
    return vm.priority < settings.evictable_below and not vm.vm.reservation


def headroom_of(settings: Settings) -> dict[str, int]:
    """How many failures of each scope."""
    both = {"machine": settings.failover_headroom, "rack": settings.failover_headroom_racks}
    return {scope: count for scope, count in both.items() if count}


def let_go(change: VmChange) -> VmChange:
    """As it is once its reservation is over."""
    return replace(change, vm=replace(change.vm, reservation=""))


def is_to_wait(change: VmChange) -> bool:
    """Whether it takes the VM's machine, and leaves it waiting for another."""
    return change.cause == "stranded" or (change.cause == "preempted" and change.vm.requeue)


def keeps_quota(note: Stranded | None) -> bool:
    """A VM that was preempted must fit its quota again."""
    return note is not None and note.vm.cause == "stranded"


def is_changed_as_asked(request: object, before: VmChange, after: VmChange) -> bool:
    """For a stop, a start or a change."""
    if type(request) is not Request:
        return False
    terms, old = request.change or Change(), before.vm
    dropped = {*terms.remove_metadata, *(pair.key for pair in terms.metadata)}
    metadata = {*terms.metadata, *(pair for pair in old.metadata if pair.key not in dropped)}
    left = {*terms.leave_groups, *(group.name for group in terms.groups)}
    groups = {*terms.groups, *(group for group in old.groups if group.name not in left)}
    wanted = replace(
        old,
        groups=after.vm.groups,
        metadata=after.vm.metadata,
        stopped=old.stopped if request.op == "change" else request.op == "stop",
        on_failure=terms.on_failure or old.on_failure,
        migratable=old.migratable if terms.migratable is None else terms.migratable,
    )
    priority = before.priority if terms.priority is None else terms.priority
    found = after.vm, {*after.vm.metadata}, {*after.vm.groups}, after.priority
    return found == (wanted, metadata, groups, priority)


def as_read_from_format_1(vm: Vm) -> Vm:
    """That format could not tell `restart` and true from no choice at all."""
    return replace(
        vm,
        on_failure=None if vm.on_failure == "restart" else vm.on_failure,
        migratable=False if vm.migratable is False else None,
    )
