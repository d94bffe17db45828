"""Tells what is wrong with an input from what is wrong with Berth. Only the first is a verdict."""

import logging

from allocator.refusal import FAULT as FAULT
from allocator.refusal import Refusal
from allocator.rules.base import MissingRule, RuleError

log = logging.getLogger(__name__)

_MAX_REASON = 2000


def refusal_for(error: Exception) -> Refusal:
    """With the code FAULT, nothing may be refused or given up for good on the strength of it."""
    if isinstance(error, Refusal):
        return error
    text = str(error)[:_MAX_REASON].encode(errors="replace").decode()
    if isinstance(error, RuleError):
        return Refusal("rule_failed", text)
    if not isinstance(error, MissingRule):  # which the service reports once
        log.error("a fault in Berth", exc_info=error)
    return Refusal(FAULT, f"a fault in Berth: {type(error).__name__}: {text}")
