"""The way of one regional request.

Zones know nothing of each other, so the sender asks each what it has, and works out where the
request may go. One zone keeps the first order that is proposed for the request id. Every sender
then follows that order and goes on only after a rejection, which is final. A retry, or a second
sender at the same moment, gets the same answers and stops at the same zone.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from allocator.refusal import FAULT, Refusal
from allocator.routing import zone_choice
from allocator.routing.census import Census
from allocator.routing.messenger import Journey, Messenger, RouteRefused, Steps, route_id
from allocator.routing.turns import Turns
from schemas.digests import REUSED
from schemas.inputs import Request
from schemas.outputs import Decision, ZoneSummary

# Another zone would say the same, or the VM would then exist twice.
_FINAL_CODES = ("invalid", "vm_exists", "vm_stopping", "group_conflict", REUSED, FAULT)
# A refusal is final too, so it is kept in place of an order: this mark, which no zone can be
# called, the code, and the reason in pieces that are short enough for a name.
_REFUSED, _PIECE, _LONGEST_REASON = "!", 60, 3000
_OVERTAKEN = (
    "another request for these VM ids or groups went ahead while this one was interrupted; "
    "it has placed nothing, so send it again with a new id"
)

Order = tuple[str, ...]


def route(request: Request, zones: Sequence[ZoneSummary], sender: str | None) -> Journey:
    """`sender` must differ for each call. Raises InvalidInput if no one zone could keep the rules.

    None is for the creates of a trace, which repeats no id and sends a group's one after another.
    """
    zone_choice.check_fits_one_zone(request, len(zones))
    trip = _Trip(request, zones, sender or "")
    try:
        if sender is None:
            return (yield from trip.create_alone())
        return (yield from trip.create() if request.op == "create" else trip.change())
    except RouteRefused as refused:
        cause = refused.decision
        reused = f"the id {request.request_id!r} belongs to a request with other content"
        reason = f"{reused}; give this one a new id" if cause.code == REUSED else cause.reason
        return _rejection(request, cause, cause.code, reason)


class _Trip:
    def __init__(self, request: Request, zones: Sequence[ZoneSummary], sender: str) -> None:
        self._request, self._zones = request, zones
        self._messenger = Messenger(request, [zone.zone for zone in zones], sender)

    def create(self) -> Journey:
        messenger, request, turns = self._messenger, self._request, Turns(self._messenger)
        allowed = self._order((yield from messenger.survey()))
        if allowed[0] != _REFUSED and (yield from turns.take()):
            allowed = self._order((yield from messenger.survey()))
        agreed = yield from self._agree(allowed)
        if agreed.zones[0] == _REFUSED:
            decision = self._refusal_in(agreed)
        else:
            for zone in agreed.zones:
                if turns.have_lapsed:
                    return (yield from self.create())
                if allowed[0] == _REFUSED or zone not in allowed:
                    # The order is an earlier try's, so only an answer that it already has holds.
                    yield from messenger.bar(request.request_id, [zone])
                if _is_final(decision := (yield from self._try(zone, agreed.zones))):
                    break
            if decision.code == REUSED and (yield from messenger.bar(request.request_id, [zone])):
                decision = _rejection(request, agreed, "overtaken", _OVERTAKEN)
        if decision.code != FAULT:  # after which it may be sent again
            yield from turns.end()
        return decision

    def create_alone(self) -> Journey:
        request, censuses = self._request, dict.fromkeys(self._messenger.zones, Census())
        if any(vm.groups for vm in request.vms):
            censuses = yield from self._messenger.survey()
        order = self._order(censuses)
        if order[0] == _REFUSED:
            return self._refusal_in(Decision(request.tenant, "", "", "", zones=order))
        for zone in order:
            if _is_final(decision := (yield from self._try(zone, order))):
                break
        return decision

    def change(self) -> Journey:
        agreed = yield from self._agree(self._order((yield from self._messenger.survey())))
        if agreed.zones[0] == _REFUSED:
            return self._refusal_in(agreed)
        decisions = yield [(zone, self._request) for zone in agreed.zones]
        return max(decisions, key=lambda decision: (bool(decision.vms), bool(decision.code)))

    def _order(self, censuses: zone_choice.Censuses) -> Order:
        request = self._request
        try:
            if request.op == "create":
                return tuple(zone_choice.for_create(request, self._zones, censuses))
            if request.op == "cancel":
                return tuple(zone_choice.for_cancel(request, censuses))
            return tuple(zone_choice.for_delete_or_resize(request, censuses))
        except Refusal as refusal:
            reason = refusal.reason[:_LONGEST_REASON]
            pieces = (reason[at : at + _PIECE] for at in range(0, len(reason), _PIECE))
            return (_REFUSED, refusal.code, *pieces)

    def _agree(self, order: Order) -> Steps[Decision]:
        """The note holds the request's content, so that an id with other content is refused."""
        note_id = route_id(self._request.request_id)
        note = replace(self._request, op="route", request_id=note_id, zones=order)
        return (yield from self._messenger.keep([note]))[0]

    def _try(self, zone: str, order: Order) -> Journey:
        """Only the last zone may keep it waiting."""
        request = self._request if zone == order[-1] else replace(self._request, wait_seconds=None)
        return (yield from self._messenger.send([(zone, request)]))[0]

    def _refusal_in(self, agreed: Decision) -> Decision:
        _, code, *pieces = agreed.zones
        return _rejection(self._request, agreed, code, "".join(pieces))


def _is_final(decision: Decision) -> bool:
    return decision.outcome != "rejected" or decision.code in _FINAL_CODES


def _rejection(request: Request, at: Decision, code: str, reason: str) -> Decision:
    """It is the region's, and names no zone."""
    about = request.tenant, request.request_id, request.op
    return Decision(*about, "rejected", code, reason, time=at.time)
