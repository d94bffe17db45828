"""What a released version has stored opens whole. The recordings must never be changed."""

import json
import logging

import pytest

from berth import Answer, Vm, size
from schemas.releases import released
from state.image import restore
from streams.audit.run import audit_zone
from streams.kafka.reading import TopicReader
from streams.ledger.commits import CommitReader
from streams.ledger.history import zone_now
from tests.streams.live import LiveZone
from tests.upgrades import recording


def replayed(live):
    """From the ledger's first record, where `zone_now` starts from the snapshot."""
    zone, start = restore(live.name, ())
    with TopicReader(live.connection, live.name, "ledger") as reader:
        for commit in CommitReader(reader, start).to_end():
            for record in commit.records:
                zone.now = record.time
                for event in record.events:
                    zone.apply(event)
    return zone


def known_part(found, recorded):
    """Leaves out the fields that records have gained since."""
    if isinstance(found, dict) and isinstance(recorded, dict):
        return {key: known_part(found.get(key), value) for key, value in recorded.items()}
    if isinstance(found, list) and isinstance(recorded, list) and len(found) == len(recorded):
        return [known_part(*pair) for pair in zip(found, recorded, strict=True)]
    return found


@pytest.mark.kafka
@pytest.mark.parametrize("version", released())
def test_recorded_topics_and_folders_open_whole(version, kafka, prefix, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    folder = recording.FORMATS / version
    recorded = json.loads((folder / "zone.json").read_text())
    with LiveZone(kafka.bootstrap, prefix, tmp_path) as live:
        recording.load(folder, live)
        stored = [recording.stored_zone(live, role) for role in recording.ROLES]
        for zone in (*stored, zone_now(live.connection, live.name), replayed(live)):
            assert known_part(recording.described(zone), recorded) == recorded
            assert zone.vms.keys() == recorded["vms"].keys()

        client = live.start(*recording.ROLES).client
        assert client.create(Vm("other", size(1)), request_id="first").vms[0].vm_id == "mover"
        mover = next(vm for vm in client.vms() if vm.vm_id == "mover")
        with client.stop_orders(from_start=True) as orders:
            (order,) = orders.catch_up()
        answers = client.answer(Answer.to(mover, "started"), Answer.to(order, "stopped"))
        assert [answer.outcome for answer in answers] == ["applied", "applied"]
        assert client.create(Vm("other", size(1)), request_id="waits").vms[0].machine_id == "C"
        report = audit_zone(live.connection, live.name, settled=True)
    assert report.violation is None and report.dead_letters == 1 and report.snapshots == 1
    assert "building the state folder" not in caplog.text
