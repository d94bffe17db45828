from allocator.jobs.graph import JobGraph
from allocator.jobs.parents import Parents
from schemas.jobs import StageSpec, TaskFolders, TaskSpec
from tests.jobs.support import load, scheduler_of, spec_of, tell, view_of

RUN = ("true",)


def test_a_tasks_parents_are_those_that_leave_files():
    silent = (TaskSpec(), TaskSpec(command=()), TaskSpec(), TaskSpec())
    spec = spec_of(
        StageSpec("a", count=4, command=RUN, tasks=silent),
        StageSpec("idle", count=2),
        StageSpec("b", count=2, command=RUN),
        StageSpec("c", count=2, command=RUN, after=("a", "idle"), after_each=("b",)),
    )
    parents = Parents(JobGraph(spec))
    assert parents.folders(0) == ()
    assert parents.folders(9) == tuple(
        TaskFolders(*run) for run in [("b", 1, 1), ("a", 0, 1), ("a", 2, 2)]
    )


def test_an_order_names_them():
    spec = spec_of(StageSpec("a", command=RUN), StageSpec("b", command=RUN, after=("a",)))
    scheduler = scheduler_of(spec, view_of(load("m1")))
    (first,) = scheduler.dispatch(0)
    (second,) = tell(scheduler, first, "finished", 1)
    assert second.run.parents == (TaskFolders("a", 0, 1),)
