"""What was timed while the zone's clock was ahead does not last for that much longer."""

from tests.allocator.bench import Bench, vm

NOW, AHEAD = 1000.0, 1000.0 + 365 * 86400


def ahead(**settings):
    bench = Bench(A=4)
    bench.settings(**settings)
    bench.at(AHEAD)
    return bench


def test_a_wait_begins_anew():
    bench = ahead()
    bench.create(vm("x", 8), wait_seconds=60, request_id="r")
    bench.at(NOW)
    bench.at(NOW + 60)
    assert bench.decisions["t/r"].outcome == "rejected"


def test_a_victim_is_ordered_to_stop_again_and_its_host_gets_the_usual_time():
    bench = ahead(confirm_release=True, notice_seconds=30, stop_timeout_seconds=100)
    bench.create(vm("spot", 4), priority=-1)
    bench.create(vm("x", 4), request_id="r")
    bench.at(NOW)
    assert bench.orders == [("A", "spot")] * 2
    assert [copy.stop_at for copy in bench.zone.remnants.on("A")] == [NOW + 30]
    bench.at(NOW + 130)
    assert bench.decisions["t/r"].code == "stop_unconfirmed"


def test_a_machine_is_avoided_and_a_vm_paused_for_the_usual_time():
    bench = ahead(failures_to_avoid=1, start_attempts=1, avoid_seconds=50)
    bench.create(vm("x"))
    bench.about("start_failed", "x", "A")
    bench.at(NOW)
    assert (bench.zone.statuses["A"].avoided_until, bench.where()) == (NOW + 50, {})
    bench.at(NOW + 50)
    assert bench.where() == {"x": "A"}


def test_a_stranded_vm_is_given_up_after_the_usual_wait():
    bench = ahead(failover_wait_seconds=50)
    bench.create(vm("x"))
    bench.inventory("fenced", "A")
    bench.at(NOW)
    bench.at(NOW + 50)
    assert bench.causes("x") == ["placed", "stranded", "lost"]
