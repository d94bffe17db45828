"""The sheet vHost."""

from dataclasses import dataclass

from berth.files import InputError
from berth.files.errors import FilePath
from berth.files.unpack import MIB
from berth.importers.rvtools.columns import HOSTS, VCENTER, Row, rows_of
from berth.importers.rvtools.exports import Export

_LEAST_MEMORY_FOR_A_CORE = 128 * MIB


@dataclass(eq=False)
class Host:
    source: tuple[FilePath, int]
    name: str
    vcenter: str
    """Empty if the sheet does not say."""
    origin: str
    """The vCenter, or else the export."""
    datacenter: str
    cluster: str
    fault_domain: str
    sockets: int
    cores: int
    memory_bytes: int
    in_maintenance: bool | None
    in_quarantine: bool
    vm_count: int


def read_hosts(export: Export) -> list[Host]:
    hosts = []
    for table in export.tables[HOSTS]:
        with table.blame():
            hosts += [
                _host(row, (table.path, table.line), export.name)
                for row in rows_of(table)
                if row.text("Host") or row.memory("# Memory")
            ]
    if not hosts:
        raise InputError(export.tables[HOSTS][0].path, None, "there are no hosts below the header")
    return hosts


def _host(row: Row, source: tuple[FilePath, int], export: str) -> Host:
    if not row.text("Host"):
        raise ValueError("Host is empty: name the host, or delete the row")
    cores, memory = _cores(row), row.memory("# Memory")
    if not memory:
        raise ValueError("# Memory has no value: write the host's MiB, or delete the row")
    if memory < cores * _LEAST_MEMORY_FOR_A_CORE and not row.has_unit("# Memory"):
        raise ValueError(row.memory_doubt("# Memory"))
    return Host(
        source,
        row.text("Host"),
        row.text(VCENTER).lower(),
        row.text(VCENTER).lower() or export,
        row.text("Datacenter"),
        row.text("Cluster"),
        row.text("vSAN Fault Domain Name"),
        row.count("# CPU"),
        cores,
        memory,
        row.flag_or_none("in Maintenance Mode"),
        row.flag("in Quarantine Mode"),
        row.count("# VMs"),
    )


def _cores(row: Row) -> int:
    sockets, each = row.count("# CPU"), row.count("Cores per CPU")
    if not (cores := row.count("# Cores") or sockets * each):
        raise ValueError("# Cores has no value, and # CPU counts sockets: write all cores there")
    if sockets and (cores % sockets or (each and sockets * each != cores)):
        raise ValueError(
            f"# Cores is {cores}, which does not fit {sockets} sockets"
            f"{f' of {each} cores' if each else ''}: write the sockets in # CPU, and all their"
            " cores in # Cores"
        )
    return cores
