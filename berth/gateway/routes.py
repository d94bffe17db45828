"""The routes of a zone. Their docstrings and types make the OpenAPI document."""

from functools import partial
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, unquote

import litestar
import msgspec
from litestar import Response, delete, get, patch, post
from litestar.datastructures import State
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, HeaderParameter, JSONBody, QueryParameter
from litestar.response import Stream

from berth.gateway.bodies import Amend, Create, Patch, Reserve, Resize, Waiting
from berth.gateway.callers import Caller
from berth.gateway.events import FROM_THE_OLDEST, Events
from berth.gateway.problems import Refused, documented
from berth.gateway.zones import Zones
from schemas.explanations import Explanation
from schemas.inputs import Request
from schemas.model import Vm
from schemas.outputs import Decision
from schemas.questions import MAX_PAGE, Allowance, Question
from schemas.reservations import Booking, Reservation
from schemas.validation import MAX_NAME_BYTES, InvalidInput
from schemas.views import ReservationPage, UsageReport, VmPage, VmState, VmView
from streams.gateway.rates import cost_of
from streams.gateway.reservations import booking_of

Body = TypeVar("Body")
Http = litestar.Request[Caller, None, State]

ZONE_PATH = "/v1/zones/{zone:str}"
_KEY = "The request id. Sending it again changes nothing, and gives the same answer."
_LAST_TIME = 1e11
_LAST_ID = 2**62
Id = FromPath[str]
Key = Annotated[
    str | None, HeaderParameter(name="Idempotency-Key", max_length=MAX_NAME_BYTES, description=_KEY)
]
Time = Annotated[
    float | None, QueryParameter(ge=0, le=_LAST_TIME, description="Seconds since 1970.")
]
Machine = Annotated[str, QueryParameter(description="Why not this one? For tenants that may pin.")]
After = Annotated[str, QueryParameter(description="The `next` of the page before.")]
Limit = Annotated[int, QueryParameter(ge=1, le=MAX_PAGE)]
OneVm = Annotated[str, QueryParameter(description="Which VM of a request with several.")]

_REJECTED = {409: ResponseSpec(Decision, False, "The zone has rejected it.")}
_CHANGE: dict[str, Any] = {"status_code": 200, "responses": documented(413) | _REJECTED}
_WAITS = {202: ResponseSpec(Waiting, False, "It waits for room.")}


@post("/vms", responses=documented(413) | _REJECTED | _WAITS)
async def create_vms(request: Http, data: JSONBody[Create], key: Key = None) -> Response[Decision]:
    """Places all of the VMs or none."""
    asked = (await _strictly(request, data)).request()
    response = await _decided(request, asked, key, 201)
    is_one = len(asked.vms) == 1
    return _located(response, request, "vms", asked.vms[0].vm_id) if is_one else response


@get("/vms", responses=documented())
async def list_vms(
    request: Http,
    after: After = "",
    limit: Limit = 500,
    states: Annotated[
        list[VmState] | None,
        QueryParameter(name="state", description="By default, all but `gone`."),
    ] = None,
    metadata: Annotated[
        list[str] | None, QueryParameter(max_items=64, description="KEY=VALUE. Each must match.")
    ] = None,
) -> VmPage:
    """Lists the tenant's VMs by id, a page at a time."""
    if not all("=" in pair for pair in metadata or ()):
        raise InvalidInput("a filter by metadata is written KEY=VALUE")
    matching = dict(pair.split("=", 1) for pair in metadata or ())
    asked = Question("vms", after=after, limit=limit, states=(*(states or ()),), matching=matching)
    return await _zones(request).ask(request.user, request.user.loaded.answers.vms, asked)


@get("/vms/{vm_id:str}", responses=documented())
async def show_vm(request: Http, vm_id: Id) -> VmView:
    """Shows one VM. For one that has gone lately, the 404 has it as `vm`, with the cause."""
    vm = await _zones(request).ask(request.user, request.user.loaded.answers.vm, unquote(vm_id))
    if vm.state == "gone":
        raise Refused(404, f"the VM {vm.vm_id!r} is gone: {vm.cause}", vm=vm)
    return vm


