"""The rows of the histories. That of a tenant's VM or request names no VM of another tenant."""

from collections.abc import Iterator

from msgspec.structs import replace

from berth.analysis.replay.rows import EventRow, event_rows
from streams.audit.commits import Commit, Entry

# Their verdicts are about the VMs of any tenants, and give a line of the reason to each.
_SHARED_OPS = ("evacuate", "adopt")


def rows_of(commit: Commit, entry: Entry) -> Iterator[EventRow]:
    """Each VM's row has that VM's own reason."""
    for row in event_rows(commit, entry):
        if entry.verdict.reason and row.vm_id and row.op in _SHARED_OPS:
            start = f"{row.tenant}/{row.vm_id} is {row.change}: "  # as format 1 wrote a failover's
            lines = (line for line in row.reason.split("\n") if line.startswith(start))
            row.reason = next(lines, start).removeprefix(start)
        yield row


def for_its_request(row: EventRow) -> EventRow:
    """A tenant's request shows that another's VM made way for it, but not which."""
    is_foreign = row.request_tenant and row.tenant != row.request_tenant
    return replace(row, tenant="", vm_id="", type="") if is_foreign else row
