"""No single record can stop a zone: whatever goes wrong in deciding becomes its answer."""

import logging

from allocator.refusal import Refusal
from allocator.rules.base import RuleError

log = logging.getLogger(__name__)
_MAX_REASON = 2000


def refusal_for(error: Exception) -> Refusal:
    """Safe because deciding changes the zone only on trial; events are recorded afterwards."""
    if isinstance(error, Refusal):
        return error
    text = str(error)[:_MAX_REASON].encode(errors="replace").decode()
    if isinstance(error, RuleError):
        return Refusal("rule_failed", text)
    log.error("a request failed on a fault in Berth", exc_info=error)
    return Refusal("internal_error", f"a fault in Berth: {type(error).__name__}: {text}")
