"""Resolves `body` helpers: a spec's own, and those that ship with the package."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

from derivgen import ops
from derivgen.diagnostics import Diagnostic
from derivgen.frontend.resolve.calls import Callables
from derivgen.frontend.resolve.entry_resolver import check_schema, fit_returns
from derivgen.frontend.resolve.expressions import FormulaResolver
from derivgen.frontend.resolve.scope import argument_scope
from derivgen.frontend.spec.reader import read_spec
from derivgen.ir.resolved import ResolvedHelper
from derivgen.ir.spec import Formula, Helper, Op, Spec
from derivgen.ir.values import Value
from derivgen.ops.signatures import packaged_table

_Named = TypeVar("_Named", Helper, Op)


@cache
def general_helpers() -> Spec:
    path = Path(__file__).with_name("general_helpers.yaml")
    return read_spec(path.name, path.read_bytes(), is_helper_file=True)


def by_name(items: Iterable[_Named]) -> dict[str, list[_Named]]:
    groups: dict[str, list[_Named]] = {}
    for item in items:
        groups.setdefault(item.schema.called_name, []).append(item)
    return groups


def resolve_helper(
    helper: Helper, callables: Callables, diagnostics: list[Diagnostic]
) -> ResolvedHelper:
    def resolved(formula: Formula) -> Value:
        scope = argument_scope(helper.schema)
        resolver = FormulaResolver(formula, scope, callables, helper.name, diagnostics)
        return resolver.resolve(fit_returns(helper.schema))

    diagnostics += check_schema(helper)
    body, fake = (resolved(at) if at else None for at in (helper.body, helper.fake))
    return ResolvedHelper(body, fake)


class PackagedHelpers(Mapping[str, Sequence[Helper]]):
    """The overloads of each name in `ops/FOLDER/*.yaml`. Bodies can call each other.

    Each is resolved on first use: looking a name up adds its bodies, and those that they
    call, to `resolved`.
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
