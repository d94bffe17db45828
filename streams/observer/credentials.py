"""Turns librdkafka's TLS and SASL settings, which every other client takes, into Faust's."""

import ssl
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import faust

_PASSWORD_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")


class UnsupportedSetting(ValueError):
    """The message names the setting, and never a secret."""


def credentials_from(settings: Mapping[str, Any]) -> Any:
    protocol = str(settings.get("security.protocol", "plaintext")).upper()
    context = _tls_context(settings) if protocol.endswith("SSL") else None
    if not protocol.startswith("SASL"):
        return faust.SSLCredentials(context) if context else None
    mechanism = settings.get("sasl.mechanism") or settings.get("sasl.mechanisms") or "GSSAPI"
    if mechanism == "GSSAPI":
        service = settings.get("sasl.kerberos.service.name", "kafka")
        return faust.GSSAPICredentials(kerberos_service_name=service, ssl_context=context)
    if mechanism not in _PASSWORD_MECHANISMS:
        known = ", ".join(_PASSWORD_MECHANISMS)
        raise UnsupportedSetting(f"the observer takes the SASL mechanisms {known} and GSSAPI only")
    return faust.SASLCredentials(
        username=settings.get("sasl.username"),
        password=settings.get("sasl.password"),
        mechanism=mechanism,
        ssl_context=context,
    )


def _tls_context(settings: Mapping[str, Any]) -> ssl.SSLContext:
    for name in ("ssl.keystore.location", "ssl.crl.location"):
        if settings.get(name):
            raise UnsupportedSetting(f"the observer cannot use {name}")
    authority = settings.get("ssl.ca.location")
    is_folder = bool(authority) and Path(str(authority)).is_dir()
    try:
        context = ssl.create_default_context(
            cafile=None if is_folder or authority == "probe" else authority,
            capath=authority if is_folder else None,
            cadata=settings.get("ssl.ca.pem"),
        )
        _load_identity(context, settings)
    except OSError as error:
        raise UnsupportedSetting(f"a TLS certificate or key cannot be read: {error}") from None
    verifies = str(settings.get("enable.ssl.certificate.verification", True)).lower() != "false"
    if not verifies or settings.get("ssl.endpoint.identification.algorithm") == "none":
        context.check_hostname = False
    if not verifies:
        context.verify_mode = ssl.CERT_NONE
    return context


def _load_identity(context: ssl.SSLContext, settings: Mapping[str, Any]) -> None:
    # Python reads a certificate and its key only from files. The folder is private to the user.
    with tempfile.TemporaryDirectory() as folder:
        files = {}
        for part in ("certificate", "key"):
            files[part] = settings.get(f"ssl.{part}.location")
            if text := settings.get(f"ssl.{part}.pem"):
                files[part] = Path(folder, part)
                Path(folder, part).write_text(text)
        if certificate := files["certificate"]:
            context.load_cert_chain(certificate, files["key"], settings.get("ssl.key.password", ""))
