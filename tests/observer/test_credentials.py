import ssl

import pytest

from streams.observer.credentials import UnsupportedSetting, credentials_from

SCRAM = {"sasl.mechanisms": "SCRAM-SHA-512", "sasl.username": "me", "sasl.password": "made-up"}


def test_plaintext_needs_none():
    assert credentials_from({"linger.ms": "5"}) is None


def test_tls_verifies_the_broker_unless_told_otherwise():
    strict = credentials_from({"security.protocol": "ssl"}).context
    assert (strict.verify_mode, strict.check_hostname) == (ssl.CERT_REQUIRED, True)
    settings = {"security.protocol": "ssl", "ssl.endpoint.identification.algorithm": "none"}
    lax = credentials_from(settings).context
    assert (lax.verify_mode, lax.check_hostname) == (ssl.CERT_REQUIRED, False)


@pytest.mark.parametrize("protocol", ["SASL_PLAINTEXT", "SASL_SSL"])
def test_sasl_keeps_its_protocol_and_does_not_show_its_password(protocol):
    credentials = credentials_from({"security.protocol": protocol.lower(), **SCRAM})
    assert (credentials.protocol.value, credentials.mechanism.value) == (protocol, "SCRAM-SHA-512")
    assert credentials.password == "made-up" and "made-up" not in repr(credentials)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"sasl.mechanisms": "OAUTHBEARER"}, "SASL mechanisms"),
        ({"ssl.keystore.location": "keys.p12"}, "ssl.keystore.location"),
        ({"ssl.ca.location": "no-such.pem"}, "cannot be read"),
        ({"ssl.certificate.pem": "made-up", "ssl.key.pem": "made-up"}, "cannot be read"),
    ],
)
def test_what_it_cannot_honour_is_refused(setting, cause):
    with pytest.raises(UnsupportedSetting, match=cause) as refusal:
        credentials_from({"security.protocol": "SASL_SSL", **SCRAM, **setting})
    assert "made-up" not in str(refusal.value)
