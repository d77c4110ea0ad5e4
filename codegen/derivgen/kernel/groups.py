"""A fusion group: what one loop computes, in terms that every back end can print.

A group runs over *rows*: the dimensions that its reductions take, usually the last. Ranks and
dtypes are unknown until it is called. So each instruction has a rule by which a runtime works
out the shape and dtype that ATen would give, and a runtime that meets anything else declines.
docs/performance.md lists those cases.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import NamedTuple

from derivgen.ir.values import Value

LOOP_RESULT = "loop result"  # The name of a `LoopCall`'s type. `get` reads its items.
# Each instruction's rule. templates/cpp/loops/derivgen_group.h says what a rule does.
_SHARED_RULES = {
    "additive": "add sub neg abs sign floor ceil round trunc",
    "multiplicative": "mul",
    "selecting": "maximum minimum",
    "real": """div sqrt exp exp2 expm1 log log2 log10 log1p sigmoid tanh sinh cosh erf
        erfc sin cos tan asin acos atan atan2""",
    # `floating` is its operand, which must not hold integers.
    "real_only": "pow hypot floating",
    "comparing": "eq ne lt le gt ge",
    "logical": "logical_and logical_or logical_xor logical_not",
    "bitwise": "bitwise_and bitwise_or bitwise_xor bitwise_not",
    "extreme": "amax amin",
    "scatter": "scatter scatter_add",
}
_OWN_RULES = """where rounded cast promote expand filled contiguous unsqueeze squeeze
    choose only_if unless refuse sum mean sum_to first gather"""
RULES = {name: rule for rule, names in _SHARED_RULES.items() for name in names.split()}
RULES |= {name: name for name in _OWN_RULES.split()}
# Their result is one value for each row. They keep its dimensions, with size 1.
REDUCTIONS = frozenset({"sum", "mean", "amax", "amin", "sum_to", "first", "gather"})
# Their value is their first operand's.
PASSED_ON = frozenset({"floating", "expand", "filled", "contiguous"}).union(
    ("unsqueeze", "squeeze", "only_if", "unless")
)
_VALUE_PLACES = {
    **dict.fromkeys(PASSED_ON | REDUCTIONS | {"rounded", "cast"}, (0,)),
    "gather": (0, 2),
    "scatter": (0, 2, 3),
    "scatter_add": (0, 2, 3),
    "promote": (),
}


class Level(IntEnum):
    """How a step's shape lines up with the rows."""

    UNIFORM = 0  # No tensor: a number, a flag, dims, sizes or a dtype.
    OUTER = 1  # One value a row, and without the row's dimensions.
    ROW = 2  # One value a row, with size 1 in the row's dimensions.
    ELEMENT = 3  # Anything that broadcasts against the rows.


class Step(NamedTuple):
    """An `argument`, a `constant`, or an instruction on earlier steps."""

    instruction: str
    level: Level
    operands: tuple[int, ...] = ()
    constant: bool | int | float = 0
    name: str | None = None
    # Of a tensor argument: it has one element, as a loss's gradient does.
    is_single: bool = False

    @property
    def value_operands(self) -> tuple[int, ...]:
        """Those whose elements it reads. Of the rest, only a shape or a dtype matters."""
        places = _VALUE_PLACES.get(self.instruction)
        if places is None:
            return self.operands
        return tuple(self.operands[place] for place in places)


class Finish(Enum):
    """What is made of a step, over any dimensions, as the loop writes it."""

    VALUE = "value"
    # Summed and cast as the engine would for the `edge` that is the target. It may be left,
    # and then a step that is an argument is given back as it is, not copied.
    GRADIENT = "gradient"
    SUM_TO = "sum_to"  # Summed to the target's sizes.
    SUM = "sum"  # Over the target's dims, or over all if there is none.
    MEAN = "mean"


class Output(NamedTuple):
    step: int
    name: str
    wanted: int | None = None  # The argument that says so, unless it always is.
    finish: Finish = Finish.VALUE
    target: int | None = None
    keeps_dims: bool = False


@dataclass(frozen=True, eq=False)
class Group:
    """The arguments are the first steps, and the tensors the first of those.

    An argument that no wanted output depends on may be None.
    """

    name: str  # Such as `rms_norm_backward`. Unique in the library.
    steps: tuple[Step, ...]
    outputs: tuple[Output, ...]
    calls: tuple[str, ...]  # The ATen functions that it stands for.
    has_composite: bool  # Autocast may run one of those in float32.

    @property
    def num_arguments(self) -> int:
        return sum(step.instruction == "argument" for step in self.steps)


@dataclass(slots=True, eq=False, repr=False)
class LoopCall(Value):
    """Tries a group on its arguments. It gives whether the loop ran, and then the outputs."""

    group: Group

    @property
    def operation(self) -> Hashable:
        return self.group
