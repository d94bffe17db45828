"""What the page says of each VM, request, machine and zone, in headless Chromium."""

import json
import os
import signal
import time
from collections import Counter
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from berth import Answer, Device, Machine, Needs, Quota, Vm, size
from berth.cli import cli
from berth.roll.steps import Note, Terms
from schemas.reservations import Reservation
from streams.audit.ledger import LedgerAudit
from streams.audit.start import Start
from streams.client.views import await_summary, zone_summary
from tests.dashboard import browsing
from tests.dashboard.browsing import card, hurry, row, stat
from tests.dashboard.site import LONG_RACK, MANY, mixed_ledger, proxy, site, write_ledger
from tests.streams.live import eventually

pytestmark = pytest.mark.kafka
browser, page = browsing.browser, browsing.page


@pytest.fixture(scope="module")
def zone(tmp_path_factory):
    with site(tmp_path_factory.mktemp("site")) as zone:
        yield zone


def pool(zone, label, **cores):
    """Machines that only this test's VMs go to. Returns what makes such a VM."""
    zone.client.load_machines(
        Machine(name, size(cpu, 64), label, f"{label}-rack", labels=(label,))
        for name, cpu in cores.items()
    )
    return lambda vm_id, cpu, **more: Vm(vm_id, size(cpu, 1), needs=Needs((label,)), **more)


def settle(zone, decision):
    """Until the dashboard has the decision, so that no test waits for the page to refresh."""
    eventually(lambda: asked(zone, "z1", "overview")["indexed"] > decision.sequence)
    eventually(lambda: asked(zone, "z1", "overview")["sequence"] > decision.sequence)
    return decision


def asked(zone, name, view, **query):
    return zone.observer.get(f"/dashboard/{name}/{view}?{urlencode(query)}")[1]


def state(page):
    return page.locator(".heading .pill")


def test_the_selector_names_the_zone_that_is_shown(page):
    page.visit()
    selector = page.get_by_label("Zone", exact=True)
    for name in ("gpu", "z1", "gpu"):
        selector.select_option(name)
        expect(page).to_have_title(f"{name} · Berth")
        expect(selector).to_have_value(name)
    page.go_back()
    expect(selector).to_have_value("z1")


def test_namesakes_of_a_fenced_machine_each_have_their_own_state(page, zone):
    vm = pool(zone, "pair", dead=8)
    with zone.client_for("acme") as acme, zone.client_for("bank") as bank:
        acme.create(vm("shop", 4), priority=1)
        bank.create(vm("shop", 4))
    pool(zone, "pair", spare=4)
    zone.client.change_machines("fenced", "dead")
    settle(zone, zone.client.answer(Answer("started", "spare", "acme", "shop"))[0])
    page.visit("search", q="shop")
    expect(row(page, "VMs", "acme")).to_contain_text("runningspare")
    expect(row(page, "VMs", "bank")).to_contain_text("strandednone; was on dead")
    row(page, "VMs", "acme").get_by_role("link", name="shop").click()
    expect(state(page)).to_have_text("running")
    expect(card(page, "About")).to_contain_text("Machinespare")
    expect(card(page, "About")).not_to_contain_text("asked for")
    page.go_back()
    row(page, "VMs", "bank").get_by_role("link", name="shop").click()
    expect(state(page)).to_have_text("stranded")
    expect(card(page, "About")).to_contain_text("asked for 4 cores")


def test_a_refused_request_leaves_a_vms_state_and_machine_as_they_are(page, zone):
    vm, client = pool(zone, "refusing", home=4, tiny=1), zone.client
    client.create(vm("r-moved", 2), vm("r-twice", 2))
    refused = [
        client.move("r-moved", "tiny"),
        client.create(vm("r-twice", 1)),
        client.create(vm("r-never", 9)),
        client.delete("r-never"),
        settle(zone, client.delete("r-typo")),
    ]
    assert {decision.outcome for decision in refused} == {"rejected"}
    page.visit("search", q="r-")
    for name in ("r-moved", "r-twice"):
        expect(row(page, "VMs", name)).to_contain_text(f"{client.vm(name).state}home")
    expect(row(page, "VMs", "r-typo")).to_contain_text("never created")
    row(page, "VMs", "r-never").get_by_role("link", name="r-never").click()
    expect(state(page)).to_have_text("gone: rejected")
    expect(card(page, "About")).to_contain_text("asked for 9 cores")


