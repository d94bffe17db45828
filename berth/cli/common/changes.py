"""What a command finds before it changes a zone, and how it says what it has changed."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct, structs

from berth.cli.common.options import Command, together, with_connection, zone_option
from berth.cli.common.output import say, warn, warn_of_rejections
from berth.client.link import existing_zone
from berth.files.hardware import hardware_cells
from berth.files.names import list_cell
from schemas.model import Machine, Needs, Resources
from schemas.outputs import Decision
from schemas.units import amounts_of, number_text
from streams.kafka.connection import Connection, check_zone_name
from streams.kafka.topics import list_zones

if TYPE_CHECKING:
    from allocator.model.zone import Zone

Record = TypeVar("Record", bound=Struct)
AmountText = Callable[[str, int], str]
Values = Mapping[str, str]
"""As they are shown, by name. One that has no value is left out."""


def with_named_or_existing_zone(command: Command) -> Command:
    """As `with_zone`, for a command that makes a zone only if --zone names it."""

    @functools.wraps(command)
    def zoned(connection: Connection, zone: str | None, **arguments: Any) -> Any:
        return command(connection=connection, zone=zone or existing_zone(connection), **arguments)

    return together(zone_option, with_connection)(zoned)


def is_new(connection: Connection, zone: str) -> bool:
    """It says so, since the name may be a slip."""
    if is_missing := check_zone_name(zone) not in list_zones(connection):
        warn(f"The zone {zone} is new.")
    return is_missing


def zone_before_change(connection: Connection, zone: str) -> "Zone":
    from allocator.model.zone import Zone  # loads Numba
    from streams.ledger.history import zone_now

    return Zone(zone) if is_new(connection, zone) else zone_now(connection, zone)


def values_of(record: Struct, amount_text: AmountText = number_text) -> Values:
    return dict(_values(record, amount_text))


def _values(record: Struct, amount_text: AmountText, prefix: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(record, Resources):
        yield from ((prefix + name, amount_text(name, n)) for name, n in amounts_of(record))
        return
    fields = structs.asdict(record)
    if isinstance(record, Machine):
        del fields["numa_nodes"], fields["devices"]
        fields |= hardware_cells(record)
    elif isinstance(record, Needs):
        fields |= {name: fields[name] or None for name in ("numa_nodes", "dedicated_cores")}
    for name, value in fields.items():
        if isinstance(value, Resources | Needs):
            yield from _values(value, amount_text, "reserve " if name == "reserve" else "")
        elif text := list_cell(value) if isinstance(value, tuple) else _text(value):
            yield name, text


def _text(value: object) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def changes_text(before: Values, after: Values) -> str:
    return ", ".join(
        f"{name} {before.get(name, 'none')} -> {after.get(name, 'none')}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    )


def print_changes(subject: str, before: Values, after: Values) -> None:
    say(f"{subject}: {changes_text(before, after) or 'nothing changed'}")


def print_loaded(
    known: Mapping[str, Record],
    loaded: Mapping[str, Record],
    sent: Sequence[str],
    decisions: Sequence[Decision],
    done: str,
    prefix: str = "",
) -> bool:
    """`sent` names those of `loaded` that differ from the known. True if none was rejected."""
    refused = warn_of_rejections([prefix + name for name in sent], decisions, say)
    applied = [name for name, decision in zip(sent, decisions, strict=True) if not decision.code]
    changed = [name for name in applied if name in known]
    for name in changed:
        print_changes(prefix + name, values_of(known[name]), values_of(loaded[name]))
    new, same = len(applied) - len(changed), len(loaded) - len(sent)
    parts = f": {new:,} new, {len(changed):,} changed, {same:,} as they were"
    say(f"{len(loaded) - refused:,} {done}{parts if changed or same else ''}")
    return not refused
