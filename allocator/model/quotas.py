"""What each tenant uses, and may use."""

from collections import Counter
from collections.abc import Iterable, Sequence

from allocator.model.groups import add_count
from allocator.refusal import Refusal
from schemas.ledger import VmChange
from schemas.model import Quota, Resources
from schemas.units import STANDARD, amounts_of, describe, number_text

EVERY_TENANT = "*"


def limits_of(quota: Quota) -> dict[str, int]:
    standard = (quota.cpu_millis, quota.memory_bytes, quota.disk_bytes, quota.gpu_millis)
    named = [("vms", quota.vms), *zip(STANDARD, standard, strict=True)]
    named += [(amount.name, amount.millis) for amount in quota.custom]
    return {name: limit for name, limit in named if limit is not None}


class Quotas:
    def __init__(self) -> None:
        self.records: dict[str, Quota] = {}
        self.counting = False
        """Usage is counted from the first quota on, so a zone without any pays nothing."""
        self._limits: dict[str, dict[str, int]] = {}
        self._usage: dict[str, dict[str, int]] = {}

    def put(self, quota: Quota, running: Iterable[VmChange]) -> None:
        self.records[quota.tenant], self._limits[quota.tenant] = quota, limits_of(quota)
        if not self.counting:
            self.counting = True
            for vm in running:
                assert vm.vm.size is not None
                self.count(vm.tenant, vm.vm.size, 1)

    def remove(self, tenant: str) -> None:
        del self.records[tenant], self._limits[tenant]

    def used(self, tenant: str, resource: str) -> int:
        return self._usage.get(tenant, {}).get(resource, 0)

    def count(self, tenant: str, size: Resources, sign: int) -> None:
        usage = self._usage.setdefault(tenant, {})
        add_count(usage, "vms", sign)
        for name, amount in amounts_of(size):
            add_count(usage, name, sign * amount)
        if not usage:
            del self._usage[tenant]

    def check(self, tenant: str, added: Sequence[Resources], instead_of: Resources | None) -> None:
        """Refuses growth past a limit. A tenant that is over one may still shrink."""
        limits = self._limits.get(tenant, self._limits.get(EVERY_TENANT))
        if not limits:
            return
        growth = {"vms": len(added) - (instead_of is not None)}
        for size, copies in Counter(added).items() if len(added) > 1 else [(added[0], 1)]:
            for name, amount in amounts_of(size):
                growth[name] = growth.get(name, 0) + copies * amount
        for name, amount in amounts_of(instead_of) if instead_of else ():
            growth[name] = growth.get(name, 0) - amount
        usage = self._usage.get(tenant, {})
        for name, limit in limits.items():
            asked, left = growth.get(name, 0), max(limit - usage.get(name, 0), 0)
            if asked > left:
                raise Refusal("quota", _objection(name, asked, left, limit))


def _objection(name: str, asked: int, left: int, limit: int) -> str:
    if name == "vms":
        return f"asked for {asked} more VMs; the tenant's quota of {limit} leaves {left}"
    return (
        f"asked for {describe(name, asked)} more; the tenant's quota of "
        f"{number_text(name, limit)} leaves {number_text(name, left)}"
    )
