"""Sizes as people write them."""

from berth.files import parse_amount
from schemas.model import Resources
from schemas.units import resources_of, to_integer

Quantity = float | str


def size(
    cpu: Quantity = 0,
    memory: Quantity = 0,
    disk: Quantity = 0,
    gpu: Quantity = 0,
    **named: Quantity,
) -> Resources:
    """Numbers are cores, GiB and units. Text may carry a unit: `size("500m", "512Mi", fpga=1)`."""
    asked = {"cpu": cpu, "memory": memory, "disk": disk, "gpu": gpu, **named}
    return resources_of({name: amount_of(name, quantity) for name, quantity in asked.items()})


def amount_of(resource: str, quantity: Quantity) -> int:
    if isinstance(quantity, str):
        return parse_amount(resource, quantity)
    return to_integer(resource, quantity)
