"""A VM's metadata as people write it: KEY=VALUE entries, or in a cell also a JSON object."""

from collections.abc import Iterable

import msgspec

from berth.files.errors import shown
from schemas.metadata import dict_of, pairs_of
from schemas.model import Pair


def metadata_in(entries: Iterable[str]) -> dict[str, str]:
    metadata: dict[str, str] = {}
    for entry in entries:
        key, equals, value = entry.partition("=")
        if not (key and equals):
            raise ValueError(f"metadata is written KEY=VALUE, not {shown(entry)}")
        if key in metadata:
            raise ValueError(f"the metadata key {shown(key)} is given twice")
        metadata[key] = value
    return metadata


def parse_metadata(cell: str) -> tuple[Pair, ...]:
    try:
        if cell.startswith("{"):
            return pairs_of(msgspec.json.decode(cell, type=dict[str, str]))
        return pairs_of(metadata_in(filter(None, map(str.strip, cell.split(";")))))
    except ValueError as error:
        raise ValueError(
            f"{error}. The column metadata holds KEY=VALUE entries joined by semicolons, or a JSON "
            "object of texts; if it holds something else, rename it"
        ) from None


def metadata_cell(pairs: tuple[Pair, ...]) -> str:
    """As JSON, which holds any text."""
    return msgspec.json.encode(dict_of(pairs)).decode() if pairs else ""
