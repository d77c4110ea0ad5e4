"""Generates a subject's op for some `shapes`, or finds it in the cache, and imports it."""

import functools
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from derivgen.compile.cache import cached, digest_of
from derivgen.compile.kernels import compile_on_demand, start_launcher
from derivgen.decorator.shapes import Call, Shapes, Sizes, covers, outline
from derivgen.decorator.subjects import Subject

_RECORD = "call.json"


@dataclass(frozen=True, eq=False)
class Kind:
    function: Callable[..., Any]
    shapes: Shapes
    pattern: str  # Of the call that it was made for.

    def serves(self, call: Call) -> bool:
        if any(self.shapes.get(name, at) != at for name, at in call.values.items()):
            return False
        sizes = call.sizes
        # A call whose sizes do not match is covered by nothing, not even its own kind.
        return covers(self.shapes, sizes) or self.pattern == _pattern(
            self.shapes, sizes
        )


# An op cannot be taken out of the process again. By spec, and then by key in the cache.
_kinds: dict[tuple[str, bool], dict[str, Kind]] = {}


def _pattern(shapes: Shapes, sizes: Sizes) -> str:
    ones = [[size == 1 for size in own] for own in sizes.values()]
    fixed = [
        size
        for name, own in sizes.items()
        for size, declared in zip(own[::-1], shapes.get(name, [])[::-1], strict=False)
        if type(declared) is int
    ]
    return digest_of(outline(sizes), ones, fixed)


def kind_for(
    subject: Subject, call: Call, triton: bool, may_generate: bool
) -> Kind | None:
    """The caller holds a lock."""
    text, sizes = subject.text, call.sizes
    known = _kinds.setdefault((text, triton), {})
    found = next((kind for kind in known.values() if kind.serves(call)), None)
    # Calls with one outline may still broadcast differently, so their keys are numbered.
    keys = (digest_of(_version(), text, triton, outline(sizes), at) for at in count())
    while may_generate and not found:
        if (key := next(keys)) not in known:
            namespace = f"derivgen_{key[:16]}"
            make = functools.partial(_make, subject, call, triton, namespace)
            load = functools.partial(_load, subject.name, namespace)
            known[key] = cached(key, make, load)
            found = known[key] if known[key].serves(call) else None
    return found


@functools.cache
def _version() -> str:
    """A checkout of derivgen changes while its number does not."""
    package = Path(__file__).parents[1]
    templates = package / "templates"
    roots = (
        [package] if templates.is_dir() else [package, package.parents[1] / "templates"]
    )
    stamps = []
    for parent, _, names in (step for root in roots for step in os.walk(root)):
        if not parent.endswith("__pycache__"):
            found = (os.stat(os.path.join(parent, name)) for name in names)
            stamps += [(item.st_size, item.st_mtime_ns) for item in found]
    return digest_of(sorted(stamps))


def _make(
    subject: Subject, call: Call, triton: bool, namespace: str, folder: Path
) -> None:
    start_launcher()
    from derivgen.decorator.generating import write_package

    shapes = write_package(subject, call, triton, namespace, folder)
    (folder / _RECORD).write_text(json.dumps([shapes, _pattern(shapes, call.sizes)]))


def _load(name: str, namespace: str, folder: Path) -> Kind:
    path = folder / "python" / namespace / "__init__.py"
    found = importlib.util.spec_from_file_location(namespace, path)
    assert found and found.loader
    module = sys.modules[namespace] = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    compile_on_demand(module)
    return Kind(getattr(module, name), *json.loads((folder / _RECORD).read_bytes()))
