from hypothesis import given, settings
from hypothesis import strategies as st

from allocator.jobs.server import ServerQueue
from allocator.jobs.waits import expected_wait
from schemas.jobs import TaskOrder, TaskRun


class Server:
    """A queue of 4 CPU and 8 memory, with a runner that only takes notes."""

    def __init__(self, suspend=False):
        self.queue = ServerQueue("s", "r", 4, 8, self, suspend=suspend)
        self.running, self.suspended, self.reports = {}, {}, []

    def start(self, entry, displaces):
        assert entry.key[1] not in self.running
        self.running[entry.key[1]] = entry

    def stop(self, entry):
        del (self.suspended if entry.suspended else self.running)[entry.key[1]]

    def suspend(self, entry):
        self.suspended[entry.key[1]] = self.running.pop(entry.key[1])

    def resume(self, entry):
        self.running[entry.key[1]] = self.suspended.pop(entry.key[1])

    def report(self, report):
        self.reports.append(report)

    def run(self, task, cpu, memory=0, opportunistic=False, now=0.0, incarnation=0):
        run = TaskRun(incarnation, "stage", task, 99, cpu, memory, 10.0, opportunistic)
        self.queue.obey(TaskOrder("s", "job", task, 0, "run", run), now)

    def order(self, task, action):
        self.queue.obey(TaskOrder("s", "job", task, 0, action), 0.0)

    def finish(self, task, now=0.0, status=0):
        self.queue.exited(self.running.pop(task), now, status)

    def tasks(self, event):
        return [report.task for report in self.reports if report.event == event]


def test_regular_tasks_start_in_order_and_are_told_their_wait():
    server = Server()
    for task, cpu in enumerate((3, 4, 1)):
        server.run(task, cpu)
    assert [(r.task, r.seconds) for r in server.reports if r.event == "queued"] == [
        (1, 10),
        (2, 20),
    ]
    server.finish(0)
    assert list(server.running) == [1]


def test_opportunistic_tasks_add_no_wait_and_the_youngest_is_ended():
    server = Server()
    server.run(0, 2, opportunistic=True)
    server.run(1, 2, opportunistic=True)
    assert expected_wait(server.queue.load(0.0).waits, 4, 8) == 0
    server.run(2, 2)
    assert (list(server.running), server.tasks("evicted")) == ([0, 2], [1])


def test_nothing_is_ended_for_a_regular_task_that_must_wait_anyway():
    server = Server()
    server.run(0, 2)
    server.run(1, 2, opportunistic=True)
    server.run(2, 4)
    assert list(server.running) == [0, 1]


def test_a_suspended_task_keeps_its_progress_unless_its_memory_is_needed():
    server = Server(suspend=True)
    server.run(0, 4, 4, opportunistic=True)
    server.run(1, 4, 4, now=3.0)
    assert list(server.suspended) == [0]
    server.finish(1, now=13.0)
    assert server.running[0].seconds_run(14.0) == 4
    server.run(2, 1, 5, now=14.0)
    assert server.tasks("evicted") == [0]


def test_an_upgraded_task_is_no_longer_displaced():
    server = Server()
    server.run(0, 4, opportunistic=True)
    server.order(0, "upgrade")
    server.run(1, 1)
    assert (list(server.running), server.tasks("queued")) == ([0], [1])


def test_the_opportunistic_queue_is_bounded():
    server = Server()
    for task in range(4):
        server.run(task, 4, opportunistic=True)
    assert (server.tasks("queued"), server.tasks("evicted")) == ([1], [2, 3])


def test_a_vm_pushes_out_opportunistic_tasks_and_then_the_youngest_regular():
    server = Server()
    server.run(0, 1, opportunistic=True)
    for task in (1, 2, 3):
        server.run(task, 1)
    server.queue.set_vm_usage(2, 0, 0.0)
    server.run(4, 3)
    assert server.tasks("evicted") == [0, 3, 4]
    assert server.queue.load(0.0).waits[-1].cpu_millis == 2


def test_a_repeated_order_or_one_for_an_earlier_worker_starts_nothing():
    server = Server()
    server.run(0, 1)
    server.run(0, 1)
    server.run(1, 1, incarnation=-1)
    assert server.tasks("started") == [0]


def test_failures_raise_the_failure_rate_and_time_lowers_it():
    server = Server()
    server.run(0, 1)
    server.finish(0, status=1)
    assert server.queue.load(0.0).failure_rate > 10 * server.queue.load(3600.0).failure_rate > 0


steps = st.tuples(
    st.sampled_from(["regular", "idle", "idle", "finish", "cancel", "upgrade", "vm"]),
    st.integers(1, 4),
    st.integers(0, 8),
)


@settings(max_examples=200)
@given(st.lists(steps, min_size=20, max_size=60), st.booleans())
def test_a_server_is_never_over_capacity_and_loses_no_task(history, suspend):
    server, vm, cancelled, sent = Server(suspend), (0, 0), set(), []
    for task, (step, cpu, memory) in enumerate(history):
        if step in ("regular", "idle"):
            server.run(task, cpu, memory, opportunistic=step == "idle")
            sent.append(task)
        elif step == "vm":
            vm = (cpu - 1, memory // 2)
            server.queue.set_vm_usage(*vm, 0.0)
        elif step == "finish" and server.running:
            server.finish(list(server.running)[cpu % len(server.running)])
        elif step in ("cancel", "upgrade") and sent:
            target = sent[-cpu % len(sent)]
            server.order(target, step)
            cancelled |= {target} if step == "cancel" else set()
        holding = [*server.running.values(), *server.suspended.values()]
        assert sum(entry.run.cpu_millis for entry in server.running.values()) + vm[0] <= 4
        assert sum(entry.run.memory_bytes for entry in holding) + vm[1] <= 8
        assert server.queue.load(0.0).running == len(server.running)
    while server.running:
        server.finish(next(iter(server.running)))
    ended = server.tasks("finished") + server.tasks("evicted")
    assert len(ended) == len(set(ended))
    assert set(ended) | cancelled == set(sent)
