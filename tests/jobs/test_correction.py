from copy import deepcopy

from schemas.jobs import StageSpec
from tests.jobs.support import actions, load, review, scheduler_of, spec_of, tell, view_of


def test_a_task_queued_behind_another_schedulers_is_duplicated_elsewhere():
    view = view_of(load("a"), load("b", wait=3))
    scheduler = scheduler_of(spec_of(StageSpec("s", seconds=10)), view)
    (first,) = scheduler.dispatch(0.0)
    tell(scheduler, first, "queued", 0.1, seconds=60.0)
    (duplicate,) = review(scheduler, 1.0)
    assert (first.server, duplicate.server) == ("a", "b")
    assert actions(tell(scheduler, duplicate, "started", 3.0)) == [("cancel", "a")]


def test_no_duplicate_unless_clearly_better():
    view = view_of(load("a"), load("b", wait=55))
    scheduler = scheduler_of(spec_of(StageSpec("s", seconds=10)), view)
    (first,) = scheduler.dispatch(0.0)
    tell(scheduler, first, "queued", 0.1, seconds=60.0)
    assert review(scheduler, 1.0) == []


def started_pair():
    view = view_of(load("a"), load("b"))
    stages = StageSpec("s", 2, seconds=10), StageSpec("next", after=("s",))
    scheduler = scheduler_of(spec_of(*stages), view)
    orders = scheduler.dispatch(0.0)
    for order in orders:
        tell(scheduler, order, "started", 0.0)
    return scheduler, *orders


def test_the_first_copy_of_a_straggler_to_finish_counts_once():
    scheduler, quick, slow = started_pair()
    tell(scheduler, quick, "finished", 10.0, 10.0)
    assert review(scheduler, 15.0) == []
    (duplicate,) = review(scheduler, 21.0)
    assert duplicate.server != slow.server
    assert tell(scheduler, duplicate, "started", 21.0) + review(scheduler, 50.0) == []

    cancel, child = tell(scheduler, duplicate, "finished", 51.0, 30.0)
    assert (cancel.action, cancel.server, child.run.stage) == ("cancel", slow.server, "next")
    assert tell(scheduler, slow, "finished", 51.0, 51.0) == []
    assert tell(scheduler, duplicate, "finished", 51.0, 30.0) == []
    assert (scheduler.status.tasks_finished, scheduler.status.duplicates) == (2, 1)


def test_a_wrong_estimate_alone_starts_no_duplicates():
    scheduler, *_ = started_pair()
    assert review(scheduler, 1000.0) == []


def test_a_failing_task_moves_on_and_then_fails_the_job():
    view = view_of(load("a"), load("b"))
    scheduler = scheduler_of(spec_of(StageSpec("bad"), StageSpec("fine", seconds=0.5)), view)
    order, other = scheduler.dispatch(0.0)
    servers = []
    for now in (1.0, 2.0, 3.0):
        servers.append(order.server)
        (order,) = tell(scheduler, order, "failed", now, exit_status=7, output="no such table")
    assert servers[0] != servers[1]
    assert (order.action, order.task, scheduler.status.state) == ("cancel", other.task, "failed")
    assert scheduler.status.reason == (
        f"task 'bad.0' failed 3 times, last on {servers[2]} with exit status 7: no such table"
    )


def test_evictions_are_not_failures():
    scheduler = scheduler_of(spec_of(StageSpec("s"), max_attempts=1), view_of(load("a")))
    (order,) = scheduler.dispatch(0.0)
    for now in range(5):
        (order,) = tell(scheduler, order, "evicted", float(now))
    assert (order.action, order.copy) == ("run", 5)


def test_tasks_of_a_dead_server_run_elsewhere():
    view = view_of(load("a"), load("b", wait=1))
    scheduler = scheduler_of(spec_of(StageSpec("s")), view)
    scheduler.dispatch(0.0)
    view.mark_dead(0)
    assert actions(review(scheduler, 1.0)) == [("cancel", "a"), ("run", "b")]


