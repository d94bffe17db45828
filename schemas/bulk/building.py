"""From tokens to records, with no Python code run for any of them.

Each type of the schema is an endless iterator, made of `map` and its kin, that takes the tokens of
one value whenever it is asked for one. All draw on the same tokens, in the order of the fields.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, islice, repeat
from typing import Any

from schemas.bulk.program import PRIMITIVES, default_tails
from schemas.versions import Version


class Builder:
    """After an exception it has lost its place, and must not be used again."""

    def __init__(self, version: Version) -> None:
        self._version = version
        self._pending: deque[Iterator[Any]] = deque()
        self._tokens = chain.from_iterable(iter(self._pending.popleft, None))
        self._values = self._values_of(["null", version.name])

    def build(self, tokens: list[Any], count: int) -> list[Any]:
        self._pending.append(iter(tokens))
        records = list(islice(self._values, count))
        tokens.clear()  # the chain holds on to them until the next call
        return records

    def _values_of(self, schema: Any) -> Iterator[Any]:
        if isinstance(schema, list):
            return self._chosen([self._values_of(branch) for branch in schema].__getitem__)
        if isinstance(schema, str) and schema in PRIMITIVES:
            return repeat(None) if schema == "null" else self._tokens
        if isinstance(schema, str):
            return self._records_of(schema)
        if schema["type"] == "enum":
            return map(schema["symbols"].__getitem__, self._tokens)
        if schema["type"] == "array":
            return self._tuples_of(self._values_of(schema["items"]))
        return self._records_of(schema["name"])

    def _chosen(self, choice: Callable[[int], Iterator[Any]]) -> Iterator[Any]:
        """A token says which iterator gives the next value."""
        return map(next, map(choice, self._tokens))

    def _tuples_of(self, items: Iterator[Any]) -> Iterator[Any]:
        @lru_cache
        def of_length(length: int) -> Iterator[Any]:
            if length < 2:
                return zip(items, strict=False) if length else repeat(())
            return map(tuple, map(islice, repeat(items), repeat(length)))

        return self._chosen(of_length)

    def _records_of(self, name: str) -> Iterator[Any]:
        make, fields = self._version.makers[name], self._version.fields[name]
        columns = [self._values_of(field["type"]) for field in fields]
        if not (tails := default_tails(self._version, name)):
            return map(make, *columns)
        return self._chosen({n: map(make, *columns[:n]) for n in (*tails, len(fields))}.__getitem__)
