"""Progress of long work, on standard error."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], total: int | None, doing: str, unit: str) -> Iterable[T]:
    """A bar on a terminal; in a log, a line now and then."""
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(
        items, doing, total, leave=False, unit=f" {unit}", mininterval=interval, delay=2 * interval
    )
