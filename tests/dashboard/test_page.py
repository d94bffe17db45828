"""The page in headless Chromium, on a real broker, agent, reconciler and observer."""

import sys
import threading
import uuid
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from allocator.jobs.warm_up import warm_up
from berth import Device, Machine, Vm, size
from berth.jobs.client import JobClient
from streams.jobs.service import JobService
from streams.jobs.worker import Host, TaskWorker
from tests.dashboard import browsing
from tests.dashboard.browsing import TOKEN, card, hurry, row, stat
from tests.observer.running import Observer
from tests.streams.live import LiveZone, eventually

pytestmark = pytest.mark.kafka
browser, page = browsing.browser, browsing.page

CLUSTER, RACK, MACHINE, TENANT, VM, REQUEST, REASON, JOB = (
    f"{kind}<img src=x onerror=alert(1)>\"'&amp;?#/%</td>"
    for kind in ("c", "r", "m", "t", "v", "--q", "why", "j")
)


@contextmanager
def running(*services):
    threads = [threading.Thread(target=service.run) for service in services]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        for service, thread in zip(services, threads, strict=True):
            service.stopping.set()
            thread.join()


@pytest.fixture(scope="module")
def zone(kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("zone")
    with (
        LiveZone(kafka.bootstrap, f"t{uuid.uuid4().hex[:10]}", folder) as zone,
        Observer(zone.connection, folder, TOKEN) as zone.observer,
        zone.client_for(TENANT) as tenant,
    ):
        zone.start("agent", "reconciler")
        plain = [Machine(f"m{n}", size(4, 16), "east", f"r{n // 5}") for n in range(10)]
        marked = Machine(MACHINE, size(16, 64, gpu=1), CLUSTER, RACK, reserved_for=TENANT)
        marked.numa_nodes, marked.devices = (
            (size(4, 32), size(12, 32)),
            (Device("gpu", 0, 1, True),),
        )
        zone.client.load_machines([marked, *plain])
        tenant.create(Vm(VM, size(12, 8)), request_id=REQUEST, reason=REASON)
        zone.client.create(Vm("giant", size(99)), request_id="too-big")
        eventually(lambda: zone.observer.get("/readyz")[0] == 200 and zone.observer.found("giant"))
        yield zone


def first_square(page, tile):
    """Its colour, and that of each of the legend's entries."""
    painted = tile.locator("canvas").evaluate(
        "c => `rgb(${c.getContext('2d').getImageData(1, 1, 1, 1).data.slice(0, 3).join(', ')})`"
    )
    legend = page.locator(".legend > span").evaluate_all(
        "all => all.map(s => [s.textContent, getComputedStyle(s.firstChild).backgroundColor])"
    )
    return painted, dict(legend)


def test_it_asks_for_the_token(page):
    page.visit(token=None)
    for attempt, outcome in (("wrong", "That is not the token."), (TOKEN, "Packing density")):
        assert CLUSTER not in page.inner_text("body")
        page.fill("#token", attempt)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(outcome)
    assert TOKEN not in page.url


def test_the_keyboard_leads_from_the_zone_to_a_vm_and_markup_stays_text(page):
    page.visit()
    page.locator(".tile", has_text="east").focus()
    page.keyboard.press("ArrowLeft")
    for name in (CLUSTER, RACK, MACHINE):
        expect(page.locator(".tile:focus b")).to_have_text(name)
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text(name)
        if name != MACHINE:
            page.locator(".tile").focus()
    expect(card(page, "Room")).to_contain_text("12 of 16 cores · 75%")
    expect(card(page, "History")).to_contain_text(REASON)
    card(page, "VMs").get_by_role("link", name=VM).press("Enter")
    expect(card(page, "About")).to_contain_text(TENANT)
    page.reload()
    expect(page.locator("h1")).to_have_text(VM)
    expect(card(page, "Explanation").locator("th", has_text="chosen")).to_contain_text(MACHINE)
    assert page.locator("main img").count() == 0


def test_squares_have_the_legends_colours_in_both_themes(page):
    page.visit("cluster", cluster=CLUSTER)
    seen = set()
    for _ in range(2):
        painted, legend = first_square(page, page.locator(".tile"))
        assert painted == legend["≤ 90%"]
        seen.add(painted)
        page.get_by_label("Light or dark").click()
    assert len(seen) == 2
    page.get_by_role("link", name="Memory").click()
    expect(page.locator(".tile header")).to_contain_text("12.5%")
    page.locator("canvas").hover(position={"x": 3, "y": 3})
    expect(page.locator("#tip")).to_contain_text(MACHINE)
    page.locator("canvas").click(position={"x": 3, "y": 3})
    expect(page.locator("h1")).to_have_text(MACHINE)


def test_a_search_finds_a_rejection_and_explains_it(page):
    page.visit("rejections")
    expect(card(page, "Causes in 15 min")).to_contain_text("enough_resources1")
    page.keyboard.press("/")
    page.keyboard.type("too-")
    card(page, "Requests").get_by_role("link", name="too-big").click()
    expect(card(page, "Answer")).to_contain_text("asked for 99 cores")
    expect(card(page, "Explanation")).to_contain_text("enough_resources \N{MINUS SIGN}10")
    page.fill("#search", f"{TENANT}/{VM}")
    expect(card(page, "VMs")).to_contain_text(MACHINE)
    page.fill("#search", "nothing-like-it")
    expect(page.locator("main")).to_contain_text("Nothing matches")
    page.visit("vm", tenant="nobody", id=VM)
    expect(page.locator("main")).to_contain_text(f"the zone has no VM “{VM}”")


def test_it_says_when_it_is_out_of_date_and_recovers(page):
    page.visit()
    page.locator(".tile", has_text="east").focus()
    page.route("**/dashboard/**", lambda route: route.abort())
    hurry(page)
    expect(page.get_by_role("alert").first).to_contain_text("the observer does not answer")
    expect(stat(page, "Machines")).to_have_text("11")
    page.unroute("**/dashboard/**")
    hurry(page)
    expect(page.locator(".pulse")).to_have_text("Live")
    expect(page.locator(".tile:focus")).to_contain_text("east")


def test_it_follows_moves_and_held_failovers_as_they_happen(page, zone):
    page.visit()
    expect(stat(page, "VMs")).to_have_text("1")
    home, down = (zone.client.create(Vm(name, size(4, 4))).vms[0].machine_id for name in "ab")
    spare = min({"m7", "m8", "m9"} - {home, down})
    zone.client.change_machines("fenced", spare, down)
    zone.client.change_machines("drain", home)
    expect(stat(page, "VMs")).to_have_text("3")
    expect(stat(page, "Median latency in 15 min")).to_contain_text("s")
    card(page, "Throughput").get_by_role("img").press("ArrowLeft")
    expect(page.locator("#tip")).to_contain_text("to nowplaced")
    page.get_by_role("alert").get_by_role("link", name="fenced machine").click()
    expect(card(page, "Machines that need a look")).to_contain_text("failover held")
    expect(card(page, "Moves in flight").get_by_role("link", name=home)).to_be_visible()
    expect(stat(page, "Fenced")).to_have_text("2")
    page.get_by_role("link", name="Alerts").click()
    expect(page.locator("main")).to_contain_text("No violations")


def test_it_shows_a_machines_nodes_and_devices(page):
    page.visit("machine", id=MACHINE)
    parts = card(page, "NUMA nodes and devices")
    expect(parts).to_contain_text("Node 1 CPU12 of 12 cores")
    expect(parts).to_contain_text("GPU 0 node 10 of 1 GPU failed")
    expect(card(page, "VMs")).to_contain_text("node 1")


def test_it_shows_a_stranded_vm_with_its_reason(page, zone):
    zone.client.change_machines("fenced", MACHINE)
    zone.client.confirm_failover(MACHINE)
    page.visit("fleet")
    expect(card(page, "Stranded VMs")).to_contain_text("asked for 12 cores")
    card(page, "Stranded VMs").get_by_role("link", name=VM).click()
    expect(page.locator(".heading .pill")).to_have_text("stranded")
    expect(card(page, "About")).to_contain_text("asked for 12 cores")
    expect(card(page, "Terms")).to_contain_text("On failurerestart")


def test_it_lists_a_machine_that_has_shrunk_below_its_vms(page, zone):
    zone.client.load_machines([Machine("shrunk", size(4, 64), "east")])
    zone.client.create(Vm("tenant-of-shrunk", size(1, 40)))
    zone.client.load_machines([Machine("shrunk", size(4, 32), "east")])
    page.visit("fleet")
    expect(card(page, "Flaws")).to_contain_text("40 GiB of memory, and it offers 32")
    card(page, "Flaws").get_by_role("link", name="shrunk").click()
    expect(page.locator("h1")).to_have_text("shrunk")


@pytest.fixture(scope="module")
def jobs(zone, tmp_path_factory):
    warm_up()
    connection, folder = zone.connection, tmp_path_factory.mktemp("jobs")
    worker = TaskWorker(connection, zone.name, Host("s1", "r1", 4000, 2**32, folder))
    with running(JobService(connection, zone.name, folder), worker):
        yield JobClient(connection.bootstrap, zone=zone.name, prefix=connection.prefix)


def test_it_shows_a_batch_job_and_reaches_its_last_task(page, jobs):
    page.visit("jobs")
    expect(page.locator("main")).to_contain_text("No jobs yet")
    stage = {"name": "map", "tasks": 250, "seconds": 0.001, "cpu": 0.01}
    jobs.result(job := jobs.submit({"name": JOB, "stages": [stage]}), 60)
    hurry(page)
    expect(page.locator("tbody")).to_contain_text(f"{JOB}succeeded")
    page.get_by_role("link", name=job).click()
    expect(card(page, "Stages")).to_contain_text("250 of 250 finished")
    for number in (2, 3):
        card(page, "Tasks").get_by_role("link", name="Next").click()
        expect(card(page, "Tasks")).to_contain_text(f"Page {number} of 3")
        expect(card(page, "Tasks").get_by_role("heading")).to_be_in_viewport()
    expect(row(page, "Tasks").last).to_contain_text("map.249finished")


def test_a_cancelled_jobs_tasks_are_cancelled(page, jobs):
    stages = [{"name": "long", "tasks": 2, "seconds": 600}, {"name": "next", "after": ["long"]}]
    job = jobs.submit({"stages": stages})
    eventually(lambda: len(jobs.tasks(job)) == 2)
    jobs.cancel(job)
    page.visit("job", id=job)
    expect(row(page, "Tasks", "cancelled")).to_have_count(2)
    expect(card(page, "Stages").locator(".pill")).to_have_text(["cancelled", "cancelled"])


def test_a_failed_stage_is_failed_and_its_traceback_keeps_its_lines(page, jobs):
    command = [sys.executable, "-S", "-c", "def divide():\n  1 / 0\ndivide()"]
    stages = [{"name": "bad", "command": command}, {"name": "next", "after": ["bad"]}]
    *_, status = jobs.watch(jobs.submit({"stages": stages, "max_attempts": 1}), 60)
    page.visit("jobs")
    listed = page.locator("tbody tr", has_text=status.job)
    expect(listed).to_contain_text("failed 1 times")
    expect(listed).not_to_contain_text("ZeroDivisionError")
    listed.get_by_role("link").click()
    expect(card(page, "Stages").locator(".pill")).to_have_text(["failed", "cancelled"])
    expect(row(page, "Tasks")).to_contain_text("bad.0failed")
    assert "\nZeroDivisionError" in page.locator(".notice .lines").inner_text()


@pytest.mark.parametrize(
    ("view", "status"),
    [
        ("map?cluster=none", 404),
        ("map?cluster=east&rack=none", 404),
        ("map?page=nan", 400),
        ("map?page=1e300&by=none", 200),
        ("series?minutes=7", 400),
        ("search?q=", 400),
        ("search?q=%00%ff/", 200),
        ("history?kind=none", 400),
        ("history?kind=vm&before=0", 400),
        (f"history?kind=vm&before={'9' * 24}", 200),
        (f"history?kind=vm&before={'9' * 25}", 400),
        ("explanation?id=none", 404),
        ("job?id=none", 404),
        ("request?id=none", 404),
        ("history?kind=rejection&minutes=7", 400),
        ("tenant?tenant=t&state=none", 400),
        ("tenant?tenant=%00&after=%ff/", 200),
        ("usage?days=2", 400),
    ],
)
def test_bad_questions_get_a_cause(zone, view, status):
    given, body = zone.observer.get(f"/dashboard/{zone.name}/{view}")
    assert (given, "error" in body) == (status, status != 200)
