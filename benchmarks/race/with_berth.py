"""Berth's run: a broker, an agent and a reconciler, all as they ship."""

from benchmarks.race.course import Course, Result
from benchmarks.report import figure
from benchmarks.rig import ZONE, broker_pid, running_zone
from berth.analysis.trace import Step
from berth.local.broker import LocalKafka
from schemas.inputs import Request
from schemas.model import Vm
from schemas.outputs import Decision
from streams.kafka.connection import Connection
from streams.kafka.reading import TopicReader


def again(steps: list[Step], op: str, lap: int) -> list[Step]:
    def request(create: Request) -> Request:
        vms = create.vms if op == "create" else (Vm(create.vms[0].vm_id),)
        return Request(op, f"{create.request_id}-{op}-{lap}", create.tenant, vms)

    return [Step(0, step.zone, request(step.record)) for step in steps]


def run(course: Course, least_seconds: float) -> Result:
    """One lap is over in a second, so the timed VMs are deleted and placed again."""
    result = Result()

    def note(decision: Decision) -> None:
        for vm in decision.vms:
            if decision.op == "create":
                result.machine_of[vm.vm_id] = vm.machine_id
            else:
                del result.machine_of[vm.vm_id]

    with (
        LocalKafka() as kafka,
        running_zone(Connection(kafka.bootstrap), course.trace) as (processes, driver),
    ):
        pids = {name: child.pid for name, child in processes.children.items()}
        driver.on_answer = note
        driver.play(course.warm_up)
        while True:
            creates = again(course.timed, "create", result.laps)
            with result.timing({**pids, "kafka": broker_pid(kafka)}):
                driver.play(creates)
            course.check(result.machine_of)
            if result.seconds >= least_seconds:
                break
            driver.play(again(course.timed, "delete", result.laps))
        with TopicReader(Connection(kafka.bootstrap), ZONE, "manifests") as reader:
            figure(
                "Berth's snapshots during the race", str(len([*reader.start_at_first().to_end()]))
            )
    return result
