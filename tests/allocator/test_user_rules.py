import copy
import random
import tomllib
from pathlib import Path

import numpy as np
import pytest

from allocator.engine.full_scan import FullScanEngine
from allocator.model.zone import Zone
from allocator.policy import PolicyError, check_policy
from berth import Preference, Validator
from tests.allocator.bench import Bench, vm
from tests.allocator.random_inputs import RandomInputs

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom-rule"


class Counting(Preference):
    traits = ("image",)
    asked = 0

    def score(self, machines, vm):
        Counting.asked += len(machines)
        return machines.has_label("cool")


class Faulty(Validator):
    traits = ("image",)

    def allows(self, machines, vm):
        faults = {
            "raises": lambda: 1 / 0,
            "exits": lambda: __import__("sys").exit(1),
            "peeks": lambda: vm.tenant == "t",
            "reads usage": lambda: machines.free("cpu") > 0,
            "misshapen": lambda: np.ones(len(machines) + 1, bool),
            "forgets to return": lambda: None,
            "lacks a module": lambda: __import__("no_such_module"),
            "lacks a file": lambda: Path(__file__, "none").read_text(),
            "lacks memory": lambda: bytearray(1 << 60),
        }
        return faults.get(vm.image, lambda: True)()


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    """The example's entry points and this file's, laid out as an installer would."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    rules = project["entry-points"]["berth.rules"]
    rules |= {"counting": f"{__name__}:Counting", "faulty": f"{__name__}:Faulty"}
    info = tmp_path / "rules-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: rules\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[berth.rules]\n" + "".join(f"{k} = {v}\n" for k, v in rules.items())
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLE)


def under(policy, engine=None, **cores):
    bench = Bench(engine, **cores)
    assert bench.config("put_policy", policy=policy).outcome == "applied"
    return bench


def test_the_example_rule_binds_proposals_too():
    bench = under((EXAMPLE / "policy.toml").read_text(), A=8)
    assert bench.create(vm("x", 6)).outcome == "placed"
    assert bench.create(vm("y"), proposed=["A"]).code == "room_to_burst"
    assert bench.create(vm("y"), priority=1).outcome == "placed"


def test_a_cached_rule_that_reads_usage_chooses_as_the_full_scan_does():
    inputs, policy = RandomInputs(random.Random(1), 20), (EXAMPLE / "policy.toml").read_text()
    cached, plain = under(policy), under(policy, FullScanEngine)
    for _ in range(400):
        record = inputs.rng.choice([inputs.put, inputs.create, inputs.create, inputs.delete])()
        assert cached.send(copy.deepcopy(record)) == plain.send(record)
    assert any(decision.code == "room_to_burst" for decision in cached.decisions.values())


def test_a_rule_is_asked_once_for_each_machine_and_trait_and_again_only_about_changes():
    bench = under('preferences = [{rule = "counting"}]', A=64, B=64, C=64)
    Counting.asked = 0
    for cores in range(1, 6):
        bench.create(vm(f"v{cores}", cores))
    assert Counting.asked == 3
    bench.machine("C", 64, labels=("cool",))
    assert bench.create(vm("x")).vms[0].machine_id == "C"
    assert Counting.asked == 4


@pytest.mark.parametrize(
    "fault", ["raises", "exits", "peeks", "reads usage", "misshapen", "forgets to return"]
)
def test_a_faulty_rule_fails_its_request_and_not_the_zone(fault):
    bench = under('validators = [{rule = "faulty"}]', A=8)
    decision = bench.create(vm("fine", 2), vm("x", image=fault))
    assert (decision.code, "the rule faulty failed" in decision.reason) == ("rule_failed", True)
    assert bench.create(vm("y", 8)).outcome == "placed"


@pytest.mark.parametrize("fault", ["lacks a module", "lacks a file", "lacks memory"])
def test_what_a_rule_lacks_in_this_process_is_a_fault_and_decides_nothing(fault):
    bench = under('validators = [{rule = "faulty"}]', A=8)
    bench.may_fault = True
    assert bench.create(vm("x", image=fault)) is None
    assert [answer.code for answer in bench.batch.repeats] == ["internal_error"]


def test_a_process_that_lacks_a_rule_follows_the_ledger_and_says_so():
    zone = Zone()
    zone.set_policy('validators = [{rule = "absent"}]', 1)
    bench = Bench(zone=zone, A=8)
    bench.may_fault = True
    assert bench.create(vm("x")) is None
    assert "no rule of that name is installed" in bench.batch.repeats[0].reason


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ("preferences = [", "Invalid"),
        ("preference = []", "preference"),
        ('preferences = [{rule = "bestfit"}]', "best_fit"),
        ('preferences = [{rule = "best_fit", buckets = 0}]', "buckets"),
        ('preferences = [{rule = "faulty"}]', "not a Preference"),
        ('validators = [{rule = "room_to_burst", options = {core = 1}}]', "core"),
        ('cluster_preferences = [{rule = "best_fit"}]', "fuller"),
    ],
)
def test_a_bad_policy_is_refused_with_the_cause(policy, cause):
    with pytest.raises(PolicyError, match=cause):
        check_policy(policy)
    bench = Bench()
    assert (bench.config("put_policy", policy=policy).code, bench.zone.policy_version) == (
        "invalid",
        0,
    )
