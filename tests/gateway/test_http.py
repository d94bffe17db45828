import json
import os
import re
import subprocess
from contextlib import closing
from urllib.parse import quote

import pytest

from berth import Group, Machine, Needs, Quota, Vm, size
from schemas.access import digest_of_token
from tests.gateway.support import Http, add_tenant, gateway_of, vms
from tests.manual.pages import ROOT, blocks
from tests.operations.running import berth
from tests.streams.live import eventually

pytestmark = pytest.mark.kafka


@pytest.fixture
def api(zone):
    name, token = add_tenant(zone, max_priority=5)
    api = Http(zone.port, token)
    api.tenant = name
    return api


def command(zone, *words):
    where = (f"--bootstrap={zone.connection.bootstrap}", f"--prefix={zone.connection.prefix}")
    return berth(*words, *where)


def is_problem(answer, status):
    told = answer.status, answer.headers["Content-Type"], answer.json["status"]
    return told == (status, "application/problem+json", status)


def test_a_key_that_comes_again_gets_the_same_answer_unless_its_content_differs(api):
    first = api("POST", "vms", vms("web"), Idempotency_Key="k")
    assert (first.status, first.json["tenant"]) == (201, api.tenant)
    assert api("POST", "vms", vms("web"), Idempotency_Key="k").json == first.json
    other = api("POST", "vms", vms("db"), Idempotency_Key="k")
    assert (other.status, other.json["code"]) == (409, "request_id_reused")
    assert [vm["vm_id"] for vm in api("GET", "vms").json["vms"]] == ["web"]


def test_an_id_with_any_characters_is_found_where_location_says(api):
    for vm_id in ("a/b", "50%2F", "ü ?#", "x/stop"):
        location = api("POST", "vms", vms(vm_id, cpu=0.1)).headers["Location"]
        assert api("GET", location).json["vm_id"] == vm_id
        assert api("DELETE", location).json["outcome"] == "released"
        gone = api("GET", location)
        assert is_problem(gone, 404) and gone.json["vm"]["cause"] == "released"


def test_a_listing_comes_in_pages_and_can_be_filtered(api):
    api("POST", "vms", vms("a", "b", "c", cpu=0.1, metadata={"team": "x=y"}))
    api("POST", "vms", vms("d", "e", cpu=0.1))
    pages, after = [], ""
    while after is not None:
        page = api("GET", f"vms?limit=2&after={quote(after)}").json
        pages.append("".join(vm["vm_id"] for vm in page["vms"]))
        after = page["next"]
    assert pages == ["ab", "cd", "e"]
    assert len(api("GET", "vms?metadata=team=x=y").json["vms"]) == 3


def test_a_long_wait_is_accepted_and_can_be_explained_and_cancelled(api):
    body = vms("large", cpu=100, request={"wait_seconds": 3600})
    waiting = api("POST", "vms", body, Idempotency_Key="w")
    assert (waiting.status, waiting.json["request_id"]) == (202, "w")
    assert api("GET", "vms/large").json["state"] == "waiting"
    assert api("GET", "requests/w/explanation").json["code"] == "enough_resources"
    assert api("POST", "requests/w/cancel").status == 200
    assert api("POST", "vms", body, Idempotency_Key="w").json["outcome"] == "cancelled"


@pytest.mark.parametrize(
    ("status", "method", "path", "body", "cause"),
    [
        (400, "POST", "vms", b"{", "truncated"),
        (400, "POST", "vms", {"vms": [{"vm_id": "a"}]}, "a size or a type"),
        (400, "POST", "vms", vms("a", request={"op": "delete"}), "op"),
        (400, "POST", "vms", vms("a", request={"priority": "1"}), "priority"),
        (400, "POST", "vms", vms("a", colour="red"), "colour"),
        (400, "GET", "vms?limit=1001", None, "limit"),
        (400, "GET", "usage?by=colour", None, "colour"),
        (403, "POST", "vms", vms("a", request={"priority": 6}), "highest is 5"),
        (403, "PATCH", "vms/a", {"priority": 6}, "highest is 5"),
        (403, "POST", "dry-runs", vms("a", needs={"machine_id": "m1"}), "pin"),
        (403, "POST", "dry-runs?machine_id=m1", vms("a"), "machine"),
        (404, "GET", "/v1/zones/z9/vms", None, "no zone"),
        (404, "GET", "/", None, "Not Found"),
        (405, "PUT", "vms", None, "Not Allowed"),
        (410, "GET", "events?after=1000000", None, "not kept"),
        (413, "POST", "vms", b" " * (400 * 1024 + 1), "Too Large"),
    ],
    ids=lambda value: value if isinstance(value, str | int) else "",
)
def test_an_error_is_a_problem_that_names_its_cause(picky, status, method, path, body, cause):
    answer = picky(method, path, body)
    assert is_problem(answer, status) and cause in answer.json["detail"], answer.text


