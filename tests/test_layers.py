"""Data flows one way, and so do imports. One inside a function counts too."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import derivgen

PACKAGE = Path(derivgen.__file__).parent
# Each may import only those before it. `ir` and `ops` make one layer.
# `lowering` is the half of `kernel/` that infers shapes, which keeping asks for.
LATER = ["link", "lowering", "autodiff", "plan", "kernel", "emit"]
MIDDLE = [("ir", "ops"), *((name,) for name in LATER)]


@cache
def imports():
    """What each module imports from the package, by names such as `ir.graph`."""
    paths = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }

    def imported(path):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (item.name for item in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from (f"{node.module}.{item.name}" for item in node.names)
                yield from (node.module, f"{node.module}.__init__")

    qualified = {f"derivgen.{name}": name for name in paths}
    return {
        name: {qualified[item] for item in imported(path) if item in qualified}
        for name, path in paths.items()
    }


def folder_of(module):
    folder = module.partition(".")[0]
    is_early = folder == "kernel" and module in reached_by("kernel.inference")
    return "lowering" if is_early else folder


def reached_from(folders):
    return reached_by(*(name for name in imports() if folder_of(name) in folders))


@cache
def reached_by(*modules):
    pending, reached = list(modules), set(modules)
    while pending:
        found = imports()[pending.pop()] - reached - {"__init__"}
        reached |= found
        pending += found
    return reached


@pytest.mark.parametrize("level", range(len(MIDDLE)), ids=[item[0] for item in MIDDLE])
def test_a_stage_imports_neither_the_front_end_nor_a_later_stage(level):
    allowed = {folder for layer in MIDDLE[: level + 1] for folder in layer}
    folders = {folder_of(name) for name in reached_from(MIDDLE[level]) if "." in name}
    assert set(MIDDLE[level]) <= folders <= allowed


def test_no_modules_import_each_other_in_a_circle():
    # The package's own `__init__` only names the public API.
    graph = {name: found - {"__init__"} for name, found in imports().items()}
    assert "frontend.resolve.visitor" in graph["frontend.resolve.expressions"]
    TopologicalSorter(graph).prepare()
