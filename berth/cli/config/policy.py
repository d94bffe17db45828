"""`berth policy`."""

from typing import Any

import click

from allocator.policy import parse_policy, preset_text
from berth.cli.common.changes import with_named_or_existing_zone, zone_before_change
from berth.cli.common.options import client_of, json_option, sender_options, with_zone
from berth.cli.common.output import print_decision, print_json, say
from berth.cli.config.policy_update import policy_values, with_what_it_leaves_out
from berth.files.policies import policy_text
from streams.kafka.connection import Connection
from streams.ledger.history import zone_now


@click.group()
def policy() -> None:
    """Check, apply and show policies: the order of the rules, and their buckets.

    \b
    Example:
      berth policy apply policy.toml
    """


@policy.command()
@click.argument("name_or_file")
def check(name_or_file: str) -> None:
    """Check a policy, and that its rules are installed here. It needs no broker.

    \b
    Example:
      berth policy check policy.toml
    """
    checked = parse_policy(policy_text(name_or_file))
    order = ", ".join(f"{step.rule} ({step.buckets})" for step in checked.preferences) or "none"
    say(f"{name_or_file} is valid. Preferences, with their buckets: {order}")


@policy.command()
@click.argument("name_or_file")
@sender_options
@with_named_or_existing_zone
def apply(connection: Connection, zone: str, name_or_file: str, **sender: Any) -> None:
    """Change a zone's policy while it runs.

    Its validators, seed and request_id_seconds stay, unless the file has them.

    \b
    Example:
      berth policy apply policy.toml --zone z1
    """
    given = policy_text(name_or_file)
    before = zone_before_change(connection, zone).policy_text or preset_text()
    after, kept = with_what_it_leaves_out(given, before)
    with client_of(connection, zone, **sender) as client:
        decision = client.apply_policy(after)
    print_decision(decision, False, f"applied as version {decision.policy_version + 1}")
    old, new = policy_values(before), policy_values(after)
    for key in {**old, **new}:
        if key in kept:
            say(f"  {key} {old[key]} kept, since {name_or_file} does not set it")
        elif old.get(key) != new.get(key):
            say(f"  {key} {old.get(key, 'none')} -> {new.get(key, 'none')}")


@policy.command()
@json_option
@with_zone
def show(connection: Connection, zone: str, as_json: bool) -> None:
    """Print a zone's policy, as a file to edit.

    \b
    Example:
      berth policy show > policy.toml
    """
    state = zone_now(connection, zone)
    text = state.policy_text or preset_text()
    if as_json:
        print_json({"version": state.policy_version, "toml": text})
    else:
        click.echo(f"# Version {state.policy_version}\n{text.rstrip()}")