@pytest.fixture(scope="module")
def picky(zone):
    return Http(zone.port, add_tenant(zone, max_priority=5)[1])


def test_a_tenant_over_its_rate_is_told_when_to_come_back_and_others_go_on(zone, api):
    slow = Http(zone.port, add_tenant(zone, rate=1)[1])
    assert slow("POST", "dry-runs", vms("a", request={"reason": "x" * 4000})).status == 200
    slow("GET", "quota")
    refused = eventually(lambda: (answer := slow("GET", "quota")).status == 429 and answer)
    assert is_problem(refused, 429) and int(refused.headers["Retry-After"]) >= 1
    assert api("GET", "quota").status == 200


def test_events_resume_behind_the_last_one_seen(api):
    api("POST", "vms", vms("a"))
    before = eventually(lambda: len(events := api.events()) == 2 and events)
    api("DELETE", "vms/a")
    last = before[-1][0]
    after = eventually(lambda: len(events := api.events(Last_Event_ID=last)) == 2 and events)
    assert api.events() == before + after
    told = {record.get("cause") or record["outcome"] + "!" for _, _, record in after}
    assert told == {"released", "released!"}


def test_a_stream_follows_events_until_its_token_is_revoked(zone, api):
    with closing(api.open("GET", "events")) as link:
        stream = link.getresponse()
        api("POST", "vms", vms("a"))
        assert b'"a"' in next(line for line in stream if line.startswith(b"data: "))
        zone.client.remove_token(digest_of_token(api.token))
        stream.read()
    assert is_problem(api("GET", "vms"), 401)


def test_another_gateway_sees_each_write_at_once(zone, api):
    with gateway_of(zone, "second") as (_, port):
        other = Http(port, api.token)
        for number in range(5):
            assert api("POST", "vms", vms(f"v{number}", cpu=0.1)).status == 201
            assert other("GET", f"vms/v{number}").status == 200
            assert other("DELETE", f"vms/v{number}").status == 200
            assert api("GET", "quota").json["used"] == {}
    eventually(lambda: zone.gateway.leads)


def test_the_ledger_tells_a_proven_actor_from_a_claimed_one(zone, api):
    api("POST", "vms", vms("by-http", request={"actor": "someone else"}))
    with zone.client_for(api.tenant, actor="token:made-up") as client:
        client.create(Vm("direct", size(1)))
    rows = command(zone, "replay", "history", f"--tenant={api.tenant}", "--json").stdout
    actors = re.findall(r'"claimed_actor":"(.*?)".*?"proven_actor":"(.*?)"', rows)
    token_id = digest_of_token(api.token)[:12]
    assert actors[-2:] == [("", f"token:{token_id} tests"), ("token:made-up", "")]


def test_nothing_that_a_tenant_gets_names_its_victims_or_its_neighbours(zone, api):
    """Each name of the other tenant's holds `secret`."""
    other, _ = add_tenant(zone, "secret-tenant")
    zone.client.load_machines(
        [
            Machine("shared", size(8, 8), labels=("rare",)),
            Machine("secret-host", size(8, 8), labels=("rare",), reserved_for=other),
        ]
    )
    zone.client.set_quota(Quota(other, vms=9))
    with zone.client_for(other) as client:
        group, needs = Group("secret-group", "apart"), Needs(machine_id="shared")
        spot = Vm("secret-vm", size(8), needs=needs, groups=(group,))
        assert client.create(spot, priority=-1, request_id="secret-id").outcome == "placed"
    body = vms("mine", cpu=8, needs={"requires": ["rare"]})
    again = vms("more", cpu=8, needs={"requires": ["rare"]})
    answers = [
        api("POST", "dry-runs", body),
        api("POST", "vms", body, Idempotency_Key="evicts"),
        api("GET", "requests/evicts/explanation"),
        api("POST", "dry-runs", again),
        api("POST", "vms", again),
        *(api("GET", path) for path in ("vms", "quota", "usage?by=tenant&by=vm")),
    ]
    assert [answer.status for answer in answers] == [200, 201, 200, 200, 409, 200, 200, 200]
    assert answers[0].json["victims"] == answers[2].json["victims"] == ["(not shown)"]
    events = eventually(lambda: len(found := api.events()) == 3 and found)
    assert "secret" not in str([answer.text for answer in answers] + events)


