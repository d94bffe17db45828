"""From tokens to records, with no Python code run for any of them.

Each type of the schema is an endless iterator, made of `map` and its kin, that takes the tokens of
one value whenever it is asked for one. All draw on the same tokens, in the order of the fields.
"""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat
from typing import Any

from schemas.bulk.program import PRIMITIVES, default_tails
from schemas.compiler import SHARED_VALUES, Compiled
from schemas.model import Record, Shared


class _Made(dict[Any, Any]):
    """Makes each value when it is first asked for."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self._make = make

    def __missing__(self, key: Any) -> Any:
        if len(self) >= SHARED_VALUES:
            self.clear()
        value = self[key] = self._make(key)
        return value


class Builder:
    """After an exception it has lost its place, and must not be used again."""

    def __init__(self, root: str, records: dict[str, Any], plain: Compiled) -> None:
        self._records, self._plain = records, plain
        self._pending: deque[list[Any]] = deque()
        self._tokens = chain.from_iterable(iter(self._pending.popleft, None))
        self._built: dict[str, Iterator[Any]] = {}
        self._values = self._values_of(["null", root])

    def build(self, tokens: list[Any], count: int) -> list[Any]:
        self._pending.append(tokens)
        return list(islice(self._values, count))

    def _values_of(self, schema: Any) -> Iterator[Any]:
        if isinstance(schema, list):
            return self._chosen([self._values_of(branch) for branch in schema])
        if isinstance(schema, str) and schema in PRIMITIVES:
            return repeat(None) if schema == "null" else self._tokens
        if isinstance(schema, str):
            if schema not in self._built:
                self._built[schema] = self._records_of(schema, self._plain.types[schema])
            return self._built[schema]
        if schema["type"] == "enum":
            return map(schema["symbols"].__getitem__, self._tokens)
        if schema["type"] == "array":
            return self._tuples_of(self._values_of(schema["items"]))
        return self._values_of(schema["name"])

    def _chosen(self, choices: Any) -> Iterator[Any]:
        """A token says which of the iterators gives the next value."""
        return map(next, map(choices.__getitem__, self._tokens))

    def _tuples_of(self, items: Iterator[Any]) -> Iterator[Any]:
        def of_length(length: int) -> Iterator[Any]:
            if length < 2:
                return zip(items, strict=False) if length else repeat(())
            return map(tuple, map(islice, repeat(items), repeat(length)))

        return self._chosen(_Made(of_length))

    def _records_of(self, name: str, record: type[Record]) -> Iterator[Any]:
        if issubclass(record, Shared):
            read = self._plain.reader_of(name)
            return map(_Made(lambda avro: read(avro, 0)[0]).__getitem__, self._tokens)
        fields = self._records[name]["fields"]
        columns = [self._values_of(field["type"]) for field in fields]
        if not (tails := default_tails(fields)):
            return map(record, *columns)
        return self._chosen({n: map(record, *columns[:n]) for n in (*tails, len(fields))})
