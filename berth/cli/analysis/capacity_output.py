"""What `berth capacity` prints about a zone's room."""

from collections.abc import Sequence

from allocator.model.zone import Zone
from berth.analysis.forecast.trend import HORIZON, LEAST_CHANGES, Forecast
from berth.analysis.room import Room
from berth.cli.common.hardware import hardware_text
from berth.cli.common.output import print_table, say, size_text
from berth.cli.common.resilience import survival_text, worst_text
from schemas.units import per_unit, resources_of

_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))


def print_counts(rooms: Sequence[Room]) -> None:
    rows = (
        (*_names_of(room), f"{'about ' * room.is_estimate}{room.fits:,}", room.runs_out_first)
        for room in rooms
    )
    print_table(("zone", "type", "size", "more that fit", "runs out first"), rows)


def print_outlook(zone: Zone, rooms: Sequence[Room]) -> None:
    """Takes the rooms of that zone."""
    stranded = {r: round(n * per_unit(r)) for room in rooms for r, n in room.stranded.items()}
    if text := size_text(resources_of(stranded)):
        say(f"Stranded in {zone.name}, which no size can use: {text}")
    if promised := sum(booked.unclaimed for booked in zone.bookings.values()):
        say(f"Reserved in {zone.name}, and not counted as free: room for {promised:,} VMs")
    for found in rooms[0].resilience:
        say(f"Zone {zone.name} survives {survival_text(found, zone.settings)}")
        if worst := worst_text(found):
            say(f"  {worst}")
    _print_forecasts(zone, [(room, room.forecast) for room in rooms if room.forecast])


def _print_forecasts(zone: Zone, forecasts: Sequence[tuple[Room, Forecast]]) -> None:
    outlooks = {found.outlook for _, found in forecasts} - {"full"}
    if not outlooks:
        return
    history = _span_text(forecasts[0][1].history_seconds)
    if outlooks == {"too_little_history"}:
        say(
            f"No forecast for {zone.name}: it takes an hour of history, with {LEAST_CHANGES} VMs "
            f"that come or go, and there is too little in these {history}"
        )
        return
    say("")
    say(f"Forecast for {zone.name}, if demand goes on as in the last {history}:")
    rows = ((*_names_of(room)[1:], *_cells(found, zone.now)) for room, found in forecasts)
    print_table(("type", "size", "runs out", "range"), rows, "  ")


def _cells(found: Forecast, now: float) -> tuple[str, str]:
    horizon = f"over {_span_text(HORIZON * found.history_seconds)}"
    expected, earliest, latest = (
        horizon if time is None else _span_text(time - now)
        for time in (found.expected, found.earliest, found.latest)
    )
    between = "" if found.earliest is None else f"{earliest} to {latest}"
    return {
        "full": ("already", ""),
        "too_little_history": ("too little history", ""),
        "not_growing": ("no clear growth", between),
    }.get(found.outlook, (f"in {expected}", between))


def _span_text(seconds: float) -> str:
    unit, length = next((each for each in _UNITS if seconds >= 2 * each[1]), ("seconds", 1))
    return f"{seconds / length:,.{int(length > 1 and seconds < 10 * length)}f} {unit}"


def _names_of(room: Room) -> tuple[str, str, str]:
    terms = hardware_text(room.numa_nodes, room.dedicated_cores, room.tolerates)
    return room.zone, room.type or "-", size_text(room.size) + (f" ({terms})" if terms else "")
