"""Takes out of derived formulas what a person would not have written."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from derivgen.autodiff.context import Context, unnamed
from derivgen.autodiff.factoring import factored
from derivgen.autodiff.scalars import with_scalars_gathered
from derivgen.autodiff.terms import counted, dims_in
from derivgen.ir import types
from derivgen.ir.builders import metadata
from derivgen.ir.facts import is_literal, kind_of, unwrapped
from derivgen.ir.graph import in_order
from derivgen.ir.overloads import aten
from derivgen.ir.shapes import Reduced, Shape, Shapes, broadcast
from derivgen.ir.values import (
    FALSE,
    TRUE,
    Call,
    Value,
    name_of,
    primitive,
    with_operands,
)

_REAL_IDENTITIES = ("aten.conj", "aten.conj_physical", "aten.real", "conjugate")


def simplified(
    context: Context,
    roots: Sequence[Value],
    forward: Collection[Value],
    outputs: Iterable[Value] = (),
) -> list[Value]:
    """The values of `forward` stay as they are, so that they can be kept."""
    parts = {*forward, *context.residuals}
    roots = _rewritten(context, roots, parts, _simplest)
    roots = with_scalars_gathered(context, roots, parts)
    roots = factored(context, roots, parts, [*map(context.graph.add, outputs)])
    return _rewritten(context, roots, parts, _as_reduction)


def as_gradients(
    context: Context,
    inputs: Iterable[Value],
    roots: Sequence[Value],
    forward: Collection[Value],
) -> list[Value]:
    """Without what the engine does for a gradient, and what its input's need of one shows."""
    askers = Counter(value for root in roots for value in in_order([root]))
    known: dict[Value, Value] = {}
    gradients = []
    for input, root in zip(inputs, roots, strict=True):
        if name_of(root) == "aten.sum_to_size":
            is_own = context.shapes[root] == context.shapes[input]
            root = root.operands[0] if is_own else root
        gradients.append(root)
        if input.type == types.TENSOR and not context.domains[input]:
            dtype = metadata("dtype", input)
            test = context.graph.add(primitive("is_floating_dtype", types.BOOL, dtype))
            if askers[test] == 1 and test not in forward and test in in_order([root]):
                known[test] = TRUE
    return context.graph.substitute(gradients, known)


def _rewritten(
    context: Context,
    roots: Sequence[Value],
    forward: Collection[Value],
    rule: Callable[[Context, Value], Value | None],
) -> list[Value]:
    def change(old: Value, new: Value) -> Value | None:
        if old in forward or old.stamp:
            return old if old in forward else None
        return rule(context, new)

    return context.graph.rewritten(roots, change)


def _as_reduction(context: Context, value: Value) -> Value | None:
    """`sum` and `mean`, for a `sum_to_size` that is one."""
    name, operands, shapes = name_of(value), value.operands, context.shapes
    if name == "aten.sum_to_size":
        match [*shapes[value]]:
            case [Reduced(shape, dim, keepdim)] if shape == shapes[operands[0]]:
                is_plain = dims_in(dim) and is_literal(keepdim, True)
                return aten("sum", operands[0], dim, TRUE) if is_plain else None
    if name == "aten.div" and len(operands) == 2 and name_of(operands[0]) == "aten.sum":
        total, count = operands[0], counted(operands[1])
        if count and (dims := total.operand("dim")) and not total.operand("dtype"):
            is_own = shapes[count[0]] == shapes[total.operands[0]]
            if is_own and count[1] and count[1] == dims_in(dims):
                return aten("mean", *total.operands)
    return None


def _simpler(context: Context, value: Value) -> Value | None:
    name, operands = name_of(value), value.operands
    first = operands[0]
    if name in ("is_complex_dtype", "is_complex_number"):
        return None if context.domains[first] else FALSE
    if name in ("sizes", "numel") and first.operands:
        match [*context.shapes[first]]:
            case [Value() as source] if source is not first:
                return with_operands(value, [source])
    if name == "if" and has_dimensions(context.shapes, value, {}):
        return operands[2]
    if name in _REAL_IDENTITIES and not context.domains[first]:
        return first
    if name == "aten.mH" and not context.domains[first]:
        return aten("mT", first)
    if name in ("aten.neg", "aten.conj") and name_of(first) == name:
        return first.operands[0]
    if not isinstance(value, Call) or not value.type.is_tensor:
        return None
    if len(operands) == 2 and (simpler := _binary(context, value, *operands)):
        return simpler
    return _without_expand(context, value) if kind_of(value) == "elementwise" else None


