"""Tenants' quotas. An empty cell is no limit, and 0 is a limit of nothing."""

from collections.abc import Iterable, Mapping

from allocator.model.quotas import EVERY_TENANT, limits_of
from berth.files.cells import SIZE_COLUMNS, Cells, amount_cells
from berth.files.errors import FilePath, shown
from berth.files.header import Layout
from berth.files.names import key_cell
from berth.files.table import Table
from berth.files.values import parse_amount, parse_integer
from berth.files.writer import write_rows
from schemas.inputs import ConfigChange
from schemas.model import Amount, Quota
from schemas.units import STANDARD, number_text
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


def limit_text(resource: str, amount: int) -> str:
    return str(amount) if resource == "vms" else number_text(resource, amount)


def quota_of(tenant: str, limits: Mapping[str, int]) -> Quota:
    fields = ("vms", *STANDARD)
    vms, cpu, memory, disk, gpu = map(limits.get, fields)
    custom = (Amount(name, n) for name, n in sorted(limits.items()) if name not in fields)
    return Quota(tenant, vms, cpu, memory, disk, gpu, tuple(custom))


def limits_for(tenant: str, quotas: Mapping[str, Quota]) -> dict[str, int]:
    """Those of its own quota, or else of that for every tenant."""
    quota = quotas.get(tenant) or quotas.get(EVERY_TENANT)
    return limits_of(quota) if quota else {}


def read_quotas(path: FilePath, known: Mapping[str, Quota] | None = None) -> list[Quota]:
    """In each column that the file lacks, a tenant keeps the limit that `known` gives it."""
    table = Table(path, _LAYOUT)
    quotas: dict[str, Quota] = {}
    with table.blame():
        cells = Cells(table)
        for _ in cells.each_row():
            tenant = cells.name("tenant")
            limits = cells.limits(limits_for(tenant, known or {}))
            if cells.number_text("vms"):
                limits["vms"] = cells.integer("vms")
            elif cells.has("vms"):
                limits.pop("vms", None)
            quota = quota_of(tenant, limits)
            check(ConfigChange("put_quota", quota=quota))
            if quotas.setdefault(tenant, quota) is not quota:
                raise ValueError(f"tenant {shown(tenant)} has two rows")
    return list(quotas.values())


def write_quotas(path: FilePath, quotas: Iterable[Quota]) -> None:
    """Empty columns are written too, so that a later change there shows."""
    rows = list(map(_cells_of, quotas))
    write_rows(path, _LAYOUT.header_for([_LAYOUT.numbers, *rows]), rows)


def _cells_of(quota: Quota) -> dict[str, object]:
    limits = limits_of(quota)
    vms = limits.pop("vms", None)
    amounts = amount_cells(limits.items(), SIZE_COLUMNS, "resource")
    return {"tenant": key_cell(quota.tenant), "vms": vms, **amounts}
