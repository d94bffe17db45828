"""What `decisions` and `placements` must hold, by the ledger."""

from array import array
from bisect import bisect_right

from schemas.inputs import Request
from schemas.keys import key_of
from schemas.ledger import VmChange
from schemas.outputs import Decision, Placement
from streams.audit.commits import Commit
from streams.audit.findings import Violation


def digest_of_decision(key: str, decision: Decision) -> int:
    return hash(
        (
            key,
            decision.tenant,
            decision.request_id,
            decision.op,
            decision.outcome,
            decision.code,
            decision.reason,
            decision.zones,
            decision.policy_version,
            decision.time,
            sum([hash((vm.vm_id, vm.machine_id)) for vm in decision.vms]),
        )
    )


def digest_of_placement(key: str, placement: Placement, time: float) -> int:
    return hash(
        (
            key,
            placement.tenant,
            placement.vm_id,
            placement.machine_id,
            placement.previous_machine_id,
            placement.cause,
            placement.generation,
            placement.request_id,
            time,
            placement.size,
            placement.type,
            placement.image,
            placement.priority,
        )
    )


def digest_of_tombstone(key: str, headers: dict[str, bytes]) -> int:
    return hash(
        (
            key,
            headers["previous_machine_id"].decode(),
            headers["cause"].decode(),
            int(headers["generation"]),
            headers["request_id"].decode(),
            float(headers["time"]),
        )
    )


def digest_of_change(change: VmChange, time: float) -> int:
    """That of the placement or the tombstone that it calls for."""
    vm, previous = change.vm, change.previous_machine_id
    key = key_of(change.tenant, vm.vm_id)
    if not change.machine_id:
        return hash((key, previous, change.cause, change.generation, change.request_id, time))
    return hash(
        (
            key,
            change.tenant,
            vm.vm_id,
            change.machine_id,
            previous,
            change.cause,
            change.generation,
            change.request_id,
            time,
            vm.size,
            vm.type,
            vm.needs.image if vm.needs else "",
            change.priority,
        )
    )


class Expected:
    """One digest for each event: eight bytes, where the records themselves would take hundreds."""

    def __init__(self, first_sequence: int) -> None:
        self.first_sequence = first_sequence
        self.digests = array("q")
        self.commit_ends = array("q")
        self.commit_offsets = array("q")
        self.commit_times = array("d")

    def note(self, commit: Commit) -> None:
        digests, first = self.digests, self.first_sequence
        digests.frombytes(bytes(digests.itemsize * (commit.end - first - len(digests))))
        for entry in commit.entries:
            verdict, time, vms = entry.verdict, entry.time, 0
            for sequence, change in entry.changes:
                digests[sequence - first] = digest_of_change(change, time)
                if change.cause != "preempted":
                    vms += hash((change.vm.vm_id, change.machine_id or change.previous_machine_id))
            tenant, request_id, given = verdict.tenant, verdict.request_id, verdict.input
            if request_id and verdict.outcome != "waiting":
                zones = given.zones if type(given) is Request and given.op == "route" else ()
                digests[entry.sequence - first] = hash(
                    (
                        key_of(tenant, request_id),
                        tenant,
                        request_id,
                        verdict.op,
                        verdict.outcome,
                        verdict.code,
                        verdict.reason,
                        zones,
                        verdict.policy_version,
                        time,
                        vms,
                    )
                )
        self.commit_ends.append(commit.end)
        self.commit_offsets.append(commit.last_offset)
        self.commit_times.append(commit.time)

    def at_event(self, check: str, sequence: int, fault: str) -> Violation:
        """Blames the last record of the event's commit."""
        commit = bisect_right(self.commit_ends, sequence)
        offset = self.commit_offsets[commit] if self.commit_offsets else 0
        return Violation(check, "ledger", 0, offset, fault, sequence)
