"""One form for records that mean the same. A client may send any, and a file gives only one."""

from collections.abc import Iterable

from msgspec.structs import replace

from allocator.model.quotas import limits_of
from berth.files.hardware import in_normal_form
from schemas.model import Machine, Needs, Quota, Resources, VmType
from schemas.units import amounts_of, resources_of


def normal(record: Machine | VmType | Quota) -> object:
    if isinstance(record, Quota):
        return limits_of(record)
    if isinstance(record, VmType):
        needs = record.needs or Needs()
        lists = _in_order(needs, ("requires", "forbids", "tolerates", "prefers"))
        return replace(record, size=_size(record.size), needs=replace(needs, **lists))
    return replace(
        record,
        capacity=_size(record.capacity),
        reserve=_size(record.reserve or Resources()),
        numa_nodes=tuple(map(_size, record.numa_nodes)) if record.numa_nodes[1:] else (),
        devices=in_normal_form(record.devices),
        **_in_order(record, ("labels", "images", "taints")),
    )


def _size(size: Resources) -> Resources:
    return resources_of(dict(amounts_of(size)))


def _in_order(record: object, fields: Iterable[str]) -> dict[str, tuple[str, ...]]:
    return {field: tuple(sorted(set(getattr(record, field)))) for field in fields}
