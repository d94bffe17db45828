"""A zone's state, as it is kept in RocksDB and copied to Kafka."""

from schemas.access import Dispatcher, Tenant, Token
from schemas.hosts import MachineStatus
from schemas.inputs import Request
from schemas.ledger import Hold, Position, Remnant, Stranded, Tuned, VmChange
from schemas.model import Machine, MachineState, Quota, Record, VmType
from schemas.reservations import Booking, Earmark
from schemas.settings import Settings


class Minute(Record):
    """One minute of the zone's last hour."""

    end: float
    """Seconds since 1970."""
    sequence: int = 0
    """How many events had happened by then. 0 until the minute is over."""
    moves: int = 0
    """How many moves consolidation started in it."""


class Checkpoint(Record):
    """The point of the ledger that a state stands at, and the zone's single values."""

    ledger_offset: int = -1
    """The last record applied."""
    sequence: int = 0
    """How many events have been applied."""
    time: float = 0.0
    """The zone's clock."""
    positions: tuple[Position, ...] = ()
    """Of every input partition that has been read."""
    policy: str = ""
    """Its text. Empty for the default."""
    policy_version: int = 0
    """How many policies the zone has been given."""
    machines_added: int = 0
    """The next machine's serial."""
    settings: Settings | None = None
    """Null for the defaults."""
    format: int = 1
    """That of the last record applied."""
    last_hour: tuple[Minute, ...] = ()
    """Oldest first."""


class StoredMachine(Record):
    """A machine of the zone."""

    machine: Machine
    """Its inventory record."""
    state: MachineState
    """Only an enabled machine takes VMs."""
    serial: int
    """Its place in the order of arrival, which breaks ties."""


class StoredWaiter(Record):
    """A request that waits for room."""

    request: Request
    """The request."""
    since: float
    """When it began to wait."""
    sequence: int
    """The position of its first verdict."""
    holds: tuple[Hold, ...]
    """The room held for it."""
    until: float | None = None
    """As in `Held`."""
    stranded: Stranded | None = None
    """If it stands for a VM that has lost its machine."""


StateItem = (
    Checkpoint
    | StoredMachine
    | StoredWaiter
    | VmChange
    | VmType
    | Quota
    | Tuned
    | Remnant
    | MachineStatus
    | Tenant
    | Token
    | Dispatcher
    | Booking
    | Earmark
)


class StateEntry(Record):
    """A value in a zone's RocksDB."""

    item: StateItem
    """A VmChange stands for a running VM."""


class SnapshotChunk(Record):
    """A record of `snapshots`: a run of a zone's RocksDB, in key order."""

    snapshot_id: str
    """Tells apart snapshots that were written at the same time."""
    keys: tuple[bytes, ...]
    """The keys."""
    values: tuple[bytes, ...]
    """The value of each."""


class Manifest(Record):
    """A record of `manifests`. It is written once every chunk of a snapshot is stored."""

    snapshot_id: str
    """As on the chunks."""
    state_format: int
    """The format version of the keys and values."""
    first_offset: int
    """Of its chunks in `snapshots`."""
    last_offset: int
    """Of its chunks in `snapshots`."""
    entries: int
    """How many keys it holds."""
    checksum: int
    """The CRC-32 of the chunks' bytes, in order."""
    checkpoint: Checkpoint
    """Where in the ledger it was taken."""
