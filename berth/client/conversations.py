"""The steps in which records reach a zone or a region. Each client does the waiting in its way."""

import uuid
from collections.abc import Generator, Sequence

from allocator.routing import route
from berth.client.link import Link, Send
from schemas.inputs import Input, Request
from schemas.outputs import Decision
from streams.client.exchange import encoded

Conversation = Generator[Send, list[Decision], list[Decision]]
"""Yields what to send, is sent the answers, and returns those that the caller wants."""

_RECORDS_AT_A_TIME = 4096
_NOT_HERE = "unknown_reservation"


def in_zone(link: Link, records: Sequence[Input]) -> Conversation:
    decisions: list[Decision] = []
    for record in records[_RECORDS_AT_A_TIME:]:
        encoded(record)  # a bad record late in the list stops all, as an early one does
    for first in range(0, len(records), _RECORDS_AT_A_TIME):
        batch = records[first : first + _RECORDS_AT_A_TIME]
        decisions += yield Send([(link.zone(), record) for record in batch])
    return decisions


def in_region(link: Link, request: Request) -> Conversation:
    encoded(request)
    journey = route(request, link.summaries(), uuid.uuid4().hex)
    tries: list[Decision] = []
    try:
        sends = next(journey)
        while True:
            answers = yield Send(sends, request.request_id)
            tries += (each for each in answers if each.op == "create")
            sends = journey.send(answers)
    except StopIteration as end:
        # A create that draws on a reservation is answered by the zone that has it.
        if end.value.code == _NOT_HERE:
            return [next((each for each in tries if each.code != _NOT_HERE), end.value)]
        return [end.value]
