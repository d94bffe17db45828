"""Clients that a fenced broker has told of no brokers, which librdkafka may never get over."""

from contextlib import ExitStack, closing, suppress

import pytest
from confluent_kafka import KafkaException

from schemas.codec import codec
from schemas.inputs import Request
from schemas.model import Vm
from schemas.outputs import Decision
from streams.client.exchange import Exchange, encoded
from streams.kafka import lifeline, reading, renewal
from streams.kafka.connection import Connection
from streams.kafka.errors import BrokerDown
from streams.kafka.reading import TopicReader
from tests.streams.fencing import FencingRelay
from tests.streams.live import eventually

pytestmark = pytest.mark.kafka


@pytest.fixture
def relay(kafka, monkeypatch):
    monkeypatch.setattr(renewal, "ASK_EVERY_SECONDS", 0.3)
    monkeypatch.setattr(lifeline, "_REPORT_EVERY_MS", 300)
    with FencingRelay(kafka.bootstrap) as relay:
        yield relay


@pytest.fixture
def connection(relay, idle):
    """By default a race decides whether a client goes back to the bootstrap servers. These lose."""
    return Connection(
        relay.bootstrap, idle.connection.prefix, {"metadata.recovery.strategy": "none"}
    )


def cut_off(relay, topic, *clients):
    def is_told_of_no_brokers(client):
        with suppress(KafkaException):
            return not client.list_topics(topic, timeout=1).brokers
        return not renewal.has_broker(client, topic)  # it has asked by itself

    for client in clients:
        assert client.list_topics(topic, timeout=60).brokers
    relay.is_fenced = True
    for client in clients:
        eventually(lambda client=client: is_told_of_no_brokers(client))
        eventually(lambda client=client: not renewal.has_broker(client, topic))
    relay.is_fenced = False


def test_readers_go_on_where_they_were_or_say_that_they_cannot(
    relay, connection, idle, monkeypatch
):
    idle.produce("ledger", b"before")
    with ExitStack() as stack:
        busy, unused, watched = readers = [
            stack.enter_context(TopicReader(connection, "z1", "ledger", is_watched=is_watched))
            for is_watched in (False, False, True)
        ]
        for reader in readers:
            assert [m.value() for m in reader.start_at_first().to_end()] == [b"before"]
        cut_off(relay, busy.topic, connection.admin, *(reader._consumer for reader in readers))
        idle.produce("ledger", b"after")

        assert [m.value() for m in eventually(lambda: busy.poll(0.05))] == [b"after"]
        with pytest.raises(BrokerDown, match="lost all its brokers"):
            eventually(lambda: watched.poll(0.05) and None)
        with monkeypatch.context() as patch, suppress(BrokerDown):
            patch.setattr(reading, "REACH_SECONDS", 0.2)
            unused.bounds()
        assert [m.value() for m in unused.to_end()] == [b"after"]
        eventually(connection.is_answering)


def test_a_client_loses_no_request_and_no_answer(relay, connection, idle):
    def send(*names):
        for name in names:
            request = Request("delete", name, "t", (Vm(name),))
            exchange.send("z1", request, encoded(request))

    def answer(name, reason):
        decision = Decision("t", name, "delete", "rejected", reason=reason)
        idle.produce("decisions", codec(Decision).encode(decision), key=f"t/{name}", partition=0)

    def received():
        return [decision.reason for _, decision in eventually(lambda: exchange.receive(0.05))]

    def stored():
        assert not exchange.receive(0.05)
        return [request.request_id for request in idle.read("requests", Request)]

    with closing(Exchange(connection)) as exchange:
        exchange.listen("z1")
        send("a")
        answer("a", "first")
        assert received() == ["first"]
        eventually(lambda: not exchange._producer.flush(1))
        topic = connection.topic("z1", "requests")
        cut_off(relay, topic, exchange._producer._producer, exchange._consumer)
        send("b", "a", "c")
        answer("a", "second")
        assert received() == ["second"]
        eventually(lambda: len(stored()) >= 4)
        assert stored() == ["a", "b", "a", "c"]
