"""Follows some zones through time, and sums up how one policy did."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct

from allocator.model.zone import Zone
from berth.analysis.stranding import stranded_in
from schemas.inputs import Request
from schemas.ledger import Event, Verdict, VmChange
from schemas.model import Vm
from schemas.units import amounts_of, describe

MOST_SAMPLES = 400


class Sample(Struct):
    seconds: float
    """Since the first VM."""
    packing_density: float | None
    machines_in_use: int
    stranded: dict[str, float]


class Result(Struct):
    """Means are over time. If no time passes between the first VM and the last, they are final."""

    policy: str
    packing_density: float | None
    mean_machines_in_use: float
    most_machines_in_use: int
    placed: int
    rejected: int
    preempted: int
    moved: int
    """Moves that were completed."""
    restarted: int
    lost: int
    """A stranded VM counts as restarted or as lost, once its wait has ended so."""
    mean_stranded: dict[str, float]
    """In cores, GiB or units."""
    rejected_by_size: dict[str, int]
    samples: list[Sample]


class Meter:
    def __init__(self, zones: Sequence[Zone], start: float, interval: float) -> None:
        """It samples at this interval, which doubles whenever there are too many samples."""
        self._zones, self._start, self._interval = zones, start, interval
        self._samples: list[Sample] = []
        self._causes: Counter[str] = Counter()
        self._rejected: Counter[str] = Counter()
        self._most_machines = 0
        self._seconds = self._machine_seconds = self._busy_seconds = self._density_seconds = 0.0

    def pass_time(self, until: float) -> None:
        """The zones have been as they are now since the last call."""
        seconds, density, machines = until - self._start, self._density(), self._machines()
        self._most_machines = max(self._most_machines, machines)
        elapsed, self._seconds = seconds - self._seconds, seconds
        self._machine_seconds += elapsed * machines
        if density is not None:
            self._busy_seconds += elapsed
            self._density_seconds += elapsed * density
        stranded = None
        while (due := len(self._samples) * self._interval) < seconds:
            stranded = self._stranded() if stranded is None else stranded
            self._samples.append(Sample(due, density, machines, stranded))
            if len(self._samples) == MOST_SAMPLES:
                self._samples, self._interval = self._samples[::2], 2 * self._interval

    def count(self, events: Iterable[Event]) -> None:
        failing_over = False
        for event in events:
            if type(event) is VmChange:
                is_back = failing_over and event.cause == "placed"
                if not (failing_over and event.cause == "lost"):  # its verdict has counted it
                    self._causes["restarted" if is_back else event.cause] += 1
            elif type(event) is Verdict:
                failing_over = is_failover(event)
                if event.outcome == "rejected" and failing_over:
                    self._causes["lost"] += 1
                elif event.outcome == "rejected" and event.op == "create":
                    vms = event.input.vms if isinstance(event.input, Request) else ()
                    self._rejected.update(_size_text(vm) for vm in vms)

    def stop_clock(self) -> None:
        last = Sample(self._seconds, self._density(), self._machines(), self._stranded())
        self._most_machines = max(self._most_machines, last.machines_in_use)
        self._samples.append(last)

    def result(self, policy: str) -> Result:
        """After `stop_clock`."""
        samples, last, busy = self._samples, self._samples[-1], self._busy_seconds
        resources = dict.fromkeys(name for sample in samples for name in sample.stranded)
        return Result(
            policy,
            self._density_seconds / busy if busy else last.packing_density,
            self._machine_seconds / self._seconds if self._seconds else last.machines_in_use,
            self._most_machines,
            self._causes["placed"],
            self._rejected.total(),
            self._causes["preempted"],
            self._causes["moved"],
            self._causes["restarted"],
            self._causes["lost"],
            {r: sum(s.stranded.get(r, 0) for s in samples) / len(samples) for r in resources},
            dict(self._rejected.most_common()),
            samples,
        )

    def _density(self) -> float | None:
        in_use = sum(zone.cpu_of_machines_in_use for zone in self._zones)
        return sum(zone.cpu_allocated for zone in self._zones) / in_use if in_use else None

    def _machines(self) -> int:
        return sum(len(zone.residents) for zone in self._zones)

    def _stranded(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        for zone in self._zones:
            for name, amount in stranded_in(zone).items():
                totals[name] = totals.get(name, 0) + amount
        return totals


def is_failover(verdict: Verdict) -> bool:
    """Whether it is about Berth's own request for a stranded VM."""
    given = verdict.input
    return given is not None and given.actor == "berth" and given.request_id.startswith("failover@")


def _size_text(vm: Vm) -> str:
    if vm.type or not vm.size:
        return vm.type or f"of the reservation {vm.reservation}"
    return ", ".join(describe(*amount) for amount in amounts_of(vm.size))