@patch("/vms/{vm_id:str}", **_CHANGE)
async def change_vm(
    request: Http, vm_id: Id, data: JSONBody[Patch], key: Key = None
) -> Response[Decision]:
    """Changes a VM's metadata, its priority, or what happens to it in a failure or a drain."""
    return await _decided(request, (await _strictly(request, data)).request(unquote(vm_id)), key)


@delete("/vms/{vm_id:str}", **_CHANGE)
async def delete_vm(request: Http, vm_id: Id, key: Key = None) -> Response[Decision]:
    """Releases a VM."""
    return await _decided(request, Request("delete", "", vms=(Vm(unquote(vm_id)),)), key)


@post("/vms/{vm_id:str}/resize", **_CHANGE)
async def resize_vm(
    request: Http, vm_id: Id, data: JSONBody[Resize], key: Key = None
) -> Response[Decision]:
    """Gives a VM a whole new size."""
    return await _decided(request, (await _strictly(request, data)).request(unquote(vm_id)), key)


@post("/vms/{vm_id:str}/stop", **_CHANGE)
async def stop_vm(request: Http, vm_id: Id, key: Key = None) -> Response[Decision]:
    """Has a VM switched off. It keeps its room."""
    return await _decided(request, Request("stop", "", vms=(Vm(unquote(vm_id)),)), key)


@post("/vms/{vm_id:str}/start", **_CHANGE)
async def start_vm(request: Http, vm_id: Id, key: Key = None) -> Response[Decision]:
    """Has a stopped VM switched on."""
    return await _decided(request, Request("start", "", vms=(Vm(unquote(vm_id)),)), key)


@post("/reservations", responses=documented(413) | _REJECTED)
async def reserve(request: Http, data: JSONBody[Reserve], key: Key = None) -> Response[Decision]:
    """Has room promised for VMs. A rejection's `could_promise` says for how many there is room."""
    response = await _decided(request, (await _strictly(request, data)).request(), key, 201)
    return _located(response, request, "reservations", data.reservation_id)


@get("/reservations", responses=documented())
async def list_reservations(
    request: Http, after: After = "", limit: Limit = 500
) -> ReservationPage:
    """Lists the tenant's reservations that have not ended, by id, a page at a time."""
    asked, answers = Question("reservations", after=after, limit=limit), request.user.loaded.answers
    return await _zones(request).ask(request.user, answers.reservations, asked)


@get("/reservations/{reservation_id:str}", responses=documented())
async def show_reservation(request: Http, reservation_id: Id) -> Booking:
    """Shows one reservation: its terms, how many of its VMs run, and whether it is at risk."""
    name, follower = unquote(reservation_id), request.user.loaded.follower
    found = await _zones(request).ask(request.user, partial(booking_of, follower), name)
    if found is None:
        raise Refused(404, f"the tenant has no reservation {name!r} in this zone")
    return found


@patch("/reservations/{reservation_id:str}", **_CHANGE)
async def amend_reservation(
    request: Http, reservation_id: Id, data: JSONBody[Amend], key: Key = None
) -> Response[Decision]:
    """Changes a reservation's count, start or end. If that is rejected, the old terms hold."""
    asked = (await _strictly(request, data)).request(unquote(reservation_id))
    return await _decided(request, asked, key)


@delete("/reservations/{reservation_id:str}", **_CHANGE)
async def cancel_reservation(
    request: Http, reservation_id: Id, key: Key = None
) -> Response[Decision]:
    """Gives up a reservation's room. Its VMs go on."""
    asked = Request("unreserve", "", reservation=Reservation(unquote(reservation_id)))
    return await _decided(request, asked, key)


@post("/requests/{request_id:str}/cancel", **_CHANGE)
async def cancel_request(request: Http, request_id: Id, key: Key = None) -> Response[Decision]:
    """Stops a request, or deletes its VMs if it has been placed."""
    return await _decided(request, Request("cancel", "", cancels=unquote(request_id)), key)


