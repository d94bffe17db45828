"""The baseline pipeline: Berth's topics, codec and transactions, with no placement and no state.

`python -m benchmarks.pass_through ROLE BOOTSTRAP PREFIX ZONE` runs one stage until it is ended.
"""

import sys
import time
from collections import Counter
from itertools import groupby

from confluent_kafka import TopicPartition

from allocator.outputs import decision_of
from allocator.proposer import MOST_WINDOW
from allocator.recorder import Batch
from schemas.bulk.codec import bulk_codec
from schemas.inputs import Request
from schemas.intake import Intake
from schemas.keys import key_of
from schemas.ledger import Verdict, VmChange
from schemas.proposals import Proposal, Proposals
from streams.agent.gathering import Gatherer
from streams.kafka.connection import Connection
from streams.kafka.reading import records_among
from streams.kafka.topics import partitions_of
from streams.reconciler.committer import Committer
from streams.reconciler.inputs import Inputs
from streams.runtime.service import spare_the_collector


def first_stage(connection: Connection, zone: str) -> None:
    consumer, producer = connection.consumer(), connection.producer(linger_ms=1)
    requests, proposals = (connection.topic(zone, name) for name in ("requests", "proposals"))
    previous = dict.fromkeys(partitions_of(connection, zone, "requests"), -1)
    consumer.assign([TopicPartition(requests, partition, 0) for partition in previous])
    check, decode = Intake(Request).checked, bulk_codec(Request).decode_usual
    gatherer = Gatherer(consumer)
    while True:
        messages, runs = records_among(gatherer.take(MOST_WINDOW)), []
        for partition, group in groupby(messages, lambda message: message.partition()):
            run = list(group)
            values = [message.value() for message in run]
            read = zip(run, map(check, decode(values), values), strict=True)
            sent = tuple([Proposal(m.offset(), request, ("m12345",)) for m, request in read])
            runs.append(Proposals("a", partition, previous[partition], 0, sent))
            previous[partition] = sent[-1].offset
        for value in bulk_codec(Proposals).encode_all(runs):
            producer.produce(proposals, value)
        producer.poll(0)


class _Positions(dict):
    """All that `Inputs` needs of a replica."""

    def position(self, source: str, partition: int) -> int:
        return self.get((source, partition), -1)


def last_stage(connection: Connection, zone: str) -> None:
    positions, committer, sequence = _Positions(), Committer(connection, zone), 0
    positions.name = zone
    inputs = Inputs(connection, positions, Counter())
    committer.fence()
    inputs.start()
    while True:
        arrivals = inputs.take(0.1)
        if not arrivals.items:
            continue
        batch, now = Batch(sequence), time.time()
        for request, (machine_id,), _ in arrivals.items:
            tenant, request_id, creates = request.tenant, request.request_id, request.op == "create"
            cause, ends = (
                ("placed", (machine_id, "")) if creates else ("released", ("", machine_id))
            )
            verdict = Verdict(tenant, request_id, request.op, cause, request)
            change = VmChange(cause, tenant, request.vms[0], *ends, request_id, 0, sequence, now)
            batch.events += (verdict, change)
            batch.decisions[key_of(tenant, request_id)] = decision_of(
                verdict, [change], sequence, now, zone
            )
            sequence += 2
        committer.begin()
        committer.write_outputs(batch, now, ())
        committer.write_ledger(batch, now, arrivals.positions())
        committer.commit()
        positions.update(arrivals.moved)


if __name__ == "__main__":
    role, bootstrap, prefix, zone = sys.argv[1:]
    spare_the_collector()
    {"agent": first_stage, "reconciler": last_stage}[role](Connection(bootstrap, prefix), zone)
