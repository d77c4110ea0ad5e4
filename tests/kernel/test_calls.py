"""The records' `loop` fields."""

import ast
from pathlib import Path

import yaml

from derivgen.kernel.calls import FUNCTIONS
from derivgen.ops.records import FOLDER


def test_each_calls_only_the_kernel_functions():
    called = set()
    for path in Path(FOLDER).glob("*.yaml"):
        for record in yaml.load(path.read_bytes(), yaml.CBaseLoader).values():
            loop = record.get("loop", {})
            for text in loop.values() if isinstance(loop, dict) else [loop]:
                nodes = ast.walk(ast.parse(f"({text})"))
                called |= {node.func.id for node in nodes if isinstance(node, ast.Call)}
                assert "body" in record or "body" not in text
    assert "exp" in called and called <= FUNCTIONS.keys()
