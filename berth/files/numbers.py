"""Numbers with a decimal point or a decimal comma, and with or without thousands marks."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal

from berth.files.errors import shown

DecimalMark = Callable[[str], str | None]
"""Given the mark in a number such as 1,024, tells the decimal mark in use, or None if unknown."""

_NUMBER_AND_UNIT = re.compile(
    r"([+-]?)([.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)([eE][+-]?[0-9]{1,3})? *([A-Za-z%]*)"
)
_LOOKALIKES = str.maketrans("\u00a0\u202f\u2009\u2019\u2212", "   '-")
_LOOKALIKES |= {code + 0xFEE0: code for code in b"0123456789.,-"}  # the full-width forms
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")
_WRITTEN_WITH = {
    mark: re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[{other}' ][0-9]{{3}})+)(?:[{mark}]([0-9]*))?",
    )
    for mark, other in (".,", ",.")
}


def typed_mark(mark: str) -> str | None:
    """With no file to go by, 1.024 is a fraction and 1,024 is in doubt."""
    return "." if mark == "." else None


def split_number(field: str, text: str, decimal_mark: DecimalMark) -> tuple[Decimal, str]:
    """Reads an exact number, and the unit after it."""
    if parts := _NUMBER_AND_UNIT.fullmatch(text.strip().translate(_LOOKALIKES)):
        sign, digits, exponent, unit = parts.groups("")
        marks: str | None = ".,"
        if doubt := _AMBIGUOUS.fullmatch(digits):
            marks = decimal_mark(doubt[1])
        if marks is None:
            whole, rest = digits[:-4], digits[-3:]
            raise ValueError(
                f"{field} {shown(text)} is ambiguous: write {whole}{rest} or {whole}.{rest}0"
            )
        for mark in marks:
            if number := _WRITTEN_WITH[mark].fullmatch(digits):
                whole = re.sub("[^0-9]", "", number[1])
                fraction = f".{number[2]}" if number[2] else ""
                return Decimal(f"{sign}{whole}{fraction}{exponent}"), unit
    raise ValueError(f"{field} must be a number, not {shown(text)}")


def evident_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks shown by those numbers that can be read in only one way."""
    found = set()
    for cell in cells:
        if "." in cell or "," in cell:
            parts = _NUMBER_AND_UNIT.fullmatch(cell.strip().translate(_LOOKALIKES))
            marks = [m for m in ".," if parts and _WRITTEN_WITH[m].fullmatch(parts[2])]
            if len(marks) == 1:
                found.add(marks[0])
    return found
