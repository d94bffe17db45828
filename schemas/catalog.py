"""Which record each topic holds. `make schemas` writes avsc/NAME.avsc for each entry."""

from schemas.alerts import Alert
from schemas.hosts import MachineStatus, StopOrder
from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.jobs import JobChange, JobRequest, ServerLoad, TaskOrder, TaskReport, VmLoad
from schemas.ledger import LedgerRecord
from schemas.model import Record
from schemas.outputs import DeadLetter, Decision, Placement, ZoneSummary
from schemas.proposals import Proposals
from schemas.reservations import Booking
from schemas.snapshots import Manifest, SnapshotChunk, StateEntry
from schemas.usage import UsageRecord

TOPIC_RECORDS: dict[str, type[Record]] = {
    "requests": Request,
    "inventory": InventoryChange,
    "config": ConfigChange,
    "proposals": Proposals,
    "ledger": LedgerRecord,
    "decisions": Decision,
    "placements": Placement,
    "reservations": Booking,
    "machines": MachineStatus,
    "stops": StopOrder,
    "dead-letters": DeadLetter,
    "summary": ZoneSummary,
    "snapshots": SnapshotChunk,
    "manifests": Manifest,
    "usage": UsageRecord,
    "state": StateEntry,  # no topic: the values in RocksDB and in snapshots
    "alerts": Alert,
    "jobs": JobRequest,
    "job-state": JobChange,
    "task-orders": TaskOrder,
    "task-reports": TaskReport,
    "server-load": ServerLoad,
    "vm-load": VmLoad,
}
