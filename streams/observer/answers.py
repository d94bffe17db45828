"""How the observer's server reads parameters, and answers in JSON."""

import inspect
import math
from collections.abc import Callable, Mapping

import msgspec
from aiohttp import web

View = Callable[[web.Request], object]
"""It returns what is to be sent, or a coroutine that does."""

_JSON = "application/json"


def refusal(kind: type[web.HTTPError], message: str) -> web.HTTPError:
    return kind(text=msgspec.json.encode({"error": message}).decode(), content_type=_JSON)


def number_in(request: web.Request, name: str, default: float) -> float:
    try:
        number = float(request.query.get(name, default))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise refusal(web.HTTPBadRequest, f"{name} must be a number")
    return number


def json_routes(views: Mapping[str, View]) -> list[web.RouteDef]:
    def route(path: str, view: View) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            answer = view(request)
            if inspect.isawaitable(answer):
                answer = await answer
            return web.Response(body=msgspec.json.encode(answer), content_type=_JSON)

        return web.get(path, handle)

    return [route(path, view) for path, view in views.items()]
