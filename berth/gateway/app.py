"""The web application: the routes, behind the check of who is asking."""

from collections.abc import Callable
from typing import Any

import msgspec
from litestar import Litestar, Request, Response, Router, get, route
from litestar.connection import ASGIConnection
from litestar.datastructures import State
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp, Receive, Scope, Send

from berth.gateway.callers import Callers
from berth.gateway.events import Events
from berth.gateway.openapi import openapi_document
from berth.gateway.problems import problem_response
from berth.gateway.routes import ROUTES, ZONE_PATH
from berth.gateway.zones import Zones
from schemas.intake import MAX_INPUT_BYTES

Check = Callable[[], list[str]]


def application(
    callers: Callers, zones: Zones, events: Events, ailments: Check, obstacles: Check
) -> ASGIApp:
    async def signed_in(asking: ASGIConnection[Any, Any, Any, Any], _: BaseRouteHandler) -> None:
        """It runs before the body is read."""
        zone, authorization = asking.path_params["zone"], asking.headers.get("Authorization", "")
        caller = asking.scope["user"] = await callers.prove(zone, authorization)
        caller.gateway.budgets[caller.tenant.name].take_request(caller.tenant.rate)

    document = msgspec.json.encode(openapi_document())

    @get("/openapi.json")
    async def describe() -> Response[bytes]:
        return Response(document, media_type="application/json")

    @route(["/vms", "/vms/{vm_id:str}"], http_method="OPTIONS", status_code=204)
    async def list_methods(request: Request[Any, Any, Any]) -> Response[None]:
        """Where a path has several handlers, Litestar's own answer names only one."""
        methods = openapi_document()["paths"][request.scope["path_template"]]
        return Response(None, headers={"Allow": ", ".join([*methods, "options"]).upper()})

    @get("/healthz", sync_to_thread=False)
    def healthz() -> Response[str]:
        return _health(ailments)

    @get("/readyz", sync_to_thread=True)
    def readyz() -> Response[str]:
        return _health(obstacles)

    app = Litestar(
        [
            Router(ZONE_PATH, route_handlers=[list_methods, *ROUTES], guards=[signed_in]),
            describe,
            healthz,
            readyz,
        ],
        state=State({"zones": zones, "events": events}),
        exception_handlers={Exception: problem_response},
        request_max_body_size=MAX_INPUT_BYTES,
        response_headers={"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"},
        openapi_config=None,
        logging_config=None,
        debug=False,
    )

    async def routed_as_sent(scope: Scope, receive: Receive, send: Send) -> None:
        """An id may hold a slash, so routes decode their parts of the path themselves."""
        scope["path"] = scope["raw_path"].decode("latin-1")
        await app(scope, receive, send)

    return routed_as_sent


def _health(check: Check) -> Response[str]:
    """Anyone may ask, so it does not say what is wrong. The metrics port does."""
    text, status = ("not ok\n", 503) if check() else ("ok\n", 200)
    return Response(text, status_code=status, media_type="text/plain")
