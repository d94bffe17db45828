"""How a zone deals with its hosts. Unlike the policy, these say nothing of where VMs go."""

from collections.abc import Iterable

import msgspec

from schemas.model import Record
from schemas.units import MAX_SECONDS


class Settings(Record):
    """A zone's settings. `put_setting` on `config` changes one."""

    confirm_moves: bool = True
    """Whether a move holds room at both ends until a host answers. If not, it completes at once."""
    confirm_release: bool = False
    """Whether the room of a deleted or preempted VM is held until its host answers `stopped`."""
    notice_seconds: float = 30.0
    """With confirm_release: how long a preempted VM may run on."""
    stop_timeout_seconds: float = 120.0
    """How long after that a request that preempted waits for the host, before it is rejected."""
    start_attempts: int = 3
    """On how many machines a VM may fail to start before it is lost."""
    failures_to_avoid: int = 3
    """After this many failed starts in a row, a machine is avoided."""
    avoid_seconds: float = 3600.0
    """For how long, after the last of them."""
    failover_hold_percent: int = 10
    """Failovers are held if more than this share of the machines, and more than one, is fenced at
    once. 100 never holds them."""
    failover_hold_seconds: float = 600.0
    """Machines that are fenced within this time of each other are fenced at once."""
    failover_wait_seconds: float = 86400.0
    """How long a VM whose on_failure is `wait` waits for room."""
    moves_per_machine: int = 2
    """The most moves in flight from or to one machine."""
    moves_per_group: int = 1
    """The most members of one group in flight. Those that must move together count as one."""
    moves_per_zone: int = 100
    """The most moves in flight."""
    maintenance_lead_seconds: float = 86400.0
    """How long before a maintenance window new VMs begin to avoid its machine."""


class Setting(Record):
    """One setting, as `put_setting` takes it."""

    name: str
    """The setting."""
    value: str
    """`true`, `false` or a number."""


_TYPES = {field.name: field.type for field in msgspec.structs.fields(Settings)}
_RANGES = {"start_attempts": (1, 32), "failover_hold_percent": (0, 100)}


def listed(settings: Settings) -> tuple[Setting, ...]:
    values = msgspec.structs.asdict(settings).items()
    return tuple(Setting(name, msgspec.json.encode(value).decode()) for name, value in values)


def settings_in(pairs: Iterable[Setting]) -> Settings:
    """Leaves out those of a later release."""
    settings = Settings()
    for pair in pairs:
        if pair.name in _TYPES:
            settings = with_setting(settings, pair.name, pair.value)
    return settings


def with_setting(settings: Settings, name: str, text: str) -> Settings:
    """Raises a ValueError that names the setting and the cause."""
    kind = _TYPES.get(name)
    if kind is None:
        raise ValueError(f"there is no setting {name!r}; there are: {', '.join(_TYPES)}")
    least, most = _RANGES.get(name, (1, 1_000_000) if kind is int else (0, MAX_SECONDS))
    try:
        value = msgspec.json.decode(text, type=kind)
    except msgspec.MsgspecError:
        value = None
    if value is None or not least <= value <= most:
        number = "a whole number" if kind is int else "a number"
        wanted = "true or false" if kind is bool else f"{number} from {least} to {most}"
        raise ValueError(f"{name} must be {wanted}, not {text!r}")
    return msgspec.structs.replace(settings, **{name: value})
