"""A schema registry, and what it has said so far. Any thread may use it.

Only the registry's own word that an id does not exist counts against a record, and only if Berth
may read the subject of the record's topic. Every other failure is an outage.
Questions are asked on threads of their own, so that one that hangs holds up no zone.
"""

import json
import logging
import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError

from schemas.binary import DecodeError
from schemas.export import Derivation
from schemas.foreign import ForeignSchema
from schemas.model import Record
from schemas.wire import NO_SUCH_SCHEMA
from streams.kafka.errors import FatalError, RegistryDown

T = TypeVar("T")

log = logging.getLogger(__name__)
logging.getLogger("httpx2").setLevel(logging.WARNING)  # it would log each request

PATIENCE_SECONDS = 20.0
_GLANCE_SECONDS = 0.25
_RETRY_SECONDS = 0.25
_FRESH_SECONDS = 2.0
_WARN_EVERY_SECONDS = 30
_REMEMBERED = 4096
_MAX_REFERENCES = 32
_NO_SUBJECT, _NO_VERSION, _NO_SCHEMA = 40401, 40402, 40403
_REFUSED_SCHEMA = (409, 422)


class Registry:
    def __init__(self, settings: Mapping[str, str], redact: Callable[[str], str]) -> None:
        """Raises ValueError for settings that the client would not take. It connects to nothing."""
        self._url, self._redact = settings.get("url", ""), redact
        _check_url(self._url)
        try:
            typed = {name: _typed(name, value) for name, value in settings.items()}
            self._client = SchemaRegistryClient({"timeout": 5, "max.retries": 0, **typed})
        except (ValueError, TypeError, OSError) as error:
            cause = redact(str(error))
            raise ValueError(f"the schema registry's settings cannot be used: {cause}") from None
        self._schemas: dict[int, ForeignSchema | str] = {}
        """A string says why the schema cannot be used."""
        self._missing: dict[int, str] = {}
        self._ids: dict[str, int] = {}
        self._asking: dict[int, Future[float]] = {}
        self._lock = threading.Lock()
        self._outage, self._warned_at = "", -float("inf")

    def id_for(self, topic: str, record: type[Record]) -> int:
        """Registers Berth's schema under `TOPIC-value` if it is not there. It waits out a while."""
        if topic not in self._ids:
            schema = Schema(json.dumps(Derivation(record, documented=True).schema), "AVRO")
            self._ids[topic] = self._insist(lambda: self._register(f"{topic}-value", schema))
        return self._ids[topic]

    def schema(self, schema_id: int) -> ForeignSchema:
        """By the last answer, or else waiting for one. Raises DecodeError if there is none."""
        found = self._schemas.get(schema_id) or self._missing.get(schema_id)
        found = found or self._insist(lambda: self._learn(schema_id))
        if isinstance(found, str):
            raise DecodeError(found)
        return found

    def has_answered(self, schema_id: int, topic: str = "") -> bool:
        """Whether `schema` would return at once. An id that was missing is asked about anew."""
        if schema_id in self._schemas:
            return True
        with self._lock:
            now = time.monotonic()
            self._asking = {
                asked: answer
                for asked, answer in self._asking.items()
                if not answer.done() or answer.exception() or now - answer.result() < _FRESH_SECONDS
            }
            is_new = schema_id not in self._asking
            answer = self._asking.setdefault(schema_id, Future())
        if is_new:
            threading.Thread(target=self._ask, args=(schema_id, topic, answer), daemon=True).start()
            wait([answer], 0 if self._outage else _GLANCE_SECONDS)
        if not answer.done():
            return False
        with self._lock:
            self._asking.pop(schema_id, None)
        return answer.exception() is None

    def outage(self) -> RegistryDown:
        cause = self._outage or "no answer yet"
        return RegistryDown(f"the schema registry at {self._url} cannot be used: {cause}")

    def _ask(self, schema_id: int, topic: str, answer: Future[float]) -> None:
        try:
            self._attempt(lambda: self._learn(schema_id, topic))
        except RegistryDown as error:
            answer.set_exception(error)
        else:
            answer.set_result(time.monotonic())

    def _insist(self, call: Callable[[], T]) -> T:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return self._attempt(call)
            except RegistryDown:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_SECONDS)

    def _attempt(self, call: Callable[[], T]) -> T:
        try:
            result = call()
        except FatalError:
            raise
        except Exception as error:  # of HTTP, TLS, OAuth, or a page that is not the registry's
            self._outage = self._redact(str(error))[:300] or type(error).__name__
            if time.monotonic() - self._warned_at > _WARN_EVERY_SECONDS:
                self._warned_at = time.monotonic()
                log.warning("records wait, because %s", self.outage())
            raise self.outage() from None
        self._outage = ""
        return result

    def _register(self, subject: str, schema: Schema) -> int:
        try:  # looking up needs only the right to read
            if schema_id := self._client.lookup_schema(subject, schema).schema_id:
                return schema_id
        except SchemaRegistryError as error:
            if error.http_status_code != 404:
                raise
        try:
            return self._client.register_schema(subject, schema)
        except SchemaRegistryError as error:
            if error.http_status_code in _REFUSED_SCHEMA:
                cause = self._redact(str(error))
                raise FatalError(f"the schema registry refuses {subject}: {cause}") from None
            raise

    def _learn(self, schema_id: int, topic: str = "") -> ForeignSchema | str:
        found: ForeignSchema | str
        kept: dict[int, Any] = self._schemas
        try:
            schema = self._client.get_schema(schema_id)
            if schema.schema_type not in (None, "AVRO"):
                raise DecodeError(f"it is {schema.schema_type}, not Avro")
            if schema.schema_str is None:
                raise ValueError("its answer holds no schema")
            found = ForeignSchema(schema.schema_str, self._references(schema, set()))
        except DecodeError as error:
            found = f"the schema with the id {schema_id} cannot be used: {error}"
        except SchemaRegistryError as error:
            if error.error_code not in (_NO_SUBJECT, _NO_VERSION, _NO_SCHEMA):
                raise
            if topic:
                self._check_right_to_read(f"{topic}-value")
            found, kept = f"{NO_SUCH_SCHEMA} {schema_id}", self._missing
        if len(kept) >= _REMEMBERED:
            kept.clear()
        kept[schema_id] = found
        return found

    def _check_right_to_read(self, subject: str) -> None:
        """Karapace says of a schema that the user may not read that it does not exist."""
        try:
            self._client.get_versions(subject)
        except SchemaRegistryError as error:
            if error.http_status_code != 404:
                raise ValueError(f"it does not let Berth read {subject}: {error}") from None

    def _references(self, schema: Schema, seen: set[tuple[Any, Any]]) -> list[str]:
        texts = []
        for reference in schema.references or ():
            if (version := (reference.subject, reference.version)) not in seen:
                seen.add(version)
                if len(seen) > _MAX_REFERENCES:
                    raise DecodeError(f"it refers to more than {_MAX_REFERENCES} others")
                used = self._client.get_version(*version, deleted=True).schema  # type: ignore[arg-type]
                texts += [*self._references(used, seen), used.schema_str or ""]
        return texts


def _check_url(url: str) -> None:
    """No error quotes it, since it may hold a password."""
    if "@" in url:
        raise ValueError(
            "the schema registry's URL cannot hold a password, which would show in logs and in "
            "`ps`: put USER:PASSWORD in the setting schema.registry.basic.auth.user.info"
        )
    if not all(re.match(r"https?://[^/]", part.strip()) for part in url.split(",")):
        raise ValueError("the schema registry needs a URL that starts with http:// or https://")


def _typed(name: str, value: str) -> str | float:
    """Settings come as text, and the client wants some as numbers."""
    if name == "timeout":
        return float(value)
    return int(value) if name.endswith((".ms", ".sec", ".retries", ".capacity")) else value
