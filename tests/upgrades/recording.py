"""A zone's topics and state folders as files, and back. See record.py."""

import base64
import json
import shutil
from collections import defaultdict
from pathlib import Path

import msgspec

from berth import Group
from state.store import ZoneStore
from streams.jobs.topics import job_topics, state_origin
from streams.kafka.reading import read_all
from streams.kafka.topics import STAMPED_BY_THE_BROKER, origin_of, zone_topics

FORMATS = Path(__file__).parent / "formats"
ROLES = ("agent", "reconciler")
APART = (Group("g", "apart"),)
_NOT_STATE = shutil.ignore_patterns("LOG*", "LOCK", "lock", "OPTIONS-*")


def _text(data):
    return None if data is None else base64.b64encode(data).decode()


def _bytes(text):
    return None if text is None else base64.b64decode(text)


def topics_of(version):
    topics = zone_topics(partitions=4) | job_topics(partitions=1)
    if version == 1:
        del topics["heartbeats"]
        for name in ("ledger", "proposals"):
            config = dict(topics[name].config.items() - STAMPED_BY_THE_BROKER.items())
            topics[name] = topics[name]._replace(config=config)
    return topics


def _folders(live):
    """Where each state folder lies, and the origin that its label names."""
    origin = origin_of(live.connection, live.name)
    folders = {role: (live.state_folder(role), origin) for role in ROLES}
    folders["jobs"] = live.state_folder("jobs") / "0", state_origin(live.connection, live.name)
    return folders


def save(live, folder, topics):
    folder.mkdir(parents=True)
    with (folder / "topics.jsonl").open("w") as file:
        for name in topics:
            messages = read_all(live.connection, live.name, name)
            for message in sorted(messages, key=lambda m: (m.partition(), m.offset())):
                headers = [(key, _text(value)) for key, value in message.headers() or ()]
                where = (name, message.partition(), message.offset())
                row = (*where, _text(message.key()), _text(message.value()), headers)
                print(json.dumps(row), file=file)
    for role, (state, origin) in _folders(live).items():
        if state.exists():
            shutil.copytree(state, folder / role, ignore=_NOT_STATE)
            _relabel(folder / role, origin, "ORIGIN")


def load(folder, live):
    """Every record gets its old offset: a gap was a commit marker, and is made by one again."""
    runs = defaultdict(lambda: [[]])
    ends = defaultdict(int)
    for line in (folder / "topics.jsonl").read_text().splitlines():
        name, partition, offset, key, value, headers = json.loads(line)
        gap, ends[name, partition] = offset - ends[name, partition], offset + 1
        assert gap in (0, 1), "the recording has an aborted transaction, or was compacted"
        runs[name, partition] += [[]] * gap
        record = (_bytes(value), _bytes(key), [(k, _bytes(v)) for k, v in headers])
        runs[name, partition][-1].append(record)
    plain = live.connection.producer()
    marking = live.connection.producer(transactional_id=f"{live.connection.prefix}.load")
    marking.init_transactions(60)
    for turn in range(max(map(len, runs.values()))):
        marking.begin_transaction()
        for (name, partition), all_runs in runs.items():
            producer = marking if len(all_runs) > 1 else plain
            for value, key, headers in all_runs[turn] if turn < len(all_runs) else ():
                topic = live.connection.topic(live.name, name)
                producer.produce(topic, value, key, partition, headers=headers)
        marking.commit_transaction(60)
    assert plain.flush(60) == 0
    for role, (state, origin) in _folders(live).items():
        if (folder / role).exists():
            shutil.copytree(folder / role, state)
            _relabel(state, "ORIGIN", origin)


def _relabel(folder, old, new):
    """A folder names the cluster and the topic that it is a copy of."""
    label = folder / "format.json"
    label.write_text(label.read_text().replace(old, new))


def stored_zone(live, role):
    store = ZoneStore(live.state_folder(role), live.name)
    try:
        suffix = "/agent" if role == "agent" else ""
        return store.load(origin_of(live.connection, live.name) + suffix)[0]
    finally:
        store.close()


def described(zone):
    """All that a zone holds, as plain data."""
    fleet = zone.fleet
    whole = {
        "machines": {
            name: [fleet.records[slot], fleet.states[slot], fleet.machines.free[:, slot].tolist()]
            for name, slot in fleet.slot_of.items()
        },
        "vms": dict(zone.vms),
        "remnants": {name: zone.remnants.on(name) for name in zone.remnants.by_machine},
        "statuses": dict(zone.statuses),
        "waiters": [[w.request, w.since, w.holds, w.until] for w in zone.waitlist.in_order],
        "types": zone.types,
        "quotas": zone.quotas.records,
        "tuning": zone.packing.tuning,
        "single": [zone.policy_text, zone.policy_version, zone.settings, zone.sequence],
    }
    return json.loads(msgspec.json.encode(whole))
