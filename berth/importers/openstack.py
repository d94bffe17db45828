"""What the `openstack` client's list commands print with `-f json`, in any of its versions."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from berth.files.errors import FilePath, InputError, shown
from berth.files.json_file import read_json
from schemas.model import Group, GroupRule, Resources
from schemas.units import GIB
from schemas.validation import check_name

T = TypeVar("T")

MIB = 1 << 20
_RULES: dict[str, GroupRule] = {"affinity": "together", "anti-affinity": "apart"}
# A server in one of these states holds no room, whatever its Host says.
_GONE = ("DELETED", "SHELVED_OFFLOADED")


class Hypervisor(NamedTuple):
    name: str
    is_up: bool
    capacity: Resources | None
    """Not printed from microversion 2.88 on."""


class Flavor(NamedTuple):
    name: str
    size: Resources
    """With its ephemeral disk, but not its root disk, which a volume may replace."""
    root_disk_bytes: int


class Server(NamedTuple):
    server_id: str
    project_id: str
    status: str
    host: str
    """Empty if it holds no room. Older clients give the service's host, which may be shorter."""
    flavor_id: str
    flavor_name: str
    flavor: Flavor | None
    """If the listing spells it out."""
    boots_from_volume: bool


class _Row:
    """Column names count without their case, spaces and underscores."""

    def __init__(self, cells: Mapping[str, object]) -> None:
        self._cells = {_plain(name): value for name, value in cells.items()}

    def has(self, column: str) -> bool:
        return _plain(column) in self._cells

    def get(self, column: str) -> object:
        return self._cells.get(_plain(column))

    def text(self, column: str) -> str:
        value = self.get(column)
        if isinstance(value, bool | list | dict):
            raise ValueError(f"{column} must be text, not {shown(str(value))}")
        return "" if value is None else str(value).strip()

    def name(self, column: str) -> str:
        check_name(column, name := self.text(column))
        return name

    def texts(self, column: str) -> list[str]:
        """Older clients join a list with commas."""
        value = self.get(column)
        items = value if isinstance(value, list) else self.text(column).split(",")
        return [text for item in items if (text := str(item).strip())]

    def number(self, column: str, default: int | None = None) -> int:
        if not (text := self.text(column)) and default is not None:
            return default
        if not re.fullmatch(r"[0-9]{1,9}(\.0+)?", text):
            raise ValueError(f"{column} must be a whole number, not {shown(text)}")
        return int(float(text))


def _plain(column: str) -> str:
    return column.lower().replace(" ", "").replace("_", "")


def _read(
    path: FilePath, command: str, required: tuple[str, ...], make: Callable[[_Row], T]
) -> list[T]:
    """The first required column names an entry. One that is listed twice must be the same."""
    expected = f"what `openstack {command} -f json` prints"
    entries = read_json(path, expected)
    if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
        raise InputError(path, None, f"not a list of objects: it must be {expected}")
    found: dict[str, tuple[int, T]] = {}
    for number, row in enumerate(map(_Row, entries), 1):
        try:
            if missing := [column for column in required if not row.has(column)]:
                raise ValueError(f"it lacks {', '.join(missing)}: the file must be {expected}")
            name, made = row.name(required[0]), make(row)
            first, known = found.setdefault(name, (number, made))
            if known != made:
                raise ValueError(f"{shown(name)} is different in entry {first}")
        except ValueError as error:
            raise InputError(path, None, f"entry {number}: {error}") from None
    return [made for _, made in found.values()]


def read_hypervisors(path: FilePath) -> list[Hypervisor]:
    def make(row: _Row) -> Hypervisor:
        if (state := row.text("State").lower()) not in ("up", "down"):
            raise ValueError(f"State must be up or down, not {shown(state)}")
        cpu, memory = row.number("vCPUs", 0), row.number("Memory MB", 0)
        capacity = Resources(cpu * 1000, memory * MIB) if cpu and memory else None
        return Hypervisor(row.text("Hypervisor Hostname"), state == "up", capacity)

    return _read(path, "hypervisor list --long", ("Hypervisor Hostname", "State"), make)


def read_servers(path: FilePath) -> list[Server]:
    servers = _read(path, "server list --long --all-projects", ("ID", "Status", "Host"), _server)
    if not any(s.host for s in servers) and any(s.status == "ACTIVE" for s in servers):
        raise InputError(
            path, None, "no server has a Host: only an administrator's listing shows it"
        )
    return servers


def _server(row: _Row) -> Server:
    flavor_id, name, flavor = row.text("Flavor ID"), row.text("Flavor Name"), None
    if isinstance(embedded := row.get("Flavor"), dict):
        inner = _Row(embedded)
        flavor_id = flavor_id or inner.text("id")
        name = inner.text("original_name") or inner.text("name")
        flavor = _flavor(inner, name) if inner.text("vcpus") else None
    else:
        name = name or row.text("Flavor")
    if project := row.text("Project ID"):
        check_name("Project ID", project)
    status, image = row.text("Status").upper(), row.text("Image ID")
    host = "" if status in _GONE else row.text("Host")
    from_volume = row.has("Image ID") and (not image or image.startswith("N/A"))
    return Server(row.text("ID"), project, status, host, flavor_id, name, flavor, from_volume)


def _flavor(row: _Row, name: str) -> Flavor:
    cpu, memory, disk = row.number("VCPUs"), row.number("RAM"), row.number("Ephemeral", 0)
    return Flavor(
        name, Resources(cpu * 1000, memory * MIB, disk * GIB), row.number("Disk", 0) * GIB
    )


def read_flavors(path: FilePath) -> dict[str, Flavor]:
    """By id."""
    columns = ("ID", "Name", "VCPUs", "RAM")
    return dict(
        _read(
            path, "flavor list --all", columns, lambda r: (r.text("ID"), _flavor(r, r.text("Name")))
        )
    )


def read_server_groups(path: FilePath) -> dict[str, Group]:
    """The group of each member. It is named by its id, since names need not differ."""

    def make(row: _Row) -> dict[str, Group]:
        policy = row.text("Policy") or "".join(row.texts("Policies")[:1])
        if (rule := _RULES.get(policy.removeprefix("soft-"))) is None:
            raise ValueError(f"the policy {shown(policy)} is not one of Nova's")
        group = Group(row.text("ID"), rule, hard=not policy.startswith("soft-"))
        return dict.fromkeys(row.texts("Members"), group)

    groups = _read(path, "server group list --long --all-projects", ("ID", "Members"), make)
    return {member: group for members in groups for member, group in members.items()}
