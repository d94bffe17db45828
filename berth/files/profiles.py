"""The columns of vms.csv that make a Profile: size, needs, groups and destination."""

from collections.abc import Mapping, Sequence
from typing import get_args

from berth.files.cells import (
    HANDLING,
    NEEDS_NUMBERS,
    NEEDS_TEXTS,
    SIZE_COLUMNS,
    Cells,
    needs_cells,
    one_of,
    size_cells,
)
from berth.files.errors import shown, suggestion
from berth.files.metadata import metadata_cell, parse_metadata
from berth.files.table import Table
from berth.files.vm_table import Profile
from schemas.model import Group, GroupRule, Machine, Resources, Scope, VmType
from schemas.validation import MAX_GROUPS, check

_RULES: tuple[GroupRule, ...] = get_args(GroupRule)
_SCOPES: tuple[Scope, ...] = get_args(Scope)
# A VM's second group is in group_2, constraint_2 and so on.
_SUFFIXES = ("", *(f"_{number}" for number in range(2, MAX_GROUPS + 1)))
_GROUP_TEXTS = ("group", "constraint", "fault_domain", "hard")
_MAX_SKEWS = tuple(f"max_skew{suffix}" for suffix in _SUFFIXES)

# A shape is the size, needs and groups, which a reservation has too.
SHAPE_TEXTS = (
    *("type", *NEEDS_TEXTS),
    *(column + suffix for suffix in _SUFFIXES for column in _GROUP_TEXTS),
)
SHAPE_NUMBERS = (*SIZE_COLUMNS.values(), *NEEDS_NUMBERS, *_MAX_SKEWS)
PROFILE_TEXTS = (
    *("region", "zone", *SHAPE_TEXTS),
    *(*HANDLING, "stopped", "requeue", "metadata", "actor", "reason", "reservation"),
)
PROFILE_NUMBERS = (
    *SIZE_COLUMNS.values(),
    *("priority", "wait_seconds", "lifetime_seconds", *NEEDS_NUMBERS, *_MAX_SKEWS),
)