def test_rejections_name_the_vm_that_failed(page, zone):
    vm = pool(zone, "gang", one=8)
    settle(zone, zone.client.create(vm("fits", 1), vm("fails", 9), request_id="both"))
    page.visit("rejections")
    expect(row(page, "Rejected in 15 min", "both").get_by_role("link")).to_have_text(
        ["fails", "t", "both"]
    )
    page.get_by_role("link", name="both").click()
    expect(row(page, "Its VMs now", "gone: rejected")).to_have_count(2)
    expect(card(page, "Explanation")).to_contain_text("Why fails found no machine")


def test_the_second_vm_of_a_request_has_its_own_explanation_after_many_events(page, zone):
    vm = pool(zone, "twins", left=4, right=2)
    zone.client.create(vm("first", 4), vm("second", 2))
    answers = (Answer("started", "right", "t", "second") for _ in range(60))
    settle(zone, zone.client.answer(*answers)[-1])
    page.visit("vm", tenant="t", id="second")
    expect(card(page, "History").get_by_role("link", name="Older")).to_be_visible()
    expect(card(page, "Explanation")).to_contain_text("Why its create put second on right")


def test_a_vm_waits_for_its_victim_whose_page_says_who_preempted_it(page, zone):
    vm = pool(zone, "tight", only=4)
    zone.client.set_setting("confirm_release", True)
    zone.client.create(vm("spot", 4), priority=-1)
    with zone.client_for("bank") as bank:
        bank.submit(vm("urgent", 4), request_id="make-way")
        eventually(lambda: zone.observer.found("urgent"))
    page.visit("search", q="urgent")
    expect(row(page, "VMs")).to_contain_text("waiting")
    page.get_by_role("link", name="urgent").click()
    expect(card(page, "About")).to_contain_text("it waits for hosts to stop other VMs")
    expect(card(page, "Explanation")).to_contain_text("as of when this was first asked")
    page.visit("fleet")
    expect(row(page, "Waiting VMs")).to_contain_text("urgent")
    page.visit("vm", tenant="t", id="spot")
    expect(state(page)).to_have_text("gone: preempted")
    expect(card(page, "About")).to_contain_text("preempted by the create make-way of bank")


def test_a_search_finds_a_vm_of_another_zone_and_back_restores_the_field(page):
    page.visit("fleet")
    page.fill("#search", "trainer")
    expect(row(page, "VMs")).to_contain_text("trainergpuacme")
    page.get_by_role("link", name="trainer").click()
    expect(page).to_have_title("trainer · gpu · Berth")
    expect(page.locator("#search")).to_have_value("")
    expect(card(page, "History")).to_contain_text("12.3 cores, 64 GiB, 1 stranded")
    for text in ("trainer", ""):
        page.go_back()
        expect(page.locator("#search")).to_have_value(text)


def test_room_out_of_service_is_counted_as_berth_status_counts_it(page, zone):
    hosts = [Machine(f"gpu{n}", size(8, 64, gpu=4), "gpus") for n in range(3)]
    zone.client.load_machines(hosts)
    zone.client.change_machines("fenced", "gpu0")
    (last,) = zone.client.change_machines("cordon", "gpu1")
    await_summary(zone.connection, "z1", settle(zone, last).sequence)
    assert zone_summary(zone.connection, "z1").free.gpu_millis == 4000
    page.visit()
    gpus = card(page, "Resources").locator(".meter", has_text="GPU")
    expect(gpus.locator(".legend > span")).to_have_text(["4 GPUs free", "8 GPUs out of service"])


def test_the_list_of_rejections_follows_the_range(page):
    page.visit("rejections", zone="gpu")
    expect(row(page, "Rejected in 15 min")).to_contain_text(["just-now"])
    expect(row(page, "Rejected in 15 min")).to_have_count(1)
    page.get_by_role("link", name="1 h").click()
    expect(row(page, "Rejected in 1 h")).to_contain_text(["just-now", "long-ago"])


