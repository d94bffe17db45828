"""Berth's run: a broker, an agent and a reconciler, all as they ship."""

from benchmarks.race.course import Course, Result
from benchmarks.rig import broker_pid, running_zone
from berth.broker import LocalKafka
from schemas.outputs import Decision
from streams.connection import Connection


def run(course: Course) -> Result:
    result = Result()

    def note(decision: Decision) -> None:
        for vm in decision.vms:
            result.machine_of[vm.vm_id] = vm.machine_id

    with (
        LocalKafka() as kafka,
        running_zone(Connection(kafka.bootstrap), course.trace) as (processes, pump),
    ):
        pids = {name: child.pid for name, child in processes.children.items()}
        pump.on_answer = note
        pump.play(course.warm_up)
        with result.timing({**pids, "kafka": broker_pid(kafka)}):
            pump.play(course.timed)
    return result
