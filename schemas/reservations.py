"""Room that is promised: to a tenant as a reservation, and to running VMs as failover headroom."""

from schemas.model import Group, Needs, Record, Resources, Seat

# The states of a booking that the zone no longer keeps.
GONE = ("ended", "cancelled")


class Reservation(Record):
    """A tenant's terms. An `amend` gives only count, start and end, and a null keeps each."""

    reservation_id: str
    """Unique among the tenant's reservations in the zone."""
    count: int | None = None
    """How many VMs may run at once."""
    start: float | None = None
    """Seconds since 1970. Null for now."""
    end: float | None = None
    """Seconds since 1970."""
    size: Resources | None = None
    """Of each VM. Give this or a type."""
    type: str = ""
    """A VM type of the zone's catalog, as it is when the reservation is confirmed."""
    needs: Needs | None = None
    """Hardware and labels, for each VM."""
    groups: tuple[Group, ...] = ()
    """The groups that each VM joins."""
    ends_vms: bool = False
    """Berth deletes its VMs at the end, so later reservations can share their room."""
    may_wait: bool = False
    """Its creates may wait while spot VMs are given notice, so those keep its room for longer."""


class Booking(Record):
    """A reservation as it stands. A record of `reservations`, keyed by tenant/reservation.

    In the ledger it replaces the last one of that key. If it is gone, so are its earmarks.
    """

    tenant: str
    """The owner."""
    reservation: Reservation
    """With its count, period, size and needs filled in."""
    state: str = "confirmed"
    """`confirmed` or `at_risk`; `closing` once it promises nothing, but still has VMs to end or
    to let go; and then `ended` or `cancelled`."""
    drawn: int = 0
    """How many of its VMs have a machine."""
    missing: int = 0
    """For how many of the others there is no room now."""
    reason: str = ""
    """Why it is at risk."""
    sequence: int = 0
    """The position of this event in the ledger."""
    time: float = 0.0
    """Seconds since 1970."""
    zone: str = ""
    """The zone that keeps it."""


class Earmark(Record):
    """Where the room for one VM of a reservation is at present. No host or tenant is told."""

    tenant: str
    """The owner."""
    reservation_id: str
    """The reservation."""
    number: int
    """It replaces any earmark of the reservation with the same number."""
    machine_id: str = ""
    """Empty if the earmark is given up."""
    seat: Seat | None = None
    """Its nodes and devices."""


class Resilience(Record):
    """How many failures a zone survives, with every VM restarted that is not spot."""

    scope: str
    """What fails: a `machine` or a `rack`."""
    survives: int
    """Any so many may fail at once. Up to the zone's headroom, they may also fail in turn."""
    at_least: bool = False
    """It may survive more: no failure that strands a VM was found."""
    worst: tuple[str, ...] = ()
    """The machines, or the racks as cluster/rack, whose failure would strand the most VMs. They are
    one more than it survives."""
    stranded_count: int = 0
    """How many VMs that would strand, with those that reservations promise."""
    stranded: tuple[str, ...] = ()
    """The first 100 of the running ones, as tenant/VM."""
