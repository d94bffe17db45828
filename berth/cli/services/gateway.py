"""`berth gateway`."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click

from berth.cli.common.options import FILE
from berth.cli.services.allocators import serve, service_options
from streams.kafka.connection import Connection
from streams.runtime.threads import take_short_turns

API_PORT = 6067


@click.command()
@click.option(
    "--api-port",
    type=click.IntRange(0, 65535),
    default=API_PORT,
    show_default=True,
    help="The port of the HTTP API.",
)
@click.option(
    "--api-host",
    default="127.0.0.1",
    show_default=True,
    help="Where it listens. Any address but loopback needs TLS.",
)
@click.option("--tls-cert", type=FILE, help="The certificate and its chain, in PEM.")
@click.option("--tls-key", type=FILE, help="Its private key, in PEM.")
@click.option("--behind-tls-proxy", is_flag=True, help="Serve plain HTTP: a proxy does the TLS.")
@click.option(
    "--oidc-issuer", metavar="URL", help="Also take OpenID Connect tokens of this issuer."
)
@click.option("--oidc-audience", help="What their `aud` must hold.")
@click.option(
    "--oidc-tenant-claim",
    default="tenant",
    show_default=True,
    help="The claim that names the tenant. Users must not be able to set it.",
)
@service_options
def gateway(
    connection: Connection,
    api_port: int,
    api_host: str,
    tls_cert: Path | None,
    tls_key: Path | None,
    behind_tls_proxy: bool,
    oidc_issuer: str | None,
    oidc_audience: str | None,
    oidc_tenant_claim: str,
    **options: Any,
) -> None:
    """Prove who asks, over HTTP and over Kafka, and keep each tenant to what is its own.

    Run two or more. All serve HTTP, and for each zone one of them leads the Kafka route.

    \b
    Example:
      berth gateway --api-host 0.0.0.0 --tls-cert cert.pem --tls-key key.pem
    """
    # Litestar and uvicorn are slow to import.
    from berth.gateway.explaining import PastRequests
    from berth.gateway.oidc import Issuer
    from berth.gateway.server import Api, serving_api
    from streams.gateway.gateway import Gateway

    if bool(oidc_issuer) != bool(oidc_audience):
        raise click.UsageError("give --oidc-issuer and --oidc-audience together")
    issuer = Issuer(oidc_issuer, oidc_audience or "", oidc_tenant_claim) if oidc_issuer else None
    api = Api(api_host, api_port, tls_cert, tls_key, behind_tls_proxy, issuer)
    beside = partial(serving_api, connection, api=api)
    take_short_turns()
    with closing(PastRequests(connection)) as past:
        make = partial(Gateway, explain_past=past.explain)
        serve(Gateway.role, make, connection, beside=beside, **options)
