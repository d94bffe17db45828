"""Four zones behind one observer, on a broker of their own, which a test may freeze."""

import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from mimetypes import guess_type

from berth import Amount, Machine, Resources
from berth.local.broker import LocalKafka
from schemas.codec import codec
from schemas.inputs import InventoryChange
from schemas.ledger import LedgerRecord
from streams.kafka.topics import create_zone
from tests.audit.histories import history
from tests.audit.script import Script, cores, vm
from tests.dashboard.browsing import TOKEN
from tests.observer.running import Observer, fetch
from tests.streams.live import LiveZone, eventually

MANY = 24_010
LONG_RACK = "frankfurt-campus-2-hall-b-row-17-rack-"


def write_ledger(connection, zone, records):
    producer = connection.producer()
    for record in records:
        producer.produce(connection.topic(zone, "ledger"), codec(LedgerRecord).encode(record))
    assert producer.flush(30) == 0


def large_zone():
    script = Script(time.time())
    for first in range(0, MANY, 2401):
        machines = (Machine(f"b{n}", cores(8), f"c{n // 2401}") for n in range(first, first + 2401))
        puts = (InventoryChange("put", f"put-{m.machine_id}", machine=m) for m in machines)
        script.commit(*(script.verdict(put, "applied") for put in puts))
    return script.inventory("fenced", "b12345").records


def gpu_zone():
    """It has a rejection of 20 minutes ago and one of now, and a VM that overfills its machine."""
    script, odd = Script(time.time() - 1200), (Amount("stranded", 4000),)
    for name in ("g1", "g2"):
        machine = Machine(name, Resources(100_000, 2**36, custom=odd), rack=LONG_RACK + name)
        script.commit(script.verdict(InventoryChange("put", machine=machine), "applied"))
    script.reject(vm("old", 999), request_id="long-ago").later(1200)
    script.reject(vm("new", 999), request_id="just-now")
    trainer = vm("trainer")
    trainer.size = Resources(12_349, 2**36, custom=(Amount("stranded", 1000),))
    return script.create(trainer, "g1").create(vm("too-much", 101), "g2").records


def mixed_ledger(seed):
    return history(seed, changes=15)[0]


@contextmanager
def site(folder):
    """The zone z1 is live. The ledgers of the others are written for them."""
    with ExitStack() as stack:
        kafka = stack.enter_context(LocalKafka())
        zone = stack.enter_context(LiveZone(kafka.bootstrap, "site", folder))
        where = [f"--bootstrap={kafka.bootstrap}", "--prefix=site", f"--state={folder}"]
        command = [sys.executable, "-m", "berth", "reconciler", "--zone=z1", *where]
        zone.kafka, zone.reconciler = kafka, stack.enter_context(subprocess.Popen(command))
        stack.callback(zone.reconciler.kill)
        others = ("gpu", "large", "mixed")
        for name in others:
            create_zone(zone.connection, name, 1)
        zone.observer = stack.enter_context(
            Observer(zone.connection, folder, TOKEN, ("z1", *others))
        )
        write_ledger(zone.connection, "gpu", gpu_zone())
        write_ledger(zone.connection, "large", large_zone())
        zone.start("agent").client.set_setting("failover_hold_percent", 100)
        eventually(lambda: zone.observer.get("/readyz")[0] == 200)
        yield zone


@contextmanager
def proxy(address, path):
    """Serves the address under that path, and nothing else."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{path}/"):
                return self.send_error(404)
            token = self.headers.get("Authorization", "")
            status, body = fetch(address + self.path.removeprefix(path), Authorization=token)
            self.send_response(status)
            self.send_header("Content-Type", guess_type(self.path)[0] or "text/html")
            self.end_headers()
            return self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}{path}"
        server.shutdown()
