"""Forecasts how long a VM will run, from the VMs before it (after LAVA, MLSys 2025).

A VM's cohort is its class of size and its burst: how many of that class its tenant has just
started. The first few of a tenant tend to stay, and the hundredth of a batch tends to go, but
nothing here assumes so. The busiest tenants have records of their own, which refine the cohort's.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

import numpy as np

from allocator.model.columns import Floats, Ints, Mask
from allocator.packing.lifetimes_table import (
    BAND_OF,
    BANDS,
    HORIZON,
    OLDEST,
    LifeTable,
    chance_to_last,
)
from schemas.ledger import Tuned
from schemas.model import Resources
from schemas.units import GIB

# The bits of `VmChange.forecast`, from the lowest. They are stored, so they never change.
BRIEF = 1  # it was clearly less than half as likely to last as the average VM
AMONG_BRIEF = 2  # its machine was opened by a brief VM
COHORT_SHIFT, BURST_BITS, CLASS_BITS = 2, 3, 5
CHANCE_SHIFT, CERTAIN = 10, 1000  # its chance to last

CENSUS, COHORTS, TENANTS = "lifetimes:census", "lifetimes:cohorts", "lifetimes:tenants"
COHORT_COUNT = 1 << BURST_BITS + CLASS_BITS
LARGEST_BURST = (1 << BURST_BITS) - 1
_TENANT_RECORDS = 256


@lru_cache(maxsize=8192)
def class_of(size: Resources) -> int:
    cores = min(max(size.cpu_millis // 1000, 1).bit_length(), 5) - 1
    gib_a_core = size.memory_bytes / GIB * 1000 / max(size.cpu_millis, 1)
    return (cores * 3 + (gib_a_core > 2.5) + (gib_a_core > 5)) * 2 + (size.gpu_millis > 0)


def first_cohort_of(tenant: str) -> int:
    """A class of size is added to it. Tenants whose names collide only share a record."""
    return (crc32(tenant.encode()) + COHORT_COUNT) << CLASS_BITS


class Forecasts(NamedTuple):
    """For VMs with no hint. The arrays are filled in place."""

    by_cohort: Ints
    tenant_cohorts: Ints  # those with a record, in order; the rest is the largest integer
    by_tenant_and_burst: Ints


class Forecaster:
    def __init__(self) -> None:
        self.forecasts = Forecasts(
            np.zeros(COHORT_COUNT, np.int64),
            np.zeros(_TENANT_RECORDS + 1, np.int64),
            np.zeros((_TENANT_RECORDS, LARGEST_BURST + 1), np.int64),
        )
        self.read({})

    def read(self, tuning: Mapping[str, tuple[int, ...]]) -> None:
        """Takes up the tables in the ledger."""
        census = tuning.get(CENSUS)
        self._census = census[0] if census else None
        self._first_census = census[-1] if census else None
        self._cohorts = LifeTable(tuning.get(COHORTS, ()))
        self._tenants = LifeTable(tuning.get(TENANTS, ()))
        self._likely_to_end: Mask | None = None
        self._overall = self._cohorts.overall_survival()
        cohorts, own = np.arange(COHORT_COUNT), np.array(sorted(self._tenants.cohorts), np.int64)
        self.forecasts.by_cohort[:] = self._forecast(cohorts, np.zeros(1, np.int64))
        self.forecasts.tenant_cohorts[:] = np.iinfo(np.int64).max
        self.forecasts.tenant_cohorts[: len(own)] = own
        cohorts = (own[:, None] % (1 << CLASS_BITS) << BURST_BITS) + np.arange(LARGEST_BURST + 1)
        self.forecasts.by_tenant_and_burst[: len(own)] = self._forecast(cohorts, own[:, None])

    def ageing(self) -> Floats:
        """By age, the share of a new VM's doubt about lasting that has gone."""
        chances = np.array([chance_to_last(self._overall, age) for age in range(OLDEST + 1)])
        gone: Floats = np.maximum(chances - chances[0], 0) / max(1 - chances[0], 1e-9)
        return gone

    def likely_to_end(self) -> Mask:
        """By cohort and age: whether three in four end within a generation, as far as is known."""
        if self._likely_to_end is None:
            lasting = self._cohorts.overall_survival(np.ones(BANDS))
            survival = self._cohorts.survival(np.arange(COHORT_COUNT), lasting)
            self._likely_to_end = survival[:, BAND_OF[: OLDEST + 1]] < 0.25
        return self._likely_to_end

    def take_census(self, now: int, born: Ints, forecasts: Ints, tenants: Ints) -> list[Tuned]:
        """At the start of the generation `now`, given each VM's, and its tenant's first cohort."""
        follows = self._census == now - 1
        first = now if self._first_census is None else self._first_census
        if self._census is not None:
            born = np.where(born < self._census - OLDEST, now - OLDEST - 2, born)
        cohorts = forecasts >> COHORT_SHIFT & COHORT_COUNT - 1
        own = tenants + (cohorts >> BURST_BITS)
        latest, counts = np.unique(own[born == now - 1], return_counts=True)
        busiest = latest[np.lexsort((latest, counts))[-_TENANT_RECORDS // 4 :]]
        # A zone's first VMs are often brought in from elsewhere, so their age says nothing.
        counted = (first <= born) & (born < now)
        ages = np.minimum(now - 1 - born[counted], OLDEST + 1)
        by_cohort = _by_age(np.arange(COHORT_COUNT), cohorts[counted], ages)
        recorded = np.array(sorted({*self._tenants.cohorts, *busiest.tolist()}), np.int64)
        is_new = ages <= HORIZON  # a tenant's record is asked only about new VMs
        by_tenant = _by_age(recorded, own[counted][is_new], ages[is_new])
        return [
            Tuned(COHORTS, self._cohorts.after_census(by_cohort, follows, COHORT_COUNT)),
            Tuned(TENANTS, self._tenants.after_census(by_tenant, follows, _TENANT_RECORDS)),
            Tuned(CENSUS, (now, first)),
        ]

    def _forecast(self, cohorts: Ints, own: Ints) -> Ints:
        overall = self._overall
        chance = chance_to_last(
            self._tenants.survival(own, self._cohorts.survival(cohorts, overall))
        )
        is_brief = (chance < chance_to_last(overall) / 2) & (
            self._cohorts.ends_sooner(cohorts, overall) | self._tenants.ends_sooner(own, overall)
        )
        certainty: Ints = (chance * CERTAIN).astype(np.int64) << CHANCE_SHIFT
        certainty |= cohorts << COHORT_SHIFT | is_brief * (BRIEF | AMONG_BRIEF)
        return certainty


def _by_age(wanted: Ints, cohorts: Ints, ages: Ints) -> dict[int, Ints]:
    """For each of the wanted cohorts, which are in order, its VMs by age."""
    among = np.isin(cohorts, wanted)
    cells = np.searchsorted(wanted, cohorts[among]) * (OLDEST + 2) + ages[among]
    table = np.bincount(cells, minlength=len(wanted) * (OLDEST + 2)).reshape(-1, OLDEST + 2)
    return dict(zip(wanted.tolist(), table, strict=True))
