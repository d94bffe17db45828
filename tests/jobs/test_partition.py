import pytest

from allocator.jobs.settings import Settings
from schemas.jobs import JobRequest, StageSpec, TaskReport
from state import jobs as job_state
from state.jobs import JobStore
from streams.jobs.partition import KEEP_SECONDS, JobPartition
from tests.jobs.support import actions, load, spec_of, view_of

SUBMIT = JobRequest("job", spec_of(StageSpec("s")))


@pytest.fixture
def store(tmp_path):
    store = JobStore(tmp_path / "store", "origin")
    yield store
    store.close()


def step(partition, store, now=0.0):
    orders, changes = partition.step(now)
    store.write(changes, store.offset + len(changes))
    return orders


def test_a_repeated_submission_runs_once_until_the_job_has_expired(store):
    partition = JobPartition(store, view_of(load("a")), Settings())
    partition.request(SUBMIT, 0.0)
    partition.request(SUBMIT, 0.0)
    assert actions(step(partition, store)) == [("run", "a")]
    partition.hear(TaskReport("job", 0, 0, "finished", 1.0), 1.0)
    step(partition, store)
    partition.request(SUBMIT, 2.0)
    partition.review(KEEP_SECONDS / 2)
    assert step(partition, store) == []
    assert ([status.state for status in store.statuses()], store.spec("job")) == (
        ["succeeded"],
        None,
    )

    partition.review(KEEP_SECONDS + 2.0)
    step(partition, store)
    assert store.statuses() + store.tasks("job") == []


def test_a_job_that_comes_before_any_server_waits_and_is_judged_later(store):
    view = view_of()
    partition = JobPartition(store, view, Settings())
    partition.request(SUBMIT, 0.0)
    partition.request(JobRequest("huge", spec_of(StageSpec("s", cpu_millis=99_000))), 0.0)
    partition.review(1.0)
    assert step(partition, store) == []
    assert {status.reason for status in store.statuses()} == {"no live server has room for tasks"}
    view.update(load("a"), 0.0)
    partition.review(2.0)
    assert [order.job for order in step(partition, store)] == ["job"]
    assert {s.job: s.state for s in store.statuses()} == {"huge": "refused", "job": "running"}


@pytest.mark.parametrize(("missed_reports", "copies"), [(False, []), (True, [1])])
def test_tasks_in_flight_run_again_only_if_their_reports_have_expired(
    store, missed_reports, copies
):
    view = view_of(load("a"))
    before = JobPartition(store, view, Settings())
    before.request(SUBMIT, 0.0)
    step(before, store)
    after = JobPartition(store, view, Settings(), missed_reports)
    after.review(1.0)
    assert [order.copy for order in step(after, store)] == copies


@pytest.mark.parametrize("fault", ["none", "other topic", "stale", "damaged"])
def test_a_folder_is_used_again_only_if_it_can_be_trusted(tmp_path, monkeypatch, fault):
    store = JobStore(tmp_path, "origin")
    store.write({job_state.status_key("job"): b"value"}, 7)
    store.close()
    if fault == "stale":
        monkeypatch.setattr(job_state, "MAX_IDLE_SECONDS", 0)
    if fault == "damaged":
        (tmp_path / "rocksdb" / "CURRENT").write_text("rubbish")
    store = JobStore(tmp_path, "other" if fault == "other topic" else "origin")
    assert (store.offset, store.has("job")) == ((7, True) if fault == "none" else (0, False))
    store.close()
