import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from streams.observer.guard import Listener
from tests.cli.support import berth

TOKEN = "correct-horse-battery"


def answer(listener, path, headers):
    """The server listens on loopback, whatever the listener says."""

    async def anything(_):
        return web.Response(text="private")

    async def ask():
        application = listener.guarded_application()
        application.router.add_get("/{path:.*}", anything)
        async with TestClient(TestServer(application, host="127.0.0.1")) as client:
            response = await client.get(path, headers=headers)
            return response.status, await response.text(), response.headers

    status, text, sent = asyncio.run(ask())
    assert (text == "private") == (status == 200)
    assert "default-src 'none'" in sent["Content-Security-Policy"]
    return status


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("127.0.0.1:6066", 200),
        ("LocalHost", 200),
        ("[::1]:6066", 200),
        ("rebound.example:6066", 403),
        ("127.0.0.1.example", 403),
        ("localhost.example", 403),
        ("[", 403),
    ],
)
def test_without_a_token_only_loopback_names_are_served(host, status):
    assert answer(Listener(), "/zones", {"Host": host}) == status


@pytest.mark.parametrize(
    ("path", "authorization", "status"),
    [
        ("/zones", f"Bearer {TOKEN}", 200),
        ("/zones", "", 401),
        ("/zones", f"Bearer {TOKEN[:-1]}", 401),
        ("/zones", f"Basic {TOKEN}", 401),
        ("/zones", "Bearer é", 401),
        (f"/dashboard/zones?token={TOKEN}", "", 401),
        ("/metrics/more", "", 401),
        *((path, "", 200) for path in ("/", "/assets/main.js", "/metrics", "/healthz", "/readyz")),
    ],
)
def test_with_a_token_all_that_tells_of_a_zone_needs_it(path, authorization, status):
    headers = {"Host": "berth.example", "Authorization": authorization}
    assert answer(Listener(token=TOKEN), path, headers) == status


def test_another_site_may_link_to_the_page_and_load_nothing():
    elsewhere = {"Sec-Fetch-Site": "cross-site"}
    assert answer(Listener(), "/", elsewhere) == 200
    assert answer(Listener(), "/dashboard/z1/explanation", elsewhere) == 403


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "berth.example"])
def test_any_address_but_loopback_needs_a_token(host):
    with pytest.raises(ValueError, match="needs a token"):
        Listener(host)
    assert TOKEN not in repr(Listener(host, token=TOKEN))


@pytest.mark.parametrize("text", ["", "\n", "short", "sixteen or more with spaces"])
def test_the_command_refuses_a_weak_token(tmp_path, text):
    (file := tmp_path / "token").write_text(text)
    assert "16 or more" in berth("observer", "--token-file", file, exits=2)
