"""Runs a worker for each zone in one process. A zone that fails does not stop the others."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from itertools import count

from allocator.warm_up import warm_up
from streams.kafka.connection import Connection
from streams.kafka.errors import BrokerDown
from streams.kafka.topics import list_zones
from streams.runtime.memory import return_free_memory, spare_the_collector
from streams.runtime.worker import Worker

log = logging.getLogger(__name__)

_DISCOVERY_SECONDS = 1.0
_ROUNDS_BETWEEN_TRIMS = 5
_STOP_SECONDS = 20
_STUCK_SECONDS = 120
ZONE_THREAD = "zone "


class Service:
    """With no zones named, it serves each zone that has topics, and those that come later."""

    def __init__(
        self, connection: Connection, zones: Sequence[str], make_worker: Callable[[str], Worker]
    ) -> None:
        self._connection, self._zones, self._make_worker = connection, zones, make_worker
        self.workers: dict[str, Worker] = {}
        self.stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._reported: set[str] = set()
        self._has_started = False

    def run(self) -> None:
        """Returns once `stopping` is set. Raises if no zone can be served."""
        self._connection.metadata()
        warm_up()
        spare_the_collector()
        rounds = count()
        try:
            while not self.stopping.is_set():
                if not next(rounds) % _ROUNDS_BETWEEN_TRIMS:
                    return_free_memory()
                self._start_new_zones()
                self._has_started = True
                self._report_failures()
                self.stopping.wait(_DISCOVERY_SECONDS)
        finally:
            for worker in self.workers.values():
                worker.stopping.set()
            deadline = time.monotonic() + _STOP_SECONDS
            for thread in self._threads:
                thread.join(max(deadline - time.monotonic(), 0))

    def ailments(self) -> list[str]:
        """What a restart of the process might cure. A broker that is down is not among them."""
        late = time.monotonic() - _STUCK_SECONDS
        stuck = [w for w in list(self.workers.values()) if w.ready.is_set() and w.stepped_at < late]
        return [f"zone {worker.zone} has been stuck for {_STUCK_SECONDS} s" for worker in stuck]

    def obstacles(self) -> list[str]:
        """Why the process is not ready."""
        if self.stopping.is_set() or not self._has_started:
            return ["stopping" if self.stopping.is_set() else "starting"]
        if not self._connection.is_answering():
            return ["no broker answers"]
        return [
            f"zone {w.zone}: {w.obstacle}"
            if w.obstacle
            else f"zone {w.zone} {'has failed' if w.failure else 'is loading'}"
            for w in list(self.workers.values())
            if w.obstacle or not w.ready.is_set()
        ]

    def _start_new_zones(self) -> None:
        try:
            zones = self._zones or list_zones(self._connection)
        except BrokerDown as error:
            log.warning("%s", error)
            return
        for zone in zones:
            if zone not in self.workers:
                worker = self.workers[zone] = self._make_worker(zone)
                thread = threading.Thread(target=worker.run, name=ZONE_THREAD + zone, daemon=True)
                self._threads.append(thread)
                thread.start()

    def _report_failures(self) -> None:
        failures = {zone: w.failure for zone, w in self.workers.items() if w.failure}
        if failures and len(failures) == len(self.workers):
            raise next(iter(failures.values()))
        for zone in failures.keys() - self._reported:
            self._reported.add(zone)
            log.error("zone %s is no longer served: %s", zone, failures[zone])
