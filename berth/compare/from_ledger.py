"""Policies on the inputs that a zone has recorded, beside what it did."""

from collections.abc import Mapping

from allocator.reconcile import Allocator
from allocator.zone import Zone
from berth.compare.meter import Meter, Result
from berth.progress import progress
from schemas.inputs import ConfigChange, Input
from schemas.keys import key_of
from schemas.ledger import Event, Verdict
from schemas.outputs import Decision
from state.image import restore
from streams.connection import Connection
from streams.ledger import CommitReader
from streams.reading import TopicReader
from streams.snapshots import read_snapshot, starting_points

RECORDED = "(recorded)"
_FIRST_INTERVAL = 1 / 64


class _Rerun:
    def __init__(self, zone: Zone, policy: str) -> None:
        zone.set_policy(policy, zone.policy_version + 1)
        self.zone = zone
        self._decisions: dict[str, Decision] = {}
        self._allocator = Allocator(zone, self._decisions.get)

    def play(self, now: float, inputs: list[Input]) -> list[Event]:
        self._allocator.advance(now)
        for record in inputs:
            self._allocator.handle(record)
        batch = self._allocator.take_batch()
        self._decisions |= batch.decisions
        return batch.events


def play_ledger(connection: Connection, name: str, policies: Mapping[str, str]) -> list[Result]:
    """From the oldest point that is still recorded. Recorded changes of policy are left out."""
    entries = list(read_snapshot(connection, name, starting_points(connection, name)[0]))
    recorded, checkpoint = restore(name, entries)
    reruns = [_Rerun(restore(name, entries)[0], text) for text in policies.values()]
    zones = [recorded, *(rerun.zone for rerun in reruns)]
    meters: list[Meter] = []
    with TopicReader(connection, name, "ledger") as reader:
        commits = CommitReader(reader, checkpoint).to_end()
        for commit in progress(commits, None, "Replaying", "commits"):
            now = recorded.now = commit.records[-1].time
            events = [event for record in commit.records for event in record.events]
            if not meters and any(getattr(event, "op", "") == "create" for event in events):
                meters = [Meter([zone], now, _FIRST_INTERVAL) for zone in zones]
            for meter in meters:
                meter.pass_time(now)
            inputs = _follow(recorded, events)
            outcomes = [events, *(rerun.play(now, inputs) for rerun in reruns)]
            for meter, outcome in zip(meters, outcomes, strict=False):
                meter.count(outcome)
    if not meters:
        raise ValueError(f"the ledger of zone {name} holds no request for a VM")
    for meter in meters:
        meter.stop_clock()
    return [meter.result(title) for meter, title in zip(meters, [RECORDED, *policies], strict=True)]


def _follow(zone: Zone, events: list[Event]) -> list[Input]:
    """Applies the events, and gives the inputs that they answer for the first time."""
    inputs = []
    for event in events:
        if type(event) is Verdict and (source := event.input):
            waited = key_of(event.tenant, event.request_id) in zone.waitlist.by_request
            if not waited and not (type(source) is ConfigChange and source.op == "put_policy"):
                inputs.append(source)
        zone.apply(event)
    return inputs
