"""`python -m tests.upgrades.record` records the current format. Do so once, at its release."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from berth import Adoptee, Adoption, Answer, Machine, Needs, Quota, Vm, VmType, Window, size
from berth.local.broker import LocalKafka
from schemas.releases import FORMAT
from streams.kafka.reading import read_all
from streams.ledger import trim
from streams.ledger.history import zone_now
from tests.streams.live import LiveZone, eventually
from tests.upgrades import recording
from tests.upgrades.jobs import running_jobs

# For what must not run out before the test that reads it.
DECADES = 2_000_000_000


def on(machine_id, vm_id, cpu=1, **fields):
    return Vm(vm_id, size(cpu, 1), needs=Needs(machine_id=machine_id), **fields)


def one_of_everything(live):
    client = live.client
    live.machines(A=8)
    client.apply_policy(f'request_id_seconds = {DECADES}\npreferences = [{{ rule = "non_empty" }}]')
    client.set_setting("confirm_release", True)
    client.load_types([VmType("small", size(1, 2))])
    client.set_quota(Quota("t", vms=20))
    client.create(Vm("mover", type="small", groups=recording.APART), request_id="first")
    live.machines(B=8, C=8, D=8, E=8)
    client.create(on("C", "deleted", 2), on("D", "fixed", migratable=False), on("E", "lost"))
    client.adopt([Adoption(Machine("F", size(2, 2)), [Adoptee("t", Vm("overfull", size(3, 1)))])])
    client.set_maintenance({"B": [Window(3 * DECADES, 4 * DECADES)]})
    client.move("mover", "B")
    client.delete("deleted")
    client.change_machines("drain", "D")
    trim.take_snapshot(live.connection, live.name)
    client.change_machines("fenced", "E")
    client.submit(on("C", "waiter", 8), request_id="waits", wait_seconds=DECADES)
    live.produce("requests", b"not a record", key="t")
    client.create(Vm("huge", size(99)), request_id="refused")
    eventually(lambda: zone_now(live.connection, live.name).waitlist.in_order)


def under_default_settings(live):
    """Hosts answer, a machine has failed, and a job and two requests are not finished."""
    client = live.client
    client.set_quota(Quota("t", vms=20))
    live.machines(A=4)
    client.create(Vm("victim", size(4, 1)))
    client.create(Vm("urgent", size(4, 1)), priority=1)
    client.load_machines([Machine("B", size(8, 64, disk=1000))])
    client.create(Vm("database", size(4, 1, disk=800)), Vm("ordinary", size(4, 1)))
    live.machines(C=8)
    client.create(Vm("lost", size(3, 1)), Vm("late", size(2, 1), on_failure="wait"))
    client.create(Vm("stranded", size(3, 1), on_failure="wait"), request_id="strands")
    client.answer(*(Answer.to(vm, "started") for vm in client.vms()))
    client.change_machines("fenced", "C")
    live.machines(D=2)
    eventually(lambda: "late" in [vm.vm_id for vm in client.vms()])
    trim.take_snapshot(live.connection, live.name)
    live.machines(E=2)
    leave_jobs(live)


def leave_jobs(live):
    first = {"name": "first", "command": ["echo", "done"]}
    script = '[ "$BERTH_TASK_SERVER" = new ] || sleep 600; echo "$BERTH_TASK_SERVER"'
    second = {"name": "second", "after": ["first"], "command": ["sh", "-c", script]}
    with running_jobs(live, "old") as jobs:
        jobs.result(jobs.submit({"name": "finished", "stages": [first]}))
        job = jobs.submit({"name": "unfinished", "stages": [first, second]})
        eventually(lambda: [bool(task.copies) for task in jobs.tasks(job)] == [False, True])


def leave_requests(live):
    """One has got as far as `proposals`."""

    def values_of(topic):
        return b"".join(message.value() for message in read_all(live.connection, live.name, topic))

    live.stop("reconciler")
    live.client.submit(Vm("proposed", size(1, 1)), request_id="proposed")
    eventually(lambda: b"proposed" in values_of("proposals"))
    live.stop("agent")
    live.client.submit(Vm("unread", size(1, 1)), request_id="unread")
    eventually(lambda: b"unread" in values_of("requests"))


def record(kafka, name, play, end=lambda live: None):
    topics, folder = recording.topics_of(FORMAT), recording.FORMATS / name
    with TemporaryDirectory() as state:
        with LiveZone(kafka.bootstrap, name, Path(state), topics=topics) as live:
            play(live.start(*recording.ROLES))
            final = zone_now(live.connection, live.name)
            eventually(lambda: live.workers["agent"].replica.zone.sequence == final.sequence)
            end(live)
        recording.save(live, folder, topics)
    (folder / "zone.json").write_text(json.dumps(recording.described(final), sort_keys=True) + "\n")


if __name__ == "__main__":
    with LocalKafka() as kafka:
        record(kafka, f"{FORMAT}", one_of_everything)
        record(kafka, f"{FORMAT}-defaults", under_default_settings, leave_requests)
