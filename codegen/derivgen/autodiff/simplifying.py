"""Takes out of derived formulas what a person would not have written."""

from collections.abc import Collection, Sequence

from derivgen.autodiff.context import Context
from derivgen.ir.facts import is_literal, kind_of, unwrapped
from derivgen.ir.overloads import aten
from derivgen.ir.shapes import broadcast
from derivgen.ir.values import FALSE, Call, Value, name_of, with_operands

_REAL_IDENTITIES = ("aten.conj", "aten.conj_physical", "aten.real", "conjugate")


def simplified(
    context: Context, roots: Sequence[Value], forward: Collection[Value]
) -> list[Value]:
    """The values of `forward` stay as they are, so that they can be kept."""

    def change(old: Value, new: Value) -> Value | None:
        if old in forward or old in context.residuals:
            return old
        if old.stamp:
            return None
        while new.operands and (simpler := _simpler(context, new)):
            new = context.graph.add(simpler)
        return new

    new = context.graph.rewrite(roots, change)
    return [new[root] for root in roots]


def _simpler(context: Context, value: Value) -> Value | None:
    name, operands = name_of(value), value.operands
    first = operands[0]
    if name in ("is_complex_dtype", "is_complex_number"):
        return None if context.domains[first] else FALSE
    if name == "sizes" and first.operands and len(shape := context.shapes[first]) == 1:
        (source,) = shape
        if isinstance(source, Value) and source is not first:
            return with_operands(value, [source])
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
    if name == "mul" and is_literal(second, -1):
        return aten("neg", first)
    if name in ("sum_to_size", "expand", "reshape"):
        is_same = context.shapes[first] == context.shapes[value]
        return first if is_same else None
    if name == "to" and name_of(unwrapped(second)) == "dtype":
        dtypes = context.dtypes[first]
        return first if dtypes == context.dtypes[second] == dtypes[:1] else None
    if name in ("add", "sub") and name_of(second) == "aten.neg":
        return aten("sub" if name == "add" else "add", first, second.operands[0])
    if name == "add" and name_of(first) == "aten.neg" and second.type.is_tensor:
        return aten("sub", second, first.operands[0])
    # Further out, a sum may take the sign up.
    if name in ("mul", "div") and name_of(first) == "aten.neg" and not first.label:
        return aten("neg", with_operands(value, (first.operands[0], second)))
    return None


def _without_expand(context: Context, call: Call) -> Value | None:
    """Element-wise work broadcasts by itself."""
    shapes = context.shapes
    for place, operand in enumerate(call.operands):
        if name_of(operand) != "aten.expand" or name_of(call) == "aten.masked_fill":
            continue
        others = [item for at, item in enumerate(call.operands) if at != place]
        rest = broadcast(shapes[item] for item in others if item.type == call.type)
        if any(item.type == call.type for item in others) and shapes[operand] <= rest:
            operands = list(call.operands)
            operands[place] = operand.operands[0]
            changed = context.graph.add(with_operands(call, operands))
            shapes.known.setdefault(changed, shapes[call])
            return changed
    return None
