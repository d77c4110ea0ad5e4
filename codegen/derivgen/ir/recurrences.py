"""A loop with state, as one value of a graph.

Its body is closed: it reads nothing but its index and its parameters, each of which stands
for one operand. So a pass that knows nothing of loops sees a call that gives a tuple.

A *turn* is one run of the body, since a `Step` is a result of a plan. The stages:

- `frontend/resolve/loops.py`: resolves the body until each thing that it changes has one
  type.
- `link/loops.py`, `ir/turns.py`, `ir/rows.py`: make `x[t]` an item of `x.unbind()`, and
  `out[t] = ...` a list, so that no gradient is as large as `x` in each turn.
- `ir/closing.py`: moves what is the same in each turn before the loop. A loop gives all
  that a derivative may ask for, and `narrowed` later drops the rest.
- `autodiff/recurrences.py`: derives one turn, and builds the reversed loop around it. A
  state that some turn may leave unused has a flag beside its gradient, since zeros times an
  infinite slope are NaN.
- `autodiff/keeping/histories.py`: replaces the list of all states by the result, a stack,
  or checkpoints.
- `plan/recurrences.py`: writes the statements, for ATen.
- `kernel/recurrences.py`, `sequencing.py`: lower the body once, at a symbolic turn, and
  move into the turn each store that reads only its item.
- `kernel/dividing.py`, `turns.py`: give threads the dimensions in which states never meet,
  in blocks that stay in the cache, and schedule each turn as a region.

A comprehension is an `each`, which has no state. One with a matrix product is derived as a
`Recurrence`, so that its weight's gradient adds up as it goes.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from derivgen.ir import types
from derivgen.ir.values import Literal, Value, Variable, name_of

# The turns between two checkpoints.
SEGMENT = 32


class Passing(Enum):
    STATE = "state"  # The operand at first, and then `next`. It keeps its shape.
    TOTAL = "total"  # The operand, to which each turn adds `next`. No turn reads it.
    # A state of a loop that ran the other way. The operand has its checkpoints, and it is
    # computed again for one segment at a time.
    REPLAYED = "replayed"
    ITEM = "item"  # The operand is a list, with an item for each index.
    CONSTANT = "constant"


class Gathering(Enum):
    LAST = "last"  # Of a state or a total.
    LIST = "list"  # By index, whichever way the loop runs.
    STACK = "stack"  # The same as one tensor, which forward can keep.
    CHECKPOINTS = "checkpoints"  # A state as each segment meets it, stacked.


class Parameter(NamedTuple):
    passing: Passing
    variable: Variable
    next: Value | None = None


class Result(NamedTuple):
    gathering: Gathering
    value: Value

    @property
    def type(self) -> types.Type:
        is_list = self.gathering is Gathering.LIST
        return types.list_of(self.value.type) if is_list else self.value.type


@dataclass(frozen=True, eq=False)
class Body:
    index: Variable
    is_reversed: bool
    parameters: tuple[Parameter, ...]
    results: tuple[Result, ...]
    steps: tuple[Value, ...] = ()  # What each turn draws, writes or checks, in order.
    is_derived: bool = False  # Then its states are sure to keep their shapes.

    def __str__(self) -> str:
        return "reversed_loop" if self.is_reversed else "loop"

    @property
    def roots(self) -> list[Value]:
        nexts = (item.next for item in self.parameters if item.next)
        return [*self.steps, *nexts, *(item.value for item in self.results)]

    def having(self, *passings: Passing) -> dict[Variable, Value]:
        """The parameters that are carried so, each with its `next`."""
        found = (item for item in self.parameters if item.passing in passings)
        return {item.variable: item.next for item in found if item.next}

    def mapped(self, new: Callable[[Value], Value]) -> "Body":
        return replace(
            self,
            parameters=tuple(
                item._replace(next=item.next and new(item.next))
                for item in self.parameters
            ),
            results=tuple(
                item._replace(value=new(item.value)) for item in self.results
            ),
            steps=tuple(map(new, self.steps)),
        )


@dataclass(slots=True, eq=False, repr=False)
class Recurrence(Value):
    """Its operands are the number of turns, and then one for each parameter."""

    body: Body

    @property
    def operation(self) -> Hashable:
        return self.body

    def bound(self) -> Iterator[tuple[Parameter, Value]]:
        return zip(self.body.parameters, self.operands[1:], strict=True)


def recurrence(body: Body, operands: Iterable[Value], like: Value | None) -> Recurrence:
    """It has the place and the stamp of `like`."""
    type = types.tuple_of(*(item.type for item in body.results))
    made = Recurrence(type, tuple(operands), body)
    if like:
        made.origin, made.formula, made.stamp = like.origin, like.formula, like.stamp
    return made


def result_of_loop(value: Value) -> tuple[Recurrence, Result] | None:
    match value.operands:
        case Recurrence() as loop, Literal(value=at) if name_of(value) == "get":
            return loop, loop.body.results[at]
    return None


def stem_of(value: Value) -> str:
    """What the spec calls a value of a loop."""
    return value.label or (value.stem if isinstance(value, Variable) else "item")
