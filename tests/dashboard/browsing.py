"""Headless Chromium. A module that imports these fixtures has a `zone` with an `observer`."""

import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

TOKEN = "correct-horse-battery"
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need Chromium on PATH: Debian's package is `chromium`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def is_fault(line):
    return line.type == "error" and "Failed to load" not in line.text


@pytest.fixture
def page(browser, zone):
    """Fails on a script's error, a breach of the CSP, injected markup or an outside load."""
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: is_fault(line) and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(page.home) or faults.append(sent.url))
        page.on("request", lambda sent: sent.url.endswith("/x") and faults.append(sent.url))
        page.on("request", lambda sent: sent.method == "GET" or faults.append(sent.method))

        def visit(name="", token=TOKEN, address=zone.observer.address, **query):
            page.home = address
            if token:
                page.add_init_script(f"sessionStorage.setItem('token', '{token}')")
            page.goto(f"{address}/#/{name}?{urlencode({'zone': zone.name} | query)}")

        page.visit = visit
        yield page
    assert not faults, faults


def hurry(page):
    """Refreshes now, as coming back to the tab does."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def card(page, title):
    return page.locator("section.card", has=page.get_by_role("heading", name=title, exact=True))


def stat(page, label):
    return page.locator(".stats .card", has=page.get_by_text(label, exact=True)).locator("strong")


def row(page, title, *texts):
    """The row of a card's table that has each of the texts."""
    rows = card(page, title).locator("tbody tr")
    for text in texts:
        rows = rows.filter(has_text=text)
    return rows
