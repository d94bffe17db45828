"""Tells a retry from another input that has the same request id."""

from zlib import crc32

import msgspec
from msgspec.structs import replace

from schemas.inputs import ConfigChange, Input, Invalid, Request
from schemas.outputs import Decision
from schemas.releases import FORMAT

REUSED = "request_id_reused"
_encode = msgspec.msgpack.Encoder().encode


def digest_of(content: Input | Invalid) -> int:
    """For a record as it was decoded. Who sent it, and why, is left out."""
    if isinstance(content, Invalid):
        return FORMAT << 32
    if type(content) is ConfigChange:
        content = replace(content, actor="", reason="")
    elif type(content) is Request and content.zones:  # the first order holds
        content = replace(content, zones=(), actor="", reason="", proven=False)
    elif content.actor or content.reason or content.proven:  # type: ignore[union-attr]
        content = replace(content, actor="", reason="", proven=False)
    return FORMAT << 32 | crc32(_encode(content))


def answers(decision: Decision, content: Input | Invalid) -> bool:
    """Whether the decision, which has the content's request id, is about that content."""
    if decision.digest >> 32 == FORMAT:
        return decision.digest == digest_of(content)
    if decision.outcome == "cancelled" and not decision.op:  # before it had arrived
        return True
    if isinstance(content, Invalid) or decision.code == "invalid":
        return isinstance(content, Invalid) and decision.code == "invalid"
    # It was stored in another format, so compare what it shows.
    asked = {vm.vm_id for vm in content.vms} if type(content) is Request else set()
    named = {vm.vm_id for vm in decision.vms} if asked else set()
    return decision.op == content.op and named <= asked