class ProfileReader:
    """Checks zones against `machines` and types against `types`, unless they are None."""

    def __init__(
        self,
        table: Table,
        machines: Mapping[str, Sequence[Machine]] | None,
        types: Sequence[VmType] | None,
        are_running: bool = False,
    ) -> None:
        """VMs that already run draw on no reservation, whatever that column says."""
        self._may_draw = "reservation" in table.positions and not are_running
        if "type" not in table.positions and not self._may_draw:
            table.require(("cpu", "memory_gib"), " (or else type)")
        self._cells = Cells(table)
        self._suffixes = [
            suffix
            for suffix in _SUFFIXES
            if f"group{suffix}" in table.positions or f"constraint{suffix}" in table.positions
        ]
        self._types = None if types is None else {vm_type.name: vm_type for vm_type in types}
        self._regions = {zone: members[0].region for zone, members in (machines or {}).items()}

    def read(self, row: list[str], vm_id: str) -> Profile:
        cells = self._cells
        cells.row = row
        reservation = cells.text("reservation") if self._may_draw else ""
        size, type_name = self._size_or_type(bool(reservation))
        zone, region = self._zone_or_region()
        if reservation and region:
            raise ValueError("a reservation is one zone's promise: give that zone, not a region")
        profile = Profile(
            size=size,
            type=type_name,
            needs=cells.needs(),
            groups=tuple(filter(None, map(self._group, self._suffixes))),
            lifetime_seconds=cells.seconds("lifetime_seconds"),
            zone=zone,
            region=region,
            priority=cells.integer("priority", 0),
            wait_seconds=cells.seconds("wait_seconds"),
            actor=cells.text("actor"),
            reason=cells.text("reason"),
            stopped=cells.flag("stopped"),
            requeue=cells.flag("requeue"),
            metadata=parse_metadata(cells.text("metadata")),
            reservation=reservation,
            **cells.given(HANDLING),
        )
        check(profile.create("any", "any", (profile.vm(vm_id),)))
        return profile

    def _size_or_type(self, draws: bool) -> tuple[Resources | None, str]:
        name = self._cells.text("type")
        if draws and not name and not self._cells.has_size():
            return None, ""
        size = self._cells.size() if not name or self._cells.has_size() else None
        if not name or (size and not self._types):
            return size, ""  # with no catalog, a type beside a size only describes it
        if self._types is not None:
            if not self._types:
                raise ValueError(f"type {shown(name)} needs a catalog of VM types, or give a size")
            if name not in self._types:
                raise ValueError(f"unknown type {shown(name)}{suggestion(name, self._types)}")
            if size and size != self._types[name].size:
                raise ValueError(f"the size differs from that of type {shown(name)}: give only one")
        return None, name

    def _zone_or_region(self) -> tuple[str, str]:
        zone, region, regions = self._cells.text("zone"), self._cells.text("region"), self._regions
        if not regions:
            return zone, "" if zone else region
        if zone:
            if zone not in regions:
                raise ValueError(f"no machine is in zone {shown(zone)}{suggestion(zone, regions)}")
            if region and regions[zone] not in ("", region):
                raise ValueError(f"zone {shown(zone)} is not in region {shown(region)}")
            return zone, ""
        if region:
            if region not in regions.values():
                hint = suggestion(region, regions.values())
                raise ValueError(f"no machine is in region {shown(region)}{hint}")
            return "", region
        if len(regions) > 1:
            raise ValueError("the machines are in several zones, so each VM needs a zone or region")
        return next(iter(regions)), ""

    def _group(self, suffix: str) -> Group | None:
        cells = self._cells
        name, constraint = cells.text(f"group{suffix}"), cells.text(f"constraint{suffix}")
        if not name and not constraint:
            return None
        if not name:
            raise ValueError(f"constraint{suffix} {shown(constraint)} needs a group{suffix}")
        if not constraint:
            raise ValueError(
                f"constraint{suffix} of group {shown(name)} must be RULE:SCOPE, like apart:rack."
                f" If the column group{suffix} is not about placement, rename it"
            )
        rule_text, colon, scope_text = constraint.partition(":")
        if not colon:
            raise ValueError(
                f"constraint{suffix} of group {shown(name)} must be RULE:SCOPE, like apart:rack,"
                f" not {shown(constraint)}"
            )
        rule = one_of(f"the rule in constraint{suffix}", rule_text, _RULES)
        return Group(
            name=name,
            rule=rule,
            scope=one_of(f"the scope in constraint{suffix}", scope_text, _SCOPES),
            hard=cells.flag(f"hard{suffix}", True),
            fault_domain=cells.text(f"fault_domain{suffix}") if rule == "domains" else "",
            max_skew=cells.integer(f"max_skew{suffix}", 1) if rule == "spread" else 1,
        )


def profile_cells(profile: Profile) -> dict[str, object]:
    """The cells that differ from their defaults."""
    cells: dict[str, object] = {
        name: getattr(profile, name)
        for name in ("type", "zone", "region", "actor", "reason", "reservation")
    }
    cells["priority"] = profile.priority or None
    cells["wait_seconds"] = profile.wait_seconds
    cells["lifetime_seconds"] = profile.lifetime_seconds
    cells["on_failure"] = profile.on_failure
    cells["migratable"] = profile.migratable
    cells["stopped"] = profile.stopped or None
    cells["requeue"] = profile.requeue or None
    cells["metadata"] = metadata_cell(profile.metadata)
    if profile.size:
        cells |= size_cells(profile.size)
    if profile.needs:
        cells |= needs_cells(profile.needs)
    for suffix, group in zip(_SUFFIXES, profile.groups, strict=False):
        cells[f"group{suffix}"] = group.name
        cells[f"constraint{suffix}"] = f"{group.rule}:{group.scope}"
        cells[f"fault_domain{suffix}"] = group.fault_domain
        cells[f"hard{suffix}"] = None if group.hard else False
        cells[f"max_skew{suffix}"] = group.max_skew if group.rule == "spread" else None
    return {column: value for column, value in cells.items() if value not in (None, "")}
