"""What `berth up` runs beside its agent and reconciler: a gateway, an observer, job schedulers.

The last two are given their zones at the start, and start again as zones come and go. VMs are
placed without them, so one that fails is started again too.
"""

import logging
import math
import socket
import time
from contextlib import suppress

from berth.local.processes import Processes
from berth.local.waiting_page import WaitingPage
from streams.jobs.topics import JOBS
from streams.kafka.errors import BrokerDown
from streams.kafka.topics import create_zone, list_zones

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
_RETRY_SECONDS = 10


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


class Supervisor:
    def __init__(
        self, processes: Processes, dashboard_port: int | None, api_port: int | None = None
    ) -> None:
        """Without its port there is no observer, or no gateway."""
        self._api_port = api_port
        self._processes, self._port = processes, dashboard_port
        self._running: dict[str, list[str]] = {}
        self._failed_at: dict[str, float] = {}
        self._waiting_page: WaitingPage | None = None

    def close(self) -> None:
        if self._waiting_page:
            self._waiting_page.close()
            self._waiting_page = None

    def tend(self) -> None:
        with suppress(BrokerDown):
            wanted = self._wanted()
            self._stop_all_but(wanted)
            if "observer" in wanted:
                self.close()
            elif self._port and not self._waiting_page:
                self._waiting_page = WaitingPage(LOOPBACK, self._port)
            for name, (role, zones) in wanted.items():
                is_due = time.monotonic() - self._failed_at.get(name, -math.inf) > _RETRY_SECONDS
                if name not in self._running and is_due:
                    self._start(name, role, zones)

    def await_gateway(self) -> None:
        """Until it listens, or has failed."""
        child = self._processes.children.get("gateway")
        while (
            self._api_port and child and child.poll() is None and not is_listening(self._api_port)
        ):
            time.sleep(0.05)

    def _wanted(self) -> dict[str, tuple[str, list[str]]]:
        """A zone gets a scheduler once a job or a worker has made its job topics."""
        connection = self._processes.connection
        with_jobs, zones = list_zones(connection, JOBS), list_zones(connection)
        for zone in set(with_jobs) - set(zones):
            create_zone(connection, zone)  # so that the dashboard and `berth jobs` find it
        zones = sorted({*zones, *with_jobs})
        wanted = {"observer": ("observer", zones)} if self._port and zones else {}
        wanted |= {"gateway": ("gateway", [])} if self._api_port else {}
        return wanted | {f"job-scheduler-{zone}": ("jobs scheduler", [zone]) for zone in with_jobs}

    def _stop_all_but(self, wanted: dict[str, tuple[str, list[str]]]) -> None:
        for name, zones in list(self._running.items()):
            status = self._processes.children[name].poll()
            if status is not None:
                log.warning("the %s stopped, with exit status %d; it starts again", name, status)
                self._failed_at[name] = time.monotonic()
            if status is not None or name not in wanted or wanted[name][1] != zones:
                self._processes.stop(name)
                del self._running[name]

    def _start(self, name: str, role: str, zones: list[str]) -> None:
        arguments = [f"--zone={zone}" for zone in zones]
        if role == "observer":
            arguments += [f"--port={self._port}", "--log-level=warning", "--log-format=text"]
            for zone in zones:
                create_zone(self._processes.connection, zone)  # a client may be halfway through
        elif role == "gateway":
            arguments += [
                f"--api-port={self._api_port}",
                "--log-level=warning",
                "--log-format=text",
            ]
        self._processes.launch(name, [*role.split(), *arguments])
        self._running[name] = zones
