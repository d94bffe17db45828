"""Errors, as RFC 9457 words them."""

import logging
import math
from http import HTTPStatus
from typing import Any

import msgspec
from confluent_kafka import KafkaException
from litestar import Request, Response
from litestar.exceptions import HTTPException
from litestar.openapi import ResponseSpec

from schemas.validation import InvalidInput
from schemas.views import VmView
from streams.gateway.answering import Unknown
from streams.gateway.rates import TooFast
from streams.gateway.rights import Forbidden
from streams.kafka.errors import StreamError

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_MEANINGS = {
    400: "The request is not valid.",
    401: "The token is missing, wrong, expired or revoked.",
    403: "It is beyond the tenant's rights.",
    404: "The tenant has no such thing.",
    410: "The events that follow that id are no longer kept.",
    413: "The body is too large.",
    429: "The tenant is over its rate. Retry-After says when to try again.",
    503: "The zone has not answered. A change may yet happen: send it again with the same id.",
}


class Problem(msgspec.Struct, omit_defaults=True):
    type: str
    title: str
    status: int
    detail: str
    request_id: str | None = None
    """Of a change whose fate is unknown."""
    vm: VmView | None = None
    """If it is gone: how it ended."""


class Refused(Exception):
    def __init__(self, status: int, detail: str, **members: Any) -> None:
        super().__init__(detail)
        self.status, self.members = status, members


def documented(*others: int) -> dict[int, ResponseSpec]:
    return {
        status: ResponseSpec(Problem, False, _MEANINGS[status], MEDIA_TYPE)
        for status in (400, 401, 403, 404, 429, 503, *others)
    }


def problem_response(request: Request[Any, Any, Any], error: Exception) -> Response[Problem]:
    status, detail = _worded(error)
    headers: dict[str, str] = {}
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    elif status in (429, 503):
        headers["Retry-After"] = str(max(math.ceil(getattr(error, "seconds", 1)), 1))
    elif isinstance(error, HTTPException):
        headers |= error.headers or {}
    members = error.members if isinstance(error, Refused) else {}
    text = detail[:1000].encode(errors="replace").decode()
    problem = Problem("about:blank", HTTPStatus(status).phrase, status, text, **members)
    return Response(problem, status_code=status, headers=headers, media_type=MEDIA_TYPE)


def _worded(error: Exception) -> tuple[int, str]:
    match error:
        case Refused():
            return error.status, str(error)
        case InvalidInput():
            return 400, str(error)
        case Forbidden():
            return 403, str(error)
        case Unknown():
            return 404, str(error)
        case TooFast():
            return 429, str(error)
        case HTTPException() if error.status_code < 500:
            faults = error.extra if isinstance(error.extra, list) else []
            listed = "; ".join(f"{each.get('key')}: {each['message']}" for each in faults)
            return error.status_code, listed or error.detail
        case StreamError() | KafkaException() | TimeoutError():
            log.warning("a request could not be served: %s", error)
            return 503, "the gateway cannot reach the zone now"
    log.error("a request failed", exc_info=error)
    return 500, "a fault in Berth; the zone's operator has the details"
