"""Answers the questions that come over Kafka."""

import logging

import msgspec

from schemas.access import Dispatcher, Tenant
from schemas.codec import MAX_RECORD_BYTES
from schemas.metadata import from_json, to_json
from schemas.questions import Question, Reply
from schemas.validation import InvalidInput
from streams.client.views import zone_summary
from streams.gateway.answering import Answers, Unknown
from streams.gateway.privacy import private_summary
from streams.gateway.rates import TooFast
from streams.gateway.rights import Forbidden
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError

log = logging.getLogger(__name__)

Sender = Tenant | Dispatcher | None
"""None for the topics of one that has been removed."""


class Replies:
    def __init__(self, connection: Connection, zone: str, answers: Answers) -> None:
        self._connection, self._zone, self._answers = connection, zone, answers

    def to(self, sender: Sender, value: bytes) -> Reply:
        """It blocks, and never raises."""
        try:
            question = from_json(value, Question)
        except (ValueError, RecursionError) as error:
            return Reply("", code="invalid", reason=str(error)[:600])
        name = question.question_id
        try:
            return Reply(name, msgspec.Raw(self._fitting(sender, question)))
        except InvalidInput as error:
            return Reply(name, code="invalid", reason=str(error)[:600])
        except Forbidden as error:
            return Reply(name, code="forbidden", reason=str(error))
        except Unknown as error:
            return Reply(name, code="unknown", reason=str(error))
        except TooFast as error:
            return Reply(name, code="unavailable", reason=str(error))
        except Exception as error:
            trace = None if isinstance(error, StreamError) else error
            log.warning("zone %s: a question failed: %s", self._zone, error, exc_info=trace)
            return Reply(name, code="unavailable", reason="the gateway cannot answer now")

    def _fitting(self, sender: Sender, question: Question) -> bytes:
        """A page is made shorter until it fits in a record."""
        while len(result := to_json(self._result(sender, question))) > MAX_RECORD_BYTES:
            if question.about not in ("vms", "reservations") or question.limit == 1:
                raise InvalidInput("the answer is too long for a Kafka record; ask for less")
            question.limit = max(question.limit * MAX_RECORD_BYTES // len(result) // 2, 1)
        return result

    def _result(self, sender: Sender, question: Question) -> object:
        answers = self._answers
        match sender, question.about:
            case None, _:
                raise Forbidden("these topics belong to no tenant or dispatcher of the zone")
            case _, "summary":
                summary = zone_summary(self._connection, self._zone)
                return summary and private_summary(summary)
            case Dispatcher() as dispatcher, "machines":
                return answers.machines(dispatcher)
            case Tenant() as tenant, "vm":
                return answers.vm(tenant, question.vm_id)
            case Tenant() as tenant, "vms":
                return answers.vms(tenant, question)
            case Tenant() as tenant, "reservations":
                return answers.reservations(tenant, question)
            case Tenant() as tenant, "usage":
                return answers.usage(tenant, question)
            case Tenant() as tenant, "quota":
                return answers.quota(tenant)
            case Tenant() as tenant, "explanation":
                return answers.explanation(
                    tenant, question.request_id, question.machine_id, question.vm_id
                )
            case Tenant() as tenant, "dry_run":
                if question.request is None:
                    raise InvalidInput("a dry run needs a request")
                return answers.dry_run(
                    tenant, question.request, question.machine_id, question.vm_id
                )
        raise Forbidden(f"a {type(sender).__name__.lower()} may not ask about {question.about}")
