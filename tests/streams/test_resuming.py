"""A subscription to `placements` that is resumed late."""

import json
import time

import pytest

from schemas.codec import codec
from schemas.outputs import Placement
from streams.kafka.reading import Gap

pytestmark = pytest.mark.kafka


def test_a_position_whose_deletions_may_have_expired_is_refused(idle):
    def place(days_ago, *names):
        for name in names:
            value = codec(Placement).encode(Placement("t", name, "m", "", "placed", 1))
            stamp = int((time.time() - days_ago * 86400) * 1000)
            idle.produce("placements", value, key=f"t/{name}", timestamp=stamp)

    def resumed(position):
        with idle.client.placements(after=position) as events:
            return [event.vm_id for event in events.catch_up()]

    with idle.client.placements() as events:
        long_ago = events.position
    place(8, "a", "b", "c")
    with idle.client.placements() as events:
        caught_up = events.position
    with idle.client.placements(from_start=True) as events:
        next(events)
        halfway = events.position
    assert resumed(caught_up) == []
    place(1, "d")

    assert resumed(caught_up) == ["d"]
    assert resumed(halfway) == ["b", "c", "d"]
    left_halfway = {
        k: v - 8 * 86400 if isinstance(v, int) else v for k, v in json.loads(halfway).items()
    }
    for position in (long_ago, json.dumps(left_halfway)):
        with pytest.raises(Gap, match="may have dropped deletions"):
            resumed(position)
