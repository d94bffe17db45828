"""Proves who is asking. No route but the health checks and the OpenAPI document is without it."""

import asyncio
import math
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from berth.gateway.oidc import Claims, Issuer
from berth.gateway.problems import Refused
from schemas.access import TOKEN_START, Tenant, digest_of_token
from streams.gateway.gateway import Gateway, Loaded

_LOADING_SECONDS = 10
_ACTOR_BYTES = 240


class Caller(NamedTuple):
    gateway: Gateway
    loaded: Loaded
    tenant: Tenant
    actor: str
    digest: str
    """Of its token, if Berth issued it."""
    expires: float

    def still_holds(self) -> bool:
        access = self.loaded.follower.zone.access
        is_known = (
            self.digest in access.tokens if self.digest else self.tenant.name in access.tenants
        )
        return is_known and time.time() < self.expires and self.gateway.loaded is self.loaded


def not_signed_in() -> Refused:
    """One answer for all causes, so that it tells nothing of a token or a zone."""
    return Refused(401, "send a valid token as Authorization: Bearer")


class Callers:
    def __init__(self, gateways: Mapping[str, Gateway], issuer: Issuer | None) -> None:
        self._gateways, self._issuer = gateways, issuer
        # Apart from the tenants' threads, so that wrong tokens cannot take those.
        self._looking = ThreadPoolExecutor(4)

    async def prove(self, zone: str, authorization: str) -> Caller:
        credential = await self._credential(authorization)
        if gateway := self._gateways.get(zone):
            loaded = gateway.loaded or await _loaded(gateway)
            if caller := _caller(gateway, credential):
                return caller
            # It may have been made a moment ago.
            await asyncio.wrap_future(self._looking.submit(loaded.follower.catch_up))
            if caller := _caller(gateway, credential):
                return caller
        others = list(self._gateways.values())
        if isinstance(credential, str) and not any(_caller(each, credential) for each in others):
            raise not_signed_in()
        if gateway is None:
            raise Refused(404, f"this gateway serves no zone {zone!r}")
        raise Refused(403, f"the token names no tenant of the zone {zone!r}")

    async def _credential(self, authorization: str) -> str | Claims:
        """The digest of a token that looks like Berth's, or what the issuer's says."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() == "bearer":
            if (token := token.strip()).startswith(TOKEN_START):
                return digest_of_token(token)
            claims = await self._issuer.claims_of(token) if self._issuer else None
            if claims and time.time() < claims.expires:
                return claims
        raise not_signed_in()


async def _loaded(gateway: Gateway) -> Loaded:
    deadline = time.monotonic() + _LOADING_SECONDS
    while not (loaded := gateway.loaded):
        if gateway.failure or time.monotonic() > deadline:
            raise Refused(503, "the gateway has not loaded the zone")
        await asyncio.sleep(0.05)
    return loaded


def _caller(gateway: Gateway, credential: str | Claims) -> Caller | None:
    if not (loaded := gateway.loaded):
        return None
    access = loaded.follower.zone.access
    if isinstance(credential, Claims):
        name, expires, digest = credential.tenant, credential.expires, ""
        subject = credential.subject.encode(errors="replace")[:_ACTOR_BYTES]
        actor = f"oidc:{subject.decode(errors='ignore')}"
    elif token := access.tokens.get(credential):
        name, digest = token.tenant, credential
        expires = math.inf if token.expires is None else token.expires
        actor = f"token:{token.token_id} {token.name}".strip()
    else:
        return None
    if (tenant := access.tenants.get(name)) is None or time.time() >= expires:
        return None
    return Caller(gateway, loaded, tenant, actor, digest, expires)
