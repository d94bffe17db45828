"""Forecasts how long a VM will run, from the VMs before it (after LAVA, MLSys 2025).

A VM's cohort is its class of size and its burst: how many of that class its tenant has just
started. The first few of a tenant tend to stay, and the hundredth of a batch tends to go, but
nothing here assumes so. The busiest tenants have records of their own, which refine the cohort's.
"""

import heapq
from collections.abc import Iterable, Mapping
from functools import lru_cache
from zlib import crc32

import numpy as np

from allocator.model.columns import Floats, Ints
from allocator.model.groups import add_count
from allocator.packing.lifetimes_table import (
    GENERATION_SECONDS,
    HORIZON,
    OLDEST,
    LifeTable,
    chance_to_last,
)
from schemas.ledger import Tuned, VmChange
from schemas.model import Resources
from schemas.units import GIB

# The bits of `VmChange.forecast`, from the lowest. They are stored, so they never change.
BRIEF = 1  # it was clearly less than half as likely to last as the average VM
AMONG_BRIEF = 2  # its machine was opened by a brief VM
COHORT_SHIFT, BURST_BITS, CLASS_BITS = 2, 3, 5
CHANCE_SHIFT, CERTAIN = 10, 1000  # its chance to last

CENSUS, COHORTS, TENANTS = "lifetimes:census", "lifetimes:cohorts", "lifetimes:tenants"
_COHORT_COUNT = 1 << BURST_BITS + CLASS_BITS
_TENANT_RECORDS = 256
_LARGEST_BURST = (1 << BURST_BITS) - 1


@lru_cache(maxsize=8192)
def _class_of(size: Resources) -> int:
    cores = min(max(size.cpu_millis // 1000, 1).bit_length(), 5) - 1
    gib_a_core = size.memory_bytes / GIB * 1000 / max(size.cpu_millis, 1)
    return (cores * 3 + (gib_a_core > 2.5) + (gib_a_core > 5)) * 2 + (size.gpu_millis > 0)


@lru_cache(maxsize=16384)
def _tenant_cohorts(tenant: str) -> int:
    """The first, to which a class of size is added. They lie above every other cohort.

    Tenants whose names collide only share a record.
    """
    return (crc32(tenant.encode()) + _COHORT_COUNT) << CLASS_BITS


class Forecaster:
    def __init__(self) -> None:
        self._young: dict[int, dict[int, int]] = {}
        """Running VMs by generation and cohort. Each counts in its tenant's cohort too."""
        self._old: dict[int, int] = {}
        self._old_until: float = -np.inf
        self.read({})

    def read(self, tuning: Mapping[str, tuple[int, ...]]) -> None:
        """Takes up the tables in the ledger."""
        census = tuning.get(CENSUS)
        self._census = census[0] if census else None
        self._first_census = census[-1] if census else None
        self._cohorts = LifeTable(tuning.get(COHORTS, ()))
        self._tenants = LifeTable(tuning.get(TENANTS, ()))
        self._overall = self._cohorts.overall_survival()
        self._forecasts: dict[int, int] = {}
        if self._census is not None:
            self._fold_old(self._census - OLDEST - 1)

    def ageing(self) -> Floats:
        """By age, the share of a new VM's doubt about lasting that has gone."""
        chances = np.array([chance_to_last(self._overall, age) for age in range(OLDEST + 1)])
        gone: Floats = np.maximum(chances - chances[0], 0) / max(1 - chances[0], 1e-9)
        return gone

    def forecast(self, claim: VmChange, ahead: int) -> int:
        """Asked once for each new VM. `ahead` VMs of the same request come before this one."""
        vm, size_class = claim.vm, _class_of(claim.vm.size)
        own = _tenant_cohorts(claim.tenant) + size_class
        generation = self._young.get(int(claim.created // GENERATION_SECONDS))
        burst = (1 + ahead + (generation.get(own, 0) if generation else 0)).bit_length() - 1
        cohort = size_class << BURST_BITS | (burst if burst < _LARGEST_BURST else _LARGEST_BURST)
        if vm.lifetime_seconds is not None:
            chance = min(vm.lifetime_seconds / (HORIZON * GENERATION_SECONDS), 1)
            return int(chance * CERTAIN) << CHANCE_SHIFT | cohort << COHORT_SHIFT
        key = own * _COHORT_COUNT + cohort if own in self._tenants.cohorts else cohort
        if (forecast := self._forecasts.get(key)) is None:
            survival = self._cohorts.survival(cohort, self._overall)
            chance = chance_to_last(self._tenants.survival(own, survival))
            brief = chance < chance_to_last(self._overall) / 2 and (
                self._cohorts.ends_sooner(cohort, self._overall)
                or self._tenants.ends_sooner(own, self._overall)
            )
            forecast = int(chance * CERTAIN) << CHANCE_SHIFT | cohort << COHORT_SHIFT
            forecast = self._forecasts[key] = forecast | brief * (BRIEF | AMONG_BRIEF)
        return forecast

    def count(self, vm: VmChange, generation: int, sign: int) -> None:
        cohort = vm.forecast >> COHORT_SHIFT & _COHORT_COUNT - 1
        if generation <= self._old_until:
            add_count(self._old, cohort, sign)
            return
        counts = self._young.get(generation) or self._young.setdefault(generation, {})
        add_count(counts, cohort, sign)
        add_count(counts, _tenant_cohorts(vm.tenant) + (cohort >> BURST_BITS), sign)

    def take_census(self, generation: int) -> list[Tuned]:
        """At the start of a generation."""
        follows = self._census == generation - 1
        first = generation if self._first_census is None else self._first_census
        latest = self._young.get(generation - 1, {})
        by_size = ((count, cohort) for cohort, count in latest.items() if cohort >= _COHORT_COUNT)
        busiest = (cohort for _, cohort in heapq.nlargest(_TENANT_RECORDS // 4, by_size))
        cohorts = self._running(range(_COHORT_COUNT), first, generation)
        tenants = self._running({*self._tenants.cohorts, *busiest}, first, generation)
        for by_age in tenants.values():
            by_age[HORIZON + 1 :] = 0  # a tenant's record is asked only about new VMs
        return [
            Tuned(COHORTS, self._cohorts.after_census(cohorts, follows, _COHORT_COUNT)),
            Tuned(TENANTS, self._tenants.after_census(tenants, follows, _TENANT_RECORDS)),
            Tuned(CENSUS, (generation, first)),
        ]

    def _running(self, cohorts: Iterable[int], first: int, now: int) -> dict[int, Ints]:
        """A zone's first VMs are often brought in from elsewhere, so their age says nothing."""
        cohorts = list(cohorts)
        table = np.zeros((len(cohorts), OLDEST + 2), np.int64)
        for generation, counts in [*self._young.items(), (now - OLDEST - 2, self._old)]:
            if first <= generation < now:
                age = min(now - 1 - generation, OLDEST + 1)
                table[:, age] += np.array([counts.get(cohort, 0) for cohort in cohorts], np.int64)
        return dict(zip(cohorts, table, strict=True))

    def _fold_old(self, until: int) -> None:
        self._old_until = until
        for generation in [each for each in self._young if each <= until]:
            counts = self._young.pop(generation)
            for cohort in counts.keys() & range(_COHORT_COUNT):
                add_count(self._old, cohort, counts[cohort])
