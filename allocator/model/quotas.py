"""What each tenant uses, and may use."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from allocator.model.columns import Ints
from allocator.refusal import Refusal
from allocator.table.table import Table
from schemas.model import Quota, Resources
from schemas.units import STANDARD, amounts_of, describe, number_text

EVERY_TENANT = "*"


def limits_of(quota: Quota) -> dict[str, int]:
    standard = (quota.cpu_millis, quota.memory_bytes, quota.disk_bytes, quota.gpu_millis)
    named = [("vms", quota.vms), *zip(STANDARD, standard, strict=True)]
    named += [(amount.name, amount.millis) for amount in quota.custom]
    return {name: limit for name, limit in named if limit is not None}


class Quotas:
    def __init__(self, table: Table) -> None:
        self._table = table
        self.records: dict[str, Quota] = {}
        self._limits: dict[str, dict[str, int]] = {}

    def put(self, quota: Quota) -> None:
        self.records[quota.tenant], self._limits[quota.tenant] = quota, limits_of(quota)

    def remove(self, tenant: str) -> None:
        del self.records[tenant], self._limits[tenant]

    def used(self, tenant: str, resource: str) -> int:
        return self._usage_of(tenant).get(resource, 0)

    def limits_for(self, tenants: Sequence[str]) -> tuple[Ints, Ints]:
        """The limits that these tenants have, laid out as usage is, and which is whose."""
        owners = [tenant if tenant in self._limits else EVERY_TENANT for tenant in tenants]
        numbers = {owner: number for number, owner in enumerate(set(owners))}
        names, none = [*self._table.fleet.resources, "vms"], np.iinfo(np.int64).max
        limits = [[self._limits.get(o, {}).get(name, none) for name in names] for o in numbers]
        return np.array(limits, np.int64), np.array([numbers[owner] for owner in owners])

    def _usage_of(self, tenant: str) -> dict[str, int]:
        number, names = self._table.tenants.get(tenant), [*self._table.fleet.resources, "vms"]
        amounts = [] if number is None else self._table.state().usage[number].tolist()
        return dict(zip(names, amounts, strict=False))

    def refusal(
        self, tenant: str, added: Sequence[Resources], instead_of: Resources | None
    ) -> Refusal | None:
        """Refuses growth past a limit. A tenant that is over one may still shrink."""
        limits = self._limits.get(tenant, self._limits.get(EVERY_TENANT))
        if not limits:
            return None
        growth = {"vms": len(added) - (instead_of is not None)}
        for size, copies in Counter(added).items() if len(added) > 1 else [(added[0], 1)]:
            for name, amount in amounts_of(size):
                growth[name] = growth.get(name, 0) + copies * amount
        for name, amount in amounts_of(instead_of) if instead_of else ():
            growth[name] = growth.get(name, 0) - amount
        usage = self._usage_of(tenant)
        for name, limit in limits.items():
            asked, left = growth.get(name, 0), max(limit - usage.get(name, 0), 0)
            if asked > left:
                return Refusal("quota", _objection(name, asked, left, limit))
        return None


def _objection(name: str, asked: int, left: int, limit: int) -> str:
    if name == "vms":
        return f"asked for {asked} more VMs; the tenant's quota of {limit} leaves {left}"
    return (
        f"asked for {describe(name, asked)} more; the tenant's quota of "
        f"{number_text(name, limit)} leaves {number_text(name, left)}"
    )
