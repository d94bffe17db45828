"""Notices a Kafka client that will never connect again.

While every broker is fenced, as one is just after it was frozen, Kafka answers with an empty list
of brokers. librdkafka may then drop all that it knows, the bootstrap servers too, and tell nobody.
"""

from typing import Any

import msgspec

from streams.kafka.errors import BrokerDown

_REPORT_EVERY_MS = 2000
# For a moment it may have none while it goes back to the bootstrap servers.
_REPORTS_TO_BE_SURE = 2


class _Broker(msgspec.Struct):
    source: str


class _Statistics(msgspec.Struct):
    brokers: dict[str, _Broker]


class Lifeline:
    """Of one client, which is made with `settings`. It must be polled, or the reports pile up."""

    def __init__(self) -> None:
        self._reports_without_broker = 0

    @property
    def settings(self) -> dict[str, Any]:
        return {"statistics_interval_ms": _REPORT_EVERY_MS, "stats_cb": self._note}

    @property
    def is_cut(self) -> bool:
        return self._reports_without_broker >= _REPORTS_TO_BE_SURE

    def check(self) -> None:
        if self.is_cut:
            raise BrokerDown("a Kafka client has lost all its brokers, and must be made anew")

    def _note(self, report: str) -> None:
        brokers = msgspec.json.decode(report, type=_Statistics).brokers.values()
        has_any = any(broker.source in ("configured", "learned") for broker in brokers)
        self._reports_without_broker = 0 if has_any else self._reports_without_broker + 1