def test_a_map_names_the_resource_and_tells_one_named_stranded_from_the_share(page):
    page.visit("cluster", zone="gpu", cluster="default")
    tile, resources = page.locator(".tile").first, page.get_by_role("group", name="Resource")
    expect(tile.locator("header")).to_have_text(f"{LONG_RACK}g1100%")
    assert tile.locator("b").evaluate("name => name.scrollWidth <= name.clientWidth")
    resources.get_by_role("link", name="CPU").click()
    expect(tile.locator("header .faint")).to_have_text("12.3%")  # and not 12.349, 12.35, 12.4
    resources.get_by_role("link", name="stranded").click()
    expect(tile.locator("header .faint")).to_have_text("25%")
    page.get_by_role("group", name="Share").get_by_role("link", name="Stranded").click()
    expect(tile.locator("header .faint")).to_have_text("75%")
    resources.get_by_role("link", name="Highest").click()
    expect(tile.locator("header .faint")).to_have_text("CPU 87.7%")
    tile.locator("canvas").hover(position={"x": 3, "y": 3})
    expect(page.locator("#tip")).to_have_text("g1CPU stranded: 88%")
    tile.locator("canvas").click(position={"x": 3, "y": 3})
    expect(card(page, "Room")).to_contain_text("87.7 cores stranded")


def test_fleet_gives_each_cause_of_a_stuck_drain_and_the_progress_of_upkeep(page, zone):
    vm, client = pool(zone, "stuck", worn=8, fresh=8), zone.client
    pinned = Vm("pin", size(1), needs=Needs(machine_id="worn"))
    client.change_machines("cordon", "fresh")
    client.create(vm("fixed-1", 1, migratable=False), vm("fixed-2", 1, migratable=False), pinned)
    client.change_machines("enable", "fresh")
    client.change_machines("drain", "worn")
    note = Note(Terms(at_once=2), runner="ops@desk", why="3 cannot move")
    client.set_rolls({"worn": note.at("kernel", "draining"), "fresh": note.at("kernel", "done")})
    faulty = Machine("faulty", size(8, 8, gpu=1), "stuck", devices=(Device("gpu", 0, -1, True),))
    client.load_machines([faulty])
    settle(zone, client.set_setting("consolidate_moves_per_hour", 40))
    page.visit("fleet")
    worn = row(page, "Machines that need a look", "worn")
    expect(worn).to_contain_text("stuck-rackdraining")
    expect(worn).to_contain_text("3 stuck: 2 not_migratable, 1 pinned")
    expect(row(page, "Machines that need a look", "faulty")).to_contain_text("1 failed device")
    expect(card(page, "Rolling maintenance")).to_contain_text("kernel stopped1 done1 draining")
    expect(card(page, "Consolidation")).to_contain_text("of 40 in the last hour")
    client.set_setting("consolidate_moves_per_hour", 0)


def test_a_tenants_page_has_its_quota_usage_and_vms(page, zone):
    vm = pool(zone, "shop", large=64)
    zone.client.set_quota(Quota("retail", vms=100, cpu_millis=60_000))
    with zone.client_for("retail") as retail:
        retail.create(*(vm(f"till-{n:02}", 1) for n in range(55)))
        settle(zone, retail.stop("till-07"))
    page.visit("tenants")
    expect(page.locator("tbody tr", has_text="retail")).to_contain_text("CPU 91.7%")
    page.get_by_role("link", name="retail").click()
    expect(card(page, "Quota")).to_contain_text("55 of 60 cores")
    expect(row(page, "Usage")).to_contain_text("no type")
    card(page, "VMs").get_by_role("link", name="Next").click()
    expect(row(page, "VMs")).to_have_count(5)
    card(page, "VMs").get_by_role("link", name="stopped").click()
    expect(row(page, "VMs")).to_contain_text(["till-07stopped"])


def test_a_reservation_is_on_its_tenants_page_and_needs_a_look_once_at_risk(page, zone):
    pool(zone, "launch", pad1=8, pad2=8)
    terms = Reservation(
        "go-live", 3, None, time.time() + 3600, size(4, 1), needs=Needs(("launch",))
    )
    with zone.client_for("rocket") as rocket:
        rocket.reserve(terms)
        settle(zone, drawn := rocket.create(Vm("stage-1", reservation="go-live")))
    page.visit("tenant", tenant="rocket")
    expect(row(page, "Reservations")).to_contain_text("go-liveconfirmed4 cores, 1 GiB1 of 3")
    expect(card(page, "Quota")).to_contain_text("12 cores")
    page.visit()
    expect(card(page, "Resources")).to_contain_text("8 cores reserved")
    zone.client.change_machines("fenced", *{"pad1", "pad2"} - {drawn.vms[0].machine_id})
    eventually(lambda: asked(zone, "z1", "overview")["at_risk"])
    page.visit()
    page.get_by_role("link", name="1 reservation at risk").click()
    expect(row(page, "Reservations at risk")).to_contain_text("rocketgo-liveat risk")
    page.get_by_role("link", name="Alerts").click()
    expect(page.locator("tbody tr")).to_contain_text(["lacks room for 1 of its 3 VMs"])
    assert asked(zone, "z1", "overview")["alerts"] == 0


