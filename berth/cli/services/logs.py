"""How a service logs: to stderr, as JSON lines or as text, and never a secret."""

import json
import logging
import re
from collections.abc import Callable
from datetime import UTC, datetime

from streams.kafka.connection import kafka_log
from streams.runtime.service import ZONE_THREAD

_PACKAGES = ("allocator", "berth", "state", "streams")
_FAUST = "streams.observer.driver"
_REPEATS, _REPEAT_SECONDS = 3, 60
_KINDS_REMEMBERED = 1000


class Repeats(logging.Filter):
    """Lets a warning through a few times a minute. An outage would otherwise fill the disk."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[tuple[str, str], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        # Berth's own differ in what matters. A library's differ in ids and counts.
        is_ours = record.name.partition(".")[0] in _PACKAGES and record.name != _FAUST
        kind = record.name, record.getMessage() if is_ours else re.sub(r"\d+", "", str(record.msg))
        since, count = self._seen.pop(kind, (record.created, 0))
        if not 0 <= record.created - since <= _REPEAT_SECONDS:
            if count > _REPEATS:
                left_out = f"{count - _REPEATS:,} more like this were left out"
                record.msg, record.args = f"{record.getMessage()} ({left_out})", ()
            since, count = record.created, 0
        if len(self._seen) >= _KINDS_REMEMBERED:
            self._seen.clear()
        self._seen[kind] = since, count + 1
        return count < _REPEATS


class LogFormatter(logging.Formatter):
    def __init__(self, role: str, as_json: bool, redact: Callable[[str], str]) -> None:
        super().__init__()
        self._role, self._as_json, self._redact = role, as_json, redact

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {
            "time": moment.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "role": self._role,
            "logger": record.name,
            "message": self._redact(record.getMessage()),
        }
        if (thread := record.threadName or "").startswith(ZONE_THREAD):
            fields["zone"] = thread.removeprefix(ZONE_THREAD)
        if record.exc_info:
            fields["exception"] = self._redact(self.formatException(record.exc_info))
        if self._as_json:
            return json.dumps(fields)
        line = "{time} {level} {role}: {message}".format_map(fields)
        return f"{line}\n{fields['exception']}" if record.exc_info else line


def start_logging(role: str, level: str, as_json: bool, redact: Callable[[str], str]) -> None:
    """Libraries say no more than their warnings, and librdkafka only at `debug`."""
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormatter(role, as_json, redact))
    if level != "debug":
        handler.addFilter(Repeats())
    least = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(level=max(least, logging.WARNING), handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(least)
    # It calls a fenced producer fatal, which for Berth is an ordinary change of leader.
    kafka_log.setLevel(logging.DEBUG if least == logging.DEBUG else logging.CRITICAL + 1)
