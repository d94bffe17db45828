"""Quantities, and how much of each resource the scheduler counts for a pod."""

import math
import re
from collections import Counter
from fractions import Fraction
from functools import lru_cache

from berth.files.errors import shown
from berth.importers.kubernetes.objects import Container, Granted, Pod, Quantities

Millis = Counter[str]
"""Thousandths of a core, a byte or a thing, by Kubernetes' name for the resource."""

_QUANTITY = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)(?:([eE][+-]?[0-9]{1,2})|([A-Za-z]*))")
_SUFFIXES = {
    suffix: Fraction(1000) ** power for power, suffix in enumerate([*"num", "", *"kMGTPE"], -3)
} | {f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)}


@lru_cache(4096)
def millis_of(name: str, quantity: str) -> int:
    """Rounded up, as the API server does."""
    parts = _QUANTITY.fullmatch(quantity.strip())
    if not parts or (suffix := parts[3] or "") not in _SUFFIXES:
        raise ValueError(
            f"{name} {shown(quantity)} is no quantity of zero or more, such as 2, 500m, 4Gi or 1e9"
        )
    return math.ceil(Fraction(parts[1] + (parts[2] or "")) * _SUFFIXES[suffix] * 1000)


def parsed(quantities: Quantities) -> Millis:
    return Counter({name: millis_of(name, str(text)) for name, text in quantities.items()})


def request_of(pod: Pod) -> Millis:
    """It includes one of the node's `pods`, so no pod is of size zero."""
    spec, status = pod.spec, pod.status
    is_infeasible = status.resize == "Infeasible" or any(
        (each.type, each.reason) == ("PodResizePending", "Infeasible") for each in status.conditions
    )
    granted = {s.name: s for s in (*status.container_statuses, *status.init_container_statuses)}

    def of(container: Container) -> Millis:
        asked = parsed(container.resources.limits | container.resources.requests)
        return _held(asked, granted.get(container.name, Granted()), is_infeasible)

    sidecars, starting = Millis(), Millis()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            sidecars += of(container)
        else:  # it runs beside the sidecars that were started before it
            starting |= sidecars + of(container)
    total = sum(map(of, spec.containers), sidecars) | starting
    total = Counter({**total, **parsed(spec.resources.requests)}) + parsed(spec.overhead)
    if spec.resources.requests:
        total = _held(total, status, is_infeasible)
    return total + Counter(pods=1000)


def _held(asked: Millis, granted: Granted, is_infeasible: bool) -> Millis:
    """During a resize the larger size holds room, unless the node has refused the new one."""
    given = parsed(granted.allocated_resources) | parsed(granted.resources.requests)
    return Counter({**asked, **given}) if is_infeasible else asked | given