def test_the_overview_says_what_the_worst_failure_would_strand(page, zone):
    def worst():
        found = asked(zone, "z1", "overview")["resilience"]
        return found and found[0]["worst"] == ["large"]

    eventually(worst)
    page.visit()
    failures = card(page, "Failures")
    expect(failures).to_contain_text("One machine's failure can strand VMs")
    expect(failures).to_contain_text("Losing large would strand 55 VMs")
    failures.get_by_role("link", name="47 more").click()
    expect(failures.get_by_role("link", name="till-")).to_have_count(55)


def test_a_link_opens_at_the_top_and_back_returns_to_where_it_was(page):
    page.set_viewport_size({"width": 900, "height": 300})
    page.visit("machine", id="spare")
    link = card(page, "History").get_by_role("link", name="dead")
    link.scroll_into_view_if_needed()
    assert (before := page.evaluate("scrollY")) > 0
    link.click()
    expect(page.locator("h1")).to_have_text("dead")
    assert page.evaluate("scrollY") == 0
    page.go_back()
    expect(page.locator("h1")).to_have_text("spare")
    assert page.evaluate("scrollY") == before


def test_all_zones_say_what_needs_a_look_and_lead_to_a_real_violation(page):
    page.visit("zones")
    expect(card(page, "z1").locator(".pulse")).to_have_text("Live")
    expect(card(page, "z1")).to_contain_text("1 stranded VM")
    expect(card(page, "large")).to_contain_text("no reconciler leads")
    card(page, "gpu").get_by_role("link", name="1 violation").click()
    expect(page.locator("tbody tr")).to_contain_text(["capacity"])
    expect(page.locator("tbody")).to_contain_text("too-much")


def test_one_fenced_machine_shows_among_more_than_a_map_has_squares(page, zone):
    eventually(lambda: asked(zone, "large", "overview")["states"])
    page.visit(zone="large")
    expect(stat(page, "Machines")).to_have_text(f"{MANY:,}")
    expect(card(page, "Clusters")).to_contain_text("A square is 2 neighbouring machines")
    colours = page.locator("canvas").evaluate_all(
        """all => all.map(c => new Set(new Uint32Array(
            c.getContext('2d').getImageData(0, 0, c.width, c.height).data.buffer)).size)"""
    )
    assert [n for n, count in enumerate(colours) if count > min(colours)] == [5]
    page.locator(".tile", has_text="1 fenced").locator("header").click()
    expect(page.locator("h1")).to_have_text("c5")


def test_it_works_under_a_proxys_path(page, zone):
    with proxy(zone.observer.address, "/tools/berth") as address:
        page.visit("alerts", address=address, zone="gpu")
        expect(page.locator("tbody")).to_contain_text("capacity")
        page.get_by_role("link", name="Overview").click()
        expect(stat(page, "Machines")).to_have_text("2")
        assert page.url.startswith(address)


def test_no_page_is_wider_than_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    for name, query, title in (
        ("zones", {}, "All zones"),
        ("fleet", {}, "Fleet"),
        ("tenant", {"tenant": "retail"}, "retail"),
        ("machine", {"id": "worn"}, "worn"),
        ("", {"zone": "gpu"}, "gpu"),
    ):
        page.visit(name, **query)
        page.wait_for_function("title => document.title.startsWith(title)", arg=title)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, name


