"""What the observer publishes."""

from schemas.model import Record


class Alert(Record):
    """A committed change breaks a promise. A record of `alerts`, keyed by offset/sequence/check.

    After a crash the observer may publish an alert again, under the same key.
    """

    zone: str
    """The zone."""
    check: str
    """The kind of fault, such as `capacity` or `apart`."""
    message: str
    """The same in words, with the VM and the machine."""
    offset: int
    """The offset of the record in `ledger`."""
    sequence: int
    """The position of the event among the ledger's events."""
    time: float
    """The zone's clock at that event, in seconds since 1970."""
