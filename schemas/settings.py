"""How a zone deals with hosts and tenants. Where VMs go is for the policy to say."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from schemas.model import Record
from schemas.units import MAX_SECONDS

MAX_HEADROOM = 8


class Settings(Record):
    """A zone's settings. `put_setting` on `config` changes one."""

    confirm_moves: bool = True
    """Whether a move holds room at both ends until a host answers. If not, it completes at once."""
    confirm_release: bool | None = None
    """Whether the room of a deleted or preempted VM is held until its host answers `stopped`. Null
    holds none, and turns true once a host is heard from."""
    notice_seconds: float = 30.0
    """With confirm_release: how long a preempted VM may run on."""
    stop_timeout_seconds: float = 120.0
    """How long after that a request that preempted waits for the host, before it is rejected."""
    start_attempts: int = 3
    """On how many machines a VM may fail to start before it is stranded for `avoid_seconds`."""
    failures_to_avoid: int = 3
    """After this many failed starts in a row, a machine is avoided."""
    avoid_seconds: float = 3600.0
    """For how long, after the last of them."""
    failover_hold_percent: int = 10
    """Failovers are held if more than this share of the machines, and more than one, is fenced at
    once. 100 never holds them."""
    failover_hold_seconds: float = 600.0
    """Machines that are fenced within this time of each other are fenced at once."""
    failover_wait_seconds: float | None = None
    """How long a stranded VM waits for room before it is lost. Null for ever."""
    moves_per_machine: int = 2
    """The most moves in flight from or to one machine."""
    moves_per_group: int = 1
    """The most members of one group in flight. Those that must move together count as one."""
    moves_per_zone: int = 100
    """The most moves in flight."""
    maintenance_lead_seconds: float = 86400.0
    """How long before a maintenance window new VMs begin to avoid its machine."""
    evictable_below: int = 0
    """Only a VM whose priority is below this may be preempted."""
    consolidate_moves_per_hour: int = 0
    """The most moves that the zone starts by itself in any hour, to mend flaws and to empty
    machines."""
    failover_headroom: int = 0
    """A create, a resize or a reservation is refused if the zone could then no longer restart the
    VMs of any so many machines."""
    failover_headroom_racks: int = 0
    """The same for any so many racks."""

    @property
    def has_headroom(self) -> bool:
        return bool(self.failover_headroom or self.failover_headroom_racks)


class Setting(Record):
    """One setting, as `put_setting` takes it. In the ledger, the zone changed it by itself."""

    name: str
    """The setting."""
    value: str
    """`true`, `false`, a number or `null`."""


TYPES = {field.name: field.type for field in msgspec.structs.fields(Settings)}
_RANGES = {
    "start_attempts": (1, 32),
    "consolidate_moves_per_hour": (0, 1_000_000),
    "failover_headroom": (0, MAX_HEADROOM),
    "failover_headroom_racks": (0, MAX_HEADROOM),
    "failover_hold_percent": (0, 100),
    "evictable_below": (-(2**31), 2**31),
}


def listed(settings: Settings) -> tuple[Setting, ...]:
    """Those that have a value."""
    values = msgspec.structs.asdict(settings).items()
    return tuple(Setting(n, msgspec.json.encode(v).decode()) for n, v in values if v is not None)


def with_safe_defaults(settings: Settings) -> Settings:
    """For a zone that leaves format 1, which stored its defaults as if they had been chosen."""
    wait = settings.failover_wait_seconds
    return msgspec.structs.replace(
        settings,
        confirm_release=settings.confirm_release or None,
        failover_wait_seconds=None if wait == 86400 else wait,
    )


def settings_in(pairs: Iterable[Setting]) -> Settings:
    """Leaves out those of a later release."""
    settings = Settings()
    for pair in pairs:
        if pair.name in TYPES:
            settings = with_setting(settings, pair.name, pair.value)
    return settings


def with_setting(settings: Settings, name: str, text: str) -> Settings:
    """Raises a ValueError that names the setting and the cause."""
    kind = TYPES.get(name)
    if kind is None:
        raise ValueError(f"there is no setting {name!r}; there are: {', '.join(TYPES)}")
    least, most = _RANGES.get(name, (1, 1_000_000) if kind is int else (0, MAX_SECONDS))
    with suppress(msgspec.MsgspecError):
        value = msgspec.json.decode(text, type=kind)
        if value is None or least <= value <= most:
            return msgspec.structs.replace(settings, **{name: value})
    number = "a whole number" if kind is int else "a number"
    wanted = "true or false" if kind in (bool, bool | None) else f"{number} from {least} to {most}"
    hint = "; for racks, set failover_headroom_racks" * (name == "failover_headroom")
    raise ValueError(f"{name} must be {wanted}, not {text!r}{hint}")
