"""The audit against the real allocator: silent on its work, and loud once it is sabotaged."""

from typing import get_args

import pytest

from allocator.headroom.guard import Headroom
from allocator.model import fleet, remnants
from allocator.model.quotas import Quotas
from allocator.operations import moves
from allocator.operations.mass_fence import MassFence
from allocator.placing.limiter import Limiter
from allocator.placing.placer import Placer
from allocator.placing.refusals import Refusals
from allocator.recorder import Recorder
from allocator.refusal import Refusal
from allocator.reserving.earmarking import Earmarking
from allocator.table.layout import KEEPS_APART
from schemas.ledger import Cause, VmChange
from tests.audit.histories import history
from tests.audit.script import violation_in

PROMISING = {"promises": 120, "changes": 6, "machines": 8}


def test_mixed_histories_are_clean():
    causes = set()
    for seed in range(12):
        records, _ = history(seed, changes=20 * (seed % 2))
        assert violation_in(records) is None, f"seed {seed}"
        causes |= {e.cause for record in records for e in record.events if type(e) is VmChange}
    assert causes >= set(get_args(Cause))


def test_histories_with_reservations_and_headroom_are_clean():
    seen = set()
    for seed in range(8):
        records, _ = history(seed, **PROMISING)
        assert violation_in(records) is None, f"seed {seed}"
        for event in (event for record in records for event in record.events):
            seen.update(getattr(event, name, "") for name in ("op", "code", "state"))
    assert seen >= {"reclaim", "expire", "at_risk", "ended", "cancelled", "failover_headroom"}


@pytest.mark.parametrize(
    ("owner", "method", "result", "check"),
    [(Headroom, "allows", True, "headroom"), (Earmarking, "refit", [], "earmarks")],
)
def test_an_allocator_that_keeps_no_promise_is_caught(monkeypatch, owner, method, result, check):
    monkeypatch.setattr(owner, method, lambda *_: result)
    assert first_violation(**PROMISING).check == check


GROUP_RULES = {"apart", "together", "domains", "spread", "pinned"}
NO_ROOM = Refusal("enough_resources", "no room")
VAST = dict.fromkeys(("cpu", "memory", "disk"), 1 << 44)


@pytest.mark.parametrize(
    ("stand_ins", "checks"),
    [
        ([(fleet, "usable_amounts", VAST)], {"capacity"}),
        ([(Quotas, "refusal", None)], {"quota"}),
        ([(Limiter, "hard", [])], GROUP_RULES),
        ([(Placer, "place", None), (Refusals, "of", NO_ROOM)], {"rejection"}),
        ([(Recorder, "answer_to", None)], {"one_answer"}),
        ([(MassFence, "count", None)], {"failover"}),
        ([(moves, "limit_in_the_way", "")], {"move_limit"}),
    ],
)
def test_an_allocator_with_a_part_switched_off_is_caught(monkeypatch, stand_ins, checks):
    for owner, method, result in stand_ins:
        monkeypatch.setattr(owner, method, lambda *_, result=result, **__: result)
    assert first_violation().check in checks


def test_an_allocator_that_holds_no_room_for_copies_left_behind_is_caught(monkeypatch):
    monkeypatch.setattr(remnants, "_EFFECTS", {"source": KEEPS_APART, "stopping": 0, "away": 0})
    assert first_violation().check == "capacity"


def first_violation(**options):
    violations = (violation_in(history(seed, commits=40, **options)[0]) for seed in range(40))
    return next(filter(None, violations))
