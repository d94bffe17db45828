"""A hash map of counts for kernels: rows of a key above 0 and a count. It keeps no zeros."""

import numpy as np

from allocator.model.columns import Ints
from schemas.compiled import direct, formula, kernel, routine

_ODD = 0x5851F42D4C957F2D


@formula
def _home(counts: Ints, key: int) -> int:
    return int(key * _ODD >> 33 & len(counts) - 1)


@formula
def _place_of(counts: Ints, key: int) -> int:
    place = _home(counts, key)
    while counts[place, 0] and counts[place, 0] != key:
        place = place + 1 & len(counts) - 1
    return place


@formula
def count_of(counts: Ints, key: int) -> int:
    return int(counts[_place_of(counts, key), 1])


@routine
def add_to(counts: Ints, key: int, amount: int) -> None:
    gap, last = _place_of(counts, key), len(counts) - 1
    counts[gap, 0], counts[gap, 1] = key, counts[gap, 1] + amount
    if counts[gap, 1]:
        return
    place = gap + 1 & last
    while counts[place, 0]:  # later keys close the gap, unless that puts them before their home
        if place - _home(counts, counts[place, 0]) & last >= place - gap & last:
            counts[gap, 0], counts[gap, 1], gap = counts[place, 0], counts[place, 1], place
        place = place + 1 & last
    counts[gap, 0] = counts[gap, 1] = 0


@kernel
def _add_all(counts: Ints, amounts: Ints) -> None:
    for key, amount in amounts:
        add_to(counts, key, amount)


_add = direct(_add_all)


class Counters:
    def __init__(self) -> None:
        self.counts, self._most = np.zeros((16, 2), np.int64), 0

    def add(self, amounts: list[tuple[int, int]], spare: int = 0) -> None:
        """It then has room for `spare` more keys."""
        self._most += len(amounts)
        if 2 * (self._most + spare) > len(self.counts):
            kept = self.counts[self.counts[:, 0] > 0]
            self._most = len(kept) + len(amounts)
            self.counts = np.zeros((1 << (3 * (self._most + spare)).bit_length(), 2), np.int64)
            _add(self.counts, kept)
        if amounts:
            _add(self.counts, np.array(amounts, np.int64))
