"""Many records of one type, held as a list for each field. The codec encodes them as they are."""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import repeat
from typing import Any, Generic, TypeVar

import msgspec

from schemas.model import Record

R = TypeVar("R", bound=Record)
Layout = tuple[str, tuple[tuple[str, tuple["Layout", ...]], ...]]
"""A record's name, and each field that is given, with the layouts of the Columns in it."""


class Columns(Generic[R]):
    """A field that is left out has its default.

    A field is a list, with a value for each record; or the Columns of a record within; or a tuple
    of those, for an array that is as long in every record.
    """

    def __init__(self, record: type[R], /, **fields: Any) -> None:
        self.record, self.fields = record, fields

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    @cached_property
    def records(self) -> list[R]:
        defaults = _defaults_of(self.record)
        given = defaults | {name: _values_in(field) for name, field in self.fields.items()}
        return list(map(self.record, *given.values()))

    def layout(self) -> Layout:
        within = [(n, tuple(map(Columns.layout, _columns_in(f)))) for n, f in self.fields.items()]
        return self.record.__name__, tuple(within)

    def lists(self) -> Iterator[list[Any]]:
        """All of them, in the order of the record's fields."""
        for name in self.record.__struct_fields__:
            if type(field := self.fields.get(name)) is list:
                yield field
            for part in _columns_in(field):
                yield from part.lists()


@cache
def _defaults_of(record: type[Record]) -> dict[str, Iterable[Any]]:
    return {field.name: repeat(field.default) for field in msgspec.structs.fields(record)}


def _values_in(field: Any) -> Iterable[Any]:
    if type(field) is tuple:
        return zip(*[part.records for part in field], strict=True)
    return field.records if type(field) is Columns else field


def _columns_in(field: Any) -> tuple[Columns[Any], ...]:
    return field if type(field) is tuple else (field,) if type(field) is Columns else ()
