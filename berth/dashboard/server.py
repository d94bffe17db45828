"""Puts the dashboard on the observer's server."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from confluent_kafka import KafkaException

from berth.dashboard.explainer import Explainer
from berth.dashboard.lookups import Lookups
from berth.dashboard.sources import Sources
from berth.dashboard.tenant_views import TenantViews
from berth.dashboard.zone_views import ZoneViews
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.observer.answers import json_routes, refusal
from streams.observer.api import Api
from streams.observer.guard import ASSETS

_FILES = Path(__file__).parent / "assets"
# Not the system's table, which may be wrong or missing.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_WORTH_COMPRESSING = 2048


def add_dashboard(connection: Connection, state: Path, server: web.Application, api: Api) -> None:
    sources: dict[str, Sources] = {}
    explainer = Explainer(connection)

    async def running(_: web.Application) -> AsyncIterator[None]:
        sources.update({zone: Sources(connection, zone, state) for zone in api.zones})
        yield
        await explainer.close()
        await asyncio.gather(*(asyncio.to_thread(source.close) for source in sources.values()))

    server.cleanup_ctx.append(running)
    server.middlewares.append(_finish)
    server.add_routes(json_routes({"/dashboard/zones": lambda _: _zones(api)}))
    for section in (
        ZoneViews(api, sources),
        Lookups(api, sources, explainer),
        TenantViews(api, sources),
    ):
        views = section.views().items()
        server.add_routes(json_routes({f"/dashboard/{{zone}}/{name}": v for name, v in views}))
    for file in _FILES.rglob("*"):
        if file.suffix in _TYPES:
            name = file.relative_to(_FILES).as_posix()
            server.router.add_get("/" if name == "index.html" else ASSETS + name, _sender_of(file))


def _zones(api: Api) -> object:
    watches = {name: zone.watch_if_active() for name, zone in api.zones.items()}
    return [{"zone": name, "machines": w and len(w.zone.hosts)} for name, w in watches.items()]


def _sender_of(file: Path) -> Handler:
    body, kind = file.read_bytes(), _TYPES[file.suffix]

    async def send(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=kind, charset="utf-8")

    return send


@web.middleware
async def _finish(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        response = await handler(request)
    except (StreamError, KafkaException):
        raise refusal(web.HTTPBadGateway, "Kafka does not answer, or refuses") from None
    if (response.content_length or 0) > _WORTH_COMPRESSING:
        response.enable_compression()
    return response
