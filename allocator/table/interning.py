"""Numbers for the things of which many rows share one: shapes and tenants."""

from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from allocator.model.columns import Ints
from schemas.model import Vm

K = TypeVar("K", bound=Hashable)

_OF_ONE_VM = ("vm_id", "lifetime_seconds", "metadata")
TERMS = tuple(name for name in Vm.__struct_fields__ if name not in _OF_ONE_VM)
terms_of = attrgetter(*TERMS)
ShapeKey = tuple[tuple[Any, ...], int, str]
"""A VM's terms, its priority, and its tenant if it has groups, which are the tenant's own."""


class Shape(NamedTuple):
    vm: Vm
    priority: int
    tenant: str


class Numbering(dict[K, int], Generic[K]):
    """Gives a key a number when it is first looked up, and calls `describe` with both."""

    def __init__(self, describe: Callable[[int, K], None]) -> None:
        self._describe = describe
        self._unused: list[int] = []
        self.keys_by_number: list[K] = []

    def __missing__(self, key: K) -> int:
        if not self._unused:
            self._unused.append(len(self.keys_by_number))
            self.keys_by_number.append(key)
        self._describe(self._unused[-1], key)
        number = self[key] = self._unused.pop()
        self.keys_by_number[number] = key
        return number

    def keep_only(self, used: Ints) -> None:
        is_used = np.bincount(used, minlength=len(self.keys_by_number)).astype(bool).tolist()
        for key in [key for key, number in self.items() if not is_used[number]]:
            self._unused.append(self.pop(key))
