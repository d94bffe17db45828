"""What agents send to the reconciler."""

from schemas.inputs import Invalid, Request, Unreadable
from schemas.model import Record


class Proposal(Record):
    """An agent's reading of one record of `requests`, and its choice."""

    offset: int
    """The record's offset."""
    content: Request | Invalid | Unreadable
    """The record."""
    machine_ids: tuple[str, ...] = ()
    """For a create, a machine for each VM in order. Empty leaves the choice to the reconciler."""


class Proposals(Record):
    """A record of `proposals`: an unbroken run of one partition of `requests`."""

    agent: str
    """The sender."""
    partition: int
    """The partition of `requests`."""
    previous_offset: int
    """The offset of the record before the first one here, or -1."""
    policy_version: int
    """The policy under which the agent chose."""
    proposals: tuple[Proposal, ...]
    """In offset order."""
