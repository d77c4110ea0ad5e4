"""What an op is generated from: a Python function or a spec's entry, as one call finds it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from derivgen.decorator.shapes import Shapes
from derivgen.diagnostics import Diagnostic
from derivgen.frontend.python.known import Input
from derivgen.ir.spec import Spec


@dataclass(frozen=True, eq=False)
class Subject:
    """`conditions`, `result` and each source are Python over the parameters and `objects`."""

    name: str
    text: str  # It tells apart subjects that give other ops.
    spec: Callable[[Shapes], Spec]
    inputs: Sequence[Input]
    conditions: Sequence[str]  # Under which the op is right.
    objects: Mapping[str, object]
    result: str = "_dg_result"
    located: Callable[[Sequence[Diagnostic]], Sequence[Diagnostic]] = list
