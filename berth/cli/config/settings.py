"""`berth settings`."""

from typing import Any

import click
import msgspec

from berth.cli.common.changes import is_new, with_named_or_existing_zone
from berth.cli.common.options import client_of, json_option, sender_options, with_client
from berth.cli.common.output import print_decision, print_json, print_table
from berth.client import Client
from berth.files.settings import parse_setting, setting_text
from schemas.settings import Settings
from streams.client.views import await_summary
from streams.kafka.connection import Connection


@click.group()
def settings() -> None:
    """Show and change how a zone deals with its hosts.

    \b
    Example:
      berth settings set evictable_below 1
    """


@settings.command()
@json_option
@with_client
def show(client: Client, as_json: bool) -> None:
    """Show each setting beside its default.

    \b
    Example:
      berth settings show --json
    """
    found = client.settings()
    if as_json:
        print_json(found)
        return
    fields = msgspec.structs.fields(Settings)
    rows = (
        (f.name, *(setting_text(f.name, v) for v in (getattr(found, f.name), f.default)))
        for f in fields
    )
    print_table(("SETTING", "VALUE", "DEFAULT"), rows)


@settings.command("set")
@click.argument("name")
@click.argument("value")
@sender_options
@with_named_or_existing_zone
def set_setting(connection: Connection, zone: str, name: str, value: str, **sender: Any) -> None:
    """Change one setting. A length of time may have a unit.

    \b
    Example:
      berth settings set notice_seconds 2min
    """
    setting = parse_setting(name, value)
    name, value = setting.name, setting_text(setting.name, msgspec.json.decode(setting.value))
    with client_of(connection, zone, **sender) as client:
        before = Settings() if is_new(connection, zone) else client.settings()
        decision = client.set_setting(name, setting.value)
    await_summary(connection, zone, decision.sequence)  # `show` reads it
    was = setting_text(name, getattr(before, name))
    print_decision(decision, False, f"{name} is {value}, and was {was}")
