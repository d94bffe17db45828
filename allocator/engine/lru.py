from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class Lru(Generic[V]):
    """A bounded cache that drops the least recently used entry, and counts its hits."""

    def __init__(self, limit: int = 1) -> None:
        self._entries: OrderedDict[Hashable, V] = OrderedDict()
        self._limit = limit
        self.hits = self.misses = 0

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> V | None:
        value = self._entries.get(key)
        if value is None:
            self.misses += 1
        else:
            self.hits += 1
            self._entries.move_to_end(key)
        return value

    def put(self, key: Hashable, value: V) -> V:
        self._entries[key] = value
        if len(self._entries) > self._limit:
            self._entries.popitem(last=False)
        return value

    def reset(self, limit: int) -> None:
        self._entries.clear()
        self._limit = max(limit, 1)
