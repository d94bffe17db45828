"""A zone's recorded inputs, decided again under other policies, beside what happened."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from allocator.model.zone import Zone
from allocator.reconcile import Allocator
from berth.analysis.compare.meter import Meter
from schemas.inputs import ConfigChange, Input, InventoryChange, VmRef
from schemas.keys import key_of
from schemas.ledger import Event, Verdict
from schemas.model import OUT_OF_TOUCH
from schemas.outputs import Decision
from schemas.settings import Setting
from streams.audit.commits import Commit

_FIRST_INTERVAL = 1 / 64
_ABOUT_A_GENERATION = ("start_failed", "move", "cancel_move")


class Rerun:
    """No real host saw these decisions, so its hosts are taken to keep up with the real ones: a
    move or a stop is confirmed once the recorded zone awaits none for that VM."""

    def __init__(self, zone: Zone, policy: str, decisions: dict[str, Decision]) -> None:
        zone.set_policy(policy, zone.policy_version + 1)
        self.zone, self._decisions = zone, dict(decisions)
        self._allocator = Allocator(zone, self._decisions.get, consolidates=True)

    def play(self, recorded: Zone, inputs: Sequence[Input | Setting]) -> list[Event]:
        """A setting among the inputs marks where the recorded zone first heard from a host."""
        self._allocator.advance(recorded.now)
        events = self._decide(inputs)
        while answers := list(self._answers_due(recorded)):
            events += self._decide(answers)
        return events

    def _decide(self, inputs: Sequence[Input | Setting]) -> list[Event]:
        for record in inputs:
            if isinstance(record, Setting):
                self._allocator.hosts_answer()
            else:
                self._allocator.handle(record)
        batch = self._allocator.take_batch()
        for fault in batch.faults:  # or a request that was never decided would count as an outcome
            raise fault
        self._decisions |= batch.decisions
        return batch.events

    def _answers_due(self, recorded: Zone) -> Iterator[InventoryChange]:
        ours, theirs = self.zone.remnants, recorded.remnants
        for number, remnant in enumerate([*ours.sources.values(), *ours.stopping.values()]):
            tenant, vm_id = remnant.copy.tenant, remnant.copy.vm.vm_id
            awaited = {each.kind for each in theirs.by_vm.get(key_of(tenant, vm_id), ())}
            host = remnant.destination or remnant.copy.machine_id
            if remnant.kind not in awaited and self.zone.fleet.state_of(host) not in OUT_OF_TOUCH:
                yield InventoryChange(
                    "started" if remnant.kind == "source" else "stopped",
                    f"rerun@{self.zone.sequence}:{number}",
                    host,
                    vm=VmRef(tenant, vm_id, remnant.generation),
                )


class SideBySide:
    """The recorded zone comes first in each list. Recorded changes of policy are left out."""

    def __init__(self, recorded: Zone, reruns: Sequence[Rerun]) -> None:
        self._reruns = reruns
        self.zones = [recorded, *(rerun.zone for rerun in reruns)]
        self.meters: list[Meter] = []
        """Empty until there is a VM, or a request for one."""

    def play(self, commit: Commit) -> list[list[Event]]:
        recorded = self.zones[0]
        recorded.begin(commit.time, commit.records[0][1].format)
        events = [event for _, record in commit.records for event in record.events]
        asks = (entry.verdict.op in ("create", "adopt") for entry in commit.entries)
        if not self.meters and (recorded.vms or any(asks)):
            self.start_meters()
        for meter in self.meters:
            meter.pass_time(commit.time)
        inputs: list[Input | Setting] = []
        for event in events:
            if type(event) is Verdict and (given := self._new_input(event)):
                inputs.append(given)
            elif type(event) is Setting and event.name == "confirm_release":
                inputs.append(event)
            recorded.apply(event)
        outcomes = [events, *(rerun.play(recorded, inputs) for rerun in self._reruns)]
        for meter, outcome in zip(self.meters, outcomes, strict=False):
            meter.count(outcome)
        return outcomes

    def start_meters(self) -> None:
        self.meters = [Meter([zone], self.zones[0].now, _FIRST_INTERVAL) for zone in self.zones]

    def _new_input(self, verdict: Verdict) -> Input | None:
        """Not one that has waited, nor Berth's own request for a stranded VM."""
        given, key = verdict.input, key_of(verdict.tenant, verdict.request_id)
        if verdict.code == "failover" or key in self.zones[0].waitlist.by_request:
            return None
        if type(given) is ConfigChange and given.op == "put_policy":
            return None
        took_effect = verdict.outcome == "applied" and verdict.op in _ABOUT_A_GENERATION
        if took_effect and type(given) is InventoryChange and given.vm:
            return replace(given, vm=replace(given.vm, generation=0))  # each zone counts its own
        return given
