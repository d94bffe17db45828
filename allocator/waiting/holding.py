"""Gives holds to the waiters at the head of the queue. Those behind get theirs as they move up."""

import math

from allocator.model.waitlist import Waiter
from allocator.placing.claims import claims_of
from allocator.placing.holds import choose_holds
from allocator.placing.placer import Placer
from allocator.recorder import Recorder
from allocator.waiting.blocked import Blocked
from schemas.ledger import Hold
from schemas.validation import MAX_VMS

MOST_HOLDERS = 256
_ROUNDS = 4
# Once so many in a row get nothing, the zone has little left to hold.
_PATIENCE = 4


class Holding:
    def __init__(self, recorder: Recorder, placer: Placer) -> None:
        self._recorder, self._zone, self._placer = recorder, recorder.zone, placer
        self._chosen_until: dict[Waiter, float] = {}
        """For each that has had its turn, when it gets the next."""
        self._due = -math.inf
        self._last_place: tuple[int, int] | None = None
        """That of the last of the head, if there are more behind it."""

    def reconsider(self, waiter: Waiter) -> None:
        self._chosen_until.pop(waiter, None)
        if self._last_place is None or waiter.place <= self._last_place:
            self._due = -math.inf

    def reconsider_all(self, even_holders: bool = False) -> None:
        kept = () if even_holders else self._chosen_until.items()
        self._chosen_until, self._due = {w: until for w, until in kept if w.holds}, -math.inf

    def tend(self, blocked: Blocked) -> None:
        now, refused = self._zone.now, 0
        if now < self._due:
            return
        head, self._due = blocked.first_with_a_chance(MOST_HOLDERS), math.inf
        self._last_place = head[-1].place if len(head) == MOST_HOLDERS else None
        for waiter in head:
            if (until := self._chosen_until.get(waiter, now)) <= now:
                rounds, until = self._rounds_of(waiter)
                if (
                    waiter.until is None
                    and not waiter.booking
                    and (refused < _PATIENCE or waiter.holds)
                ):
                    self._recorder.hold(waiter, self._choose(waiter, rounds))
                    refused = 0 if waiter.holds else refused + 1
                self._chosen_until[waiter] = until
            if until < self._due:
                self._due = until

    def _rounds_of(self, waiter: Waiter) -> tuple[int, float]:
        """A VM that never ends may block a held machine, so each quarter of the wait adds one."""
        vms, quarter = waiter.request.vms, (waiter.request.wait_seconds or 0) / _ROUNDS
        if waiter.stranded or not quarter:
            return 1, math.inf
        rounds = min(1 + int((self._zone.now - waiter.since) / quarter), _ROUNDS)
        is_large = len(vms) > MAX_VMS // _ROUNDS or any(vm.groups for vm in vms)
        until, rounds = (
            waiter.since + rounds * quarter,
            min(rounds, len(waiter.holds) // len(vms) + 1),
        )
        return 1 if is_large else rounds, until if until > self._zone.now else math.inf

    def _choose(self, waiter: Waiter, rounds: int) -> tuple[Hold, ...]:
        try:
            claims = claims_of(self._zone, waiter.request)
            choices = (choose_holds(self._placer, waiter, claims * n) for n in range(rounds, 0, -1))
            return next(filter(None, choices), ())
        except Exception as error:
            self._recorder.refusal_for(error)  # which its next try will meet too
            return ()
