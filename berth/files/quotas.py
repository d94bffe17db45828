"""Tenants' quotas. An empty cell is no limit, and 0 is a limit of nothing."""

from collections.abc import Mapping

from berth.files.cells import SIZE_COLUMNS, Cells
from berth.files.errors import FilePath, shown
from berth.files.header import Layout
from berth.files.table import Table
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


def quota_of(tenant: str, vms: int | None, limits: Mapping[str, int]) -> Quota:
    cpu, memory, disk, gpu = (limits.get(name) for name in STANDARD)
    custom = (Amount(name, n) for name, n in sorted(limits.items()) if name not in STANDARD)
    return Quota(tenant, vms, cpu, memory, disk, gpu, tuple(custom))


def read_quotas(path: FilePath) -> list[Quota]:
    table = Table(path, _LAYOUT)
    quotas: dict[str, Quota] = {}
    with table.blame():
        cells = Cells(table)
        for _ in cells.each_row():
            vms = cells.integer("vms", 0) if cells.number_text("vms") else None
            quota = quota_of(cells.text("tenant"), vms, cells.limits())
            check(ConfigChange("put_quota", quota=quota))
            if quotas.setdefault(quota.tenant, quota) is not quota:
                raise ValueError(f"tenant {shown(quota.tenant)} has two rows")
    return list(quotas.values())