def _binary(context: Context, value: Call, first: Value, second: Value) -> Value | None:
    name = value.aten_name
    if name in ("mul", "div", "pow") and is_literal(second, 1):
        return first
    if name in ("sum_to_size", "expand", "reshape"):
        is_same = context.shapes[first] == context.shapes[value]
        return first if is_same else None
    if name == "to" and name_of(unwrapped(second)) == "dtype":
        dtypes = context.dtypes[first]
        return first if dtypes == context.dtypes[second] == dtypes[:1] else None
    if name == "pow" and is_literal(second, 2):
        return aten("square", first)
    return None


def has_dimensions(shapes: Shapes, choice: Value, ranks: Mapping[Value, int]) -> bool:
    """Whether `choice` asks if a tensor has no dimensions, and it surely has some."""
    test, then, otherwise = choice.operands
    if name_of(test) != "==" or not is_literal(test.operands[1], 0):
        return False
    rank = unwrapped(test.operands[0])
    if name_of(rank) != "length" or name_of(rank.operands[0]) != "sizes":
        return False
    shape = shapes[rank.operands[0].operands[0]]
    count = counted(otherwise)
    dims = count[1] if count and shapes[count[0]] == shape else set()
    if name_of(otherwise) == "aten.unsqueeze" and otherwise.operands[0] == then:
        dims = dims_in(otherwise.operands[1])
    # Forward would have refused those.
    return bool(dims - {0, -1}) or least_rank(shapes, shape, ranks) > 0


def least_rank(shapes: Shapes, shape: Shape, ranks: Mapping[Value, int]) -> int:
    def of(part: Value | Reduced) -> int:
        if isinstance(part, Reduced):
            rank, dims = least_rank(shapes, part.shape, ranks), dims_in(part.dim)
            if is_literal(part.keepdim, True):
                return rank
            return rank - len(dims) if dims else 0
        name = name_of(part)
        if name == "aten.unsqueeze":
            return least_rank(shapes, shapes[part.operands[0]], ranks) + 1
        if name in ("aten.slice", "aten.narrow"):
            return max(least_rank(shapes, shapes[part.operands[0]], ranks), 1)
        return ranks.get(part, int(name in ("aten.cat", "aten.stack")))

    return max(map(of, shape), default=0)


def _without_expand(context: Context, call: Call) -> Value | None:
    """Element-wise work broadcasts by itself, and is less work before an `expand`."""
    shapes, dtypes = context.shapes, context.dtypes
    for place, operand in enumerate(call.operands):
        if name_of(operand) != "aten.expand" or name_of(call) == "aten.masked_fill":
            continue
        others = [item for at, item in enumerate(call.operands) if at != place]
        tensors = [item for item in others if item.type == call.type]
        rest = broadcast(shapes[at] for at in tensors)
        small, sizes, *_ = operand.operands
        operands = [*others[:place], small, *others[place:]]
        if tensors and shapes[operand] <= rest:
            changed = context.graph.add(with_operands(call, operands))
            shapes.known.setdefault(changed, shapes[call])
            return changed
        # With no dimensions, it would have no say in the dtype.
        is_as_wide = shapes[small] or all(
            {*dtypes[small]} <= {*dtypes[at]} for at in tensors
        )
        is_plain = call.aten_name in ("mul", "div", "neg") and name_of(sizes) == "sizes"
        if is_plain and is_as_wide and rest <= shapes[operand]:
            return aten("expand", _simplest(context, unnamed(call, operands)), sizes)
    return None


def _simplest(context: Context, value: Value) -> Value:
    value = context.graph.add(value)
    while value.operands and (simpler := _simpler(context, value)):
        value = context.graph.add(simpler)
    return value
