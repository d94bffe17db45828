"""Judges promise 9: no VM ends, or is parted from its disk, unless somebody chose that."""

from collections import defaultdict


def on_failure(vm):
    return vm.on_failure or ("stay" if vm.size.disk_bytes else "restart")


def is_migratable(vm):
    return vm.migratable or (vm.migratable is None and not vm.size.disk_bytes)


class NaiveOwners:
    def __init__(self, zone):
        self._zone = zone
        self._blank = set()
        """VMs that were created with a disk, and have since done nothing but fail to start."""
        self._made = defaultdict(set)
        """For each request, the VMs that it placed or waited for, while they last."""

    def hear(self, verdict, changes):
        """Call it before the zone has the verdict."""
        zone, given = self._zone, verdict.input
        if verdict.op == "started" and verdict.outcome == "applied":
            self._blank.discard((given.vm.tenant, given.vm.vm_id))
        elif verdict.op == "start_failed" and verdict.outcome == "applied" and not changes:
            assert self._is_bound(zone.vms[given.vm.tenant, given.vm.vm_id])
            zone.seen["stays with its disk"] += 1
        elif verdict.op == "cancel" and verdict.outcome == "applied":
            named = {(change.tenant, change.vm.vm_id) for change in changes}
            assert named == self._made[given.tenant, given.cancels], "the cancel misses its VMs"
        elif verdict.outcome == "cancelled" and "was found" in verdict.reason:
            self._made[verdict.tenant, verdict.request_id].clear()
        elif verdict.code == "failover":
            self._made[verdict.tenant, verdict.request_id].add((verdict.tenant, given.vms[0].vm_id))

    def allow(self, verdict, change, before, stranded):
        key, cause = (change.tenant, change.vm.vm_id), change.cause
        if cause == "placed" and not stranded:
            self._made[verdict.tenant, verdict.request_id].add(key)
            self._blank |= {key} if change.vm.size.disk_bytes else set()
        elif cause in ("released", "lost") or (cause == "preempted" and not change.vm.requeue):
            for vms in self._made.values():
                vms.discard(key)
        if cause != "placed" and verdict.op != "start_failed":
            self._blank.discard(key)
        if cause == "lost" and (stranded or change.vm.on_failure != "lose"):
            assert stranded and stranded.deadline <= self._zone.now, "lost, which nobody chose"
        if (
            before is not None
            and before.cause != "moving"
            and change.machine_id != before.machine_id
        ):
            self._allow_leaving(verdict, change, before)

    def _allow_leaving(self, verdict, change, before):
        if change.cause in ("moving", "moved") and verdict.op != "resize":
            is_forced = verdict.op == "move" and verdict.input.with_disk
            assert is_migratable(before.vm) or (is_forced and before.vm.migratable is None)
            self._zone.seen["moved with its disk"] += not is_migratable(before.vm)
        elif verdict.op == "start_failed":
            assert not self._is_bound(before), "parted from its disk"
        elif change.cause in ("restarted", "stranded", "lost"):
            assert on_failure(before.vm) != "stay", "failed over, though it was to stay"

    def _is_bound(self, vm):
        has_data = vm.vm.size.disk_bytes and (vm.tenant, vm.vm.vm_id) not in self._blank
        return has_data and on_failure(vm.vm) == "stay"
