"""What a gateway lets through, whichever way it came."""

from typing import get_args

from schemas.access import Dispatcher, Tenant
from schemas.inputs import FAILOVER_ID, UNNAMED_TENANT, HostAnswer, InventoryChange, Request
from schemas.reservations import Reservation

_HOST_ANSWERS = get_args(HostAnswer)


class Forbidden(Exception):
    """It is beyond the sender's rights. Nothing has been passed on."""


def admit_request(request: Request, tenant: Tenant, actor: str, evictable_below: int = 0) -> None:
    """Raises Forbidden, or else makes it the tenant's and signs it."""
    if request.tenant != tenant.name and request.tenant != UNNAMED_TENANT:
        raise Forbidden(f"the tenant {tenant.name!r} cannot act as another")
    if request.request_id.startswith(FAILOVER_ID):
        raise Forbidden(f"request ids that start with {FAILOVER_ID} are Berth's own")
    # Any other op has the priority 0 only because it has none.
    if request.priority or request.op == "create":
        _check_priority(request.priority, tenant)
    if request.change and request.change.priority is not None:
        _check_priority(request.change.priority, tenant)
    if request.change and request.change.as_flaw:
        raise Forbidden("only an operator may record a broken rule as a flaw")
    if not tenant.may_pin:
        for vm in request.vms:
            if vm.needs and vm.needs.machine_id:
                raise Forbidden("the tenant may not pin a VM to a machine")
    if request.op in ("reserve", "amend"):
        _check_may_reserve(request.reservation, tenant, evictable_below)
    request.tenant, request.actor, request.proven = tenant.name, actor, True


def _check_may_reserve(terms: Reservation | None, tenant: Tenant, evictable_below: int) -> None:
    if tenant.max_priority < evictable_below:
        raise Forbidden(
            "the tenant may have only spot VMs, and those of a reservation are never evicted"
        )
    if terms and terms.needs and terms.needs.machine_id and not tenant.may_pin:
        raise Forbidden("the tenant may not pin a reservation to a machine")


def _check_priority(priority: int, tenant: Tenant) -> None:
    if priority > tenant.max_priority:
        highest = tenant.max_priority
        raise Forbidden(f"asked for the priority {priority}; the tenant's highest is {highest}")


def admit_answer(change: InventoryChange, dispatcher: Dispatcher, actor: str) -> None:
    """As for a request. Its id is set apart from those of operators and other dispatchers."""
    if change.op not in _HOST_ANSWERS:
        raise Forbidden(f"a dispatcher sends only {', '.join(_HOST_ANSWERS)}, not {change.op}")
    if change.machine or not dispatcher.answers_for(change.machine_id):
        raise Forbidden(f"the dispatcher does not answer for the machine {change.subject!r}")
    change.request_id = f"dispatcher/{dispatcher.name}/{change.request_id}"
    change.actor, change.proven = actor, True


def dispatcher_and_id(request_id: str) -> tuple[str, str] | None:
    """Undoes what `admit_answer` did to an id."""
    parts = request_id.split("/", 2)
    return (parts[1], parts[2]) if len(parts) == 3 and parts[0] == "dispatcher" else None
