"""Progress through a ledger, on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from streams.audit.run import Progress


@contextmanager
def ledger_progress() -> Iterator[Progress]:
    interval = 0.2 if sys.stderr.isatty() else 10
    with tqdm(
        desc="Reading the ledger",
        leave=False,
        unit=" offsets",
        mininterval=interval,
        miniters=0,
        delay=2 * interval,
    ) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show
