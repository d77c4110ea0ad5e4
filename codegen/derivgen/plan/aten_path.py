"""Makes the ATen calls of a derived op cost no more than autograd's would.

It runs after fusion, so kernels are made of the formulas as they were derived.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import permutations

from derivgen.autodiff.context import wide_dtype
from derivgen.ir import types
from derivgen.ir.builders import equals
from derivgen.ir.closing import inside
from derivgen.ir.complex_values import Domains
from derivgen.ir.conversions import convert
from derivgen.ir.facts import is_literal, kind_of, promoted_with
from derivgen.ir.graph import in_order
from derivgen.ir.overloads import aten
from derivgen.ir.values import (
    TRUE,
    Call,
    Literal,
    Role,
    Value,
    Variable,
    choice,
    literal,
    name_of,
    of,
    primitive,
)
from derivgen.plan.lifetimes import with_lifetimes
from derivgen.plan.model import Function, OperatorPlan, Program, Step
from derivgen.plan.overwriting import Memory, Size
from derivgen.plan.scheduling import schedule

# A tensor of booleans, and whether a value counts where it is true or where it is false.
_Masks = frozenset[tuple[Value, bool]]
_DIMS = types.optional(types.list_of(types.INT))
# What each of these gives when it adds to zeros.
_SCATTERS = {
    "aten.scatter_add": "gather_backward",
    "aten.index_add": "index_select_backward",
    "aten.index_put": "index_backward",
}


def with_aten_path(operator: OperatorPlan, target: str) -> OperatorPlan:
    if not operator.is_derived:
        return operator

    sizes, is_real = _sizes(operator), _is_real(operator)
    finished = partial(with_lifetimes, sizes=sizes, target=target)
    hidden = (
        of(Role.OUTPUT, output)
        for at, output in enumerate(operator.outputs)
        if at not in operator.shown and output.type.is_tensor
    )
    kept = tuple(item for item in hidden if sizes.get(item) != Size.ROWS)
    nodes = (
        replace(
            node,
            backward=finished(
                _backward(node.backward, is_real, kept), may_write=True, kept=kept
            ),
            # Whatever a tangent is made of may be recorded.
            forward_mode=finished(node.forward_mode, may_write=False),
        )
        for node in operator.nodes
    )
    kernel = operator.kernel and finished(operator.kernel, may_write=True)
    return replace(operator, kernel=kernel, nodes=tuple(nodes))


def _sizes(operator: OperatorPlan) -> dict[Variable, Size]:
    """Of the outputs, and so of what is kept, and of their gradients."""
    if not (operator.kernel and (result := operator.kernel.result)):
        return {}
    memory = Memory(operator.kernel.body, {})
    values = result.operands if name_of(result) == "tuple" else [result]
    return {
        of(role, output): memory.size(value)
        for output, value in zip(operator.outputs, values, strict=False)
        for role in (Role.OUTPUT, Role.GRADIENT)
    }


def _is_real(operator: OperatorPlan) -> bool:
    domains = Domains(not all(item.refuses_complex for item in operator.nodes))
    if not (program := operator.kernel and operator.kernel.program):
        return False
    values = in_order(program.outside_kernels().roots)
    return not any(domains[item] for item in values if item.type.is_tensor)


def _backward(function: Function, is_real: bool, kept: Sequence[Variable]) -> Function:
    if not (program := function.program):
        return function
    program = program.outside_kernels()
    shields, order = _shields(program), in_order(program.roots)
    gathered = {item.operands[0] for item in order if name_of(item) == "aten.gather"}

    def unshielded(old: Value, new: Value) -> Value | None:
        tensors = (item for item in new.operands[1:] if item.type.is_tensor)
        return next(tensors) if old in shields else None

    plain = program.graph.rewrite(program.roots if shields else (), unshielded)

    def change(old: Value, new: Value) -> Value | None:
        name, operands = name_of(old), old.operands
        if old in shields:
            return primitive("shield", new.type, *new.operands)
        is_choice = name == "if" and name_of(operands[0]) == "is_differentiating"
        if is_choice and plain.get(operands[1]) == operands[2]:
            return new.operands[1]  # Its shields ask the same question.
        if (
            name == name_of(new) == "aten.to"
            and name_of(first := new.operands[0]) == name
        ):
            return first if first.operands[1:] == new.operands[1:] else None
        if is_real and name_of(new) == "aten.where" and _drops_infinities(new):
            numbers = map(literal, (math.nan, 0.0, 0.0))
            return aten("nan_to_num", new.operands[2], *numbers)
        if name_of(new) == "aten._log_softmax_backward_data":
            return _of_picked_shares(new, is_at_hand=operands[1] in gathered)
        for whole, parts in permutations(new.operands) if _is_sum(new) else ():
            if _is_sum(parts) and all(map(_is_part, parts.operands)):
                # They then go into that tensor, and need no zeros.
                return reduce(partial(aten, "add"), parts.operands, whole)
        part = _as_part(new) if isinstance(new, Call) and not new.stamp else None
        return part and primitive("in_place", new.type, part)

    changed = _nearest_first(program.rewritten(inside(program.graph, change)), kept)
    return function if changed.roots == program.roots else schedule(changed)


def _is_sum(value: Value) -> bool:
    is_plain = name_of(value) == "aten.add" and not value.stamp
    return is_plain and [at.type for at in value.operands] == [types.TENSOR] * 2


def _is_part(value: Value) -> bool:
    return name_of(value) == "in_place"


def _nearest_first(program: Program, kept: Sequence[Variable]) -> Program:
    """A layer's weight gets its gradient before the layers below, so that its input can be freed.

    An element-wise gradient waits, since it may be far larger than its input.
    """
    if any(value.stamp for value in in_order(program.roots)):
        return program

    def distance(step: Step) -> float:
        value = step.value
        while name_of(value) in ("if", "aten.to"):
            value = value.operands[-1 if name_of(value) == "if" else 0]
        parts = in_order([step.value])
        if kind_of(value) == "elementwise" or {*parts}.isdisjoint(kept):
            return math.inf
        return sum(isinstance(item, Call) for item in parts)

    return replace(program, steps=tuple(sorted(program.steps, key=distance)))


def _drops_infinities(where: Value) -> bool:
    """Whether it is `where(x.isinf(), 0, x)`, which takes ATen three passes."""
    test, *branches = where.operands
    if name_of(test) != "aten.isinf" or not branches or not is_literal(branches[0], 0):
        return False
    tested = test.operands[0]
    return branches[1] in (tested, *tested.operands[: bool(promoted_with(tested))])


def _of_picked_shares(call: Value, is_at_hand: bool) -> Value | None:
    """For `x.log_softmax(dim).gather(dim, index)`, in one buffer and with no zeros."""
    whole, result, dim, dtype = call.operands
    while name_of(whole) in ("aten.to", "aten.type_as"):
        whole = whole.operands[0]
    part = whole.operands[0] if name_of(whole) == "in_place" else whole
    if name_of(part) != "gather_backward" or part.operands[2] != dim:
        return None
    values, sizes, _, index = part.operands
    # The difference of a share and 1 needs more digits than a half has.
    wide = wide_dtype(dtype)
    values, shares = aten("to", values, wide), aten("exp", aten("to", result, wide))
    is_plain = name_of(result) == "aten.log_softmax" and not result.operands[2:]
    if is_plain and not is_at_hand:
        shares = choice(equals(wide, dtype), aten("softmax", *result.operands), shares)
    dims = convert(primitive("list", types.list_of(types.INT), dim), _DIMS)
    zeros = aten(
        "new_zeros", values, primitive("reduced_shape", types.SIZES, sizes, dims, TRUE)
    )
    totals = aten("scatter_add", zeros, dim, aten("zeros_like", index), values)
    shares = aten("mul", shares, aten("neg", totals))
    return aten("to", aten("scatter_add", shares, dim, index, values), dtype)


def _as_part(call: Call) -> Value | None:
    """Zeros but for a few places, as a primitive that the run time can add to a total."""
    name, operands = name_of(call) or "", call.operands
    if name in ("aten.slice_backward", "aten.select_backward"):
        return primitive(call.schema.name, call.type, *operands)
    if name not in _SCATTERS or len(operands) != 4:
        return None
    zeros, *place, values = operands
    if name == "aten.index_put":
        accumulates, values = values, place.pop()
        if not is_literal(accumulates, True):
            return None
    if not isinstance(zeros, Call) or zeros.stamp:
        return None
    if zeros.aten_name not in ("zeros", "new_zeros"):
        return None
    # ATen refuses values of another dtype, so theirs is that of the zeros.
    sizes = zeros.operands[zeros.aten_name == "new_zeros"]
    return primitive(_SCATTERS[name], call.type, values, sizes, *place)


def _shields(program: Program) -> set[Value]:
    """Each `where` whose constant a later one throws away, after element-wise work."""
    counts: dict[Value, _Masks] = dict.fromkeys(program.roots, frozenset())
    shields = set()
    for value in reversed(in_order(program.roots)):
        masks, operands = counts[value], value.operands
        is_where = name_of(value) == "aten.where" and len(operands) == 3
        is_filled = name_of(value) == "aten.masked_fill"
        for place, operand in enumerate(operands):
            own: _Masks = frozenset()
            if kind_of(value) == "elementwise" or name_of(value) == "if":
                own = masks if value.type == operand.type == types.TENSOR else own
            if is_where and place and not value.stamp:
                mask, other = (operands[0], place == 1), operands[3 - place]
                is_constant = isinstance(other, Literal) and type(other.value) is int
                if mask in masks and is_constant and operand.type == types.TENSOR:
                    shields.add(value)
                own |= {mask}
            if is_filled and not place:
                own |= {(operands[1], False)}
            counts[operand] = counts.get(operand, own) & own
    return shields
