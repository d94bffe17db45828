"""Where copies of each VM may really run. It reads no remnant, so it can judge promise 8."""

from collections import defaultdict


class NaiveHosts:
    def __init__(self, zone):
        self._zone = zone
        self.copies = defaultdict(set)
        """For each VM, (machine, generation of the order to stop there, or None)."""

    def operate(self, change):
        """Call it once the zone has the change."""
        zone = self._zone
        for key, copies in self.copies.items():
            for machine_id, ordered in list(copies):
                obeys_at_once = self._obeys_at_once(machine_id)
                has_answered = (
                    change.op == "stopped"
                    and (change.machine_id, change.vm.tenant, change.vm.vm_id) == (machine_id, *key)
                    and change.vm.generation in (0, ordered)
                )
                if machine_id not in zone.states or (ordered and (has_answered or obeys_at_once)):
                    copies.remove((machine_id, ordered))

    def obey(self, verdict, change, before, stranded):
        zone, key = self._zone, (change.tenant, change.vm.vm_id)
        copies, cause = self.copies[key], change.cause
        if verdict.op == "start_failed":
            copies.discard((before.machine_id, None))
        if cause == "corrected":
            copies -= {(name, o) for name, o in copies if not o or name == change.machine_id}
        if cause == "moved":
            copies.discard((change.previous_machine_id, None))
        if cause == "placed" and stranded:  # its own host takes the old copy for the new one
            copies.discard((change.machine_id, stranded.vm.generation))
        if cause in ("placed", "restarted"):
            rivals = {name for name, ordered in copies if cause == "placed" or not ordered}
            rivals -= {change.machine_id} if cause == "restarted" else set()
            assert all(zone.states[name] == "fenced" for name in rivals), f"{key} runs twice"
        for name, ordered in list(copies) if cause != "moving" else ():
            if not ordered and name != change.machine_id:
                copies.remove((name, None))
                if not self._obeys_at_once(name):
                    copies.add((name, change.generation))
        if change.machine_id:
            copies.add((change.machine_id, None))

    def _obeys_at_once(self, machine_id):
        hears = self._zone.states.get(machine_id) not in ("unreachable", "fenced")
        return hears and not self._zone.settings.confirm_release

    def may_run(self, key):
        return any(self._zone.states[name] != "fenced" for name, _ in self.copies[key])

    def unstopped(self):
        return {(name, order) for copies in self.copies.values() for name, order in copies if order}
