"""What a zone is told before the steps of a trace."""

from collections.abc import Iterator, Sequence

from berth.analysis.trace import Trace
from schemas.inputs import ConfigChange, InventoryChange, putting
from schemas.model import Quota
from schemas.settings import Setting

# Nobody is there to confirm a move or a failover.
_WITHOUT_HOSTS = {"confirm_moves": "false", "failover_hold_percent": "100"}


class SetupError(ValueError):
    """A zone refused one of the machines, types, quotas or the policy."""


def setup_of(
    trace: Trace,
    zone: str,
    policy: str = "",
    quotas: Sequence[Quota] = (),
    settings: Sequence[Setting] = (),
) -> Iterator[InventoryChange | ConfigChange]:
    """`policy` is the text of one; if empty, the default applies."""
    for name, value in (_WITHOUT_HOSTS | {each.name: each.value for each in settings}).items():
        yield ConfigChange("put_setting", f"setting:{name}", name, value=value)
    if policy:
        yield ConfigChange("put_policy", "policy", policy=policy)
    for number, vm_type in enumerate(trace.types):
        yield ConfigChange("put_type", f"type:{number}", vm_type=vm_type)
    for number, quota in enumerate(quotas):
        yield ConfigChange("put_quota", f"quota:{number}", quota=quota)
    states = trace.states.get(zone, {})
    for number, machine in enumerate(trace.machines[zone]):
        change = putting(machine, states.get(machine.machine_id))
        change.request_id = f"machine:{number}"
        yield change
