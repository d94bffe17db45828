"""Berth's run: a broker, an agent and a reconciler, all as they ship."""

from benchmarks.race.course import Course, Result
from benchmarks.rig import broker_pid, running_zone
from berth.local.broker import LocalKafka
from schemas.outputs import Decision
from streams.kafka.connection import Connection


def run(course: Course) -> Result:
    result = Result()

    def note(decision: Decision) -> None:
        for vm in decision.vms:
            result.machine_of[vm.vm_id] = vm.machine_id

    with (
        LocalKafka() as kafka,
        running_zone(Connection(kafka.bootstrap), course.trace) as (processes, driver),
    ):
        pids = {name: child.pid for name, child in processes.children.items()}
        driver.on_answer = note
        driver.play(course.warm_up)
        with result.timing({**pids, "kafka": broker_pid(kafka)}):
            driver.play(course.timed)
    return result
