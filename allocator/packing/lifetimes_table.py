"""A life table: of the VMs that were running at one census, how many were at the next.

It is learnt from censuses alone, and not from each end, so that the table in the ledger and the
running VMs are all there is to it: a zone that is rebuilt goes on to learn exactly the same.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from allocator.model.columns import Each, Floats, Ints

GENERATION_SECONDS = 1800
"""A census is taken this often. The VMs created between two are a generation."""
HORIZON = 16
"""A VM is lasting if it runs for this many more generations."""
OLDEST = 31
"""Ages, in generations, are not told apart from here on."""
BANDS = 6
BAND_OF = [min((age + 1).bit_length(), BANDS) - 1 for age in range(OLDEST + HORIZON + 1)]

# What the table holds for each cohort and band of age.
COUNTED, AT_RISK, SURVIVED = 0, 1, 2
_ROW = 1 + 3 * BANDS
# Counts are kept in thousandths, and halve in about a week.
_UNIT, _FADE = 1000, 512
# A cohort's own record weighs as much as the wider one once it has this many VMs.
_CREDIBLE = 20 * _UNIT
_DEVIATIONS = 3
# Until there is evidence: the longer a VM has run, the longer it will.
_FIRST_GUESS = 1 - 0.5 ** np.arange(1, BANDS + 1)


class LifeTable:
    def __init__(self, values: Sequence[int] = ()) -> None:
        """Reads what `after_census` wrote."""
        rows = np.array(values, np.int64).reshape(-1, _ROW)
        self.cohorts: dict[int, Ints] = {int(row[0]): row[1:].reshape(3, BANDS) for row in rows}

    def survival(self, cohorts: Ints, wider: Floats) -> Floats:
        """For each cohort and band of age, the chance to last one more generation."""
        counts = self._counts_of(cohorts)
        is_known = np.expand_dims(counts.any(axis=(-1, -2)), -1)
        return np.where(is_known, _blend(counts, wider), wider)

    def ends_sooner(self, cohorts: Ints, wider: Floats) -> Each:
        """Whether more of each cohort have ended than chance could explain."""
        counts = self._counts_of(cohorts)
        expected = (counts[..., AT_RISK, :] * (1 - wider)).sum(axis=-1) / _UNIT
        ended = (counts[..., AT_RISK, :] - counts[..., SURVIVED, :]).sum(axis=-1) / _UNIT
        return ended > expected + _DEVIATIONS * expected**0.5

    def _counts_of(self, cohorts: Ints) -> Ints:
        none = np.zeros((3, BANDS), np.int64)
        counts = [self.cohorts.get(cohort, none) for cohort in cohorts.ravel().tolist()]
        return np.array(counts, np.int64).reshape(*cohorts.shape, 3, BANDS)

    def overall_survival(self, guess: Floats = _FIRST_GUESS) -> Floats:
        return _blend(sum(self.cohorts.values(), np.zeros((3, BANDS), np.int64)), guess)

    def after_census(
        self, running: Mapping[int, Ints], follows_last: bool, most: int
    ) -> tuple[int, ...]:
        """The next table, of the cohorts that have had the most new VMs.

        `running` counts each cohort's VMs by age, from 0 for the last generation to OLDEST + 1.
        """
        bands, rows = BAND_OF[: OLDEST + 2], []
        for cohort, by_age in running.items():
            counts = self.cohorts.get(cohort, np.zeros((3, BANDS), np.int64)).copy()
            counts[AT_RISK:] -= -(-counts[AT_RISK:] // _FADE)
            if follows_last:
                survived = np.bincount(bands[:-1], by_age[1:] * _UNIT, BANDS).astype(np.int64)
                counts[AT_RISK] += counts[COUNTED]
                counts[SURVIVED] += np.minimum(survived, counts[COUNTED])
            counts[COUNTED] = np.bincount(bands, by_age * _UNIT, BANDS)
            if counts.any():
                rows.append([cohort, *counts.ravel().tolist()])
        rows.sort(key=lambda row: (-row[1] - row[1 + BANDS], row[0]))
        return tuple(value for row in rows[:most] for value in row)


def _blend(counts: Ints, wider: Floats) -> Floats:
    at_risk, survived = counts[..., AT_RISK, :], counts[..., SURVIVED, :]
    blended: Floats = (survived + _CREDIBLE * wider) / (at_risk + _CREDIBLE)
    return blended


def chance_to_last(survival: Floats, age: int = 0) -> Each:
    return survival[..., BAND_OF[age : age + HORIZON]].prod(axis=-1)
