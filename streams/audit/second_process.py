"""Gathering is half of an audit's work and needs nothing of the ledger, so for a large zone a
second process does it meanwhile. The input topics go to whichever process is free first."""

import gc
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from subprocess import PIPE, Popen

from schemas.codec import use_bulk
from streams.audit.gathering import INPUT_TOPICS, OUTPUT_TOPICS, Gathered
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError


@contextmanager
def gathering(
    connection: Connection, gathered: Gathered, aside: bool
) -> Iterator[Callable[[], Gathered]]:
    """Yields what finishes the work. With `aside`, another process has started on it."""
    with _one_ticket() as ticket:
        if not aside:
            yield lambda: _gather(connection, gathered, ticket)
            return
        command = [sys.executable, "-P", "-c", f"import {__name__} as module; module._serve()"]
        # In a session of its own, Ctrl-C reaches only the parent.
        with Popen(
            command, stdin=PIPE, stdout=PIPE, pass_fds=[ticket], start_new_session=True
        ) as helper:

            def finish() -> Gathered:
                _gather_inputs(connection, gathered, ticket)
                result = _result_of(helper)
                result.records.update(gathered.records)
                return result

            try:
                assert helper.stdin is not None
                # A copy, without the open clients. A pipe keeps its secrets out of `ps`.
                pickle.dump((replace(connection), gathered, ticket), helper.stdin)
                helper.stdin.flush()
                use_bulk()
                yield finish
            finally:
                helper.kill()


@contextmanager
def _one_ticket() -> Iterator[int]:
    """A pipe that holds one byte, which only its first reader gets."""
    reading, writing = os.pipe()
    os.write(writing, b"1")
    os.close(writing)
    try:
        yield reading
    finally:
        os.close(reading)


def _gather(connection: Connection, gathered: Gathered, ticket: int) -> Gathered:
    gathered.read_on(connection, OUTPUT_TOPICS)
    _gather_inputs(connection, gathered, ticket)
    return gathered


def _gather_inputs(connection: Connection, gathered: Gathered, ticket: int) -> None:
    if os.read(ticket, 1):
        gathered.read_on(connection, INPUT_TOPICS)


def _result_of(helper: Popen[bytes]) -> Gathered:
    assert helper.stdout is not None
    try:
        result: Gathered | StreamError = pickle.load(helper.stdout)
    except (EOFError, pickle.UnpicklingError):
        raise StreamError(f"the audit's second process ended with status {helper.wait()}") from None
    if isinstance(result, StreamError):
        raise result
    return result


def _serve() -> None:
    gc.disable()
    use_bulk()
    result: Gathered | StreamError
    try:
        result = _gather(*pickle.load(sys.stdin.buffer))
    except StreamError as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)
    sys.stdout.buffer.flush()
