"""`body` helpers that ship in a folder of the package. Each is resolved on first use."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from derivgen import ops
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
        outer: Mapping[str, Sequence[Helper]],
    ) -> None:
        files = _read(folder)
        self._overloads = by_name(item for file in files for item in file.helpers)
        self._started: set[str] = set()
        self.resolved = resolved
        self.callables = Callables(packaged_table(), ChainMap(self, outer), {}, True)  # type: ignore[arg-type]
        # Any is a fault of the package.
        self.diagnostics = [item for file in files for item in file.diagnostics]

    def __getitem__(self, name: str) -> Sequence[Helper]:
        overloads = self._overloads[name]
        if name not in self._started:
            self._started.add(name)  # First, since one overload may call another.
            for item in overloads:
                self.resolved[item] = resolve_helper(
                    item, self.callables, self.diagnostics
                )
        return overloads

    def __iter__(self) -> Iterator[str]:
        return iter(self._overloads)

    def __len__(self) -> int:
        return len(self._overloads)


@cache
def record_helpers() -> PackagedHelpers:
    """Those that the rules and the bodies in ATen's records call."""
    return PackagedHelpers("records/helpers", {}, by_name(general_helpers().helpers))


@cache
def _read(folder: str) -> list[Spec]:
    paths = sorted((Path(ops.__file__).parent / folder).glob("*.yaml"))
    return [
        read_spec(path.name, path.read_bytes(), is_helper_file=True) for path in paths
    ]
