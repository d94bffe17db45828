import csv
import json
from types import SimpleNamespace

import pytest

from allocator.model.summary import summary_of
from berth import Reservation, Vm, size
from berth.client.conversations import in_region
from tests.cli.support import berth, files, rows
from tests.regions.support import Region, request

MACHINES = "machine_id,cpu,memory_gib\nm1,8,32\nm2,8,32\n"
VMS = (
    "vm_id,tenant,cpu,memory_gib,start,end,reservation\n"
    "other,u,8,8,20,,\nlate,u,8,8,30,,\nearly,t,,,40,,r\na,t,,,100,150,r\nb,t,4,4,100,,r\n"
)
HEADER = "reservation_id,tenant,cpu,memory_gib,count,time,start,end\n"
RESERVATIONS = HEADER + "r,t,4,4,2,10,100,200\nbig,u,4,4,5,15,,300\n"


@pytest.fixture
def inputs(tmp_path):
    return files(tmp_path, machines=MACHINES, vms=VMS, reservations=RESERVATIONS)


def outcomes(out):
    with (out / "reservation_outcomes.csv").open() as file:
        return {row["reservation_id"]: row for row in csv.DictReader(file)}


def test_a_simulation_keeps_reserved_room_and_says_what_became_of_each(inputs, tmp_path):
    assert "1 confirmed, 1 rejected" in berth("simulate", *inputs, "--out", tmp_path)
    assert [row[:3] for row in rows(tmp_path)] == [
        ("20", "other", "placed"),
        ("30", "late", "rejected"),
        ("40", "early", "rejected"),
        ("100", "a", "placed"),
        ("100", "b", "placed"),
        ("150", "a", "released"),
    ]
    kept, refused = outcomes(tmp_path).values()
    assert (kept["outcome"], kept["most_drawn"], kept["seconds_at_risk"]) == ("confirmed", "2", "0")
    assert (refused["outcome"], refused["could_promise"]) == ("rejected", "2")
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["draws_placed"], summary["draws_rejected"]) == (2, 1)
    assert (tmp_path / "reservations.csv").read_text() == RESERVATIONS


def test_the_time_at_risk_is_added_up(inputs, tmp_path):
    changes = "time,machine_id,change\n50,m1,cordon\n50,m2,cordon\n80,m1,enable\n80,m2,enable\n"
    berth("simulate", *inputs, *files(tmp_path, changes=changes), "--out", tmp_path)
    found = outcomes(tmp_path)["r"]
    assert (found["most_missing"], found["seconds_at_risk"], found["draws_placed"]) == (
        "2",
        "30",
        "2",
    )


def test_the_other_commands_play_the_file_or_say_why_not(inputs, tmp_path):
    assert berth("explain", "a", *inputs).startswith("placed")
    page = "--out", tmp_path / "page.html"
    (result,) = json.loads(berth("compare", *inputs, "--policy", "pack", *page, "--json"))
    assert (result["placed"], result["rejected"]) == (3, 2)
    for given in (inputs, inputs[:2]):
        assert "plays no clock" in berth("run", *given, "--out", tmp_path, exits=2)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("r,t,4,4,,0,5,9", "line 2: count has no value"),
        ("r,t,4,4,10001,0,5,9", "line 2: count must be from 1 to 10000"),
        ("r,t,4,4,1,9,5,9", "line 2: end 9 must be after the start and the time"),
        ("r,t,,,1,0,5,9", "line 2: cpu has no value"),
        ("r,t,4,4,1,0,5,9\nr,t,4,4,1,10,15,19", "line 3: reservation_id 'r' is also on line 2"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, cause):
    given = files(tmp_path, machines=MACHINES, vms=VMS, reservations=HEADER + row)
    assert cause in berth("simulate", *given, "--out", tmp_path, exits=2)


@pytest.mark.parametrize("home", ["a", "b"])
def test_in_a_region_a_draw_is_answered_by_the_zone_that_has_the_reservation(home):
    region = Region(a=[8], b=[16])
    region.deliver(home, request("reserve", reservation=Reservation("r", 1, None, 5000, size(1))))
    link = SimpleNamespace(summaries=lambda: [summary_of(z.zone) for z in region.zones.values()])

    def draw(vm_id):
        steps, answers = in_region(link, request("create", Vm(vm_id, reservation="r"))), None
        try:
            while True:
                answers = [region.deliver(*each) for each in steps.send(answers).records]
        except StopIteration as end:
            return end.value[0]

    answers = draw("first"), draw("second")
    assert [(each.zone, each.code) for each in answers] == [
        (home, ""),
        (home, "reservation_in_use"),
    ]
