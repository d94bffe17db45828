"""Amounts, times and flags as people write them. Each parser raises ValueError with the cause."""

import re
from datetime import UTC, datetime
from decimal import Decimal, localcontext

from berth.files.errors import shown
from berth.files.numbers import DecimalMark, split_number, typed_mark
from schemas.hardware import HUGE_PAGES
from schemas.units import GIB, MAX_AMOUNT, per_unit, to_integer

MAX_TIME = 1e15
PLAINLY_SECONDS = 1e12
"""A larger time may be a date that counts from 1970 in a smaller unit."""

_BYTE_UNITS = {"b": 1, "bytes": 1} | {
    f"{letter}{ending}": 1024**power
    for power, letter in enumerate("kmgtp", 1)
    for ending in ("i", "ib")
}
_COUNT_UNITS = {"cpu": ("core", "cpu", "vcpu", "vcore"), "gpu": ("gpu",)}
_SECONDS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_SECONDS |= {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
_SMALL_UNITS = {"milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
_FLAGS = dict.fromkeys(("true", "yes", "y", "on", "1"), True)
_FLAGS |= dict.fromkeys(("false", "no", "n", "off", "0"), False)
_LIKE_A_DATE = re.compile(r"[0-9]+([-/.])[0-9]+\1[0-9]+|.*[0-9]:[0-9]|.*[A-Za-z]{3}.*[0-9]")


def parse_amount(resource: str, text: str, decimal_mark: DecimalMark = typed_mark) -> int:
    """Reads `4`, `500m`, `16Gi` or `512 MiB` into the records' units: thousandths, or bytes.

    `resource` is cpu, memory, disk, gpu or a custom name. A bare number of memory or disk is GiB.
    """
    number, unit = split_number(resource, text, decimal_mark)
    if unit:
        with localcontext(prec=len(text) + 60):  # enough digits for the result to be exact
            number = number * _size_of_unit(resource, unit, text) / per_unit(resource)
    if number < 0:
        raise ValueError(f"{resource} must be zero or more, not {shown(text)}")
    if not unit and per_unit(resource) == GIB and number * GIB > MAX_AMOUNT:
        raise ValueError(
            f"{resource} {shown(text)} is too large for GiB: if it is in bytes or KiB, write B or"
            " KiB after it"
        )
    return to_integer(resource, number)


def _size_of_unit(resource: str, unit: str, text: str) -> Decimal | int:
    lower = unit.lower()
    if per_unit(resource) == GIB or (resource == HUGE_PAGES and unit != "m"):
        if lower in _BYTE_UNITS:
            return Decimal(_BYTE_UNITS[lower]) * per_unit(resource) / GIB
        if re.fullmatch("[kmgtp]b?", lower):
            raise ValueError(
                f"{resource} {shown(text)} is ambiguous, since {unit} may count in 1000s or 1024s:"
                f" write {unit[0].upper()}iB"
            )
        raise ValueError(f"{resource} {shown(text)} has an unknown unit: give MiB, GiB or TiB")
    if unit == "m":
        return 1
    if lower.removesuffix("s") in _COUNT_UNITS.get(resource, ()):
        return 1000
    what = "a number of cores" if resource == "cpu" else "a count"
    raise ValueError(
        f"{resource} {shown(text)} has an unknown unit: give {what}, such as 2 or 500m"
    )


def parse_integer(field: str, text: str, decimal_mark: DecimalMark = typed_mark) -> int:
    number, unit = split_number(field, text, decimal_mark)
    if unit or number != number.to_integral_value():
        raise ValueError(f"{field} must be a whole number, not {shown(text)}")
    return int(number)


def parse_percent(field: str, text: str, decimal_mark: DecimalMark = typed_mark) -> int:
    """Reads a ratio, written `1.5`, `1.5x`, `1.5:1` or `150%`, as a percentage."""
    number, unit = split_number(field, text.removesuffix(":1"), decimal_mark)
    percent = number if unit == "%" else number * 100
    if unit not in ("", "x", "%") or percent != percent.to_integral_value():
        raise ValueError(f"{field} must be a ratio in whole percent, like 1.5, not {shown(text)}")
    return int(percent)


def parse_seconds(field: str, text: str, decimal_mark: DecimalMark = typed_mark) -> float:
    """Reads seconds, or a number with the unit s, min, h or d."""
    number, unit = split_number(field, text, decimal_mark)
    unit = unit.lower().removesuffix("s") if len(unit) > 2 else unit
    if unit not in _SECONDS:
        raise ValueError(f"{field} {shown(text)} has an unknown unit: convert it to s, min, h or d")
    if abs(number * _SECONDS[unit]) > Decimal(MAX_TIME):
        raise ValueError(f"{field} is too large: {shown(text)}")
    return float(number * _SECONDS[unit])


def parse_time(field: str, text: str, decimal_mark: DecimalMark = typed_mark) -> float:
    """Reads seconds, or an ISO 8601 date as seconds since 1970. One with no offset is in UTC."""
    if not _LIKE_A_DATE.match(text) or re.fullmatch(r"[0-9]{1,3}(\.[0-9]{3})+(,[0-9]+)?", text):
        _check_is_seconds(field, text, decimal_mark)
        return parse_seconds(field, text, decimal_mark)
    try:
        moment = datetime.fromisoformat(text.upper().replace("/", "-").replace(" UTC", "Z"))
    except ValueError:
        raise ValueError(
            f"{field} {shown(text)} is neither seconds nor an ISO date, like 2025-01-31T09:30:00Z"
        ) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _check_is_seconds(field: str, text: str, decimal_mark: DecimalMark) -> None:
    number, unit = split_number(field, text, decimal_mark)
    for name, in_a_second in () if unit else _SMALL_UNITS.items():
        if 10**9 < number / in_a_second < 2**32:  # the years 2001 to 2106
            raise ValueError(
                f"{field} {shown(text)} looks like a date in {name} since 1970: divide by"
                f" {in_a_second} for seconds, or write an ISO date, like 2025-01-31T09:30:00Z"
            )


def parse_flag(field: str, text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise ValueError(f"{field} must be true or false, not {shown(text)}")
    return _FLAGS[text.lower()]
