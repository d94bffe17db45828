"""Checks OpenID Connect tokens against their issuer's keys."""

import asyncio
import json
import logging
import math
import time
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import urlopen

from joserfc import jwt
from joserfc.errors import InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet

from berth.gateway.problems import Refused
from streams.observer.guard import is_loopback

log = logging.getLogger(__name__)

# None with a shared secret: the issuer's public key would do as one.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_RENEW_SECONDS = 300
_LEAST_SECONDS_BETWEEN = 10
# Keys that cannot be renewed are trusted for this long.
_STALE_SECONDS = 3600
_LEEWAY_SECONDS = 30
_MOST_BYTES = 1 << 20


class Claims(NamedTuple):
    tenant: str
    subject: str
    expires: float


class Issuer:
    def __init__(self, url: str, audience: str, tenant_claim: str) -> None:
        _check_url(url)
        self._url, self._audience, self._tenant_claim = url, audience, tenant_claim
        self._keys: KeySet | None = None
        self._tried_at = self._fetched_at = -math.inf
        self._turn = asyncio.Lock()

    async def claims_of(self, token: str) -> Claims | None:
        """None unless the issuer has made it, for this audience, and it holds now."""
        if token.count(".") != 2:
            return None
        if time.monotonic() - self._fetched_at > _RENEW_SECONDS:
            await self._renew()
        try:
            try:
                return self._check(token)
            except InvalidKeyIdError:
                await self._renew()  # the issuer may have a new key
                return self._check(token)
        except (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return None

    def _check(self, token: str) -> Claims:
        if self._keys is None or time.monotonic() - self._fetched_at > _STALE_SECONDS:
            raise Refused(503, "the gateway cannot get the keys of the token's issuer")
        claims = jwt.decode(token, self._keys, _ALGORITHMS).claims
        jwt.JWTClaimsRegistry(
            leeway=_LEEWAY_SECONDS,
            iss={"essential": True, "value": self._url},
            aud={"essential": True, "value": self._audience},
            exp={"essential": True},
            sub={"essential": True},
        ).validate(claims)
        tenant = claims.get(self._tenant_claim)
        return Claims(tenant if isinstance(tenant, str) else "", str(claims["sub"]), claims["exp"])

    async def _renew(self) -> None:
        """Seldom, or anyone could make the gateway flood the issuer."""
        async with self._turn:
            if time.monotonic() - self._tried_at > _LEAST_SECONDS_BETWEEN:
                try:
                    self._keys = await asyncio.to_thread(self._fetch_keys)
                    self._fetched_at = time.monotonic()
                except Exception as error:
                    log.warning("cannot get the keys of %s: %s", self._url, error)
                self._tried_at = time.monotonic()

    def _fetch_keys(self) -> KeySet:
        described = _fetch(f"{self._url.rstrip('/')}/.well-known/openid-configuration")
        if described["issuer"] != self._url:
            raise ValueError(f"it calls itself {described['issuer']!r}")
        return KeySet.import_key_set(_fetch(described["jwks_uri"]))


def _check_url(url: str) -> None:
    parts = urlsplit(url)
    is_local = parts.scheme == "http" and is_loopback(parts.hostname or "")
    if parts.scheme != "https" and not is_local:
        raise ValueError(f"an issuer's address must start with https://, not {url!r}")


def _fetch(url: str) -> Any:
    _check_url(url)
    with urlopen(url, timeout=5) as answer:
        _check_url(answer.url)  # it may have been redirected
        return json.loads(answer.read(_MOST_BYTES))
