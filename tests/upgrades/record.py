"""`python -m tests.upgrades.record N` records format N. Do so once, when it is released."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from berth import Adoptee, Adoption, Group, Machine, Needs, Quota, Vm, VmType, Window, size
from berth.local.broker import LocalKafka
from streams.ledger import trim
from streams.ledger.history import zone_now
from tests.streams.live import LiveZone, eventually
from tests.upgrades import recording

# Nothing that is recorded may run out before the test that reads it.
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
    client.create(Vm("mover", type="small", groups=(Group("g", "apart"),)), request_id="first")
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


if __name__ == "__main__":
    with LocalKafka() as kafka, TemporaryDirectory() as state:
        with LiveZone(kafka.bootstrap, "recorded", Path(state)) as live:
            one_of_everything(live.start(*recording.ROLES))
            final = zone_now(live.connection, live.name)
            agent = live.workers["agent"]
            eventually(lambda: agent.replica.zone.sequence == final.sequence)
        folder = recording.FORMATS / sys.argv[1]
        recording.save(live, folder)
        text = json.dumps(recording.described(final), sort_keys=True)
        (folder / "zone.json").write_text(text + "\n")
