"""The columns that are read from each sheet, and the values in them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from berth.files.cells import Cells
from berth.files.errors import shown
from berth.files.header import Layout, Match
from berth.files.lookalikes import letters
from berth.files.numbers import split_number
from berth.files.table import Table
from berth.files.unpack import MIB
from berth.files.values import parse_amount, parse_flag

VCENTER = "VI SDK Server"

# Beside each title: its other names, and RVTools' own name for it, which -DBColumnNames writes.
_NAMES: dict[str, dict[str, tuple[str, ...]]] = {
    "vHost": {
        "Host": ("vHostName",),
        "# Memory": ("vHostMemorySize", "Memory MiB", "Memory MB"),
        "# Cores": ("vHostNumCpuCores",),
        "# CPU": ("vHostNumCpu", "Sockets"),
        "Cores per CPU": ("vHostCoresPerCPU",),
        "# VMs": ("vHostVMs",),
        "Datacenter": ("vHostDatacenter",),
        "Cluster": ("vHostCluster",),
        "in Maintenance Mode": ("vHostinMaintenanceMode", "Maintenance Mode"),
        "in Quarantine Mode": ("vHostinQuarantineMode",),
        "vSAN Fault Domain Name": ("vHostvSANFaultDomainName",),
        VCENTER: ("vHostVISDKServer",),
    },
    "vInfo": {
        "VM": ("vInfoVMName", "VM Name"),
        "Powerstate": ("vInfoPowerstate",),
        "CPUs": ("vInfoCPUs",),
        "Memory": ("vInfoMemory", "Memory MiB", "Memory MB"),
        "Host": ("vInfoHost",),
        "VM ID": ("vInfoObjectID", "Object ID"),
        "VM UUID": ("vInfoUUID", "UUID"),
        "Template": ("vInfoTemplate",),
        "SRM Placeholder": ("vInfoSRMPlaceHolder",),
        "Connection state": ("vInfoConnectionState",),
        "HA Restart Priority": ("vInfoHARestartPriority",),
        "Cluster rule(s)": ("vInfoClusterRule",),
        "Cluster rule name(s)": ("vInfoClusterRuleName",),
        "Path": ("vInfoPath",),
        VCENTER: ("vInfoVISDKServer",),
    },
    "vDatastore": {
        "Name": ("vDatastoreName",),
        "# Hosts": ("vDatastoreNumberofHosts",),
        VCENTER: ("vDatastoreVISDKServer",),
    },
}
# A spreadsheet saves a flag in its user's language.
_TRUE = "WAHR VRAI VERO VERDADERO VERDADEIRO WAAR SANT SAND SANN TOSI PRAWDA PRAVDA IGAZ DOĞRU"
_FALSE = "FALSCH FAUX FALSO ONWAAR FALSKT FALSK USANN EPÄTOSI FAŁSZ NEPRAVDA HAMIS YANLIŞ"
_FLAGS = dict.fromkeys(f"{_TRUE} ИСТИНА".split(), True)
_FLAGS |= dict.fromkeys(f"{_FALSE} ЛОЖЬ".split(), False)
# Above all that vSphere supports.
_MOST_CPUS, _MOST_MIB = 2000, 1 << 25


@dataclass(frozen=True)
class Sheet(Layout):
    """Of a sheet's dozens of columns, the unknown ones are passed over without a word."""

    name: str = ""

    @cached_property
    def _by_letters(self) -> dict[str, str]:
        names = _NAMES[self.name]
        return {letters(name): title for title in names for name in (title, *names[title])}

    def column_of(self, cell: str) -> str | None:
        # Only the # tells the count of a datastore's hosts from the list of them.
        column = self._by_letters.get(letters(cell))
        return None if column == "# Hosts" and cell.strip().lower() == "hosts" else column

    def lookalikes(self, cells: Sequence[str]) -> dict[str, list[str]]:
        return {}

    def match(self, cells: Sequence[str]) -> Match:
        present = set(map(self.column_of, cells))
        if missing := [title for title in self.required if title not in present]:
            unit = ", with memory in MiB" if any("Memory" in title for title in missing) else ""
            raise ValueError(
                f"the sheet {self.name} lacks {', '.join(map(repr, missing))}: give the columns the"
                f" titles that RVTools gives them{unit}"
            )
        return super().match(cells)._replace(unknown=[])


def _sheet(name: str, *required: str) -> Sheet:
    return Sheet(required, tuple(_NAMES[name]), (), name=name)


HOSTS = _sheet("vHost", "Host", "# Memory")
VMS = _sheet("vInfo", "VM", "Powerstate", "CPUs", "Memory", "Host")
DATASTORES = _sheet("vDatastore", "Name")
SHEETS = (HOSTS, VMS, DATASTORES)


class Row(Cells):
    def count(self, column: str) -> int:
        """0 for an empty cell."""
        number, unit = self._number(column)
        if unit or number % 1 or number > _MOST_CPUS:
            raise ValueError(
                f"{column} {shown(self.text(column))} is no likely count: write it in plain digits"
            )
        return int(number)

    def memory(self, column: str) -> int:
        """In bytes, and 0 for an empty cell. A bare number is MiB."""
        number, unit = self._number(column)
        if unit:
            return parse_amount("memory", self.text(column), _other_mark)
        if number > _MOST_MIB or (number % 1 and number < 1000):
            raise ValueError(self.memory_doubt(column))
        return int(number) * MIB

    def has_unit(self, column: str) -> bool:
        return bool(self._number(column)[1])

    def memory_doubt(self, column: str) -> str:
        return (
            f"{column} {shown(self.text(column))} does not look like MiB: convert the column, or"
            " write the unit after each value, as in 16 GiB"
        )

    def flag_or_none(self, column: str) -> bool | None:
        text = self.number_text(column)
        if text.upper() in _FLAGS:
            return _FLAGS[text.upper()]
        return parse_flag(column, text) if text else None

    def _number(self, column: str) -> tuple[Decimal, str]:
        number, unit = split_number(column, self.number_text(column) or "0", _other_mark)
        if not 0 <= number < 1 << 63:
            raise ValueError(f"{column} {shown(self.text(column))} is out of range")
        return number, unit


def _other_mark(mark: str) -> str:
    """RVTools writes whole numbers, so the mark in 16,384 or 16.384 is no decimal one."""
    return "," if mark == "." else "."


def rows_of(table: Table) -> Iterator[Row]:
    """One object, which moves through the table."""
    row = Row(table)
    return (row for _ in row.each_row())
