"""The sheet vInfo, and what vDatastore adds to it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from berth.files import InputError
from berth.files.errors import FilePath, shown
from berth.files.lookalikes import letters
from berth.files.table import Table
from berth.files.unpack import MIB
from berth.importers.estate import Estate
from berth.importers.rvtools.columns import DATASTORES, VCENTER, VMS, Row, rows_of
from berth.importers.rvtools.exports import Export
from berth.importers.rvtools.hosts import Host
from schemas.model import GroupRule, Resources

_IS_ON = {"poweredon": True, "on": True, "poweredoff": False, "off": False, "suspended": False}
_RULES: dict[str, GroupRule] = {"affinity": "together", "antiaffinity": "apart"}
_LITTLE_MEMORY = 100 * MIB


@dataclass
class Vm:
    source: tuple[FilePath, int]
    name: str
    vm_id: str
    origin: str
    """The vCenter, in which `vm_id` is unique."""
    host: Host
    size: Resources
    is_on: bool
    connection: str
    restarts: bool
    is_on_local_disk: bool
    rules: dict[str, GroupRule] | None
    """None if it has some that cannot be made out."""


class VmReader:
    """Tells `estate` of each VM that it leaves out."""

    def __init__(self, export: Export, hosts: Sequence[Host], estate: Estate) -> None:
        self._export, self._estate = export, estate
        self._hosts: defaultdict[str, list[Host]] = defaultdict(list)
        for host in hosts:
            self._hosts[host.name.lower()].append(host)
        self._local: defaultdict[str, set[str]] = defaultdict(set)
        """For each datastore that one host alone has, its vCenters."""
        for table in export.tables[DATASTORES]:
            with table.blame():
                for row in rows_of(table):
                    if row.count("# Hosts") == 1:
                        self._local[row.text("Name")].add(row.text(VCENTER).lower())

    def read(self) -> list[Vm]:
        return [vm for table in self._export.tables[VMS] for vm in self._read(table)]

    def _read(self, table: Table) -> list[Vm]:
        vms, doubts, strays = [], [], []
        with table.blame():
            for row in rows_of(table):
                if not any(map(row.text, ("VM", "VM ID", "Host", "CPUs", "Memory"))):
                    continue
                name = row.text("VM") or row.text("VM ID") or f"line {table.line}"
                if why := self._holds_no_room(row):
                    self._estate.leave_out(name, why)
                elif host := self._host(row):
                    vms.append(vm := self._vm(row, host, (table.path, table.line)))
                    if vm.size.memory_bytes < _LITTLE_MEMORY and not row.has_unit("Memory"):
                        doubts.append((table.line, row.memory_doubt("Memory")))
                else:
                    strays.append((table.line, row.text("Host")))
                    self._estate.leave_out(name, "VMs on a host that vHost lacks", row.text("Host"))
        if 2 * len(doubts) > len(vms):
            raise InputError(table.path, *doubts[0])
        if strays and not vms:
            line, name = strays[0]
            cause = f"vHost lacks {shown(name)} and every other VM's host: give one export's sheets"
            raise InputError(table.path, line, cause)
        return vms

    def _holds_no_room(self, row: Row) -> str:
        if not _IS_ON.get(letters(row.text("Powerstate"))):
            if row.flag("Template"):
                return "Templates, which hold no room"
            if row.flag("SRM Placeholder"):
                return "SRM placeholders, which hold no room"
        if not row.number_text("Host"):
            is_on = _IS_ON.get(letters(row.text("Powerstate")))
            return "VMs that are on, but name no host" if is_on else "VMs with no host"
        if not (_is_on(row) or row.count("CPUs") or row.memory("Memory")):
            return "VMs that are off and have no size"
        return ""

    def _host(self, row: Row) -> Host | None:
        name, vcenter = row.text("Host"), row.text(VCENTER).lower()
        hosts = [h for h in self._hosts[name.lower()] if not vcenter or h.vcenter in ("", vcenter)]
        if len({host.vcenter for host in hosts}) > 1:
            raise ValueError(f"several vCenters have a host {shown(name)}: write one in {VCENTER}")
        return hosts[0] if hosts else None

    def _vm(self, row: Row, host: Host, source: tuple[FilePath, int]) -> Vm:
        size = Resources(row.count("CPUs") * 1000, row.memory("Memory"))
        if not (size.cpu_millis and size.memory_bytes):
            column = "Memory" if size.cpu_millis else "CPUs"
            raise ValueError(f"{column} has no value: write the VM's size, or delete the row")
        vcenter = row.text(VCENTER).lower()
        datastore = re.match(r"\[(.*?)\]", row.text("Path"))
        local_in = self._local[datastore[1]] if datastore else set()
        return Vm(
            source,
            row.text("VM"),
            row.text("VM ID") or row.text("VM UUID") or row.text("VM"),
            vcenter or host.origin,
            host,
            size,
            _is_on(row),
            row.text("Connection state").lower(),
            row.text("HA Restart Priority").lower() != "disabled",
            any(not vcenter or each in ("", vcenter) for each in local_in),
            _rules(row),
        )


def _is_on(row: Row) -> bool:
    if (is_on := _IS_ON.get(letters(text := row.text("Powerstate")))) is None:
        raise ValueError(f"Powerstate must be poweredOn, poweredOff or suspended: {shown(text)}")
    return is_on


def _rules(row: Row) -> dict[str, GroupRule] | None:
    kinds = [letters(kind) for kind in row.names("Cluster rule(s)")]
    column = "Cluster rule name(s)"
    # A name may hold a comma, so the names are split only if there are several rules.
    names = (row.text(column),) if len(kinds) == 1 else row.names(column)
    if len(names) != len(kinds) or not all(names) or not _RULES.keys() >= set(kinds):
        return None
    return {name: _RULES[kind] for name, kind in zip(names, kinds, strict=True)}
