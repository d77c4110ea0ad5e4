"""A spec whose formulas have typed values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from derivgen.diagnostics import Diagnostic
from derivgen.resolve.aten import AtenFunction
from derivgen.resolve.headers import Declared
from derivgen.resolve.values import Value
from derivgen.spec.model import Definition, Derivatives, Helper, Op, Spec


@dataclass(frozen=True, eq=False)
class ResolvedDefinition:
    definition: Definition
    # The arguments or outputs that it is for. An output has its name in `Op.outputs`.
    targets: tuple[str, ...]
    value: Value  # A tuple if there are several targets.


@dataclass(frozen=True, eq=False)
class ResolvedDerivatives:
    derivatives: Derivatives
    outputs: tuple[int, ...]  # The positions of the differentiable ones.
    # By the name of their `Role.LET` variable. Each comes after those that it reads.
    lets: Mapping[str, ResolvedDefinition]
    gradients: tuple[ResolvedDefinition, ...]
    # `auto_element_wise` is still a primitive of that name. `auto_linear` is a call.
    tangents: tuple[ResolvedDefinition, ...]


@dataclass(frozen=True, eq=False)
class ResolvedOp:
    op: Op
    twin: AtenFunction | None  # The ATen op with the same schema, in PyTorch form.
    forward: Value | None
    condition: Value | None  # From `output_differentiability`.
    variants: tuple[ResolvedDerivatives, ...]


@dataclass(frozen=True, eq=False)
class ResolvedHelper:
    body: Value | None
    fake: Value | None


@dataclass(frozen=True, eq=False)
class ResolvedSpec:
    spec: Spec
    ops: tuple[ResolvedOp, ...]
    # The spec's helpers, those of `--helpers` files, and the format's own that are used.
    helpers: Mapping[Helper, ResolvedHelper]
    diagnostics: tuple[Diagnostic, ...]  # Only what resolving found.
    declared: Declared | None = None  # The C++ helpers, if a header lists them.