@get("/requests/{request_id:str}/explanation", responses=documented())
async def explain_request(
    request: Http, request_id: Id, machine_id: Machine = "", vm_id: OneVm = ""
) -> Explanation:
    """Says why a request got its answer, or why it still waits."""
    explanation = request.user.loaded.answers.explanation
    return await _zones(request).ask(
        request.user, explanation, unquote(request_id), machine_id, vm_id
    )


@post("/dry-runs", status_code=200, responses=documented(413))
async def dry_run(
    request: Http, data: JSONBody[Create], machine_id: Machine = "", vm_id: OneVm = ""
) -> Explanation:
    """Says what a create would get now, and why. It changes nothing."""
    asked, caller = (await _strictly(request, data)).request(), request.user
    asked.request_id = asked.request_id or "dry-run"
    return await _zones(request).ask(
        caller, caller.loaded.answers.dry_run, asked, machine_id, vm_id
    )


@get("/quota", responses=documented())
async def show_quota(request: Http) -> Allowance:
    """Shows the tenant's rights and limits, and what it has now."""
    return await _zones(request).ask(request.user, request.user.loaded.answers.quota)


@get("/usage", responses=documented())
async def report_usage(
    request: Http,
    since: Time = None,
    until: Time = None,
    by: Annotated[
        list[str] | None,
        QueryParameter(max_items=8, description="`type`, `state`, `vm` or `metadata.KEY`."),
    ] = None,
) -> UsageReport:
    """Adds up the hours for which the tenant's VMs have held room."""
    asked = Question("usage", since=since, until=until, by=(*(by or ["tenant"]),))
    return await _zones(request).ask(request.user, request.user.loaded.answers.usage, asked)


@get("/events", media_type="text/event-stream", responses=documented(410))
async def stream_events(
    request: Http,
    after: Annotated[
        int | None,
        QueryParameter(
            ge=FROM_THE_OLDEST, le=_LAST_ID, description="An event's id, or -1 for all."
        ),
    ] = None,
    last_event_id: Annotated[
        int | None, HeaderParameter(name="Last-Event-ID", ge=FROM_THE_OLDEST, le=_LAST_ID)
    ] = None,
    follow: Annotated[bool, QueryParameter(description="If false, it ends when caught up.")] = True,
) -> Stream:
    """Streams the tenant's decisions, placements and reservations, from now or after an id."""
    events: Events = request.app.state.events
    last = after if last_event_id is None else last_event_id
    return Stream(await events.after(request.user, last, follow), media_type="text/event-stream")


ROUTES = (
    *(create_vms, list_vms, show_vm, change_vm, delete_vm, resize_vm, stop_vm, start_vm),
    *(reserve, list_reservations, show_reservation, amend_reservation, cancel_reservation),
    *(cancel_request, explain_request, dry_run, show_quota, report_usage, stream_events),
)


def _zones(request: Http) -> Zones:
    zones: Zones = request.app.state.zones
    return zones


def _located(response: Response[Body], request: Http, kind: str, name: str) -> Response[Body]:
    if response.status_code != 409:
        zone = request.user.gateway.zone
        response.headers["Location"] = f"/v1/zones/{zone}/{kind}/{quote(name, safe='')}"
    return response


async def _strictly(request: Http, data: Body) -> Body:
    """Litestar has read it leniently, and would take "1" for 1. Its length counts to the rate."""
    body, caller = await request.body(), request.user
    caller.gateway.budgets[caller.tenant.name].requests.spent += cost_of(len(body)) - 1
    try:
        return msgspec.json.decode(body, type=type(data))
    except ValueError as error:
        raise InvalidInput(str(error)) from None


async def _decided(
    request: Http, asked: Request, key: str | None, status: int = 200
) -> Response[Any]:
    decision = await _zones(request).send(request.user, asked, key)
    if decision is None:
        return Response(Waiting(asked.request_id), status_code=202)
    if decision.code == "unknown_vm" or (
        asked.reservation and decision.code == "unknown_reservation"
    ):
        raise Refused(404, decision.reason)
    if decision.code == "internal_error":
        raise Refused(503, decision.reason, request_id=decision.request_id)
    return Response(decision, status_code=409 if decision.code else status)
