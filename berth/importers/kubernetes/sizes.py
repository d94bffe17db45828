"""Kubernetes' resources as Berth's."""

from collections import Counter
from collections.abc import Iterable

from berth.importers.kubernetes.requests import Millis, millis_of
from schemas.hardware import HUGE_PAGES, MAX_DEVICES, WHOLE
from schemas.units import GIB

_IN_BYTES = {"memory": "memory", "ephemeral-storage": "disk"}


def gpu_names(offers: Iterable[Millis]) -> set[str]:
    """Such as nvidia.com/gpu, unless a node has sliced its GPUs into more than can be devices."""
    counts = [(name, n) for offer in offers for name, n in offer.items() if name.endswith("/gpu")]
    return {name for name, _ in counts} - {name for name, n in counts if n > MAX_DEVICES * WHOLE}


def amounts(millis: Millis, gpus: set[str]) -> Counter[str]:
    """In the records' units."""
    result: Counter[str] = Counter()
    for name, amount in millis.items():
        if name in _IN_BYTES:
            result[_IN_BYTES[name]] += -(-amount // 1000)
        elif name.startswith("hugepages-"):
            # Pages of one size are no use as another's, so each size is also counted, exactly.
            page = millis_of(name, name.removeprefix("hugepages-")) or 1
            result[name.lower()] += amount * 1000 // page
            result[HUGE_PAGES] += amount // GIB
        elif not name.startswith("attachable-volumes-"):  # which no pod requests
            result["gpu" if name in gpus else name.lower()] += amount
    return +result
