"""The things that a sender can ask of zones with a `route`, which changes no VM."""

import hashlib
from collections.abc import Generator, Iterable, Sequence
from itertools import count
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from allocator.routing.census import Census
from schemas.inputs import Request
from schemas.outputs import Decision

Result = TypeVar("Result")
Sends = list[tuple[str, Request]]
Steps = Generator[Sends, list[Decision], Result]
"""Yields what to send to which zones, and is sent the answers in the same order."""
Journey = Steps[Decision]


class RouteRefused(Exception):
    def __init__(self, decision: Decision) -> None:
        self.decision = decision


def route_id(*parts: object) -> str:
    return "route:" + hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class Messenger:
    def __init__(self, request: Request, zones: Sequence[str], sender: str) -> None:
        self.request, self.zones = request, zones
        self.now = 0.0
        """The latest time that a zone has told."""
        # A question needs an id that is new, or it would get an old answer.
        self._new_ids = (route_id(request.request_id, sender, n) for n in count())

    def send(self, sends: Sends) -> Steps[list[Decision]]:
        decisions = yield sends
        self.now = max(self.now, *(decision.time for decision in decisions))
        return decisions

    def survey(self) -> Steps[dict[str, Census]]:
        question = replace(self.request, op="route", request_id=next(self._new_ids), zones=())
        answers = yield from self._insist([(zone, question) for zone in self.zones])
        return dict(zip(self.zones, map(_census_in, answers), strict=True))

    def keep(self, notes: Iterable[Request]) -> Steps[list[Decision]]:
        """The `zones` of each answer are the first that anyone has sent under the note's id."""
        return self._insist([(self._keeper_of(note.request_id), note) for note in notes])

    def note(self, note_id: str, *names: str) -> Request:
        return Request("route", note_id, self.request.tenant, zones=names)

    def are_kept(self, note_ids: Iterable[str]) -> Steps[list[bool]]:
        tenant = self.request.tenant
        answers = yield from self._insist(
            [
                (self._keeper_of(name), Request("route", next(self._new_ids), tenant, cancels=name))
                for name in note_ids
            ]
        )
        return [bool(_census_in(answer).outcome) for answer in answers]

    def bar(self, request_id: str, zones: Sequence[str]) -> Steps[bool]:
        """Takes the id where it is free, so that the request can no longer be carried out there.

        True if it is barred in all of them, and false if it came first in any.
        """
        answers = yield from self.send([(zone, self.note(request_id)) for zone in zones])
        return not any(answer.code for answer in answers)

    def _insist(self, sends: Sends) -> Steps[list[Decision]]:
        answers = yield from self.send(sends)
        for answer in answers:
            if answer.code:
                raise RouteRefused(answer)
        return answers

    def _keeper_of(self, note_id: str) -> str:
        """Adding or removing one zone changes the choice for as few ids as can be."""
        return max(self.zones, key=lambda zone: route_id(zone, self.request.tenant, note_id))


def _census_in(answer: Decision) -> Census:
    return msgspec.json.decode(answer.reason, type=Census)
