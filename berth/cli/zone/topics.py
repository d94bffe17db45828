"""`berth topics`."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

import click

from berth.cli.common.options import Decorator, json_option, with_connection
from berth.cli.common.output import print_json, print_table, say
from streams.client.views import DEFAULT_ZONE, only_zone
from streams.jobs.topics import WORKER, job_topics, worker_topics
from streams.kafka.access import ROLES, Grant, grants_for, own_grants, worker_grants
from streams.kafka.connection import Connection, check_zone_name
from streams.kafka.own_topics import DISPATCHER, TENANT, owner_named
from streams.kafka.topic_checks import topic_faults
from streams.kafka.topics import DEFAULT_PARTITIONS, TopicSpec, create_topics, durable, zone_topics


def _principals(_: object, __: object, given: tuple[str, ...]) -> list[tuple[str, str]]:
    pairs = [(role, name) for role, _, name in (text.partition("=") for text in given)]
    roles = (TENANT, DISPATCHER, *ROLES)
    if any(role not in roles or ":" not in name for role, name in pairs):
        raise click.BadParameter(f"give ROLE=User:NAME; the roles are {', '.join(roles)}")
    return pairs


def _names(_: object, __: object, given: tuple[str, ...]) -> list[tuple[str, str]]:
    parts = (text.partition("=User:") for text in given)
    return [(name, f"User:{user or name}") for name, _, user in parts]


def _owner_option(kind: str) -> Decorator:
    return click.option(
        f"--{kind}",
        f"{kind}s",
        multiple=True,
        metavar="NAME[=User:WHO]",
        callback=_names,
        help=f"In place of the zone's: this {kind}'s own topics, and the ACLs of User:NAME.",
    )


@click.command()
@click.option(
    "--zone", envvar="BERTH_ZONE", show_default="$BERTH_ZONE, or the only zone", help="The zone."
)
@click.option("--create", is_flag=True, help="Create the topics that are missing.")
@click.option(
    "--print", "as_script", is_flag=True, help="Print the commands for topics and ACLs, offline."
)
@click.option(
    "--accept-recreated",
    is_flag=True,
    help="Have the zone read an input topic that was deleted and made again from its start.",
)
@click.option("--jobs", is_flag=True, help="Take in the topics and roles of batch jobs.")
@click.option(
    "--partitions",
    type=click.IntRange(1, 1024),
    default=DEFAULT_PARTITIONS,
    show_default=True,
    help="Of `requests` and the job topics, if they are new.",
)
@click.option(
    "--replicas", type=click.IntRange(1), default=3, show_default=True, help="For --print."
)
@click.option(
    "--principal",
    "principals",
    multiple=True,
    metavar="ROLE=User:NAME",
    callback=_principals,
    show_default="User:berth-ROLE for each role",
    help="For --print: whom to give a role. Repeat it for each.",
)
@_owner_option(TENANT)
@_owner_option(DISPATCHER)
@_owner_option(WORKER)
@json_option
@with_connection
def topics(
    connection: Connection,
    zone: str | None,
    create: bool,
    as_script: bool,
    accept_recreated: bool,
    jobs: bool,
    partitions: int,
    replicas: int,
    principals: list[tuple[str, str]],
    tenants: list[tuple[str, str]],
    dispatchers: list[tuple[str, str]],
    workers: list[tuple[str, str]],
    as_json: bool,
) -> None:
    """Check a zone's topics, create them, or print the commands for those who may.

    It exits 1 if a topic is missing, or has a setting that could lose data.

    \b
    Example:
      berth topics --zone z1
      berth topics --zone z1 --print --bootstrap kafka-1:9093 > make-z1.sh
    """
    if (create or accept_recreated) and as_script:
        raise click.UsageError(
            "give --create or --print, not both" if create else "--print changes nothing"
        )
    zone = check_zone_name(zone or (DEFAULT_ZONE if as_script else only_zone(connection)))
    specs = zone_topics(partitions) | (job_topics(partitions) if jobs else {})
    owners = [(owner_named(TENANT, name), who) for name, who in tenants]
    owners += [(owner_named(DISPATCHER, name), who) for name, who in dispatchers]
    if not (principals or owners or workers):
        roles = [role for role in ROLES if jobs or not role.startswith("job-")]
        principals = [(role, f"User:berth-{role}") for role in roles]
    elif not principals:
        specs = {}
    owners += [
        (owner_named(r, who.partition(":")[2]), who) for r, who in principals if r not in ROLES
    ]
    specs |= {name: spec for owner, _ in owners for name, spec in owner.topics().items()}
    specs |= {name: spec for server, _ in workers for name, spec in worker_topics(server).items()}
    if as_script:
        grants = [(who, [*grants_for(connection, zone, r)]) for r, who in principals if r in ROLES]
        grants += [(who, [*own_grants(connection, zone, owner)]) for owner, who in owners]
        grants += [(who, [*worker_grants(connection, zone, server)]) for server, who in workers]
        _print_plan(connection, zone, specs, replicas, grants, as_json)
        return
    if create:
        create_topics(connection, zone, specs)
    if accept_recreated:
        _accept_recreated(connection, zone)
    _print_check(connection, zone, specs, as_json)


def _accept_recreated(connection: Connection, zone: str) -> None:
    from streams.reconciler.input_topics import accept_recreated  # it loads the allocator

    names = ", ".join(accept_recreated(connection, zone))
    told = f"The zone reads {names} from the start." if names else "No input topic was made again."
    click.echo(told, err=True)


def _print_check(
    connection: Connection, zone: str, specs: Mapping[str, TopicSpec], as_json: bool
) -> None:
    faults, known = topic_faults(connection, zone, specs), connection.metadata().topics
    found = [known[topic] for name in specs if (topic := connection.topic(zone, name)) in known]
    rows = [(t.topic, len(t.partitions), len(t.partitions[0].replicas)) for t in found]
    header = ("topic", "partitions", "replicas")
    if as_json:
        listed = [dict(zip(header, row, strict=True)) for row in rows]
        print_json({"topics": listed, "faults": faults})
    else:
        print_table([name.upper() for name in header], rows)
        for fault in faults:
            say(fault)
    if faults:
        raise click.exceptions.Exit(1)


def _print_plan(
    connection: Connection,
    zone: str,
    specs: Mapping[str, TopicSpec],
    replicas: int,
    grants: Sequence[tuple[str, Sequence[Grant]]],
    as_json: bool,
) -> None:
    wanted = {connection.topic(zone, n): durable(spec, replicas) for n, spec in specs.items()}
    if as_json:
        listed = [{"topic": t, "replicas": replicas, **s._asdict()} for t, s in wanted.items()]
        acls = [{"principal": who, **grant._asdict()} for who, own in grants for grant in own]
        print_json({"topics": listed, "acls": acls})
        return
    click.echo("#!/bin/sh\n# Arguments go to each tool, such as --command-config FILE.\nset -e\n")
    commands = [_topic_command(topic, spec, replicas) for topic, spec in wanted.items()]
    commands += [command for who, own in grants for command in _acl_commands(who, own)]
    for tool, *arguments in commands:
        start = shlex.join([tool, "--bootstrap-server", connection.bootstrap])
        click.echo(f'{start} "$@" {shlex.join(arguments)}')


def _topic_command(topic: str, spec: TopicSpec, replicas: int) -> list[str]:
    command = ["kafka-topics.sh", "--create", "--if-not-exists", "--topic", topic]
    command += ["--partitions", str(spec.partitions), "--replication-factor", str(replicas)]
    for key, value in spec.config.items():
        command += ["--config", f"{key}={value}"]
    return command


def _acl_commands(principal: str, grants: Sequence[Grant]) -> Iterator[list[str]]:
    """One for all the resources that get the same operations."""
    alike: dict[tuple[tuple[str, ...], bool], list[str]] = {}
    for grant in grants:
        resources = alike.setdefault((grant.operations, grant.prefixed), [])
        resources += [f"--{grant.resource}", grant.name]
    for (operations, prefixed), resources in alike.items():
        command = ["kafka-acls.sh", "--add", "--allow-principal", principal]
        for operation in operations:
            command += ["--operation", operation]
        yield command + resources + (["--resource-pattern-type", "prefixed"] if prefixed else [])
