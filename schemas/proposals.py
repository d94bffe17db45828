"""What agents send to the reconciler."""

from schemas.model import Record


class Proposals(Record):
    """A record of `proposals`: an unbroken run of one partition of `requests`, as three columns."""

    agent: str
    """The sender."""
    partition: int
    """The partition of `requests`."""
    previous_offset: int
    """The offset of the record before the first one here, or -1."""
    policy_version: int
    """The policy under which the agent chose."""
    offsets: tuple[int, ...] = ()
    """Of the records, in order."""
    contents: tuple[bytes, ...] = ()
    """Each a single-object Request, as yet unchecked; or else an Invalid or an Unreadable."""
    choices: tuple[tuple[str, ...], ...] = ()
    """For a create, a machine for each VM in order. Empty leaves the choice to the reconciler."""
