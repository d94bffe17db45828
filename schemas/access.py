"""Who may use a zone through a gateway. They are set on `config`."""

import hashlib
import secrets
from typing import Literal

from schemas.model import Record

DEFAULT_RATE = 1000
TOKEN_START = "berth_"
_ID_LENGTH = 12


class Tenant(Record):
    """A tenant's rights at a gateway."""

    name: str
    """As in requests and quotas."""
    max_priority: int = 0
    """The highest priority that it may ask for."""
    rate: int = DEFAULT_RATE
    """How many requests a second each gateway takes from it."""
    may_pin: bool = False
    """Whether it may name the machine of a VM."""
    encoding: Literal["avro", "json"] = "avro"
    """Of the records in its own `events` topic."""


class Token(Record):
    """What a zone knows of a bearer token. The token cannot be worked out from it."""

    digest: str
    """The token's SHA-256, in hex."""
    tenant: str
    """Whom it speaks for."""
    name: str = ""
    """Who or what holds it."""
    expires: float | None = None
    """Seconds since 1970. Null for never."""

    @property
    def token_id(self) -> str:
        return self.digest[:_ID_LENGTH]


class Dispatcher(Record):
    """A service that carries out placements on some machines, and answers for them alone."""

    name: str
    """Names its topics."""
    machines: tuple[str, ...] = ()
    """Their ids. One that ends in `*` stands for all that start so."""

    def answers_for(self, machine_id: str) -> bool:
        return bool(machine_id) and any(
            machine_id.startswith(own[:-1]) if own.endswith("*") else machine_id == own
            for own in self.machines
        )


def digest_of_token(token: str) -> str:
    """Tokens are 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def new_token(tenant: str, name: str = "", expires: float | None = None) -> tuple[str, Token]:
    """The secret, and what the zone is to know of it."""
    secret = TOKEN_START + secrets.token_urlsafe(32)
    return secret, Token(digest_of_token(secret), tenant, name, expires)
