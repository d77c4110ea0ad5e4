"""What a run is asked for, and what its worker is told. It is plain data, with no torch."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from derivgen.ir.schema import Schema
from derivgen.verify.facts import Facts

DEFAULT_TIMEOUT = 30.0


@dataclass(frozen=True)
class Options:
    target: str = "python"
    device: str = "cpu"
    seed: int = 0
    timeout: float = DEFAULT_TIMEOUT
    op_patterns: Sequence[str] = ()
    keep_going: bool = False
    is_quick: bool = False
    ignored: Collection[str] = ()
    imports: Sequence[str] = ()
    # For modules, after the spec's folder and this one.
    search_path: Sequence[str] = ()
    templates: Path | None = None
    fuses: bool = True
    uses_triton: bool = False
    has_cpu_kernels: bool = False  # For Python.
    is_timed: bool = False  # By `bench`, which wants optimised code.
    # For C++. Without `build_dir`, nothing is kept.
    sources: Sequence[Path] = ()
    include_dirs: Sequence[Path] = ()
    build_dir: Path | None = None

    @property
    def may_fuse(self) -> bool:
        return self.target == "cpp" or self.uses_triton or self.has_cpu_kernels


class Source(NamedTuple):
    """A function that gives a list of the values of `names`, or else the op's reference."""

    function: str  # In the package of formulas, or the user's `module:function`.
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Entry(Facts):
    schema: Schema  # Without the hidden returns.
    function_name: str  # In the generated Python package.
    differentiable: frozenset[str]
    derived: frozenset[str]  # Those of them whose gradient is `auto`.
    # Of the returns to keep, if `torch.ops` has the user's own op with its hidden ones.
    shown: tuple[int, ...] | None
    defaults: Source
    samples: tuple[Source, ...]
    # These three take every argument, by position.
    reference: Source | None
    domain: Mapping[str, Source]
    forward: Source | None  # With no node, if autograd of it is the true derivative.
    dtypes: tuple[str, ...]
    is_twin: bool
    dispatch_keys: tuple[str, ...]  # Those that the entry has formulas for.


@dataclass(frozen=True)
class Job:
    namespace: str
    options: Options
    library: str  # The generated package's folder, or the shared library.
    formulas: str  # The folder of the package with defaults, samples and references.
    step_file: str  # Where the worker keeps what it is doing, in case it dies.
    search_path: Sequence[str]  # Where the user's modules are.
