"""Names that are unique in a zone, for what vSphere names within a vCenter or a datacenter."""

from collections import Counter
from collections.abc import Iterable, Sequence

from berth.files import InputError
from berth.files.errors import FilePath, shown
from berth.importers.rvtools.columns import VCENTER
from berth.importers.rvtools.guests import Vm
from berth.importers.rvtools.hosts import Host


class Names:
    def __init__(self, hosts: Sequence[Host], vms: Sequence[Vm]) -> None:
        self.machine = _shortest({host: (host.origin, host.name) for host in hosts})
        self.datacenter = _shortest({host: (host.origin, host.datacenter) for host in hosts})
        self.cluster = _shortest(
            {host: (self.datacenter[host], host.cluster or self.machine[host]) for host in hosts}
        )
        self._has_several = len({vm.origin for vm in vms}) > 1
        _check_differ("the host", ((self.machine[h].lower(), h.source) for h in hosts), VCENTER)
        _check_differ("the VM", ((self.vm(vm), vm.source) for vm in vms), f"VM ID and {VCENTER}")

    def vm(self, vm: Vm) -> str:
        """Every vCenter counts from vm-1, and an id must not change once two come to clash."""
        return f"{vm.origin}/{vm.vm_id}" if self._has_several else vm.vm_id


def _shortest(paths: dict[Host, tuple[str, str]]) -> dict[Host, str]:
    """A name is given its parent's only if another parent has the same one."""
    counts = Counter(name.lower() for _, name in set(paths.values()))
    return {
        host: "/".join(filter(None, (parent, name))) if counts[name.lower()] > 1 else name
        for host, (parent, name) in paths.items()
    }


def _check_differ(what: str, names: Iterable[tuple[str, tuple[FilePath, int]]], by: str) -> None:
    seen: dict[str, tuple[FilePath, int]] = {}
    for name, source in names:
        if name in seen:
            path, line = seen[name]
            cause = (
                f"{what} {shown(name)} is also in {path}, line {line}: delete one, or if they are"
                f" two, tell them apart by {by}"
            )
            raise InputError(*source, cause)
        seen[name] = source