def test_the_dashboard_the_cli_and_the_audit_agree_on_every_vm(page, zone):
    records, audit, seen = mixed_ledger(seed=5), LedgerAudit(Start()), set()
    where = [f"--bootstrap={zone.connection.bootstrap}", "--prefix=site", "--zone=mixed"]
    ends = [n + 1 for n, record in enumerate(records) if record.ends_commit][19::20]
    for first, end in zip([0, *ends], ends, strict=False):
        write_ledger(zone.connection, "mixed", records[first:end])
        for offset in range(first, end):
            audit.check(offset, records[offset])
        sequence = records[end - 1].sequence + len(records[end - 1].events)
        eventually(lambda at=sequence: asked(zone, "mixed", "overview")["indexed"] == at)
        eventually(lambda at=sequence: asked(zone, "mixed", "overview")["sequence"] == at)
        listed = json.loads(CliRunner().invoke(cli, ["vm", "list", "--json", *where]).stdout)
        of_cli = {(vm["tenant"], vm["vm_id"]): (vm["state"], vm["machine_id"]) for vm in listed}
        of_audit = states_in(audit, records[:end])
        assert {key: (kind_of(it[0]), it[1]) for key, it in of_cli.items()} == of_audit
        fleet, counts = asked(zone, "mixed", "fleet"), Counter(it[0] for it in of_cli.values())
        assert [fleet[name]["total"] for name in ("stranded", "waiting")] == [
            counts["stranded"],
            counts["waiting"],
        ]
        for tenant, vm_id in names_in(records[:end]):
            vm = asked(zone, "mixed", "vm", tenant=tenant, id=vm_id)
            seen.add(vm["state"])
            if (tenant, vm_id) in of_cli:
                assert (vm["state"], vm["machine_id"]) == of_cli[tenant, vm_id]
            else:
                assert vm["state"] in ("gone", "absent") and not vm.get("machine_id")
    assert len(seen - {"absent"}) >= 6
    one_of_each = {shown: (*key, machine_id) for key, (shown, machine_id) in of_cli.items()}
    for shown, (tenant, vm_id, machine_id) in one_of_each.items():
        page.visit("search", zone="mixed", q=f"{tenant}/{vm_id}")
        expect(row(page, "VMs", vm_id).locator(".pill")).to_have_text(shown)
        expect(row(page, "VMs", vm_id).locator("td").nth(4)).to_contain_text(machine_id)


def kind_of(state):
    """The audit's model does not follow all that hosts answer."""
    return "running" if state == "starting" else state


def names_in(records):
    verdicts = (event for record in records for event in record.events if hasattr(event, "input"))
    requests = [verdict.input for verdict in verdicts if hasattr(verdict.input, "vms")]
    return {(request.tenant, vm.vm_id) for request in requests for vm in request.vms}


def states_in(audit, records):
    model, states, waiting = audit.zone, {}, {}
    for event in (event for record in records for event in record.events):
        if getattr(event, "op", "") == "create":
            waiting[event.tenant, event.request_id] = event.outcome == "waiting" and event.input
    for request in filter(None, waiting.values()):
        states |= {(request.tenant, vm.vm_id): ("waiting", "") for vm in request.vms}
    for key, note in model.stranded.items():
        states[key] = "stranded" if note.vm.cause == "stranded" else "waiting", ""
    for key, change in model.vms.items():
        if key in model.remnants.moves:
            kind = "moving"
        elif model.hosts[change.machine_id].state == "fenced":
            kind = "stranded"
        else:
            kind = "stopped" if change.vm.stopped else "running"
        states[key] = kind, change.machine_id
    return states


@contextmanager
def frozen(send, pid):
    send(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        send(pid, signal.SIGCONT)


def test_a_frozen_reconciler_is_a_zone_that_does_not_answer(page, zone):
    with frozen(os.kill, zone.reconciler.pid):
        zone.client.submit(Vm("unheard", size(1)))
        eventually(lambda: (it := asked(zone, "z1", "overview"))["problems"] and it["unanswered"])
        page.visit()
        expect(page.get_by_role("alert").first).to_contain_text("The zone does not answer")
        expect(page.get_by_role("alert").first).to_contain_text("1 input has no answer")
        expect(page.locator(".pulse")).to_have_class("pulse bad")


def test_a_frozen_broker_is_shown_and_the_vms_still_are(page, zone):
    page.visit("vm", tenant="acme", id="shop")
    with frozen(os.killpg, zone.kafka.pid()):
        eventually(lambda: zone.observer.get("/readyz")[0] == 503)
        hurry(page)
        expect(page.locator(".pulse")).to_have_text("No Kafka")
        expect(page.get_by_role("alert").first).to_contain_text("may be out of date")
        expect(state(page)).to_have_text("running")
