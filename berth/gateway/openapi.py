"""The OpenAPI document, which Litestar writes from the routes and the record types."""

from functools import cache
from importlib.metadata import version
from typing import Any

from litestar import Litestar, Router
from litestar.openapi import OpenAPIConfig
from litestar.openapi.spec import Components, SecurityScheme

from berth.gateway.routes import ROUTES, ZONE_PATH
from schemas.units import MAX_AMOUNT, MAX_SECONDS
from schemas.validation import (
    MAX_GROUPS,
    MAX_LIST,
    MAX_NAME_BYTES,
    MAX_PRIORITY,
    MAX_RESERVED,
    MAX_VMS,
)

_ABOUT = (
    "A tenant's VMs and reservations in the zones of a Berth gateway. Amounts are integers: "
    "thousandths of a core or of a GPU, and bytes. In a path, an id is percent-encoded."
)
_NAME = {"minLength": 1, "maxLength": MAX_NAME_BYTES}
_AMOUNT = {"minimum": 0, "maximum": MAX_AMOUNT}
_SECONDS = {"minimum": 0, "maximum": MAX_SECONDS}
_PRIORITY = {"minimum": -MAX_PRIORITY, "maximum": MAX_PRIORITY}
_COUNT = {"minimum": 1, "maximum": MAX_RESERVED}
_NAMES = {"maxItems": MAX_LIST, "items": {"type": "string", **_NAME}}
# The records' types do not hold their limits, which `schemas.validation` checks.
_LIMITS: dict[str, dict[str, dict[str, Any]]] = {
    "Create": {
        "vms": {"minItems": 1, "maxItems": MAX_VMS},
        "priority": _PRIORITY,
        "wait_seconds": _SECONDS,
    },
    "NewVm": {"vm_id": _NAME, "lifetime_seconds": _SECONDS, "groups": {"maxItems": MAX_GROUPS}},
    "Resources": dict.fromkeys(("cpu_millis", "memory_bytes", "disk_bytes", "gpu_millis"), _AMOUNT),
    "Amount": {"name": _NAME, "millis": _AMOUNT},
    "Needs": dict.fromkeys(("requires", "forbids", "tolerates", "prefers"), _NAMES),
    "Group": {"name": _NAME, "max_skew": {"minimum": 1, "maximum": MAX_PRIORITY}},
    "Patch": {"priority": _PRIORITY},
    "Resize": {},
    "Reserve": {"reservation_id": _NAME, "count": _COUNT, "groups": {"maxItems": MAX_GROUPS}},
    "Amend": {"count": _COUNT},
}
_SIZE_OR_TYPE = [
    {"required": ["size"], "properties": {"size": {"type": "object"}, "type": {"const": ""}}},
    {"required": ["type"], "properties": {"size": {"type": "null"}, "type": _NAME}},
]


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
    routes = [Router(ZONE_PATH, route_handlers=ROUTES)]
    app = Litestar(routes, openapi_config=config, logging_config=None)
    document = app.openapi_schema.to_schema()
    _state_limits(document["components"]["schemas"])
    return document


def _state_limits(schemas: dict[str, Any]) -> None:
    for name, fields in _LIMITS.items():
        schemas[name]["additionalProperties"] = False
        for field, limits in fields.items():
            schemas[name]["properties"][field] |= limits
    schemas["Create"]["required"] = ["vms"]
    del schemas["Create"]["properties"]["vms"]["default"]
    schemas["Reserve"]["required"] = ["reservation_id", "count", "end"]
    schemas["Reserve"]["anyOf"] = schemas["Resize"]["anyOf"] = _SIZE_OR_TYPE
    drawn = {"required": ["reservation"], "properties": {"reservation": _NAME}}
    schemas["NewVm"]["anyOf"] = [*_SIZE_OR_TYPE, drawn]
