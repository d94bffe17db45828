"""Lets only one create at a time act on a VM id or a group, in all the zones of a region.

Each id and group has a numbered series of turns. A turn is a note, which belongs to the first
request that writes it. The next may be written only when that request is over: it has said so, or
it was silent for too long and has been barred from every zone. So a sender that dies stops nobody,
and one that was only slow does no harm.

Zones forget notes in time, which would leave holes in a series, so each hour begins a new one.
"""

from collections.abc import Sequence

from allocator.routing.messenger import Messenger, Steps, route_id
from allocator.routing.zone_choice import groups_across_zones

PERIOD_SECONDS = 3600
# For this long into a period, a sender takes its turn in the last one too.
OVERLAP_SECONDS = 120
PATIENCE_SECONDS = 10
_GROUPS_ONE_BY_ONE = 16


class Turns:
    def __init__(self, messenger: Messenger) -> None:
        self._messenger, self._request = messenger, messenger.request
        self._safe_until: float | None = None

    @property
    def have_lapsed(self) -> bool:
        """Whether a sender that starts soon might not see them."""
        return self._safe_until is not None and self._messenger.now > self._safe_until

    def take(self) -> Steps[bool]:
        """True if any other request had a turn before. Call it once a zone has told the time."""
        now, had_rivals = self._messenger.now, False
        groups = [f"group {name}" for name in sorted(groups_across_zones(self._request))]
        ids = [f"vm {vm.vm_id}" for vm in self._request.vms]
        # Taken in one order by all, so that two senders do not wait for each other.
        batches = [[group] for group in groups[:_GROUPS_ONE_BY_ONE]]
        batches.append(groups[_GROUPS_ONE_BY_ONE:] + ids)
        for period in sorted({int(t // PERIOD_SECONDS) for t in (now - OVERLAP_SECONDS, now)}):
            for batch in batches:
                had_rivals |= yield from self._take_all([f"{period} {name}" for name in batch])
        self._safe_until = (period + 1) * PERIOD_SECONDS + OVERLAP_SECONDS / 2
        return had_rivals

    def end(self) -> Steps[None]:
        if self._safe_until is not None:
            yield from self._declare_over(self._request.request_id)

    def _take_all(self, series: Sequence[str]) -> Steps[bool]:
        messenger, own_id = self._messenger, self._request.request_id
        numbers, had_rivals = dict.fromkeys(series, 0), False
        while True:
            turns = (messenger.note(route_id(*turn), own_id) for turn in numbers.items())
            holders = [answer.zones[0] for answer in (yield from messenger.keep(turns))]
            lost = {name: by for name, by in zip(numbers, holders, strict=True) if by != own_id}
            if not lost:
                return had_rivals
            numbers, had_rivals = {name: numbers[name] for name in lost}, True
            if (latest := (yield from self._latest(numbers))) != numbers:
                numbers = latest
                continue
            for rival in dict.fromkeys(lost.values()):
                yield from self._outlast(rival)
            numbers = {name: number + 1 for name, number in numbers.items()}

    def _latest(self, taken: dict[str, int]) -> Steps[dict[str, int]]:
        """The last turn that is taken in each series, found in strides that double and halve."""
        latest, strides = dict(taken), dict.fromkeys(taken, 1)
        while strides := {name: stride for name, stride in strides.items() if stride}:
            ahead = (route_id(name, latest[name] + stride) for name, stride in strides.items())
            found = yield from self._messenger.are_kept(ahead)
            for (name, stride), is_taken in zip(list(strides.items()), found, strict=True):
                latest[name] += stride * is_taken
                strides[name] = stride * 2 if is_taken else stride // 2
        return latest

    def _outlast(self, rival: str) -> Steps[None]:
        messenger = self._messenger
        deadline = messenger.now + PATIENCE_SECONDS
        while not all((yield from messenger.are_kept([route_id("over", rival)]))):
            if messenger.now > deadline:
                yield from messenger.bar(rival, messenger.zones)
                yield from self._declare_over(rival)

    def _declare_over(self, request_id: str) -> Steps[None]:
        yield from self._messenger.keep([self._messenger.note(route_id("over", request_id))])
