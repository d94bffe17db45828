"""Reads the job topics. A record that makes no sense is logged and skipped, and stops nothing."""

import logging
import math
from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

from allocator.jobs.validation import SAFE_NAME, InvalidJob
from schemas.binary import DecodeError
from schemas.codec import MAX_RECORD_BYTES, codec
from schemas.jobs import JobRequest, ServerLoad, TaskOrder, TaskReport, VmLoad
from schemas.units import MAX_AMOUNT
from streams.kafka.reading import Message

log = logging.getLogger(__name__)

R = TypeVar("R", JobRequest, ServerLoad, TaskOrder, TaskReport, VmLoad)

MAX_SERVER_NAME = 256
# With the limit on a job, this keeps any task's status below the broker's limit.
MAX_OUTPUT_CHARACTERS = 80_000
_MAX_SECONDS = 1e15


def check_length(encoded: bytes) -> None:
    if len(encoded) > MAX_RECORD_BYTES:
        raise InvalidJob(
            f"the job's description takes {len(encoded):,} bytes, and the limit is "
            f"{MAX_RECORD_BYTES:,}: split the job, or describe similar tasks as one stage"
        )


def read(kind: type[R], message: Message, decode: Callable[[bytes], R] | None = None) -> R | None:
    """A public topic needs `decode`, which knows the zone's encodings."""
    try:
        record = (decode or codec(kind).decode)(message.value() or b"")
        fault = "" if _is_sound(record) else "a value is out of range"
    except DecodeError as error:
        fault = str(error)
    if not fault:
        return record
    place = message.topic(), message.partition(), message.offset()
    log.warning("skipped a record of %s, partition %d, offset %d: %s", *place, fault)
    return None


def _is_sound(record: JobRequest | ServerLoad | TaskOrder | TaskReport | VmLoad) -> bool:
    if isinstance(record, VmLoad):
        return min(record.cpu_millis, record.memory_bytes) >= 0
    if isinstance(record, ServerLoad):
        return _is_sound_load(record)
    if not SAFE_NAME.fullmatch(record.job):
        return False
    if isinstance(record, TaskReport):
        return (
            _are_times(record.time, record.seconds) and len(record.output) <= MAX_OUTPUT_CHARACTERS
        )
    if isinstance(record, TaskOrder) and (run := record.run):
        return run.cpu_millis > 0 and run.memory_bytes >= 0 and 0 <= run.seconds < math.inf
    return True


def _is_sound_load(load: ServerLoad) -> bool:
    # From no room at all, each step must be later and roomier, up to the machine's size.
    steps = [(step.seconds, step.cpu_millis, step.memory_bytes) for step in load.waits]
    chain = [(0, 0, 0), *steps, (math.inf, load.cpu_millis, load.memory_bytes)]
    return (
        bool(steps)
        and all(a <= b for low, high in pairwise(chain) for a, b in zip(low, high, strict=True))
        and max(load.cpu_millis, load.memory_bytes) <= MAX_AMOUNT
        and 0 < len(load.server) <= MAX_SERVER_NAME
        and _are_times(load.time, load.waits[-1].seconds)
        and 0 <= load.failure_rate <= 1
    )


def _are_times(*values: float) -> bool:
    return all(0 <= value < _MAX_SECONDS for value in values)
