"""`berth reservation`."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from berth.cli.common.changes import values_of
from berth.cli.common.hardware import hardware_options
from berth.cli.common.options import (
    client_of,
    json_option,
    tenant_option,
    tenant_options,
    together,
    with_client,
)
from berth.cli.common.output import (
    print_decision,
    print_json,
    print_table,
    say,
    size_text,
    time_text,
)
from berth.cli.common.periods import end_of, moment, period_options
from berth.cli.common.vm_options import (
    amount_options,
    need_options,
    take_amounts,
    take_groups,
    take_needs,
    type_option,
)
from berth.cli.common.zones import Zones, with_zones
from berth.cli.vms.requesting import sending_options
from berth.client import Client
from schemas.model import Needs
from schemas.reservations import GONE, Booking, Reservation
from schemas.units import resources_of

_request_options = together(tenant_option, sending_options)


@click.group()
def reservation() -> None:
    """Have room promised for VMs that are yet to be created.

    \b
    Example:
      berth reservation add launch --count 20 --cpu 4 --memory 16Gi --start 7d --for 2d
    """


@reservation.command()
@click.argument("reservation_id", metavar="NAME")
@click.option("--count", type=int, required=True, help="How many VMs may run at once.")
@amount_options
@type_option
@hardware_options
@need_options
@period_options
@click.option("--ends-vms", is_flag=True, help="Delete its VMs at the end, so others share room.")
@click.option("--may-wait", is_flag=True, help="Its creates may wait while spot VMs get notice.")
@_request_options
def add(
    client: Client,
    reservation_id: str,
    count: int,
    vm_type: str,
    start: str | None,
    end: str | None,
    length: str | None,
    ends_vms: bool,
    may_wait: bool,
    as_json: bool,
    **request: Any,
) -> None:
    """Reserve room for VMs of one size or type. It is confirmed or rejected at once.

    \b
    Example:
      berth reservation add launch --count 20 --cpu 4 --memory 16Gi --start 7d --for 2d
    """
    amounts, now = take_amounts(request), time.time()
    begins = None if start is None else moment("--start", start, now)
    ends = end_of(now if begins is None else begins, end, length, now)
    size = resources_of(amounts) if amounts else None
    shape = size, vm_type, take_needs(request), take_groups(request)
    terms = Reservation(reservation_id, count, begins, ends, *shape, ends_vms, may_wait)
    decision = client.reserve(terms, **request)
    period = f"from {time_text(max(begins or 0, decision.time))} to {time_text(ends)}"
    vms = f"{count:,} VM{'s' * (count != 1)}"
    print_decision(
        decision, as_json, f"{reservation_id} confirmed in {decision.zone}: {vms} {period}"
    )


@reservation.command()
@click.argument("reservation_id", metavar="NAME")
@click.option("--count", type=int, help="How many VMs may run at once.")
@click.option("--start", help="An ISO time (UTC unless it has an offset) or a delay such as 2d.")
@click.option("--end", help="The same.")
@_request_options
def change(
    client: Client,
    reservation_id: str,
    count: int | None,
    start: str | None,
    end: str | None,
    as_json: bool,
    **request: Any,
) -> None:
    """Change what is given, and keep the rest. If that is rejected, the old terms hold.

    \b
    Example:
      berth reservation change launch --count 30 --end 10d
    """
    if count is None and start is None and end is None:
        raise click.UsageError("give --count, --start or --end")
    now = time.time()
    begins = None if start is None else moment("--start", start, now)
    ends = None if end is None else moment("--end", end, now)
    decision = client.amend(reservation_id, count=count, start=begins, end=ends, **request)
    print_decision(decision, as_json, f"{reservation_id} changed in {decision.zone}")


@reservation.command()
@click.argument("reservation_id", metavar="NAME")
@_request_options
def cancel(client: Client, reservation_id: str, as_json: bool, **request: Any) -> None:
    """Give up a reservation's room. Its VMs go on.

    \b
    Example:
      berth reservation cancel launch
    """
    decision = client.unreserve(reservation_id, **request)
    print_decision(decision, as_json, f"{reservation_id} cancelled in {decision.zone}")


@reservation.command("list")
@click.option("--tenant", envvar="BERTH_TENANT", help="Only this tenant's.")
@click.option("--at-risk", is_flag=True, help="Only those that lack room.")
@json_option
@with_zones
def list_reservations(zones: Zones, tenant: str | None, at_risk: bool, as_json: bool) -> None:
    """List the reservations that have not ended.

    \b
    Example:
      berth reservation list --at-risk
    """
    zone = None if zones.region else zones.names[0]
    with client_of(zones.connection, zone, region=zones.region, tenant=tenant or "") as client:
        found = client.reservations(all_tenants=not tenant)
    found = [each for each in found if each.state == "at_risk" or not at_risk]
    print_json(found) if as_json else print_bookings(found)


@reservation.command()
@click.argument("reservation_id", metavar="NAME")
@json_option
@tenant_options
@with_client
def show(client: Client, reservation_id: str, as_json: bool) -> None:
    """Show a reservation's terms, how many of its VMs run, and why it is at risk.

    \b
    Example:
      berth reservation show launch --tenant acme
    """
    try:
        found = client.reservation(reservation_id)
    except LookupError as error:
        raise click.ClickException(str(error)) from None
    if found is None:
        raise click.ClickException(f"the tenant has no reservation {reservation_id!r}")
    if as_json:
        print_json(found)
        return
    print_bookings([found])
    if terms := _further_terms(found.reservation):
        click.echo()
        print_table(("TERMS", ""), terms)


@reservation.command()
@click.option("--from-start", is_flag=True, help="Begin with what the topic already holds.")
@click.option("--tenant", "only_tenant", help="Only this tenant's.")
@json_option
@with_client
def watch(client: Client, from_start: bool, only_tenant: str | None, as_json: bool) -> None:
    """Print each change of a reservation as it happens, until Ctrl-C.

    \b
    Example:
      berth reservation watch --json
    """
    with suppress(KeyboardInterrupt), client.reservation_events(from_start) as events:
        for event in events:
            if only_tenant in (None, event.tenant):
                print_json(event) if as_json else say(_event_text(event))


def print_bookings(bookings: Sequence[Booking]) -> None:
    header = ("TENANT", "RESERVATION", "ZONE", "STATE", "COUNT", "DRAWN", "MISSING", "SIZE", "TYPE")
    rows = []
    for each in bookings:
        terms = each.reservation
        names = each.tenant, terms.reservation_id, each.zone, each.state
        counts = terms.count, each.drawn, each.missing
        period = time_text(terms.start or 0), time_text(terms.end or 0)
        rows.append((*names, *counts, size_text(terms.size), terms.type, *period, each.reason))
    print_table((*header, "START", "END", "WHY" * any(each.reason for each in bookings)), rows)


def _further_terms(terms: Reservation) -> list[tuple[str, str]]:
    usual = values_of(Needs()).items()
    rows = [need for need in values_of(terms.needs or Needs()).items() if need not in usual]
    for group in terms.groups:
        rows.append(
            ("group" if group.hard else "prefer", f"{group.name}={group.rule}:{group.scope}")
        )
    return rows + [(name, "true") for name in ("ends_vms", "may_wait") if getattr(terms, name)]


def _event_text(event: Booking) -> str:
    terms = event.reservation
    text = f"{time_text(event.time)}  {event.tenant}/{terms.reservation_id}  {event.state}"
    if event.state not in GONE:
        text += f"  {event.drawn:,} of {terms.count:,} drawn"
    return text + (f"; no room for {event.missing:,}: {event.reason}" if event.missing else "")
