"""Resources by name, in the integer units of the records and in the units people use."""

from collections.abc import Mapping
from decimal import Decimal, localcontext
from functools import lru_cache

from schemas.model import Amount, Resources

GIB = 1 << 30
STANDARD = ("cpu", "memory", "disk", "gpu")
# 8 PiB. Sums over a large zone are kept as floats or Python integers.
MAX_AMOUNT = 1 << 53
MAX_SECONDS = 100 * 365 * 86400


def per_unit(resource: str) -> int:
    """How many of the record's integer units make one core, GiB, GPU or other thing."""
    return GIB if resource in ("memory", "disk") else 1000


def to_integer(resource: str, amount: Decimal | float | str) -> int:
    """Reads a number of cores, GiB or things exactly, and rounds down."""
    try:
        exact = Decimal(str(amount))
    except ArithmeticError:
        raise ValueError(f"{resource} must be a number, not {amount!r}") from None
    if not exact.is_finite() or exact < 0:
        raise ValueError(f"{resource} must be zero or more, not {amount}")
    if exact > MAX_AMOUNT // per_unit(resource):
        raise ValueError(f"{resource} is too large: {amount}")
    with localcontext(prec=len(exact.as_tuple().digits) + 20):
        integer = int(exact * per_unit(resource))
    if exact and not integer:
        raise ValueError(f"{resource} is too small to count: {amount}")
    return integer


@lru_cache(maxsize=8192)
def amounts_of(size: Resources) -> tuple[tuple[str, int], ...]:
    """The resources of which there is any, by name."""
    standard = zip(
        STANDARD,
        (size.cpu_millis, size.memory_bytes, size.disk_bytes, size.gpu_millis),
        strict=True,
    )
    named = [*standard, *((amount.name, amount.millis) for amount in size.custom)]
    return tuple((name, amount) for name, amount in named if amount)


def resources_of(amounts: Mapping[str, int]) -> Resources:
    cpu, memory, disk, gpu = (amounts.get(name, 0) for name in STANDARD)
    custom = (Amount(name, n) for name, n in sorted(amounts.items()) if n and name not in STANDARD)
    return Resources(cpu, memory, disk, gpu, tuple(custom))


def number_text(resource: str, amount: int) -> str:
    """An amount in cores, GiB or things, for people."""
    return f"{amount / per_unit(resource):.3f}".rstrip("0").rstrip(".")


def describe(resource: str, amount: int) -> str:
    units = {"cpu": "cores", "memory": "GiB of memory", "disk": "GiB of disk", "gpu": "GPUs"}
    return f"{number_text(resource, amount)} {units.get(resource, resource)}"
