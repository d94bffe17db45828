"""The web application: the routes, behind the check of who is asking."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec
from litestar import Litestar, Response, Router, get
from litestar.connection import ASGIConnection
from litestar.datastructures import State
from litestar.handlers import BaseRouteHandler
from litestar.openapi import OpenAPIConfig
from litestar.openapi.spec import Components, SecurityScheme
from litestar.types import ASGIApp, Receive, Scope, Send

from berth.gateway.callers import Callers
from berth.gateway.events import Events
from berth.gateway.problems import problem_response
from berth.gateway.routes import ROUTES
from berth.gateway.zones import Zones
from schemas.intake import MAX_INPUT_BYTES

Check = Callable[[], list[str]]

_ZONE = "/v1/zones/{zone:str}"
_ABOUT = (
    "A tenant's VMs in the zones of a Berth gateway. Amounts are integers: thousandths of a core "
    "or of a GPU, and bytes. In a path, an id is percent-encoded."
)


@cache
def openapi_document() -> dict[str, Any]:
    config = OpenAPIConfig(
        "Berth",
        version("berth"),
        description=_ABOUT,
        components=Components(security_schemes={"token": SecurityScheme("http", scheme="bearer")}),
        security=[{"token": []}],
        use_handler_docstrings=True,
        operation_id_creator=lambda handler, *_: handler.handler_name,
    )
    routes = [Router(_ZONE, route_handlers=ROUTES)]
    return Litestar(routes, openapi_config=config, logging_config=None).openapi_schema.to_schema()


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

    @get("/healthz", sync_to_thread=False)
    def healthz() -> Response[str]:
        return _health(ailments)

    @get("/readyz", sync_to_thread=True)
    def readyz() -> Response[str]:
        return _health(obstacles)

    app = Litestar(
        [Router(_ZONE, route_handlers=ROUTES, guards=[signed_in]), describe, healthz, readyz],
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
