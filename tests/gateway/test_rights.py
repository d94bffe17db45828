"""The gateway's rules, with no broker."""

from pathlib import Path

import pytest

from allocator.guard import refusal_for
from allocator.model.zone import Unsaved
from allocator.rules.base import RuleError
from berth import Dispatcher, InvalidInput, Needs, Reservation, Tenant, Token, new_token
from berth.gateway.server import Api
from schemas.digests import digest_of
from schemas.explanations import Explanation
from schemas.inputs import Change, Request
from state import image
from streams.gateway.privacy import private_explanation, private_reason
from streams.gateway.rates import Budget, TooFast
from streams.gateway.rights import Forbidden, admit_request
from streams.kafka.own_topics import TENANT, owner_named
from tests.allocator.bench import Bench, vm

SPOT_ONLY = Tenant("acme", max_priority=-1)


@pytest.mark.parametrize(
    "asked",
    [
        Request("create", "r", "globex", (vm("a"),), -1),
        Request("delete", "r", "globex", (vm("a"),)),
        Request("create", "r", "acme", (vm("a"),)),
        Request("resize", "r", "acme", (vm("a"),), 1),
        Request("change", "r", "acme", (vm("a"),), change=Change(priority=0)),
        Request("create", "r", "acme", (vm("a"), vm("b", machine_id="m1")), -1),
        Request("reserve", "r", "acme", reservation=Reservation("launch", 1)),
        Request("amend", "r", "acme", reservation=Reservation("launch", 2)),
        Request("unreserve", "r", "globex", reservation=Reservation("launch")),
        Request("create", "failover@7", "acme", (vm("a"),), -1, actor="berth"),
    ],
)
def test_what_is_beyond_a_tenants_rights_is_forbidden(asked):
    with pytest.raises(Forbidden):
        admit_request(asked, SPOT_ONLY, "token:1")


def test_a_reservation_is_no_way_around_a_tenants_rights():
    def reserving(**needs):
        return Request("reserve", "r", reservation=Reservation("launch", 1, needs=Needs(**needs)))

    admit_request(reserving(), Tenant("acme"), "")
    admit_request(reserving(machine_id="m1"), Tenant("acme", may_pin=True), "")
    admit_request(Request("unreserve", "r", reservation=Reservation("launch")), SPOT_ONLY, "")
    with pytest.raises(Forbidden, match="may not pin"):
        admit_request(reserving(machine_id="m1"), Tenant("acme"), "")
    with pytest.raises(Forbidden, match="only spot VMs"):
        admit_request(reserving(), Tenant("acme"), "", evictable_below=1)


def test_a_request_is_signed_by_the_gateway_and_is_still_the_same_request():
    sent = Request("delete", "r", "acme", (vm("a"),), actor="root")
    passed_on = Request("delete", "r", vms=(vm("a"),), actor="root")
    admit_request(passed_on, SPOT_ONLY, "token:1")
    assert (passed_on.tenant, passed_on.actor, passed_on.proven) == ("acme", "token:1", True)
    assert digest_of(passed_on) == digest_of(sent)


@pytest.mark.parametrize("error", [KeyError("globex/db"), RuleError("mine", KeyError("globex\n"))])
def test_a_reason_quotes_no_exception(error):
    reason = refusal_for(error).reason
    assert "globex" in reason and "globex" not in private_reason(f"it is stranded: {reason}")


def test_a_tenant_whose_name_starts_anothers_sees_only_its_own_victims():
    found = Explanation("placed", victims=["a/own", "a/b/theirs", "ab/theirs"])
    assert private_explanation(found, Tenant("a")).victims == ["a/own", *["(not shown)"] * 2]
    assert "theirs" not in str(private_explanation(found, Tenant("a/b/c")))


def test_no_name_gets_the_topics_of_another():
    hashed = owner_named(TENANT, "a.b")
    assert "." not in hashed.label and owner_named(TENANT, hashed.label) != hashed


def test_a_rate_allows_a_burst_and_then_its_pace():
    now = [0.0]
    budget = Budget(lambda: now[0])
    for _ in range(20):
        budget.take_request(10)
    with pytest.raises(TooFast) as refusal:
        budget.take_request(10)
    now[0] += refusal.value.seconds + 1e-9
    budget.take_request(10)
    budget.thinking.spent += 6
    with pytest.raises(TooFast):
        budget.check_thinking()


def test_access_outlives_a_restart_and_a_removed_tenants_tokens_do_not():
    bench, stored = Bench(), {}
    bench.zone.unsaved = Unsaved()

    def restarted():
        stored.update(image.take_unsaved(bench.zone))
        access = image.restore("z", sorted((k, v) for k, v in stored.items() if v))[0].access
        return [*access.tenants.values(), *access.tokens.values(), *access.dispatchers.values()]

    _, token = new_token("acme")
    assert bench.config("put_token", token=token).code == "unknown_tenant"
    bench.config("put_tenant", rights=SPOT_ONLY)
    bench.config("put_token", token=token)
    bench.config("put_dispatcher", dispatcher=(host := Dispatcher("acme", ("m*",))))
    assert restarted() == [SPOT_ONLY, token, host]
    bench.config("remove_tenant", name="acme")
    bench.config("put_tenant", rights=SPOT_ONLY)
    assert restarted() == [SPOT_ONLY, host]
    assert bench.config("remove_token", name=token.digest).code == "unknown_token"


def test_a_token_itself_is_never_taken_for_its_hash():
    with pytest.raises(InvalidInput, match="SHA-256"):
        Bench().config("put_token", token=Token(new_token("acme")[0], "acme"))


def test_plain_http_is_served_only_on_loopback_or_behind_a_proxy():
    with pytest.raises(ValueError, match="in the clear"):
        Api("0.0.0.0", 1)
    Api("0.0.0.0", 1, Path("cert.pem"))
    Api("0.0.0.0", 1, behind_tls_proxy=True)
