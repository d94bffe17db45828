"""Progress through topics, on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from streams.audit.run import Progress


@contextmanager
def topic_progress() -> Iterator[Progress]:
    interval = 0.2 if sys.stderr.isatty() else 10
    with tqdm(
        leave=False, unit=" offsets", mininterval=interval, miniters=0, delay=2 * interval
    ) as bar:

        def show(topic: str, done: int, total: int) -> None:
            bar.total, bar.desc = total, f"Reading {topic}"
            bar.update(done - bar.n)

        yield show
