"""What is kept of usage once the ledger that it comes from is trimmed."""

from schemas.model import Pair, Record, Resources


class Span(Record):
    """A time in which one VM held room on unchanged terms."""

    tenant: str
    """The owner."""
    vm_id: str
    """The VM."""
    type: str
    """Its VM type, if it had one."""
    metadata: tuple[Pair, ...]
    """As it was then."""
    stopped: bool
    """Whether it was switched off."""
    size: Resources
    """Its cores, memory, disk and GPUs."""
    start: float
    """Seconds since 1970."""
    end: float
    """Seconds since 1970."""


class Stretch(Record):
    """A part of the ledger."""

    first_sequence: int
    """Of its first event."""
    end_sequence: int
    """Of the event after its last."""
    since: float
    """The time at which its first spans start."""
    until: float
    """The time at which its spans are cut off."""


class UsageRecord(Record):
    """A record of `usage`. Those of one trim share a key, and count only once one closes them."""

    spans: tuple[Span, ...] = ()
    """Some of the usage in the stretch."""
    closes: Stretch | None = None
    """On the last record, which has the header `closes` too. Stretches may overlap."""
