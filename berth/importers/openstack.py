"""What the `openstack` client's list commands print with `-f json`, in any of its versions."""

from collections.abc import Sequence
from typing import NamedTuple

from berth.files.errors import FilePath, InputError, shown
from berth.importers.nova_specs import Hardware, hardware_in
from berth.importers.openstack_rows import Row, joined, read_rows
from schemas.model import Group, GroupRule, Resources
from schemas.units import GIB
from schemas.validation import check_name

MIB = 1 << 20
# A flavor's Disk of 0 gives a root disk as large as the image, whose size no listing has.
LEAST_ROOT_DISK_BYTES = GIB
_RULES: dict[str, GroupRule] = {"affinity": "together", "anti-affinity": "apart"}
# A server in one of these states holds no room, whatever its Host says.
_GONE = ("DELETED", "SHELVED_OFFLOADED")
_OFF = ("SHUTOFF", "SUSPENDED", "PAUSED", "SHELVED", "SOFT_DELETED")
# Clients print Nova's number for a power state, or its name.
_POWER_ON = ("1", "running")
_POWER_OFF = ("3", "paused", "4", "shutdown", "6", "crashed", "7", "suspended")


class Hypervisor(NamedTuple):
    name: str
    is_up: bool
    capacity: Resources | None
    """Not printed from microversion 2.88 on. Dedicated cores are not in it."""
    used: Resources | None
    """The host's reserve, and the flavor of each server that holds room there, listed or not."""


class Service(NamedTuple):
    host: str
    is_up: bool
    is_enabled: bool


class Flavor(NamedTuple):
    name: str
    size: Resources
    """With its ephemeral and swap disks, but not its root disk, which a volume may replace."""
    root_disk_bytes: int
    hardware: Hardware | None = None
    """None if the listing has no extra specs."""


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
    is_stopped: bool
    name: str = ""


def read_hypervisors(path: FilePath) -> list[Hypervisor]:
    def amounts(row: Row, cpu: str, memory: str) -> Resources | None:
        is_given = row.text(cpu) and row.text(memory)
        return Resources(row.number(cpu) * 1000, row.number(memory) * MIB) if is_given else None

    def make(row: Row) -> Hypervisor:
        return Hypervisor(
            row.text("Hypervisor Hostname"),
            row.is_first_of("State", "up", "down"),
            amounts(row, "vCPUs", "Memory MB"),
            amounts(row, "vCPUs Used", "Memory MB Used"),
        )

    return read_rows(path, "hypervisor list --long", ("Hypervisor Hostname", "State"), make)


def read_services(path: FilePath) -> list[Service]:
    """Only those of compute hosts."""

    def make(row: Row) -> Service | None:
        if row.text("Binary") != "nova-compute":
            return None
        is_enabled = row.is_first_of("Status", "enabled", "disabled")
        return Service(row.name("Host"), row.is_first_of("State", "up", "down"), is_enabled)

    columns = ("Host", "Binary", "Status", "State")
    return list(filter(None, read_rows(path, "compute service list", columns, make, key_columns=2)))


def read_servers(path: FilePath) -> list[Server]:
    servers = read_rows(
        path, "server list --long --all-projects", ("ID", "Status", "Host"), _server
    )
    if not any(s.host for s in servers) and any(s.status == "ACTIVE" for s in servers):
        raise InputError(
            path, None, "no server has a Host: only an administrator's listing shows it"
        )
    return servers


def read_all_servers(paths: Sequence[FilePath]) -> list[Server]:
    """Of a server that is in several files, the last entry holds."""
    servers = joined(paths, read_servers, "servers", "Give an old client --limit -1")
    return list({server.server_id: server for server in servers}.values())


def _server(row: Row) -> Server:
    flavor_id, name, flavor = row.text("Flavor ID"), row.text("Flavor Name"), None
    if isinstance(embedded := row.get("Flavor"), dict):
        inner = Row(embedded)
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
    power = row.text("Power State").lower()
    is_stopped = power not in _POWER_ON if status == "ERROR" else power in _POWER_OFF
    terms = flavor_id, name, flavor, from_volume, is_stopped or status in _OFF
    return Server(row.text("ID"), project, status, host, *terms, row.text("Name"))


def _flavor(row: Row, name: str) -> Flavor:
    cpu, memory = row.number("VCPUs") * 1000, row.number("RAM") * MIB
    disk = row.number("Ephemeral", 0) * GIB + row.number("Swap", 0) * MIB
    root = row.number("Disk", 0) * GIB or LEAST_ROOT_DISK_BYTES
    specs = [
        hardware_in(row.get(column)) for column in ("Properties", "extra_specs") if row.has(column)
    ]
    return Flavor(name, Resources(cpu, memory, disk), root, *specs[:1])


def read_flavors(path: FilePath) -> dict[str, Flavor]:
    """By id."""
    columns = ("ID", "Name", "VCPUs", "RAM")
    return dict(
        read_rows(
            path, "flavor list --all", columns, lambda r: (r.text("ID"), _flavor(r, r.text("Name")))
        )
    )


def read_server_groups(paths: Sequence[FilePath]) -> dict[str, Group]:
    """The group of each member. It is named by its id, since names need not differ."""

    def make(row: Row) -> dict[str, Group]:
        policy = row.text("Policy") or "".join(row.texts("Policies")[:1])
        if (rule := _RULES.get(policy.removeprefix("soft-"))) is None:
            raise ValueError(f"the policy {shown(policy)} is not one of Nova's")
        group = Group(row.text("ID"), rule, hard=not policy.startswith("soft-"))
        return dict.fromkeys(row.texts("Members"), group)

    def read(path: FilePath) -> list[dict[str, Group]]:
        return read_rows(path, "server group list --long --all-projects", ("ID", "Members"), make)

    remedy = (
        "Raise max_limit in Nova's [api] and list again, or list the groups of each project and "
        "give --server-groups once for each file"
    )
    groups = joined(paths, read, "groups", remedy)
    return {member: group for members in groups for member, group in members.items()}
