"""Finds the tensors that a statement may overwrite, since nothing reads them afterwards.

`spare(tensor)` offers one to the calls that follow, and `in_place` ends that chain. Shapes,
dtypes and strides are not known here, so the run time has the last word on each call.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import chain

from derivgen.ir import types
from derivgen.ir.aliasing import passed_on
from derivgen.ir.builders import METADATA
from derivgen.ir.facts import is_boolean, is_literal, kind_of, unwrapped
from derivgen.ir.values import (
    Call,
    KernelCall,
    Literal,
    OperatorCall,
    Primitive,
    Role,
    Value,
    Variable,
    name_of,
    primitive,
    rebuilt,
    walk,
    with_operands,
)
from derivgen.plan.model import (
    Assign,
    Block,
    Evaluate,
    If,
    Loop,
    Statement,
    flattened,
    is_result,
    variables_read,
)

# Either operand may be overwritten.
OPERATORS = ("add", "sub", "rsub", "mul", "div")
# These overwrite `self`. derivgen_temporaries.h has each of them too.
METHODS = (
    *("neg", "abs", "sgn", "sign", "square", "sqrt", "rsqrt", "reciprocal", "pow"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sigmoid", "erf"),
    *("sin", "cos", "tan", "tanh", "atan", "floor", "round", "relu"),
    *("clamp", "clamp_min", "clamp_max", "masked_fill", "index_add", "scatter_add"),
    "nan_to_num",
)
# In Python, these write through `out=` to the first few of their tensors. In C++ it is our
# own kernels that run in their place, on the one device where an allocation takes long.
WITH_OUT = {
    **dict.fromkeys(
        ("silu", "gelu", "elu", "softplus", "leaky_relu", "gelu_backward"), 1
    ),
    **dict.fromkeys(("sigmoid_backward", "tanh_backward", "threshold_backward"), 2),
    **dict.fromkeys(("silu_backward", "elu_backward", "softplus_backward"), 2),
    **dict.fromkeys(("leaky_relu_backward", "hardtanh_backward"), 2),
    **dict.fromkeys(("_softmax_backward_data", "_log_softmax_backward_data"), 2),
    **dict.fromkeys(("softmax", "log_softmax"), 1),
    "where": 3,
}
# Zeros but for a few places. Each is computed only when its chain reads it.
_OF_VIEWS = ("slice_backward", "select_backward")
PARTS = (*_OF_VIEWS, "gather_backward", "index_select_backward", "index_backward")
# These give a new tensor, or else the very one that they took.
_SAME_OR_NEW = ("aten.to", "aten.type_as", "aten.sum_to_size", "aten.contiguous")
_NEW = ("copy", "or_zeros", "fail", "in_place")
_NO_LARGER = ("if", "aten.unsqueeze", "aten.squeeze", "aten.sum_to_size", "aten.detach")
_FOREIGN = None  # Stands for all memory that the function did not allocate.


class Size(IntEnum):
    ROWS = 0  # A number for each row, or less.
    REDUCED = 1  # By a dimension that may be short.
    FULL = 2


def is_chained(value: Value) -> bool:
    """Whether `value` is a call that can take a spare tensor."""
    if not isinstance(value, Call) or value.stamp:
        return False
    if value.aten_name in OPERATORS:
        return value.positions == (0, 1)
    if value.aten_name not in METHODS or not value.operands[0].type.is_tensor:
        return False
    has_tensors = value.aten_name in ("masked_fill", "index_add", "scatter_add")
    return not any(item.is_keyword_only for item, _ in value.bound()) and all(
        (has_tensors and item.type == types.TENSOR) or _is_real(unwrapped(item))
        for item in value.operands[1:]
    )


def _is_real(number: Value) -> bool:
    if isinstance(number, Literal):
        return not isinstance(number.value, complex)
    return number.type in (types.INT, types.FLOAT)


def is_differentiating(condition: Value) -> bool:
    """Whether `condition` holds only where nothing is overwritten."""
    name, parts = name_of(condition), map(is_differentiating, condition.operands)
    if name in ("and", "or"):
        return any(parts) if name == "and" else all(parts)
    return name == "is_differentiating"


def read_values(root: Value) -> Iterator[Variable]:
    """Each mention of a variable for more than its shape or its dtype."""
    pending = [root]
    while pending:
        value = pending.pop()
        if isinstance(value, Variable):
            yield value
        is_described = name_of(value) in METADATA
        pending += (at for at in value.operands if at.operands or not is_described)


class Memory:
    """Which variables of one function may share memory, and which have their own."""

    def __init__(
        self, body: Block, sizes: Mapping[Variable, Size], kept: Iterable[Variable] = ()
    ) -> None:
        self._shared: dict[Variable, set[Variable | None]] = {}
        self._sizes = dict(sizes)
        self._whole: dict[Variable, bool] = {}
        self._escaped: set[Variable | None] = {_FOREIGN}
        self._derivatives: set[Variable] = set()
        self.rebound: set[Variable] = set()  # A loop may set these to anything.
        # Those that may keep much memory alive.
        self.holders = set(kept)
        self._visit(body)

    def _visit(self, block: Block) -> None:
        for statement in flattened(block):
            if isinstance(statement, Assign | Evaluate):
                for part in walk(statement.value):
                    # A kernel of the user's may keep what it is given.
                    if _is_users(part):
                        self._escaped.update(*map(self.shared, part.operands))
                if isinstance(statement, Assign):
                    self._assign(statement.target, statement.value)
            elif not isinstance(statement, If):
                if isinstance(statement, Loop) and statement.item.type.is_tensor:
                    self.holders.update([statement.target] * statement.is_new)
                self.rebound.update(_targets_within([statement]))
                touched = variables_read([statement]) | self.rebound
                self._escaped.update(*map(self.shared, touched))

    def _assign(self, target: Variable, value: Value) -> None:
        self._shared.setdefault(target, {target}).update(self.shared(value))
        self._sizes[target] = max(self._sizes.get(target, Size.ROWS), self.size(value))
        self._whole[target] = self._whole.get(target, True) and self._is_whole(value)
        if self.is_derivative(value):
            self._derivatives.add(target)
        if self.holds_memory(value) and not is_result(target):
            self.holders.add(target)

    def shared(self, value: Value) -> set[Variable | None]:
        if isinstance(value, Variable):
            return self._shared.get(value, {_FOREIGN})
        if isinstance(value, Literal):
            return set()
        is_plain = isinstance(value, Call | Primitive) and name_of(value) != "reusable"
        own: set[Variable | None] = set() if is_plain else {_FOREIGN}
        return own.union(*map(self.shared, _passed_on(value)))

    def holds_memory(self, value: Value) -> bool:
        """Whether `value` may be, or may view, a large tensor that the function made."""
        if isinstance(value, Variable):
            return value in self.holders
        has_tensors = any(at.has_tensors for at in (value.type, *value.type.items))
        if not has_tensors or isinstance(value, Literal) or not self.size(value):
            return False
        sources = _passed_on(value)
        may_copy = name_of(value) in (*_SAME_OR_NEW, *_NEW, "aten.reshape")
        if isinstance(value, Call):  # As `diff` does, unless `n` is 0.
            may_copy = may_copy or not any(at.alias for at in value.schema.returns)
        return may_copy or not sources or any(map(self.holds_memory, sources))

    def is_new(self, value: Value) -> bool:
        """Whether `value` is, or passes on, a large tensor that has no name."""
        if isinstance(value, Variable) or not self.holds_memory(value):
            return False
        return not (sources := _passed_on(value)) or any(map(self.is_new, sources))

    def size(self, value: Value) -> Size:
        """A guess, which decides only what is worth saying."""
        if isinstance(value, Variable):
            return self._sizes.get(value, Size.FULL)
        name, operands = name_of(value), value.operands
        if name in ("aten.scatter_add", "aten.index_add"):
            return self.size(operands[0])
        is_sized = name in ("aten.sum_to_size", "aten.new_zeros")
        if is_sized and name_of(operands[1]) == "reduced_shape":
            keeps_dims = is_literal(operands[1].operands[2], True)
            return Size.ROWS if keeps_dims else Size.REDUCED
        if isinstance(value, Call) and kind_of(value) == "reduction":
            keeps_dims = is_literal(value.operand("keepdim"), True)
            return Size.ROWS if keeps_dims or not value.operand("dim") else Size.REDUCED
        if name == "aten.zeros" and name_of(operands[0]) == "list":
            return Size.FULL if operands[0].operands else Size.ROWS
        is_alike = kind_of(value) == "elementwise" or name in _NO_LARGER
        tensors = [item for item in operands if is_alike and item.type.is_tensor]
        return max(map(self.size, tensors), default=Size.FULL)

    def _is_whole(self, value: Value) -> bool:
        """Whether it is likely to be a floating tensor, and no view."""
        if isinstance(value, Variable):
            return self._whole.get(value, False)
        if name_of(value) in (*_SAME_OR_NEW, "if", "zero_unless", "add_present"):
            return value.type.is_tensor and all(map(self._is_whole, _passed_on(value)))
        is_new = isinstance(value, Call) or name_of(value) in _NEW
        if name_of(value) == "get":
            is_new = isinstance(value.operands[0], Call | Variable)
        else:
            is_new = is_new and not _passed_on(value)
        return is_new and value.type == types.TENSOR and not is_boolean(value)

    def is_derivative(self, value: Value) -> bool:
        """Whether it is made of a gradient, and so need not round as forward did."""
        return any(
            item.role is Role.GRADIENT or item in self._derivatives
            for item in read_values(value)
        )

    def is_own(self, value: Value) -> bool:
        return (
            self._is_whole(value)
            and self.size(value) > Size.ROWS
            and self._escaped.isdisjoint(self.shared(value))
        )


def _targets_within(block: Iterable[Statement]) -> Iterator[Variable]:
    for statement in flattened(block):
        if isinstance(statement, Assign):
            yield statement.target
        yield from _targets_within(getattr(statement, "body", ()))


def _is_users(value: Value) -> bool:
    return isinstance(value, KernelCall | OperatorCall)


def _passed_on(value: Value) -> Sequence[Value]:
    if value.aten_name in WITH_OUT or name_of(value) in ("in_place", *PARTS):
        return ()
    if name_of(value) == "aten.type_as":
        return value.operands[:1]
    operands = value.operands if _is_users(value) else passed_on(value)
    return [
        item
        for item in operands
        if any(at.has_tensors for at in (item.type, *item.type.items))
    ]


class Overwriter:
    """For the expression of one statement, after which the variables in `live` are read."""

    def __init__(
        self, memory: Memory, is_python: bool, root: Value, live: Collection[Variable]
    ) -> None:
        self.memory = memory
        self.is_python = is_python
        self.root = root
        self.live = live
        self.mentions = Counter(read_values(root))

    def result(self) -> Value:
        return _closed(*self._chain(self.root))

    def _chain(self, value: Value) -> tuple[Value, bool]:
        """`value` with its spare tensors marked, and whether it is spare itself."""
        name = name_of(value)
        if name == "in_place":  # Around a part, which a chain may take as it is.
            return self._chain(value.operands[0])
        if name == "if":
            return with_operands(value, self._branches(*value.operands)), False
        places = self._places(value)
        parts = list(map(self._chain, value.operands))
        sizes = [self.memory.size(item) for item in value.operands]
        # A part would rather be added to another tensor than be one.
        is_term = [
            name == "aten.add" and name_of(at) == "in_place" for at in value.operands
        ]
        for at in sorted(
            places if name not in PARTS else (), key=lambda at: -sizes[at]
        ):
            others = (to for to in places if sizes[to] >= sizes[at] and not is_term[to])
            is_open = parts[at][1] or any(parts[to][1] for to in others)
            if not is_open and self._is_spare(value, at):
                parts[at] = primitive("spare", types.TENSOR, parts[at][0]), True
        operands = tuple(
            part if at in places else _closed(part, is_open)
            for at, (part, is_open) in enumerate(parts)
        )
        if name not in PARTS and not any(parts[at][1] for at in places):
            return with_operands(value, operands), False
        if name == "aten.rsub":
            return primitive("-", value.type, *operands[::-1]), True
        if self.is_python and is_chained(value) and self.memory.is_derivative(value):
            operands = _quicker(value, *parts[:2]) or operands
        changed = rebuilt(value, operands)
        if isinstance(changed, Call) and not is_chained(value):
            return primitive("into", value.type, changed), True
        if isinstance(changed, Call):
            changed.is_method = True
        return changed, True

    def _branches(self, test: Value, then: Value, otherwise: Value) -> list[Value]:
        """Only one of them runs."""
        mentions, operands = self.mentions, [test]
        for own, other in (then, otherwise), (otherwise, then):
            self.mentions = mentions - Counter(read_values(other))
            is_recorded = own is then and is_differentiating(test)
            operands.append(own if is_recorded else _closed(*self._chain(own)))
        self.mentions = mentions
        return operands

    def _places(self, value: Value) -> range:
        """Those of the operands that may be spare."""
        if not isinstance(value, Call):
            return range(name_of(value) in _OF_VIEWS)
        if is_chained(value):
            return range(2 if value.aten_name in OPERATORS else 1)
        name = value.schema.name
        is_plain = value.type.is_tensor and not (value.stamp or value.operand("dtype"))
        count = WITH_OUT.get(name, 0) if self.is_python and is_plain else 0
        return range(name == "where", count)

    def _is_spare(self, call: Value, place: int) -> bool:
        memory, operand = self.memory, call.operands[place]
        if not memory.is_own(operand):
            return False
        if not (shared := memory.shared(operand)):
            return True
        # Whatever else reads that memory must have run before `call`, and made a new tensor.
        outside = self.mentions - Counter(read_values(call))
        others = [item for at, item in enumerate(call.operands) if at != place]
        waiting = (read_values(item) for item in others if name_of(item) == "in_place")
        pending = [*self.live, *outside, *others, *chain(*waiting)]
        return all(shared.isdisjoint(memory.shared(item)) for item in pending)


def _closed(value: Value, is_open: bool) -> Value:
    return primitive("in_place", types.TENSOR, value) if is_open else value


def _quicker(call: Value, *parts: tuple[Value, bool]) -> tuple[Value, Value] | None:
    """In Python, the operands of an operator that is one pass, and that no tensor refuses."""
    name = name_of(call)
    if name not in ("aten.add", "aten.sub", "aten.mul"):
        return None
    (first, is_first_open), (second, is_second_open) = parts
    if name != "aten.sub" and not is_first_open:
        first, second, is_first_open, is_second_open = second, first, True, False
    if name != "aten.mul" and not is_second_open and name_of(second) == "aten.mul":
        second = primitive("product", second.type, *second.operands)
    return first, second
