import pytest

from berth.files import parse_amount, parse_seconds, parse_time
from schemas.units import GIB


@pytest.mark.parametrize(
    ("resource", "text", "expected"),
    [
        ("cpu", "4", 4000),
        ("cpu", "500m", 500),
        ("cpu", "0,25", 250),
        ("cpu", ".5", 500),
        ("cpu", "1.125", 1125),
        ("cpu", "2 vCPUs", 2000),
        ("cpu", "\uff14\uff18", 48_000),
        ("gpu", "1 GPU", 1000),
        ("fpga", "250m", 250),
        ("memory", "16", 16 * GIB),
        ("memory", "16Gi", 16 * GIB),
        ("memory", "512 MiB", GIB // 2),
        ("memory", "1,5\u00a0tib", 1536 * GIB),
        ("memory", "1 B", 1),
        ("disk", "1 024", 1024 * GIB),
        ("disk", "1,024.5", 1024.5 * GIB),
        ("disk", "1.024,5", 1024.5 * GIB),
        ("disk", "1.2E+03", 1200 * GIB),
    ],
)
def test_amounts_are_read_exactly(resource, text, expected):
    assert parse_amount(resource, text) == expected


@pytest.mark.parametrize(
    ("resource", "text", "cause"),
    [
        ("memory", "16GB", "ambiguous.*write GiB"),
        ("memory", "500m", "ambiguous"),
        ("memory", "1,024", "ambiguous"),
        ("memory", "4 cores", "unknown unit"),
        ("cpu", "16Gi", "unknown unit"),
        ("cpu", "500M", "unknown unit"),
        ("cpu", "-1", "zero or more"),
        ("cpu", "NaN", "must be a number"),
        ("cpu", "1 2", "must be a number"),
        ("cpu", "1.2.3", "must be a number"),
        ("cpu", "", "must be a number"),
        ("cpu", "1e999", "too large"),
        ("cpu", "0.0001", "too small"),
    ],
)
def test_a_doubtful_amount_is_refused_with_its_cause(resource, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_amount(resource, text)


def test_decimal_parts_never_exceed_their_whole():
    for resource in ("cpu", "memory"):
        parts = parse_amount(resource, "0.3") + parse_amount(resource, "0.7")
        assert parts <= parse_amount(resource, "1")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("90", 90),
        ("-1,5", -1.5),
        ("2 min", 120),
        ("1.5 hours", 5400),
        ("1.234.567", 1_234_567),
        ("1970-01-02", 86400),
        ("1970/01/02 00:01", 86460),
        ("1970-01-01T02:00:00.5+01:00", 3600.5),
    ],
)
def test_times_are_seconds_or_iso_dates(text, expected):
    assert parse_time("start", text) == expected


@pytest.mark.parametrize("text", ["01/02/2024", "01.02.2024", "1 Mar 2025", "12:30", "2024-13-01"])
def test_other_dates_are_refused(text):
    with pytest.raises(ValueError, match="ISO date"):
        parse_time("start", text)


def test_milliseconds_are_not_taken_for_minutes():
    with pytest.raises(ValueError, match="unknown unit"):
        parse_seconds("wait", "5ms")
