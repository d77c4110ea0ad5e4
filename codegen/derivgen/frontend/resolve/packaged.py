"""`body` helpers that ship in a folder of the package. Each is resolved on first use."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from derivgen import ops
from derivgen.diagnostics import Diagnostic
from derivgen.frontend.resolve.calls import Callables
from derivgen.frontend.resolve.helpers import by_name, general_helpers, resolve_helper
from derivgen.frontend.spec.reader import read_spec
from derivgen.ir.resolved import ResolvedHelper
from derivgen.ir.spec import Helper, Spec
from derivgen.ops.signatures import packaged_table


class PackagedHelpers(Mapping[str, Sequence[Helper]]):
    """The overloads of each name in `ops/FOLDER/*.yaml`. Bodies can call each other.

    Looking a name up adds its bodies, and those that they call, to `resolved`.
    """

    def __init__(
        self,
        folder: str,
        resolved: dict[Helper, ResolvedHelper],
        outer: Mapping[str, Sequence[Helper]] | None = None,
    ) -> None:
        self._paths = _index(folder)
        self.resolved = resolved
        helpers = ChainMap(self, outer) if outer else self  # type: ignore[arg-type]
        self.callables = Callables(packaged_table(), helpers, {}, True)
        self._found: dict[str, list[Helper]] = {}
        self.diagnostics: list[Diagnostic] = []  # Any is a fault of the package.

    def __getitem__(self, name: str) -> Sequence[Helper]:
        if name not in self._found:
            file = _read(self._paths[name])
            self.diagnostics += file.diagnostics
            overloads = [item for item in file.helpers if item.schema.name == name]
            self._found[name] = overloads  # First, since one may call another.
            for item in overloads:
                self.resolved[item] = resolve_helper(
                    item, self.callables, self.diagnostics
                )
        return self._found[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


@cache
def record_helpers() -> PackagedHelpers:
    """Those that the rules and the bodies in ATen's records call."""
    return PackagedHelpers("records/helpers", {}, by_name(general_helpers().helpers))


@cache
def _index(folder: str) -> dict[str, Path]:
    """The file of each name, found without parsing any."""
    return {
        name: path
        for path in sorted((Path(ops.__file__).parent / folder).glob("*.yaml"))
        for name in re.findall(r"^- name: (\w+)", path.read_text("utf-8"), re.MULTILINE)
    }


@cache
def _read(path: Path) -> Spec:
    return read_spec(path.name, path.read_bytes(), is_helper_file=True)
