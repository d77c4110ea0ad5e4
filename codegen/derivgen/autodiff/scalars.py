"""Gathers the signs and the constants of a product, and gives them to its smallest part.

A constant moves past a tensor only if no value on the way is then much larger or smaller
than before. It moves later if it is 2 or so, since `grad * 2` may overflow in float16 where
`grad * (x * 2)` does not.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from derivgen.autodiff.context import Context, unnamed
from derivgen.autodiff.terms import Formulas, counted, number_in
from derivgen.ir.overloads import aten
from derivgen.ir.values import Value, literal, with_operands

_MAX_MOVED = 4
# Folded constants stay between this and its inverse.
_MAX_FOLDED = 1e4
_SUMS = ("add", "sub")
# Linear calls that give no more elements than they take.
_NO_LARGER = ("sum_to_size", "sum", "mean", "reshape", "unsqueeze", "squeeze")


class _Scaled(NamedTuple):
    core: Value
    times: float = 1
    over: float = 1  # Positive. `x / 3` reads better than its product.

    @property
    def size(self) -> float:
        return abs(self.times) / self.over

    @property
    def sign(self) -> int:
        return -1 if self.times < 0 else 1

    def scaled(self, times: float, over: float = 1) -> "_Scaled":
        times, over = self.times * times, self.over * over
        return _Scaled(self.core, times if over > 0 else -times, abs(over))


def with_scalars_gathered(
    context: Context, roots: Sequence[Value], forward: Collection[Value]
) -> list[Value]:
    gatherer = _Gatherer(Formulas(context, roots, forward))
    return list(map(gatherer.whole, roots))


class _Gatherer:
    def __init__(self, formulas: Formulas) -> None:
        self.formulas = formulas
        self.shapes = formulas.context.shapes
        self.add = formulas.context.graph.add
        self.forms: dict[Value, _Scaled] = {}
        for value in formulas.order:
            self.forms[value] = form = self._form(value)
            users, takers = formulas.users[value], ["neg", *_SUMS, *_NO_LARGER]
            takers += ["mul", "div"] * (form.size == 1)
            # Or each user might need a pass for it.
            is_shared = users[1:] and not all(
                at and at.aten_name in takers for at in users
            )
            if is_shared or form.times == form.over:
                self.forms[value] = _Scaled(self.whole(value))

    def whole(self, value: Value) -> Value:
        if value not in self.forms:
            return value
        return self.formulas.named(self._applied(self.forms[value]), value)

    def _applied(self, form: _Scaled) -> Value:
        core, times, over = form
        if form.size == 1:
            return core if times > 0 else self._negated(core)
        if abs(times) == 1:
            return self.add(aten("div", core, literal(over * form.sign)))
        return self.add(
            aten("mul", core, literal(times if over == 1 else times / over))
        )

    def _negated(self, value: Value) -> Value:
        if value.aten_name == "mul" and value not in self.formulas.forward:
            first, second = value.operands
            if self._is_smaller(first, second):
                return self.add(aten("mul", self._negated(first), second))
        return self.add(aten("neg", value))

    def _is_smaller(self, first: Value, second: Value) -> bool:
        is_small = self.shapes.is_small
        return first.type == second.type and is_small(first) and not is_small(second)

    def _of(self, value: Value) -> _Scaled:
        return self.forms.get(value) or _Scaled(value)

    def _movable(self, form: _Scaled) -> _Scaled:
        """With no more than may follow a product of tensors."""
        least = 0.5 if self.shapes.is_small(form.core) else 1
        if least <= form.size <= _MAX_MOVED:
            return form
        return _Scaled(self._applied(form))

    def _form(self, value: Value) -> _Scaled:
        name, operands = value.aten_name, value.operands
        is_derivative = self.formulas.is_derivative
        # A slope of booleans or of integers must stay as it is written.
        if not value.stamp and self.formulas.context.activity[operands[0]]:
            first = self._of(operands[0])
            if name == "neg":
                return first.scaled(-1)
            if name in ("mul", "div") and len(operands) == 2:
                if (number := number_in(operands[1])) is not None:
                    scaled = self._times(first, number, name == "div")
                    return scaled or self._plain(value)
                if is_derivative(value):
                    return self._product(value, first, self._of(operands[1]))
            is_sum = name in _SUMS and len(operands) == 2
            if is_sum and all(map(is_derivative, operands)):
                second = self._of(operands[1])
                return self._sum(first, second.scaled(-1 if name == "sub" else 1))
            if (
                name in _NO_LARGER
                and is_derivative(value)
                and not value.operand("dtype")
            ):
                first = first if first.size >= 1 else _Scaled(self._applied(first))
                first = self._movable(first)
                rest = map(self.whole, operands[1:])
                return first._replace(core=self._rebuilt(value, first.core, *rest))
        return self._plain(value)

    def _plain(self, value: Value) -> _Scaled:
        operands = list(map(self.whole, value.operands))
        return _Scaled(self.add(with_operands(value, operands)))

    def _rebuilt(self, value: Value, *operands: Value) -> Value:
        return self.add(unnamed(value, operands))

    def _times(self, form: _Scaled, number: float, divides: bool) -> _Scaled | None:
        if not 1 / _MAX_FOLDED <= abs(number) <= _MAX_FOLDED:
            return None
        both = form.scaled(1, number) if divides else form.scaled(number)
        return both if 1 / _MAX_FOLDED <= both.size <= _MAX_FOLDED else None

    def _product(self, value: Value, first: _Scaled, second: _Scaled) -> _Scaled:
        first, times, over = self._movable(first), second.times, second.over
        if value.aten_name == "div":
            times, over = over * second.sign, abs(times)
        if self._movable(_Scaled(second.core, times, over)).core is not second.core:
            second, times, over = _Scaled(self._applied(second)), 1, 1
        both = first.scaled(times, over)
        is_mean = first.core.aten_name == "div" and counted(first.core.operands[1])
        if self._is_smaller(first.core, second.core):
            if both.size < 1 or (both.size == 2 and is_mean):
                small = self._applied(both.scaled(both.sign))
                return _Scaled(self._rebuilt(value, small, second.core), both.sign)
        elif both.size < 1 and self._is_smaller(second.core, first.core):
            operands = self._applied(first), self._applied(second)
            return _Scaled(self._rebuilt(value, *operands))
        return both._replace(core=self._rebuilt(value, first.core, second.core))

    def _sum(self, first: _Scaled, second: _Scaled) -> _Scaled:
        if first == second and first.size * 2 <= _MAX_FOLDED:
            return first.scaled(2)
        common = first.scaled(first.sign)
        if first.size != second.size or not 1 <= first.size <= _MAX_MOVED:
            first, second = (
                _Scaled(self._applied(item.scaled(item.sign)), item.sign)
                for item in (first, second)
            )
            common = _Scaled(first.core)
        if first.sign < second.sign:
            first, second = second, first
        name = "add" if first.sign == second.sign else "sub"
        total = self.add(aten(name, first.core, second.core))
        return common._replace(core=total).scaled(first.sign)
