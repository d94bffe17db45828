"""`berth explain`."""

from pathlib import Path

import click

from berth.cli.common.options import (
    FILE,
    client_of,
    json_option,
    tenant_option,
    with_connection,
    zone_option,
)
from berth.cli.common.output import print_json, print_table, say
from berth.cli.common.trace_options import quotas_in, reservations_option, set_option, setup_options
from berth.cli.common.vm_options import VmMaker, with_priority, with_vm
from schemas.explanations import Explanation, Removal
from schemas.settings import Setting
from streams.kafka.connection import Connection


@click.command()
@click.argument("request_id", required=False)
@click.option("--machine", "machine_id", default="", help="Say why not this machine.")
@click.option(
    "--vm",
    "vm_id",
    default="",
    show_default="the one that found no machine, or the largest",
    help="Which VM of a request with several.",
)
@with_vm
@click.option("--count", type=click.IntRange(1), default=1, help="How many VMs a dry run asks for.")
@with_priority
@click.option("--machines", type=FILE, help="With --vms: explain a VM or request of a simulation.")
@click.option("--vms", type=FILE, help="The simulation's VMs.")
@reservations_option
@setup_options
@set_option
@json_option
@tenant_option
@zone_option
@with_connection
def explain(
    connection: Connection,
    zone: str | None,
    tenant: str,
    request_id: str | None,
    machine_id: str,
    vm_id: str,
    make_vm: VmMaker,
    count: int,
    priority: int,
    machines: Path | None,
    vms: Path | None,
    reservations: Path | None,
    policy: str | None,
    types: Path | None,
    quotas: Path | None,
    settings: list[Setting],
    as_json: bool,
) -> None:
    """Say why a request got its answer, or what a new one would get.

    Give the id of a past request, or describe a VM for a dry run, which changes nothing.

    \b
    Examples:
      berth explain deploy-42 --machine m7
      berth explain deploy-42 --vm web-2
      berth explain --cpu 16 --memory 64Gi --require ssd
      berth explain v1234 --machines machines.csv --vms vms.csv
    """
    asked = [make_vm(f"dry-run-{number + 1}") for number in range(count)]
    if bool(request_id) == bool(asked[0].size or asked[0].type or asked[0].reservation):
        raise click.UsageError("give either a request id, or a size or type for a dry run")
    try:
        if machines and vms and request_id:
            from berth.analysis.simulate import Simulation, explain_in_trace  # loads Numba
            from berth.analysis.trace import load_trace
            from berth.files.policies import policy_text

            trace = load_trace(machines, vms, types=types, reservations=reservations)
            text = policy_text(policy)
            simulation = Simulation(trace, text, quotas_in(quotas), settings=settings)
            explanation = explain_in_trace(simulation, request_id, machine_id, vm_id)
        elif machines or vms or reservations or policy or types or quotas or settings:
            raise click.UsageError(
                "a simulation needs --machines, --vms and the id of a VM or request"
            )
        else:
            with client_of(connection, zone, tenant=tenant) as client:
                if request_id:
                    explanation = client.explain(request_id, machine_id=machine_id, vm_id=vm_id)
                else:
                    explanation = client.dry_run(
                        *asked, priority=priority, machine_id=machine_id, vm_id=vm_id
                    )
    except LookupError as error:
        raise click.ClickException(str(error)) from None
    print_json(explanation) if as_json else _print(explanation)


def _print(found: Explanation) -> None:
    say(f"{found.outcome}: {found.reason}" if found.reason else found.outcome)
    for vm_id, machine_id in found.machines.items():
        say(f"  {vm_id}: {machine_id}")
    if found.victims:
        say(f"  evicting {', '.join(found.victims)}")
    if not found.vm_id:
        return
    say("")
    say(f"For {found.vm_id}:")
    _print_removals("CLUSTER RULE", found.cluster_rules)
    _print_removals("MACHINE RULE", found.machine_rules)
    if standings := [found.winner, *found.runners_up] if found.winner else []:
        say("The winner and the runners-up, by bucket (0 is best):")
        rows = ((standing.machine_id, *standing.buckets.values()) for standing in standings)
        print_table(("MACHINE", *standings[0].buckets), rows, "  ")
        say("")
    if found.nearest_misses:
        say("Nearest misses:")
        for miss in found.nearest_misses:
            say(f"  {miss.machine_id}: {miss.rule}: {miss.reason}")
    if miss_asked := found.why_not:
        say(
            f"Why not {miss_asked.machine_id}: "
            + ": ".join(filter(None, (miss_asked.rule, miss_asked.reason)))
        )


def _print_removals(title: str, removals: list[Removal]) -> None:
    print_table((title, "REMOVED", "LEFT"), ((r.rule, r.removed, r.left) for r in removals), "  ")
    say("")
