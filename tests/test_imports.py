"""The rules of docs/architecture.md on what may import what."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

LAYERS = ["berth", "streams", "state", "allocator", "schemas"]
ROOT = Path(__file__).parents[1]


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports_in(folder):
    for path in (ROOT / folder).rglob("*.py"):
        yield from ((path, name) for name in imported(ast.walk(ast.parse(path.read_text()))))


def uses(folder, packages):
    return [(path, name) for path, name in imports_in(folder) if name.split(".")[0] in packages]


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_imports_point_one_way(layer):
    assert uses(layer, {*LAYERS[: LAYERS.index(layer)], "tests", "benchmarks"}) == []


@pytest.mark.parametrize(
    ("layer", "libraries"),
    [
        ("schemas", {"confluent_kafka", "rocksdict"}),
        ("allocator", {"confluent_kafka", "rocksdict", "time", "datetime", "socket", "subprocess"}),
        ("state", {"confluent_kafka"}),
    ],
)
def test_the_lower_layers_leave_kafka_and_the_clock_to_those_above(layer, libraries):
    assert uses(layer, libraries) == []


def test_the_examples_use_only_the_public_api():
    assert [name for _, name in uses("examples", LAYERS[1:])] == []
    assert [name for _, name in uses("examples", {"berth"}) if name.count(".") > 1] == []


def test_no_modules_import_each_other_in_a_circle_even_inside_functions():
    paths = [path for layer in LAYERS for path in (ROOT / layer).rglob("*.py")]
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}
    needs = {
        module: {
            each
            for name in imported(ast.walk(ast.parse(path.read_text())))
            for each in (name, name.rpartition(".")[0])
            if each in modules
        }
        for module, path in modules.items()
    }
    assert len(list(TopologicalSorter(needs).static_order())) == len(modules)
