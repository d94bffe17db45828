"""Density does not depend on the computer, so the default policy's is held here."""

import pytest

from allocator.policy import preset_text
from benchmarks.packing import outcome, period, with_hints
from berth.analysis.generate import Recipe, generate
from berth.analysis.simulate import Simulation
from berth.analysis.trace import load_trace


@pytest.fixture(scope="module")
def azure(shared):
    return load_trace(
        shared / "data/azure-2017/machines.csv", shared / "data/azure-2017/vms.csv.gz"
    )


def density(trace, policy=""):
    simulation = Simulation(trace, policy)
    assert outcome(simulation).endswith(", 0 rejected")
    return simulation.packing_density


def test_the_default_packs_the_azure_trace_to_93_percent(azure):
    assert density(azure) >= 0.93


def test_known_lifetimes_pack_a_period_of_it_tighter_still(azure):
    shapes = list(dict.fromkeys(machine.capacity for machine in azure.machines["z1"]))
    assert density(with_hints(period(azure, 0.3, 0.5, shapes))) >= 0.955


def test_on_a_generated_workload_hints_help_and_the_default_keeps_up_with_first_fit():
    trace = generate(Recipe(machines=100, hours=24, cluster_size=20))
    assert (
        density(with_hints(trace))
        > density(trace)
        > density(trace, preset_text("first-fit")) - 0.01
    )


def played(shared, name):
    folder = shared / "data" / name
    simulation = Simulation(load_trace(folder / "machines.csv", next(folder.glob("vms.csv*"))))
    rejected = int(outcome(simulation).split()[-2].replace(",", ""))
    (allocator,) = simulation.allocators.values()
    return allocator.zone.fleet, rejected


@pytest.mark.parametrize(("pods", "least"), [("default", 96), ("cpu250", 94.5)])
def test_the_default_allocates_more_gpus_than_the_published_best(shared, pods, least):
    fleet, _ = played(shared, f"alibaba-gpu/{pods}")
    free, capacity = (table[fleet.resources.index("gpu")].sum() for table in fleet.machines[:2])
    assert 100 - 100 * free / capacity >= least


@pytest.mark.parametrize(("name", "most"), [("huawei-numa", 20), ("huawei-numa-tight", 235)])
def test_the_default_rejects_few_vms_on_numa_nodes(shared, name, most):
    assert played(shared, name)[1] <= most
