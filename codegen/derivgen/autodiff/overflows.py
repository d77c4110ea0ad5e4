"""Keeps an overflow that forward survives from being NaN in a derivative.

In `1 / (1 + exp(x))`, the slope of `exp` is infinite just where that of the quotient is zero.
So where every use of a value is flat at infinity, a slope that overflowed counts as zero. A
cotangent that is not finite still gives NaN, and a pole, as of `1 / x`, is left alone.
"""

from derivgen.autodiff.modelling import Model
from derivgen.autodiff.terms import is_bounded, number_in
from derivgen.ir.facts import kind_of, record_of, unwrapped
from derivgen.ir.graph import Analysis, in_order
from derivgen.ir.overloads import aten
from derivgen.ir.values import Call, Value, literal, name_of, with_operands

_BOTH = frozenset([1, -1])  # The signs of infinities.
_NEITHER = frozenset[int]()
# How the result goes with each operand.
_DIRECTIONS = {"add": (1, 1), "sub": (1, -1), "rsub": (-1, 1), "neg": (-1,)}


def _number(value: Value) -> float:
    """Zero, unless `value` is a real constant."""
    return number_in(value) or 0


def _flat_at(call: Value, place: int) -> frozenset[int]:
    record = record_of(call)
    if not record or not isinstance(call, Call):
        return _NEITHER
    if call.aten_name == "pow" and _number(call.operands[1]) < 0:
        return _BOTH
    name = call.schema.arguments[call.positions[place]].name
    sides = {1: (record.flat_above, "max"), -1: (record.flat_below, "min")}
    return frozenset(
        sign
        for sign, (names, bound) in sides.items()
        if name in names
        if bound not in call.schema.by_name
        or ((given := call.operand(bound)) and not unwrapped(given).type.is_optional)
    )


def _direction(call: Value, place: int) -> float:
    """Its sign says how `call` goes with an operand. Zero if that is not known."""
    name, operands = call.aten_name or "", call.operands
    if name in ("mul", "div"):
        return _number(operands[1])
    directions = _DIRECTIONS.get(name, ())
    return directions[place] if len(directions) == len(operands) else 0


class _MayOverflow(Analysis[bool]):
    """Whether a value grows faster than the inputs, by element-wise work with no pole."""

    def compute(self, value: Value) -> bool:
        name, operands, record = name_of(value), value.operands, record_of(value)
        if is_bounded(value):
            return False
        if record and record.grows:
            return True
        if name == "aten.pow" and _number(operands[1]) >= 2:
            return True
        if name == "aten.mul" and operands[1] in (operands[0], *operands[0].operands):
            return operands[1].type.is_tensor
        places = [at for at, item in enumerate(operands) if item.type.is_tensor]
        return (
            (kind_of(value) == "elementwise" or name == "if")
            and not (record and record.constant)
            and any([self[operands[at]] for at in places])
            and all(_flat_at(value, at) != _BOTH for at in places)
        )


class Overflows:
    def __init__(self, model: Model) -> None:
        self.context = model.context
        self._may_overflow = _MayOverflow()
        # The infinities of each part at which every root is flat.
        self._survived = survived = dict.fromkeys(model.roots, _NEITHER)
        for part in reversed(in_order(model.roots, model.active_operands)):
            for place, operand in enumerate(part.operands):
                signs = survived.get(part, _NEITHER)
                if signs and signs != _BOTH:
                    step = _direction(part, place)
                    signs = frozenset(
                        sign if step > 0 else -sign for sign in signs if step
                    )
                signs |= _flat_at(part, place)
                if operand.type.has_tensors:
                    survived[operand] = survived.get(operand, _BOTH) & signs

    def tamed(self, call: Value, gradient: Value, cotangent: Value) -> Value:
        """`gradient` is what the rule of `call` makes of `cotangent`."""
        record, signs = record_of(call), self._survived[call]
        is_positive = record is not None and record.grows == "positive"
        if not (signs == _BOTH or (is_positive and 1 in signs)):
            return gradient
        name, operands = name_of(gradient), list(gradient.operands)
        if gradient is self.context.graph.add(cotangent):
            return gradient
        if name == "if":
            operands[1:] = (self.tamed(call, item, cotangent) for item in operands[1:])
        elif name == "aten.mul":
            first = self.tamed(call, operands[0], cotangent)
            operands = [first, self._finite(operands[1])]
        return self.context.graph.add(with_operands(gradient, operands))

    def tamed_tangent(self, call: Value, place: int, tangent: Value) -> Value:
        """An operand's tangent may overflow with it, though no one slope did."""
        operand = call.operands[place]
        is_lost = _flat_at(call, place) == _BOTH and self._may_overflow[operand]
        return self._zero_at_infinity(operand, tangent) if is_lost else tangent

    def _zero_at_infinity(self, tested: Value, value: Value) -> Value:
        # A fused loop holds a half in float32, where it may not have overflowed.
        is_infinite = aten("isinf", self.context.widened(tested))
        return self.context.graph.add(aten("where", is_infinite, literal(0), value))

    def _finite(self, slope: Value) -> Value:
        if self._may_overflow[slope]:
            return self._zero_at_infinity(slope, slope)
        if name_of(slope) in ("aten.conj", "aten.div"):
            first, *others = slope.operands
            return with_operands(slope, [self._finite(first), *others])
        return slope
