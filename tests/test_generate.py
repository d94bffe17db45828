from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from berth.analysis.generate import DAY, HOUR, Recipe, generate
from berth.analysis.trace import load_trace
from berth.cli.analysis.generate import generate as generate_command
from berth.files import InputError
from schemas.validation import check

MIXED = {"grouped": 0.2, "ganged": 0.1, "urgent": 0.05}


@pytest.fixture(scope="module")
def large():
    return generate(Recipe(machines=10_000, hours=1, **MIXED))


def cores_of(trace):
    return np.array([profile.size.cpu_millis // 1000 for profile in trace.vms.profiles])


def test_core_counts_follow_the_stated_shares(large):
    shares = np.histogram(cores_of(large), [1, 2, 4, 8, 10, 1000])[0] / large.vm_count
    assert shares == pytest.approx([0.17, 0.37, 0.32, 0.09, 0.05], abs=0.01)


def test_700_types_are_unevenly_popular(large):
    counts = sorted(Counter(profile.size for profile in large.vms.profiles).values())
    assert len(counts) == 700
    assert sum(counts[-70:]) > large.vm_count / 2


def test_machines_stand_in_clusters_and_racks(large):
    [machines] = large.machines.values()
    assert set(Counter(machine.cluster for machine in machines).values()) == {1000}
    assert set(Counter(machine.rack for machine in machines).values()) == {20}


def test_groups_gangs_and_priorities_have_their_shares(large):
    profiles = large.vms.profiles
    shares = {
        "grouped": np.mean([bool(profile.groups) for profile in profiles]),
        "ganged": np.mean([bool(request_id) for request_id in large.vms.request_ids]),
        "urgent": np.mean([profile.priority > 0 for profile in profiles]),
    }
    assert shares == pytest.approx(MIXED, abs=0.01)
    assert len({(group.rule, group.scope) for p in profiles for group in p.groups}) == 9


def test_only_beside_urgent_vms_are_the_others_spot_and_no_disk_holds_any(large):
    plain = generate(Recipe(machines=2, hours=0))
    assert {profile.priority for profile in large.vms.profiles} == {-1, 10}
    assert {profile.priority for profile in plain.vms.profiles} == {0}
    vms = [vm for step in plain.steps() for vm in step.record.vms]
    assert {(vm.failure_action, vm.may_move) for vm in vms} == {("restart", True)}


def test_the_fleet_stays_as_full_through_a_daily_cycle_with_spikes():
    trace = generate(Recipe(machines=2000, hours=48))
    starts, ends, cores = trace.vms.starts, trace.vms.ends, cores_of(trace)
    capacity = sum(machine.capacity.cpu_millis // 1000 for machine in trace.machines["z1"])
    for time in range(0, 2 * DAY + 1, 6 * HOUR):
        held = cores[(starts <= time) & (time < ends)].sum()
        assert held / capacity == pytest.approx(0.7, abs=0.07)
    by_minute = np.bincount((starts[starts > 0] // 60).astype(int))
    assert np.median(by_minute[300:420]) > 1.8 * np.median(by_minute[1020:1140])
    assert by_minute.max() > 3 * np.median(by_minute)


def test_the_seed_decides_the_workload():
    def steps(seed):
        return list(generate(Recipe(machines=20, seed=seed, **MIXED)).steps())

    assert steps(1) == steps(1) != steps(2)


@pytest.mark.parametrize(
    "options",
    [
        {"machines": 60, "zones": 2, "hours": 6, "grouped": 0.5, "ganged": 0.5, "urgent": 0.2},
        {"machines": 1, "hours": 0, "grouped": 1, "ganged": 1, "urgent": 1},
        {"machines": 1, "fill": 0},
    ],
)
def test_the_files_hold_the_same_valid_trace_as_memory(tmp_path, options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    assert CliRunner().invoke(generate_command, [f"--out={tmp_path}", *flags]).exit_code == 0
    loaded = load_trace(tmp_path / "machines.csv", tmp_path / "vms.csv")
    made = generate(Recipe(**options))
    assert loaded.machines == made.machines
    assert list(loaded.steps()) == list(made.steps())
    for step in made.steps():
        check(step.record)


def test_files_are_replaced_only_by_force(tmp_path):
    (tmp_path / "vms.csv").write_text("mine")
    flags = [f"--out={tmp_path}", "--machines=2"]
    assert isinstance(CliRunner().invoke(generate_command, flags).exception, InputError)
    assert (tmp_path / "vms.csv").read_text() == "mine"
    assert CliRunner().invoke(generate_command, [*flags, "--force"]).exit_code == 0


@pytest.mark.parametrize("flag", ["--machines=0", "--hours=nan", "--grouped=20", "--seed=-1"])
def test_an_impossible_option_exits_2(tmp_path, flag):
    assert CliRunner().invoke(generate_command, [f"--out={tmp_path}", flag]).exit_code == 2
