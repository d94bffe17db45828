import numpy as np
import pytest

from berth.analysis.forecast.growth import Growth
from berth.analysis.forecast.trend import STEPS, Supply, forecast
from berth.analysis.room import room_in
from schemas.ledger import VmChange
from schemas.model import Needs, VmType
from tests.allocator.bench import Bench, size, vm
from tests.packing.support import berth, berth_json, files

HOUR = 3600
MACHINES = "machine_id,cpu,memory_gib\n" + "".join(f"m{n},48,96\n" for n in range(4))


def arrivals(count, every, lasts=None):
    ends = ("" if lasts is None else n * every + lasts for n in range(count))
    rows = (f"v{n},1,1,{n * every},{end}\n" for n, end in enumerate(ends))
    return "vm_id,cpu,memory_gib,start,end\n" + "".join(rows)


def test_steady_growth_is_carried_forward(tmp_path):
    inputs = files(tmp_path, MACHINES, arrivals(97, HOUR))
    (room,) = berth_json("capacity", *inputs)
    found = room["forecast"]
    assert (found["outlook"], found["expected"]) == ("runs_out", pytest.approx(191 * HOUR))
    assert 180 * HOUR < found["earliest"] <= found["expected"] <= found["latest"] < 200 * HOUR
    assert "in 4.0 days" in berth("capacity", *inputs).stdout
    assert berth_json("capacity", *inputs, "--history", 0)[0]["forecast"] is None


@pytest.mark.parametrize(
    ("vms", "outlook", "words"),
    [
        (arrivals(97, 30), "too_little_history", "it takes an hour of history"),
        (arrivals(20, HOUR), "too_little_history", "30 VMs that come or go"),
        (arrivals(97, HOUR, lasts=2 * HOUR), "not_growing", "no clear growth"),
    ],
    ids=["brief", "few", "steady"],
)
def test_no_date_is_made_up(tmp_path, vms, outlook, words):
    inputs = files(tmp_path, MACHINES, vms)
    (room,) = berth_json("capacity", *inputs)
    assert (room["forecast"]["outlook"], room["forecast"]["expected"]) == (outlook, None)
    assert words in berth("capacity", *inputs).stdout


def test_the_range_holds_nine_random_walks_in_ten():
    rng, room, held = np.random.default_rng(1), 100.0, 0
    supply = Supply({"cpu": room}, {"cpu": np.array([room])}, np.array([True]))
    for _ in range(400):
        found = forecast(supply, {"cpu": rng.normal(1, 1.5, STEPS)}, 0.0, STEPS)
        ran_out = np.argmax(rng.normal(1, 1.5, 1000).cumsum() >= room) + 1
        held += found.earliest <= ran_out <= (found.latest or np.inf)
    assert 360 <= held < 400


def test_moves_adoptions_and_draws_are_no_growth_but_a_resize_is():
    def change(cause, name, cpu, machine, before="", reservation=""):
        asked = vm(name, cpu)
        asked.reservation = reservation
        return VmChange(cause, "t", asked, machine, before, "", 0, 0, 0.0)

    growth = Growth([change("placed", "old", 2, "m1")])
    growth.add(0, [change("placed", "first", 64, "m1")])
    growth.add(10, [change("adopted", "found", 16, "m1"), change("moved", "old", 2, "m2", "m1")])
    growth.add(10, [change("placed", "drawn", 8, "m1", reservation="r")])
    growth.add(60, [change("resized", "old", 3, "m2", "m2")])
    growth.add(90, [change("changed", "drawn", 8, "m1", "m1")])
    assert growth.by_step({"m1", "m2"}, 100, 4)[0]["cpu"].tolist() == [0, 0, 1000, 8000]
    assert growth.by_step({"m2"}, 100, 4)[0]["cpu"].tolist() == [0, 0, 1000, 0]


def test_a_type_is_forecast_by_the_machines_that_suit_it():
    bench, growth = Bench(), Growth()
    bench.machine("busy", 64, labels=("a",))
    bench.machine("quiet", 64, labels=("b",))
    for hour in range(40):
        bench.at(hour * HOUR)
        bench.create(vm(f"v{hour}", requires=("a",)))
        growth.add(hour * HOUR, bench.batch.events)
    types = [VmType(label, size(1, 1), Needs(requires=(label,))) for label in "ab"]
    outlooks = [room.forecast.outlook for room in room_in("z", bench.zone, types, "t", growth)]
    assert outlooks == ["runs_out", "too_little_history"]
