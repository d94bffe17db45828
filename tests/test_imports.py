import ast
from pathlib import Path

import pytest

LAYERS = ["berth", "streams", "state", "allocator", "schemas"]
ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_imports_point_one_way(layer):
    above = set(LAYERS[: LAYERS.index(layer)])
    for path in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = (
                    [node.module]
                    if isinstance(node, ast.ImportFrom)
                    else [a.name for a in node.names]
                )
                assert not above & {name.split(".")[0] for name in names}, path
