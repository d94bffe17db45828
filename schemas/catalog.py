"""Which record each topic holds. `make schemas` writes avsc/NAME.avsc for each entry."""

from schemas.alerts import Alert
from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.ledger import LedgerRecord
from schemas.model import Record
from schemas.outputs import DeadLetter, Decision, Placement, ZoneSummary
from schemas.proposals import Proposals

TOPIC_RECORDS: dict[str, type[Record]] = {
    "requests": Request,
    "inventory": InventoryChange,
    "config": ConfigChange,
    "proposals": Proposals,
    "ledger": LedgerRecord,
    "decisions": Decision,
    "placements": Placement,
    "dead-letters": DeadLetter,
    "summary": ZoneSummary,
    "alerts": Alert,
}
