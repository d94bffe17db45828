"""Tenants' quotas. An empty cell is no limit, and 0 is a limit of nothing."""

from collections.abc import Mapping

from berth.files.cells import SIZE_COLUMNS, Cells
from berth.files.errors import FilePath, shown
from berth.files.header import Layout
from berth.files.table import Table
from berth.files.values import parse_amount, parse_integer
from schemas.inputs import ConfigChange
from schemas.model import Amount, Quota
from schemas.units import STANDARD
from schemas.validation import check

_LAYOUT = Layout(
    required=("tenant",),
    texts=("tenant",),
    numbers=("vms", *SIZE_COLUMNS.values()),
    families=("resource",),
)


def parse_limit(resource: str, text: str) -> int | None:
    """`vms` is a resource here too. None is no limit."""
    if text.strip().lower() in ("none", "unlimited"):
        return None
    return parse_integer(resource, text) if resource == "vms" else parse_amount(resource, text)


def quota_of(tenant: str, limits: Mapping[str, int]) -> Quota:
    fields = ("vms", *STANDARD)
    vms, cpu, memory, disk, gpu = map(limits.get, fields)
    custom = (Amount(name, n) for name, n in sorted(limits.items()) if name not in fields)
    return Quota(tenant, vms, cpu, memory, disk, gpu, tuple(custom))


def read_quotas(path: FilePath) -> list[Quota]:
    table = Table(path, _LAYOUT)
    quotas: dict[str, Quota] = {}
    with table.blame():
        cells = Cells(table)
        for _ in cells.each_row():
            vms = {"vms": cells.integer("vms", 0)} if cells.number_text("vms") else {}
            quota = quota_of(cells.text("tenant"), cells.limits() | vms)
            check(ConfigChange("put_quota", quota=quota))
            if quotas.setdefault(quota.tenant, quota) is not quota:
                raise ValueError(f"tenant {shown(quota.tenant)} has two rows")
    return list(quotas.values())
