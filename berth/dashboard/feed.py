"""A thread that follows a topic for the dashboard, and outlives any fault in doing so."""

import logging
import threading
from abc import ABC, abstractmethod

from streams.kafka.connection import Connection

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
_RETRY_SECONDS = 5.0


class Feed(ABC):
    def __init__(self, connection: Connection, zone: str) -> None:
        self.connection, self.zone = connection, zone
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.trouble = ""
        """Why it is not following, for the page to show. `follow` clears it."""

    @abstractmethod
    def follow(self) -> None:
        """Called again whenever it returns or raises, until `stopping` is set."""

    def _run(self) -> None:
        reported = ""
        while not self.stopping.is_set():
            try:
                self.follow()
            except Exception as error:  # the observer's checks must go on, whatever this is
                self.trouble = self.connection.redact(str(error) or type(error).__name__)
                if self.trouble != reported:
                    reported = self.trouble
                    log.warning("zone %s: the dashboard lacks data: %s", self.zone, reported)
                self.stopping.wait(_RETRY_SECONDS)
