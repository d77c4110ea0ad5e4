"""Takes common factors out of the sums in derived formulas.

A product is regrouped only where that cannot make a part of it larger: `grad * x * x` may
be finite in float16 where `x * x` is not.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from itertools import islice, permutations
from typing import NamedTuple

from derivgen.autodiff.context import Context
from derivgen.autodiff.terms import Formulas, counted, dims_in, is_bounded
from derivgen.ir.facts import is_boolean, is_literal
from derivgen.ir.overloads import aten
from derivgen.ir.shapes import Reduced
from derivgen.ir.values import TRUE, Value, name_of

_MAX_TERMS = 12
_REDUCTIONS = ("aten.sum_to_size", "aten.sum", "aten.mean")
# A tensor or a number, and whether it multiplies or divides.
_Factor = tuple[Value, str]


class _Term(NamedTuple):
    value: Value
    is_added: bool


def factored(
    context: Context,
    roots: Sequence[Value],
    forward: Collection[Value],
    outputs: Collection[Value],
) -> list[Value]:
    factoring = _Factoring(Formulas(context, roots, forward), outputs)
    return context.graph.rewritten(roots, factoring.change)


class _Factoring:
    def __init__(self, formulas: Formulas, outputs: Collection[Value]) -> None:
        self.formulas = formulas
        self.outputs = outputs
        self.context = formulas.context
        self.shapes, self.add = self.context.shapes, self.context.graph.add
        self.shared: set[Value] = set()

    def change(self, old: Value, new: Value) -> Value:
        formulas = self.formulas
        if old in formulas.forward or old not in formulas.users:
            return old
        if not old.stamp and _is_binary(new, "add", "sub"):
            new = self._sum(new) if formulas.is_derivative(new) else new
        if len(formulas.users[old]) > 1 or old.stamp:
            self.shared.add(new)
        return new

    def _is_own(self, value: Value) -> bool:
        """Whether nothing else reads `value`, so that it can be taken apart."""
        return value not in self.shared and value not in self.formulas.forward

    def _is_open(self, value: Value, *names: str) -> bool:
        return self._is_own(value) and _is_binary(value, *names)

    def _terms(self, value: Value, is_added: bool = True) -> Iterator[_Term]:
        """Last first, so that a long sum is seen to be long without reaching its start."""
        first, second = value.operands
        flips = name_of(value) == "aten.sub"
        for operand, sign in (second, is_added != flips), (first, is_added):
            if self._is_open(operand, "add", "sub"):
                yield from self._terms(operand, sign)
            else:
                yield _Term(operand, sign)

    def _sum(self, value: Value) -> Value:
        terms = list(islice(self._terms(value), _MAX_TERMS + 1))[::-1]
        if len(terms) > _MAX_TERMS or not all(at.value.type.is_tensor for at in terms):
            return value
        for (at, first), (other, second) in permutations(enumerate(terms), 2):
            if first.is_added < second.is_added:
                continue
            name = "add" if first.is_added == second.is_added else "sub"
            for merge in self._normalized, self._chosen, self._common:
                if merged := merge(name, first.value, second.value):
                    terms[min(at, other)] = _Term(self.add(merged), first.is_added)
                    del terms[max(at, other)]
                    return self._joined(terms)
        return value

    def _joined(self, terms: list[_Term]) -> Value:
        def join(total: Value, term: _Term) -> Value:
            return self.add(aten("add" if term.is_added else "sub", total, term.value))

        start = next(at for at, term in enumerate(terms) if term.is_added)
        total = terms.pop(start).value
        return self._sum(reduce(join, terms, total)) if terms else total

    def _chosen(self, name: str, first: Value, second: Value) -> Value | None:
        """`where(mask, a, 0) + where(mask, 0, b)`"""
        if name != "add" or not self.shared.isdisjoint((first, second)):
            return None
        if {name_of(first), name_of(second)} != {"aten.where"}:
            return None
        (mask, then, last), (other, start, otherwise) = first.operands, second.operands
        is_whole = mask == other and is_literal(last, 0) and is_literal(start, 0)
        return aten("where", mask, then, otherwise) if is_whole else None

    def _splits(self, value: Value) -> Iterator[tuple[_Factor, Value]]:
        """Each factor that can be taken out, with what is left."""
        if not self._is_open(value, "mul", "div"):
            return
        first, second = value.operands
        name = "mul" if name_of(value) == "aten.mul" else "div"
        yield (second, name), first
        if name == "mul" and second.type.is_tensor:
            yield (first, name), second
            if self._is_open(first, "mul") and first.operands[1].type.is_tensor:
                start, middle = first.operands
                is_real = not self.context.domains[value]
                is_tame = is_real and (is_bounded(middle) or is_bounded(second))
                if is_tame and self._is_as_wide([middle, second], start):
                    yield (start, name), aten("mul", middle, second)

    def _is_as_wide(self, values: Sequence[Value], factor: Value) -> bool:
        """Whether work on `values` alone has the dtype that it would have with `factor`."""
        dtypes = self.context.dtypes
        own = {part for value in values for part in dtypes[value]}
        is_floating = all(map(self.context.activity.__getitem__, values))
        is_floating = is_floating and not any(map(is_boolean, values))
        return is_floating and (not factor.type.is_tensor or {*dtypes[factor]} <= own)

    def _common(self, name: str, first: Value, second: Value) -> Value | None:
        others = dict(self._splits(second))
        for factor, rest in self._splits(first):
            # A small constant has to come before the sum, which may overflow.
            if factor in others and factor[0].type.is_tensor:
                parts = self.add(rest), self.add(others[factor])
                if self._is_as_wide(parts, factor[0]):
                    inner = self._sum(self.add(aten(name, *parts)))
                    if factor[1] == "mul" and self.formulas.is_derivative(factor[0]):
                        return aten("mul", factor[0], inner)
                    return aten(factor[1], inner, factor[0])
        return None

    def _factors(self, value: Value, name: str = "mul") -> Iterator[_Factor]:
        if not self._is_open(value, "mul", "div"):
            yield value, name
            return
        first, second = value.operands
        yield from self._factors(first, name)
        is_same = (name == "mul") == (name_of(value) == "aten.mul")
        yield from self._factors(second, "mul" if is_same else "div")

    def _normalized(self, name: str, direct: Value, through: Value) -> Value | None:
        """The two paths back through `y = x * scale`, where `x` gives each row's scale.

        Of `grad * scale - (grad * x).sum(dim) * scale ** 3 * x`, it makes
        `(grad - y * (grad * y).sum(dim)) * scale`, in which nothing grows with `x`.
        """
        sizes = None
        if self._is_open(direct, "sum_to_size"):
            direct, sizes = direct.operands
        if not self._is_open(direct, "mul", "div"):
            return None
        grad, scale = direct.operands
        how = "mul" if name_of(direct) == "aten.mul" else "div"
        match [*self.shapes[scale]]:
            case [Reduced(shape, dim, keepdim)] if is_literal(keepdim, True):
                dims = dims_in(dim)
            case _:
                return None
        outer = Counter(self._factors(through))
        sums = [
            at for at, _ in outer if name_of(at) in _REDUCTIONS and self._is_own(at)
        ]
        rows = [at for at, _ in outer if self.shapes[at] == shape]
        if not dims or len(sums) != 1 or len(rows) != 1:
            return None
        (total,), (input,) = sums, rows
        normalized = self._scaled(input, scale, how)
        inner = Counter(self._factors(total.operands[0]))
        if inner.pop((normalized, "mul"), 0) == 1:
            inner.update([(input, "mul"), (scale, how)])
        is_own = inner - Counter({(scale, how): 3}) == Counter(
            [(grad, "mul"), (input, "mul")]
        )
        rest = outer + Counter({(scale, how): inner[scale, how]})
        rest.subtract([(total, "mul"), (input, "mul"), *[(scale, how)] * 3])
        others = [factor for factor, count in rest.items() if count]
        is_mean = len(others) == 1 and rest[others[0]] == 1 and others[0][1] == "div"
        count = counted(others[0][0]) if is_mean else None
        is_mean = bool(count and (self.shapes[count[0]], count[1]) == (shape, dims))
        if name_of(total) == "aten.mean":
            is_own, is_mean = is_own and not others, True
        if not is_own or (others and not is_mean) or total.operands[3:]:
            return None
        if self.shapes[total] != self.shapes[scale] or self.context.domains[through]:
            return None
        if not (shape <= self.shapes[grad] if sizes else self.shapes[grad] <= shape):
            return None
        # A mean that is broadcast and summed again is the sum that it stands for.
        if sizes and not (is_mean and max(dims) < 0):
            summed = self.add(aten("sum_to_size", grad, sizes))
            grad, sizes = self.formulas.named(summed, grad), None
        if normalized in self.outputs:  # Backward would keep that, in place of `input`.
            normalized = self.add(_apart(normalized))
        normalized.hint = normalized.hint or "normalized"
        if name_of(total) == "aten.sum_to_size":  # And so this is no tangent.
            grad.hint = f"grad_{normalized.label or normalized.hint}"
        along = aten("mul", grad, normalized)
        along = aten("mean" if is_mean else "sum", along, dim, TRUE)
        whole = aten(how, aten(name, grad, aten("mul", normalized, along)), scale)
        return aten("sum_to_size", whole, sizes) if sizes else whole

    def _scaled(self, input: Value, scale: Value, how: str) -> Value:
        """As forward says it, if it does."""
        swapped = self.add(aten("mul", scale, input))
        is_swapped = how == "mul" and swapped in self.formulas.forward
        return swapped if is_swapped else self.add(aten(how, input, scale))


def _apart(scaled: Value) -> Value:
    """The same number for number, and yet not forward's own value."""
    if name_of(scaled) == "aten.mul":
        return aten("mul", *scaled.operands[::-1])
    return aten("true_divide", *scaled.operands)


def _is_binary(value: Value, *names: str) -> bool:
    return value.aten_name in names and len(value.operands) == 2
