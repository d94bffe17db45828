"""Who may ask the observer's server, and what a browser may do with the answers."""

import hmac
import ipaddress
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from streams.observer.answers import refusal

SHORTEST_TOKEN = 16
_NEEDS_NO_TOKEN = ("/", "/healthz", "/readyz", "/metrics")
ASSETS = "/assets/"
"""The page's own files, which hold nothing of a zone."""

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    """No name but `localhost` counts, since whoever owns another can point it anywhere."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


@dataclass(frozen=True)
class Listener:
    """Where the server listens, and the token that it asks for."""

    host: str = "127.0.0.1"
    port: int = 6066
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.token is None:
            if not is_loopback(self.host):
                raise ValueError(
                    f"{self.host!r} is not a loopback address, so it needs a token: "
                    "set BERTH_DASHBOARD_TOKEN, or give --token-file"
                )
        elif len(self.token) < SHORTEST_TOKEN or not all("!" <= c <= "~" for c in self.token):
            raise ValueError(
                f"a token is {SHORTEST_TOKEN} or more ASCII characters, with no spaces; "
                "`openssl rand -hex 16` makes one"
            )

    def guarded_application(self) -> web.Application:
        application = web.Application(middlewares=[self._middleware()])
        application.on_response_prepare.append(_add_headers)
        return application

    def _middleware(self) -> Middleware:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            self._admit(request)
            return await handler(request)

        return guard

    def _admit(self, request: web.Request) -> None:
        headers = request.headers
        # Another site may link to the page, but may not make a visitor's browser load the rest.
        if request.path != "/" and headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
            raise refusal(web.HTTPForbidden, "another site may not ask for this")
        if self.token is None:
            # A hostile page can point its own name at loopback, but cannot change this header.
            if not is_loopback(_name_in(headers.get("Host", ""))):
                raise refusal(web.HTTPForbidden, "without a token, Host must be a loopback address")
        elif request.path not in _NEEDS_NO_TOKEN and not request.path.startswith(ASSETS):
            scheme, _, given = headers.get("Authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.encode(errors="replace"), self.token.encode())
            if scheme.lower() != "bearer" or not is_right:
                error = refusal(web.HTTPUnauthorized, "send the token as Authorization: Bearer")
                error.headers["WWW-Authenticate"] = "Bearer"
                raise error


def _name_in(host_header: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host_header}").hostname or ""
    return ""


async def _add_headers(_: web.Request, response: Any) -> None:
    response.headers.update(_HEADERS)
