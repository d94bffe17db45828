"""Peak memory of an agent and a reconciler that start behind a backlog. It needs Linux.

The agent starts first, and waits with no reconciler. Each VM is deleted soon after it is made, so
what is alive is the same for every backlog.
"""

import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from allocator.warm_up import warm_up
from benchmarks.report import figure
from berth import Machine, Vm, size
from berth.local.broker import LocalKafka
from berth.local.processes import Processes
from schemas.codec import codec
from schemas.inputs import InventoryChange, Request
from streams.client.status import zone_status
from streams.kafka.connection import Connection
from streams.kafka.topics import create_zone

MACHINES, TENANTS = 1000, 64
REQUESTS = (10_000, 100_000, 1_000_000)
LARGE_RECORDS = (500, 5000)


def churn(count: int) -> Iterator[tuple[bytes, str]]:
    encode, small = codec(Request).encode, size(2, 4)
    for number in range(count // 2):
        tenant, vm_id = f"t{number % TENANTS}", f"v{number}"
        yield encode(Request("create", f"c{number}", tenant, (Vm(vm_id, small),))), tenant
        yield encode(Request("delete", f"d{number}", tenant, (Vm(vm_id),))), tenant


def large_garbage(count: int) -> Iterator[tuple[bytes, str]]:
    """It compresses 250 times, so a small fetch unpacks into a large one."""
    return ((bytes(900_000), f"t{number % TENANTS}") for number in range(count))


def peak_mebibytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def measure(
    connection: Connection, zone: str, what: str, records: Iterable[tuple[bytes, str]]
) -> None:
    create_zone(connection, zone)
    producer = connection.producer(linger_ms=50)
    for number in range(MACHINES):
        put = InventoryChange("put", f"m{number}", machine=Machine(f"m{number}", size(64, 256)))
        producer.produce(connection.topic(zone, "inventory"), codec(InventoryChange).encode(put))
    topic = connection.topic(zone, "requests")
    for value, tenant in records:
        producer.produce(topic, value, tenant)
        if len(value) > 100_000 and len(producer) > 100:
            producer.flush()
    producer.flush()
    arguments = [f"--zone={zone}", "--log-level=error"]
    with TemporaryDirectory() as state, Processes(connection, Path(state), arguments) as processes:
        processes.start("agent")
        processes.await_agents(zone, 1)
        time.sleep(3)
        processes.start("reconciler")
        while any(zone_status(connection, zone).backlog.values()):
            processes.check()
            time.sleep(1)
        peaks = (f"{n} {peak_mebibytes(c.pid):.0f}" for n, c in processes.children.items())
        figure(f"MiB behind {what}", ", ".join(peaks))


def main() -> None:
    print("Peak resident memory")
    warm_up()
    with LocalKafka() as kafka:
        connection = Connection(kafka.bootstrap)
        for count in LARGE_RECORDS:
            measure(connection, f"g{count}", f"{count:,} records of 900 kB", large_garbage(count))
        for count in REQUESTS:
            measure(connection, f"r{count}", f"{count:,} requests", churn(count))


if __name__ == "__main__":
    main()
