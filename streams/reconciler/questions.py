"""The leader answers `questions`, on threads of their own.

What may take long or change the zone is worked out in a forked child, and the leader stands still
only for the fork. A dry run of one VM with no group costs less than a fork, and needs none.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import msgspec
from confluent_kafka import KafkaException

from allocator.model.zone import Zone
from allocator.questions.answering import answer
from allocator.reconcile import Allocator
from schemas.inputs import Request
from schemas.keys import key_of
from schemas.outputs import Decision
from schemas.questions import Code, Reply
from schemas.validation import InvalidInput
from schemas.zone_questions import AboutRequest, DryRun, Fate, ReplyPart, ZoneQuestion
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.kafka.reading import Message, TopicReader
from streams.kafka.renewal import LastingProducer
from streams.reconciler.pauses import Pauses
from streams.runtime.forking import forked

log = logging.getLogger(__name__)

AT_ONCE, MOST_WAITING = 4, 64
LONGEST_SECONDS = 120
PART_BYTES = 512 << 10
_TURN_SECONDS = 5
_SIGN_SECONDS = 0.2
_RETRY_SECONDS = 5


class Questions:
    def __init__(
        self,
        connection: Connection,
        allocator: Callable[[], Allocator],
        answer_to: Callable[[str], Decision | None],
    ) -> None:
        """`answer_to` finds a request's committed decision, and is called only in a pause."""
        self._connection, self._allocator, self._answer_to = connection, allocator, answer_to
        self._zone, self._name = allocator().zone.name, uuid.uuid4().hex[:8]
        self.pauses = Pauses(allocator().zone)
        self._pool, self._closing = ThreadPoolExecutor(AT_ONCE, "question"), threading.Event()
        self._open: dict[bytes, Future[None]] = {}
        name = threading.current_thread().name  # which gives the log its zone
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def close(self) -> None:
        """It does not wait. With no more pauses, no thread sees the zone again."""
        self._closing.set()

    def _run(self) -> None:
        while not self._closing.is_set():
            try:
                self._listen()
            except (StreamError, KafkaException) as error:
                log.warning("zone %s: it takes no questions for now: %s", self._zone, error)
                self._closing.wait(_RETRY_SECONDS)
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _listen(self) -> None:
        # Askers take a part twice without harm.
        self._producer = LastingProducer(
            self._connection, log.warning, linger_ms=0, enable_idempotence=False
        )
        with TopicReader(self._connection, self._zone, "questions", decodes=False) as reader:
            reader.start_at_end()
            signed_at = time.monotonic()
            while not self._closing.is_set():
                messages = reader.poll(_SIGN_SECONDS, MOST_WAITING)
                self._open = {key: work for key, work in self._open.items() if not work.done()}
                for message in messages:
                    self._take(message)
                if time.monotonic() - signed_at > _SIGN_SECONDS:
                    signed_at = time.monotonic()
                    for key in self._open:
                        self._send(key, ReplyPart(self._name))
                self._producer.poll()

    def _take(self, message: Message) -> None:
        if not (key := message.key()) or key in self._open:
            return
        if len(self._open) >= MOST_WAITING:
            self._reply(key, _refusal("unavailable", "it has many other questions"))
        else:
            deadline = time.monotonic() + _TURN_SECONDS
            self._open[key] = self._pool.submit(self._serve, key, message.value() or b"", deadline)

    def _serve(self, key: bytes, value: bytes, deadline: float) -> None:
        with ExitStack() as child:  # it is slow to end, so the reply goes first
            try:
                question = msgspec.json.decode(value, type=ZoneQuestion)
                reply = self._begin(question, deadline, child)()
            except (ValueError, RecursionError) as error:
                reply = _refusal("invalid", error)
            except Exception as error:
                log.warning("zone %s: a question is left to its asker: %s", self._zone, error)
                reply = _refusal("unavailable", error)
            self._reply(key, reply)

    def _begin(
        self, question: ZoneQuestion, deadline: float, child: ExitStack
    ) -> Callable[[], bytes]:
        with self.pauses.taken(deadline) as zone:
            if isinstance(question, AboutRequest):
                key = key_of(question.tenant, question.request_id)
                if key not in zone.waitlist.by_request:
                    return partial(_result, Fate(self._answer_to(key)))
            leaders = self._allocator()
            if isinstance(question, DryRun) and _is_quick(zone, question.request):
                # Only a child may use the leader's own, whose later choices must not depend on it.
                reply = _worked_out(Allocator(zone, engine=leaders.engine), question)
                return lambda: reply
            work = partial(_worked_out, leaders, question)
            return child.enter_context(forked(work, LONGEST_SECONDS, self._closing))

    def _reply(self, key: bytes, reply: bytes) -> None:
        starts = range(0, len(reply), PART_BYTES)
        for index, start in enumerate(starts):
            data = reply[start : start + PART_BYTES]
            self._send(key, ReplyPart(self._name, index, len(starts), data))

    def _send(self, key: bytes, part: ReplyPart) -> None:
        topic = self._connection.topic(self._zone, "replies")
        self._producer.produce(topic, msgspec.msgpack.encode(part), key, 0)


def _is_quick(zone: Zone, request: Request) -> bool:
    is_lone = len(request.vms) == 1 and not (request.vms[0].groups or request.vms[0].reservation)
    return is_lone and not zone.settings.has_headroom


def _worked_out(allocator: Allocator, question: ZoneQuestion) -> bytes:
    try:
        return _result(answer(allocator.zone, question, allocator))
    except InvalidInput as error:
        return _refusal("invalid", error)
    except (KeyError, IndexError):
        raise  # a fault, and not a name that is unknown
    except LookupError as error:
        return _refusal("unknown", error)


def _result(found: object) -> bytes:
    return msgspec.json.encode(Reply("", msgspec.Raw(msgspec.json.encode(found))))


def _refusal(code: Code, cause: object) -> bytes:
    return msgspec.json.encode(Reply("", code=code, reason=str(cause)[:600]))
