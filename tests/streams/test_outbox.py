"""Inputs leave in batches of what has arrived."""

from concurrent.futures import Future
from queue import Queue

import pytest

from streams.client.outbox import Outbox


class SlowBroker:
    """Stands for an exchange. A flush ends only when the test says so."""

    def __init__(self):
        self.unflushed, self.batches, self.stored = [], Queue(), Queue()

    def produce(self, zone, record, value):
        if not value:
            raise BufferError("the queue is full")
        self.unflushed.append(value)

    def flush(self, timeout):
        batch, self.unflushed = self.unflushed, []
        self.batches.put(batch)
        self.stored.get()


def test_a_lone_input_is_flushed_and_those_that_arrive_meanwhile_share_a_batch():
    outbox, refused = Outbox(broker := SlowBroker()), Future()
    outbox.put("z", None, b"1", Future())
    assert broker.batches.get() == [b"1"]
    for value in (b"2", b"", b"3"):
        outbox.put("z", None, value, Future() if value else refused)
    broker.stored.put(None)
    assert broker.batches.get() == [b"2", b"3"]
    with pytest.raises(BufferError):
        refused.result()
    outbox.put("z", None, b"4", Future())
    for _ in range(2):
        broker.stored.put(None)
    outbox.close()
    assert (broker.unflushed or broker.batches.get()) == [b"4"]
