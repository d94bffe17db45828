"""The baseline pipeline: Berth's topics, codec and transactions, with no placement and no state.

`python -m benchmarks.pass_through ROLE BOOTSTRAP PREFIX ZONE` runs one stage until it is ended.
"""

import sys
import time
from collections import Counter
from itertools import groupby
from types import SimpleNamespace

from confluent_kafka import TopicPartition

from allocator.batch import Batch
from allocator.model.zone import Zone
from allocator.outputs import decision_of
from schemas.codec import codec
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.ledger import Position, Verdict, VmChange
from schemas.proposals import Proposals
from streams.agent.agent import WINDOW
from streams.agent.gathering import Gatherer
from streams.kafka.connection import Connection
from streams.kafka.reading import records_among
from streams.kafka.topics import partitions_of
from streams.reconciler.committer import Committer
from streams.reconciler.inputs import Inputs
from streams.runtime.memory import spare_the_collector


def first_stage(connection: Connection, zone: str) -> None:
    consumer, producer = connection.consumer(), connection.producer(linger_ms=1)
    requests, proposals = (connection.topic(zone, name) for name in ("requests", "proposals"))
    previous = dict.fromkeys(partitions_of(connection, zone, "requests"), -1)
    consumer.assign([TopicPartition(requests, partition, 0) for partition in previous])
    gatherer = Gatherer(consumer)
    while True:
        messages, runs = records_among(gatherer.take(WINDOW)), []
        for partition, group in groupby(messages, lambda message: message.partition()):
            run = list(group)
            offsets, values = tuple([m.offset() for m in run]), tuple([m.value() for m in run])
            choices = (("m12345",),) * len(codec(Request).decode_usual(values))
            runs.append(Proposals("a", partition, previous[partition], 0, offsets, values, choices))
            previous[partition] = offsets[-1]
        for value in codec(Proposals).encode_all(runs):
            producer.produce(proposals, value)
        producer.poll(0)


def last_stage(connection: Connection, zone: str) -> None:
    committer, sequence = Committer(connection, zone), 0
    stateless = SimpleNamespace(name=zone, positions={}, position=lambda *_: -1, zone=Zone())
    inputs = Inputs(connection, stateless, Counter())
    committer.fence()
    inputs.start()
    while True:
        arrivals = inputs.take(0.1)
        if not arrivals.contents:
            continue
        batch, now = Batch(sequence), time.time()
        requests = inputs.checked(arrivals.contents, arrivals.values)
        for request, (machine_id,) in zip(requests, arrivals.choices, strict=True):
            tenant, request_id, creates = request.tenant, request.request_id, request.op == "create"
            cause, ends = (
                ("placed", (machine_id, "")) if creates else ("released", ("", machine_id))
            )
            verdict = Verdict(tenant, request_id, request.op, cause, request)
            change = VmChange(cause, tenant, request.vms[0], *ends, request_id, 0, sequence, now)
            batch.events += (verdict, change)
            batch.decisions[key_of(tenant, request_id)] = decision_of(
                verdict, [change], sequence, now, zone, 0
            )
            sequence += 2
        committer.begin()
        committer.write_outputs(batch, now, ())
        committer.write_ledger(
            batch, now, tuple(Position(*at, n) for at, n in arrivals.moved.items())
        )
        committer.commit()


if __name__ == "__main__":
    role, bootstrap, prefix, zone = sys.argv[1:]
    spare_the_collector()
    {"agent": first_stage, "reconciler": last_stage}[role](Connection(bootstrap, prefix), zone)
