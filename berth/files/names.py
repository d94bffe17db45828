"""Names in cells. One that plain text would not give back exactly is written in a JSON list."""

import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

import msgspec

_LIST_SEPARATOR = re.compile(r"[;,|\r\n]")
_EXACT = '["'
# As the only or the last cell of its kind, it would pass for a comment, a ruled line or a total.
_LIKE_NO_KEY = re.compile(r"(#|```).*|[-\s:+=]+|(totals?|grand total|subtotal):*", re.IGNORECASE)


def names_in(cell: str) -> tuple[str, ...]:
    return _exact(cell) or tuple(filter(None, map(str.strip, _LIST_SEPARATOR.split(cell))))


def name_in(cell: str) -> str:
    return exact[0] if len(exact := _exact(cell)) == 1 else cell


def resource_in(title: str) -> str:
    """The NAME of a column such as resource:NAME."""
    return exact[0] if len(exact := _exact(title)) == 1 else title.lower()


def list_cell(names: Sequence[str]) -> str:
    is_plain = all(_is_plain(name) and not _LIST_SEPARATOR.search(name) for name in names)
    return ";".join(names) if is_plain else json.dumps(names)


def name_cell(name: str) -> str:
    return name if _is_plain(name) else json.dumps([name])


def key_cell(name: str) -> str:
    """For the column that says what a row is about."""
    return json.dumps([name]) if _LIKE_NO_KEY.fullmatch(name) else name_cell(name)


def resource_title(name: str) -> str:
    return name_cell(name) if name == name.lower() else json.dumps([name])


def _is_plain(name: str) -> bool:
    is_trim = name.isprintable() and name == name.strip() and not name.startswith(_EXACT)
    return is_trim and unicodedata.is_normalized("NFC", name)


def _exact(cell: str) -> tuple[str, ...]:
    if cell.startswith(_EXACT):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(cell, type=tuple[str, ...])
    return ()
