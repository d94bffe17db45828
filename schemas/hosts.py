"""What Berth tells hosts and operators about machines."""

from schemas.model import Record, Window


class Left(Record):
    """A VM that a drain cannot move."""

    tenant: str
    """The owner."""
    vm_id: str
    """The VM."""
    code: str
    """`not_migratable`, `pinned`, `move_failed`, `no_other_machine`, or the rule that removed
    its last candidates."""
    reason: str
    """The same in words."""


class Roll(Record):
    """Where a machine stands in a rolling maintenance."""

    name: str
    """The roll."""
    step: str
    """While it is any but `done`, VMs go elsewhere if they can."""
    note: str = ""
    """What the roll needs to know to go on, or why it has stopped."""


class MachineStatus(Record):
    """A record of `machines`, keyed by machine, and an event of the ledger.

    A machine has none until it first has something to report.
    """

    machine_id: str
    """The machine."""
    state: str = "enabled"
    """`enabled`, `cordoned`, `draining`, `unreachable`, `fenced` or `removed`."""
    state_sequence: int = 0
    """The position among the ledger's events at which that state was last set."""
    fenced_at: float | None = None
    """When it was fenced, until it comes back or an operator confirms the failovers."""
    failover_held: bool = False
    """Its VMs are not placed again until an operator confirms."""
    failed_starts: int = 0
    """How many starts in a row have failed on it."""
    avoided_until: float | None = None
    """While set, new VMs go elsewhere if they can, because of those failures."""
    windows: tuple[Window, ...] = ()
    """Its maintenance windows that have not ended."""
    maintenance_due: bool = False
    """One of them is near or open, so new VMs go elsewhere if they can."""
    vms: int = 0
    """While it drains: how many VMs it has that are not yet on their way."""
    leaving: int = 0
    """While it drains: how many moves and stops it has that no host has confirmed."""
    stuck: int = 0
    """How many of `vms` cannot move as things stand. The others wait their turn."""
    left: tuple[Left, ...] = ()
    """The first 64 of those."""
    sequence: int = 0
    """The position of this status among the ledger's events."""
    time: float = 0.0
    """Seconds since 1970."""
    roll: Roll | None = None
    """Its step in a rolling maintenance, if it is in one."""
    empty: bool = False
    """In a zone that consolidates: it was found with no VM, and no room held."""

    @property
    def is_plain(self) -> bool:
        """Whether it says no more than having no status does."""
        is_notable = self.failed_starts or self.windows or self.roll or self.empty
        return self.state == "removed" or (self.state == "enabled" and not is_notable)

    @property
    def awaits_maintenance(self) -> bool:
        return self.maintenance_due or (self.roll is not None and self.roll.step != "done")


class StopOrder(Record):
    """A record of `stops`, keyed by machine: a copy of a VM that its host must stop."""

    machine_id: str
    """The host."""
    tenant: str
    """The owner."""
    vm_id: str
    """The VM."""
    generation: int
    """Stop a copy that is older than this, and answer `stopped` with it. Leave a newer one."""
    cause: str
    """That of the change which ended this copy, such as `released`, `preempted` or `restarted`."""
    stop_at: float
    """The guest may run until then, in seconds since 1970. Tell it now."""
    sequence: int = 0
    """The position of the order among the ledger's events."""
    time: float = 0.0
    """Seconds since 1970."""
    zone: str = ""
    """The machine's zone."""
