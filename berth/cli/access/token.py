"""`berth token`."""

import time
from typing import Any

import click

from berth.cli.common.options import client_of, json_option, sender_options, with_zone
from berth.cli.common.output import (
    print_decision,
    print_json,
    print_table,
    refusal,
    time_text,
    warn,
)
from berth.files import parse_seconds
from schemas.access import TOKEN_START, digest_of_token, new_token
from streams.kafka.connection import Connection
from streams.ledger.history import zone_now


@click.group()
def token() -> None:
    """Issue and revoke the tokens with which tenants call a gateway.

    \b
    Example:
      berth token create --tenant acme
    """


@token.command()
@click.option("--tenant", required=True, help="Whom it speaks for.")
@click.option("--name", default="", help="Who or what holds it. The ledger shows it as the actor.")
@click.option("--expires", default="90d", show_default=True, help="After this long, or `never`.")
@sender_options
@with_zone
def create(
    connection: Connection, zone: str, tenant: str, name: str, expires: str, **sender: Any
) -> None:
    """Print a new token. The zone keeps only its hash, so it cannot be shown again.

    \b
    Example:
      berth token create --tenant acme --name ci --expires 30d > acme.token
    """
    end = None if expires == "never" else time.time() + parse_seconds("--expires", expires)
    secret, record = new_token(tenant, name, end)
    with client_of(connection, zone, **sender) as client:
        decision = client.put_token(record)
    if decision.code:
        raise refusal(decision.reason)
    click.echo(secret)
    warn(f"Its id is {record.token_id}, and it expires {_when(end)}.")


@token.command("list")
@click.option("--tenant", help="Only this tenant's.")
@json_option
@with_zone
def list_tokens(connection: Connection, zone: str, tenant: str | None, as_json: bool) -> None:
    """List the tokens that have not been revoked.

    \b
    Example:
      berth token list --tenant acme
    """
    tokens = zone_now(connection, zone).access.tokens.values()
    found = sorted(
        (each for each in tokens if tenant in (None, each.tenant)),
        key=lambda each: (each.tenant, each.name, each.digest),
    )
    if as_json:
        fields = ("token_id", "tenant", "name", "expires")
        print_json([{field: getattr(each, field) for field in fields} for each in found])
    else:
        rows = ((each.token_id, each.tenant, each.name, _when(each.expires)) for each in found)
        print_table(("ID", "TENANT", "NAME", "EXPIRES"), rows)


@token.command()
@click.argument("token_id", metavar="ID")
@sender_options
@with_zone
def revoke(connection: Connection, zone: str, token_id: str, **sender: Any) -> None:
    """Revoke a token. Give its id, or the token itself if that is all that you have.

    \b
    Example:
      berth token revoke 3fa2b1c09d4e
    """
    digest = digest_of_token(token_id) if token_id.startswith(TOKEN_START) else token_id
    tokens = zone_now(connection, zone).access.tokens.values()
    if not (found := [each for each in tokens if digest in (each.token_id, each.digest)]):
        raise refusal(f"the zone {zone} has no such token; `berth token list` shows their ids")
    with client_of(connection, zone, **sender) as client:
        for each in found:
            revoked = f"the token {each.token_id} of {each.tenant} is revoked"
            print_decision(client.remove_token(each.digest), False, revoked)


def _when(expires: float | None) -> str:
    return "never" if expires is None else time_text(expires)
