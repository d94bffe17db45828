"""No other check reads the benchmarks, which are not type-checked."""

import importlib
import pkgutil

import benchmarks


def test_every_benchmark_can_be_imported():
    names = [found.name for found in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]
    assert "benchmarks.race.with_berth" in names
    for name in names:
        importlib.import_module(name)
