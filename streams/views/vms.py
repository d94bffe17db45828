"""Shows one VM, or a page of them, at a cost that does not grow with the zone."""

import sqlite3
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import get_args

from schemas.keys import key_of, split_key
from schemas.ledger import LedgerRecord
from schemas.snapshots import Checkpoint, Manifest
from schemas.views import VmPage, VmState, VmView
from streams.views import vm_rows
from streams.views.follower import LedgerIndex
from streams.views.vm_rows import VmRows, pack, unpack

STATES: tuple[VmState, ...] = get_args(VmState)
# Where no host has ever answered, a VM is `starting` for this long, in case one does.
# Then it is taken to run.
FIRST_ANSWER_SECONDS = 20.0
NO_HOSTS = "no host has ever answered in this zone"
# A new index reads this much history, to know the VMs that have gone in it.
_HISTORY_SECONDS = 86400

_SELECT = """
SELECT view, host.state, 'hosts_answer' IN facts, CASE
    WHEN host.state = 'fenced' AND vms.state != 'moving' THEN 'stranded'
    WHEN vms.state = 'starting' AND time < ? AND 'hosts_answer' NOT IN facts THEN 'running'
    ELSE vms.state END AS shown
FROM vms LEFT JOIN out_of_touch AS host USING (machine_id)
"""


class VmIndex(LedgerIndex):
    TABLES = vm_rows.TABLES

    def show(self, tenant: str, vm_id: str) -> VmView | None:
        with self.database.reading() as sql:
            return show(sql, time.time(), tenant, vm_id)

    def page(
        self,
        tenant: str | None,
        *,
        after: str = "",
        limit: int = 1000,
        states: Collection[str] = (),
        metadata: Mapping[str, str] | None = None,
        machine_id: str = "",
    ) -> VmPage:
        """With no states, all that are not gone. Each pair of `metadata` must match."""
        with self.database.reading() as sql:
            return page(sql, time.time(), tenant, after, limit, states, metadata or {}, machine_id)

    def waiting(self) -> list[tuple[str, str]]:
        """The tenant and id of each VM that waits, those that have waited longest first."""
        with self.database.reading() as sql:
            query = "SELECT tenant, vm_id FROM vms WHERE state = 'waiting' ORDER BY time"
            return sql.execute(query).fetchall()

    def waiter_of(self, tenant: str, vm_id: str) -> str:
        """The id of the request that waits for a machine for it, if one does."""
        with self.database.reading() as sql:
            query = "SELECT waiter FROM vms WHERE (tenant, vm_id) = (?, ?)"
            row = sql.execute(query, (tenant, vm_id)).fetchone()
        return row[0] if row else ""

    def _preferred(self, points: list[Manifest | None]) -> list[Manifest | None]:
        horizon = time.time() - _HISTORY_SECONDS
        old = [point for point in points if not point or point.checkpoint.time <= horizon]
        return [*reversed(old), *(point for point in points if point not in old)]

    def _load(self, sql: sqlite3.Connection, at: Checkpoint, items: Iterable[object]) -> None:
        VmRows(sql, self.zone).load(at, items)

    def _apply(self, sql: sqlite3.Connection, records: Sequence[LedgerRecord]) -> None:
        VmRows(sql, self.zone).apply(records)


def show(sql: sqlite3.Connection, now: float, tenant: str, vm_id: str) -> VmView | None:
    query = f"{_SELECT} WHERE (tenant, vm_id) = (?, ?)"
    row = sql.execute(query, (now - FIRST_ANSWER_SECONDS, tenant, vm_id)).fetchone()
    return _shown(*row) if row else None


def page(
    sql: sqlite3.Connection,
    now: float,
    tenant: str | None,
    after: str,
    limit: int,
    states: Collection[str],
    metadata: Mapping[str, str],
    machine_id: str,
) -> VmPage:
    if limit < 1:
        raise ValueError(f"a page holds at least 1 VM, not {limit}")
    wanted = states_among(states)
    last_tenant, last_vm = split_key(after)
    tests: list[tuple[str, Sequence[object]]] = [
        ("(tenant, vm_id) > (?, ?)", (last_tenant, last_vm))
        if tenant is None
        else ("tenant = ? AND vm_id > ?", (tenant, last_vm)),
        (f"shown IN ({', '.join('?' * len(wanted))})", wanted),
    ]
    if machine_id:
        tests.append(("? IN (machine_id, left_machine)", [machine_id]))
    if metadata:  # only a first sieve, since these bytes may stand elsewhere in a row
        tests.append(("instr(view, ?)", [b"".join(map(pack, min(metadata.items())))]))
    query = f"{_SELECT} WHERE {' AND '.join(test for test, _ in tests)} ORDER BY tenant, vm_id"
    values = [now - FIRST_ANSWER_SECONDS, *(value for _, own in tests for value in own)]
    with closing(sql.execute(query, values)) as rows:
        vms = (_shown(*row) for row in rows)
        found = list(islice((v for v in vms if metadata.items() <= v.metadata.items()), limit + 1))
    if len(found) <= limit:
        return VmPage(found)
    return VmPage(found[:limit], key_of(found[-2].tenant, found[-2].vm_id))


def states_among(states: Collection[str]) -> list[VmState]:
    for state in set(states).difference(STATES):
        raise ValueError(f"there is no state {state!r}; there are: {', '.join(STATES)}")
    return [state for state in STATES if (state in states if states else state != "gone")]


def _shown(packed: bytes, host_state: str | None, hosts_answer: bool, state: VmState) -> VmView:
    vm = unpack(packed)
    if host_state:
        vm.reason, vm.confirmed = f"its machine is {host_state}", False
    elif state in ("starting", "running", "stopped") and not (hosts_answer or vm.confirmed):
        vm.reason = NO_HOSTS
    vm.state = state
    return vm
