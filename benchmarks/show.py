"""Showing one VM with 10,000 VMs in the zone, and with 1,000,000.

Each zone's index is filled directly, and stands at the end of its ledger on a real broker.
"""

import os
import random
import time
from collections.abc import Callable, Iterator
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.report import figure, target
from berth import Client, Vm, pairs_of, size
from berth.client.views import index_path
from berth.local.broker import LocalKafka
from schemas.ledger import VmChange
from schemas.snapshots import Checkpoint
from streams.kafka.connection import Connection
from streams.kafka.topics import TOPICS, create_topics
from streams.views.vm_rows import VmRows
from streams.views.vms import VmIndex

SIZES = (10_000, 1_000_000)
TENANTS = 100


def vms(count: int) -> Iterator[VmChange]:
    shape = size(2, 4)
    for n in range(count):
        vm = Vm(f"vm-{n}", shape, metadata=pairs_of({"name": f"web-{n}"}))
        yield VmChange("placed", f"t{n % TENANTS}", vm, f"m{n // 16}", "", f"r{n}", 0, n + 1, 0.0)


def compare(what: str, rounds: int, show: Callable[[int, int], object]) -> None:
    """The zones take turns."""
    rng, seconds = random.Random(0), {count: list[float]() for count in SIZES}
    for _ in range(rounds):
        for count, times in seconds.items():
            number, began = rng.randrange(count), time.perf_counter()
            assert show(count, number)
            times.append(time.perf_counter() - began)
    few, many = map(median, seconds.values())
    figure(f"{what}, median of {rounds:,}", f"{few * 1000:.3g} ms and {many * 1000:.3g} ms")
    target("a hundred times the VMs against one", many / few, most=2)


def main() -> None:
    with LocalKafka() as kafka, TemporaryDirectory() as folder:
        os.environ["BERTH_INDEXES"], connection = folder, Connection(kafka.bootstrap)
        indexes = {}
        for count in SIZES:
            zone, began = f"z{count}", time.process_time()
            create_topics(
                connection, zone, {name: TOPICS[name] for name in ("ledger", "manifests")}
            )
            path = index_path(connection, zone, VmIndex)
            index = indexes[count] = VmIndex(connection, zone, path)
            index.catch_up()
            with index.database.writing() as sql:
                VmRows(sql, zone).load(Checkpoint(), vms(count))
                sql.commit()
                sql.execute("PRAGMA wal_checkpoint")
            cost = f"{time.process_time() - began:.1f} s, {path.stat().st_size / 1e6:,.0f} MB"
            figure(f"CPU and disk to fill the index with {count:,} VMs", cost)

        def by_a_service(count: int, n: int) -> object:
            return indexes[count].show(f"t{n % TENANTS}", f"vm-{n}")

        def by_a_new_client(count: int, n: int) -> object:
            with Client(kafka.bootstrap, zone=f"z{count}", tenant=f"t{n % TENANTS}") as client:
                return client.vm(f"vm-{n}")

        compare("from an index that is open", 5000, by_a_service)
        for index in indexes.values():
            index.close()
        compare("by a new client, as `berth vm show` does", 15, by_a_new_client)


if __name__ == "__main__":
    main()
