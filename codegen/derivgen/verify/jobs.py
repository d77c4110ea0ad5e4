"""What the worker process is told. It is plain data, and needs no torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from derivgen.frontend.spec.schema import Schema
from derivgen.verify.results import Place


class Source(NamedTuple):
    """A function that gives the values of `names`, or else the op's reference."""

    function: str  # In the package of formulas, or the user's `module:function`.
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Entry:
    schema: Schema  # Without the hidden returns.
    function_name: str  # In the generated Python package.
    differentiable: frozenset[str]
    output_names: tuple[str, ...]
    # Of the returns to keep, if `torch.ops` has the user's own op with its hidden ones.
    shown: tuple[int, ...] | None
    defaults: Source
    samples: tuple[Source, ...]
    reference: Source | None
    supports_complex: bool
    is_twin: bool
    comparands: tuple[tuple[str, object], ...]
    waivers: frozenset[tuple[str, Place]]


@dataclass(frozen=True)
class Job:
    namespace: str
    target: str
    library: str  # The generated package's folder, or the shared library.
    formulas: str  # The folder of the package with defaults, samples and references.
    step_file: str  # Where the worker keeps what it is doing, in case it dies.
    search_path: Sequence[str]  # Where the user's modules are.
    imports: Sequence[str]
    device: str
    seed: int