def test_removing_a_tenant_shows_its_vms_and_can_delete_them(zone):
    assert command(zone, "token", "create", "--tenant=leaver").exit_code == 3
    command(zone, "tenant", "add", "leaver", "--max-priority=3")
    assert "rate 1000 -> 50" in command(zone, "tenant", "add", "leaver", "--rate=50").stdout
    (token,) = command(zone, "token", "create", "--tenant=leaver").stdout.splitlines()
    api = Http(zone.port, token)
    assert api("POST", "vms", vms("left", request={"priority": 3})).status == 201
    api("POST", "vms", vms("waits", cpu=100, request={"wait_seconds": 3600}))
    shown = command(zone, "tenant", "remove", "leaver").stdout
    assert re.search(r"left +\w+ +m\d.*waits +waiting", shown, re.DOTALL), shown
    command(zone, "tenant", "add", "leaver")
    assert api("GET", "vms").status == 401
    assert (
        "2 VMs are deleted"
        in command(zone, "tenant", "remove", "leaver", "--delete-vms", "-y").stdout
    )
    assert "leaver" not in command(zone, "tenant", "list").stdout


def test_a_token_is_revoked_by_the_id_that_the_list_shows(zone, api):
    _, row = command(zone, "token", "list", f"--tenant={api.tenant}").stdout.splitlines()
    assert api("GET", "vms").status == 200
    assert command(zone, "token", "revoke", row.split()[0]).exit_code == 0
    assert api("GET", "vms").status == 401


def test_the_openapi_document_needs_no_token_and_has_every_route_of_the_guide(zone):
    paths = Http(zone.port)("GET", "/openapi.json").json["paths"]
    described = {
        f"{method.upper()} {re.sub('{.*?}', 'ID', path.removeprefix('/v1/zones/{zone}'))}"
        for path, methods in paths.items()
        for method in methods
    }
    named = set(re.findall(r"^\| `([A-Z]+ /.*?)`", (ROOT / "docs/tenants.md").read_text(), re.M))
    assert described - named == {"POST /vms/ID/stop", "POST /vms/ID/start"} and named < described


def test_options_names_every_method_of_a_path(picky):
    allowed = picky("OPTIONS", "vms/a").headers["Allow"].split(", ")
    assert sorted(allowed) == ["DELETE", "GET", "OPTIONS", "PATCH"]


def shell(script, **variables):
    environment = os.environ | variables | {"no_proxy": "127.0.0.1"}
    return subprocess.check_output(["sh", "-ec", script], env=environment, text=True)


@pytest.mark.tools
def test_the_tenants_guide_runs_from_the_token_to_the_usage_report(zone, api):
    script = "".join(b for b in blocks(ROOT / "docs/tenants.md", "sh") if "api " in b)
    script = script.replace("curl -sS", "curl -sS -w '\\n%{http_code}\\n'")
    where = {"BERTH_API": f"http://127.0.0.1:{zone.port}", "BERTH_ZONE": zone.name}
    output = shell(script, BERTH_TOKEN=api.token, **where)
    assert re.findall(r"^\d{3}$", output, re.M) == [
        "200",
        "200",
        "201",
        *["200"] * 9,
        "201",
        "201",
        *["200"] * 3,
    ]
    (row,) = json.loads(next(line for line in output.splitlines() if '"rows"' in line))["rows"]
    assert row["group"] == {"metadata.team": "web"} and row["core_hours"] > 0


@pytest.mark.tools
def test_the_readme_makes_a_vm_with_curl(zone):
    (script,) = (block for block in blocks(ROOT / "README.md", "sh") if "curl" in block)
    script = script.replace("6067/v1/zones/default", f"{zone.port}/v1/zones/{zone.name}")
    where = {"BERTH_BOOTSTRAP": zone.connection.bootstrap, "BERTH_PREFIX": zone.connection.prefix}
    first, rest = script.split("\n", 1)
    assert berth(*first.split()[1:], **where).exit_code == 0
    (asked,) = re.findall(r"\$\(berth (.*?)\)", rest)
    output = shell(rest.replace(f"$(berth {asked})", berth(*asked.split(), **where).stdout.strip()))
    assert json.loads(output.splitlines()[-1])["outcome"] == "placed"
