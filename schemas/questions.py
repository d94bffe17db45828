"""What a tenant or a dispatcher may ask a gateway, and the answers. They travel as JSON."""

from typing import Annotated, Literal

import msgspec

from schemas.inputs import Request
from schemas.views import VmState

MAX_PAGE = 1000
Topic = Literal[
    "vm", "vms", "usage", "quota", "dry_run", "explanation", "summary", "machines", "reservations"
]
Code = Literal["", "invalid", "forbidden", "unknown", "unavailable"]


class Question(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A record of an own `requests` topic, with the key `question`. It changes nothing."""

    about: Topic
    question_id: Annotated[str, msgspec.Meta(max_length=255)] = ""
    vm_id: str = ""
    request_id: str = ""
    request: Request | None = None
    machine_id: str = ""
    after: str = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE)] = MAX_PAGE
    states: tuple[VmState, ...] = ()
    matching: Annotated[dict[str, str], msgspec.Meta(max_length=64)] = {}
    """Metadata that each VM must have."""
    since: float | None = None
    until: float | None = None
    by: Annotated[tuple[str, ...], msgspec.Meta(max_length=8)] = ("tenant",)


class Reply(msgspec.Struct):
    question_id: str
    result: msgspec.Raw = msgspec.Raw(b"null")
    code: Code = ""
    reason: str = ""


class Allowance(msgspec.Struct):
    """What a tenant may have in a zone, and what it has. Amounts are as in a `size`."""

    tenant: str
    max_priority: int
    rate: int
    may_pin: bool
    limits: dict[str, int]
    """Of `vms`, `cpu`, `memory`, `disk`, `gpu` and custom resources. One left out has none."""
    used: dict[str, int]