def test_a_task_under_which_workers_keep_restarting_fails_the_job():
    view = view_of(load("a"))
    scheduler = scheduler_of(spec_of(StageSpec("s")), view, max_losses=3)
    scheduler.dispatch(0.0)
    for incarnation in (1, 2):
        view.update(load("a", incarnation=incarnation), 0.0)
        assert review(scheduler, 1.0)[-1].run.incarnation == incarnation
    view.update(load("a", incarnation=3), 0.0)
    assert actions(review(scheduler, 1.0)) == [("cancel", "a")]
    assert scheduler.status.reason == "3 servers died under task 's.0'"


def test_a_task_without_room_waits_aside_and_says_so():
    view = view_of(load("a", cores=2))
    stages = StageSpec("big", cpu_millis=8000, seconds=9), StageSpec("small")
    scheduler = scheduler_of(spec_of(*stages, cores=8), view)
    assert [order.run.stage for order in scheduler.dispatch(0.0)] == ["small"]
    assert "no live server has room for 8 cores" in scheduler.status.reason
    view.update(load("b", cores=8), 0.0)
    assert actions(review(scheduler, 1.0)) == [("run", "b")]
    assert scheduler.status.reason == ""


def test_beyond_its_allocation_a_job_runs_a_limited_share_opportunistically():
    view = view_of(load("a", cores=64))
    scheduler = scheduler_of(spec_of(StageSpec("s", 100, seconds=10), cores=4), view)
    orders = scheduler.dispatch(0.0)
    for order in orders:
        orders += tell(scheduler, order, "started", 0.0)
    assert [order.run.opportunistic for order in orders] == [False] * 4 + [True] * 16

    upgrade, refill = tell(scheduler, orders[0], "finished", 10.0, 10.0)
    assert (upgrade.action, upgrade.task) == ("upgrade", orders[4].task)
    assert refill.run.opportunistic


def test_a_task_larger_than_the_allocation_runs_alone():
    spec = spec_of(StageSpec("s", 2, cpu_millis=4000), cores=1)
    scheduler = scheduler_of(spec, view_of(load("a", cores=8)), opportunistic_factor=0)
    (first,) = scheduler.dispatch(0.0)
    assert actions(tell(scheduler, first, "finished", 1.0, 1.0)) == [("run", "a")]


def test_a_resumed_scheduler_repeats_nothing_and_forgets_nothing():
    view = view_of(load("a"), load("b"))
    spec = spec_of(StageSpec("s", 3, seconds=10), StageSpec("end", after=("s",)), max_attempts=2)
    before = scheduler_of(spec, view)
    done, running, failing = before.dispatch(0.0)
    tell(before, done, "finished", 5.0, 5.0)
    (retry,) = tell(before, failing, "failed", 6.0, exit_status=1)
    saved = before.take_changes()

    after = scheduler_of(spec, view, saved, deepcopy(before.status))
    assert after.placer.compute_seconds(1) == before.placer.compute_seconds(1) < 10
    assert after.dispatch(7.0) + tell(after, running, "finished", 8.0, 8.0) == []
    assert [order.run.stage for order in tell(after, retry, "finished", 9.0, 3.0)] == ["end"]

    unlucky = scheduler_of(spec, view, saved, deepcopy(before.status))
    tell(unlucky, retry, "failed", 9.0, exit_status=1)
    assert unlucky.status.state == "failed"


def test_a_straggler_is_left_alone_while_its_job_has_a_backlog():
    view = view_of(load("a"), load("b"))
    spec = spec_of(StageSpec("s", 12, seconds=10), cores=2)
    scheduler = scheduler_of(spec, view, opportunistic_factor=0)
    slow, order = scheduler.dispatch(0.0)
    tell(scheduler, slow, "started", 0.0)
    for now in range(10, 90, 10):
        (order,) = tell(scheduler, order, "finished", now, 10.0)
        tell(scheduler, order, "started", now)
        review(scheduler, now)
        assert scheduler.status.duplicates == (now == 80)  # Only one wave is then left.
