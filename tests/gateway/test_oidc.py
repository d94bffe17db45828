import asyncio
import base64
import time

import pytest
from joserfc.jwk import ECKey, OctKey

from berth.gateway.oidc import Issuer
from berth.gateway.problems import Refused
from tests.gateway.issuer import LocalIssuer


@pytest.fixture
def local():
    with LocalIssuer() as local:
        local.checked = Issuer(local.url, "berth", "tenant")
        yield local


def claims_of(local, token):
    return asyncio.run(local.checked.claims_of(token))


def test_only_the_issuers_own_token_for_this_audience_holds(local):
    sound = local.token("acme", aud=["other", "berth"])
    assert claims_of(local, sound)[:2] == ("acme", "user-1")
    header, claims, _ = sound.split(".")
    unsigned = base64.urlsafe_b64encode(b'{"alg":"none"}').decode().rstrip("=")
    wrong = [
        local.token("acme", aud="other"),
        local.token("acme", aud=None),
        local.token("acme", iss="https://127.0.0.1"),
        local.token("acme", exp=time.time() - 100),
        local.token("acme", exp=None),
        local.token("acme", nbf=time.time() + 1000),
        local.token("acme", ECKey.generate_key()),
        local.token("acme", OctKey.generate_key(), "HS256"),
        f"{unsigned}.{claims}.",
        f"{header}.{claims}.",
        "W10.W10.W10",
        "ü.ü.ü",
    ]
    assert [claims_of(local, token) for token in wrong] == [None] * len(wrong)


def test_a_new_key_is_fetched_but_not_for_every_unknown_one(local, monkeypatch):
    monkeypatch.setattr("berth.gateway.oidc._LEAST_SECONDS_BETWEEN", 1000)
    old = local.token("acme")
    assert claims_of(local, old)
    local.key = ECKey.generate_key(auto_kid=True)
    assert (claims_of(local, local.token("acme")), local.fetches) == (None, 1)
    monkeypatch.setattr("berth.gateway.oidc._LEAST_SECONDS_BETWEEN", 0)
    assert claims_of(local, local.token("acme")) and not claims_of(local, old)


def test_no_token_holds_while_the_keys_are_unknown(local):
    local.checked = Issuer(f"{local.url}/another-realm", "berth", "tenant")
    with pytest.raises(Refused, match="keys"):
        claims_of(local, local.token("acme"))


def test_an_issuer_beyond_loopback_needs_https():
    with pytest.raises(ValueError, match="https"):
        Issuer("http://issuer.invalid", "berth", "tenant")
