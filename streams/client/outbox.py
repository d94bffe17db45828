"""Sends inputs in batches of whatever has arrived, so that none waits for a timer."""

import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from schemas.inputs import Input
from streams.client.exchange import Exchange

# A broker that is slower than this gets the next batch before it has stored the last.
_FLUSH_SECONDS = 0.01


def fail(future: Future[Any], error: Exception) -> None:
    with suppress(InvalidStateError):  # it is cancelled
        future.set_exception(error)


class Outbox:
    """A lone input leaves at once. A flood piles up while the broker stores the last batch."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._queue: SimpleQueue[tuple[str, Input, bytes, Future[Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._send, name="berth-inputs", daemon=True)
        self._thread.start()

    def put(self, zone: str, record: Input, value: bytes, answer: Future[Any]) -> None:
        """The future gets the error, if the producer refuses the input."""
        self._queue.put((zone, record, value, answer))

    def close(self) -> None:
        """Returns once the exchange has all that was put."""
        self._queue.put(None)
        self._thread.join()

    def _send(self) -> None:
        queue = self._queue
        while True:
            for item in [queue.get(), *(queue.get() for _ in range(queue.qsize()))]:
                if item is None:
                    return
                try:
                    self._exchange.produce(*item[:3])
                except Exception as error:
                    fail(item[3], error)
            self._exchange.flush(_FLUSH_SECONDS)
