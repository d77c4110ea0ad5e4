"""The kernel IR's expressions: what one element is, as a function of the axes of loops.

Equal expressions are one object, so `==` is identity, and a constant is a Python value.
Integers are polynomials in a normal form, which is what lets views cancel out. A *uniform*
expression reads no memory and no axis: the host works it out before a launch.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary
from zlib import crc32


class Kind(Enum):
    BOOL = "bool"
    INTEGER = "integer"  # 64 bits.
    REAL = "real"  # float32, or float64 if the call has any. Tensors may hold less.
    OTHER = "other"  # Only on the host: an argument, a dtype, a shape.

    __hash__ = object.__hash__  # Enum's own is written in Python, and slow.


_MADE: WeakValueDictionary[tuple[object, ...], Expr] = WeakValueDictionary()
_NO_AXES: frozenset[Axis] = frozenset()
# Lowering starts again often, and asks for the same few sums and tests each time.
_remembered = lru_cache(maxsize=16384, typed=True)


def _identity(field: object) -> object:
    """Tells 1 from 1.0 and True, and 0.0 from -0.0."""
    return repr(field) if type(field) in (float, bool) else field


class _Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        key = cls, *map(_identity, fields)
        if (made := _MADE.get(key)) is None:
            made = _MADE[key] = super().__call__(*fields)
        return made


class Expr(metaclass=_Interned):
    def __init__(self, kind: Kind, title: str, operands: tuple[Term, ...] = ()) -> None:
        self.kind = kind
        self.operands = operands
        self.parts = [item for item in operands if isinstance(item, Expr)]
        self.axes, self.is_uniform = _NO_AXES, True
        for part in self.parts:
            if not part.is_uniform:
                self.axes, self.is_uniform = self.axes | part.axes, False
        self._spelling = title, operands

    @cached_property
    def order(self) -> tuple[str, int]:
        """It depends on nothing but the expression, so that printed code is always the same."""
        title, operands = self._spelling
        orders = [item.order if isinstance(item, Expr) else item for item in operands]
        return title, crc32(repr(orders).encode())

    def over(self, operands: Iterable[Term]) -> Term:
        """The same, of other operands."""
        return self

    def __bool__(self) -> bool:
        raise TypeError("only the call knows: ask `Facts`")

    def __add__(self, other: Size) -> Size:
        return _sum(self, other)

    def __mul__(self, other: Size) -> Size:
        return _product(self, other)

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__


Size: TypeAlias = Expr | int
# An `Expr`, a number or the name of a dtype. Which, and of what kind, shows only at run time.
Term: TypeAlias = Any
Condition: TypeAlias = Term
Terms: TypeAlias = dict[tuple[Expr, ...], int]
by_order = operator.attrgetter("order")


class Symbol(Expr):
    """A variable of the host: an argument, a size, or a tensor that it allocates."""

    def __init__(self, name: str, kind: Kind) -> None:
        super().__init__(kind, name)
        self.name = name


class Axis(Expr):
    """Runs from 0 to `extent`. `number` tells apart those of one extent in one nest."""

    def __init__(self, extent: Size, number: int) -> None:
        super().__init__(Kind.INTEGER, f"#{number}", (extent,))
        self.extent, self.number = extent, number
        self.operands, self.parts = (), []
        self.axes, self.is_uniform = frozenset([self]), False


class Counter(Expr):
    """The index of a loop that stands around all the axes, as one over steps in time does."""

    def __init__(self, extent: Size, name: str, number: int) -> None:
        super().__init__(Kind.INTEGER, f"#{name}{number}", (extent,))
        self.extent, self.name, self.number = extent, name, number
        self.operands, self.parts, self.is_uniform = (), [], False


class Polynomial(Expr):
    def __init__(self, terms: tuple[tuple[tuple[Expr, ...], int], ...]) -> None:
        self.terms = dict(terms)
        atoms = dict.fromkeys(atom for monomial in self.terms for atom in monomial)
        shape = [(len(monomial), factor) for monomial, factor in terms]
        super().__init__(Kind.INTEGER, f"~{shape}", tuple(atoms))

    def over(self, operands: Iterable[Any]) -> Size:
        new = dict(zip(self.parts, operands, strict=True))
        if [*new.values()] == self.parts:
            return self
        return sum(
            math.prod((new[atom] for atom in monomial), start=factor)
            for monomial, factor in self.terms.items()
        )


class Op(Expr):
    """Make one with `op`."""

    def __init__(self, name: str, kind: Kind, *operands: Term) -> None:
        super().__init__(kind, name, operands)
        self.name = name
        self.is_uniform &= name not in _ONLY_IN_KERNELS

    def over(self, operands: Iterable[Term]) -> Term:
        return op(self.name, *operands)


@dataclass(eq=False)
class Buffer:
    """A tensor's memory. Its strides are in elements."""

    handle: Symbol
    kind: Kind
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    # If it is combined into only in some calls, as a broadcast argument's gradient is: in which.
    is_summed: Condition = True

    def offset(self, index: Iterable[Size]) -> Size:
        return sum(at * by for at, by in zip(index, self.strides, strict=True))


class Load(Expr):
    """Zero where `mask` does not hold, and then nothing is read."""

    def __init__(self, buffer: Buffer, offset: Size, mask: Condition) -> None:
        super().__init__(buffer.kind, f"[{buffer.handle.name}", (offset, mask))
        self.buffer, self.offset, self.mask = buffer, offset, mask
        self.is_uniform = False

    def over(self, operands: Iterable[Any]) -> Term:
        return Load(self.buffer, *operands)


class Reduce(Expr):
    """`combiner` is `sum` or `max`. The axes in `bound` are its own."""

    def __init__(self, combiner: str, bound: tuple[Axis, ...], body: Term) -> None:
        super().__init__(Kind.REAL, combiner, (body, *bound))
        self.combiner, self.bound, self.body = combiner, bound, body
        self.operands, self.parts = (body,), [body] if isinstance(body, Expr) else []
        self.axes, self.is_uniform = self.axes.difference(bound), False

    def over(self, operands: Iterable[Term]) -> Term:
        return type(self)(self.combiner, self.bound, *operands)


class Scan(Reduce):
    """A row of running totals along its one axis, of which `item(scan, index)` reads one.

    `combiner` is `sum`, `prod` or `logsumexp`, after `reversed_` if it starts from the row's end.
    With `copy`, the row has the terms themselves.
    """


class Store(NamedTuple):
    """Writes `value` at each point of `nest`, or combines it with what is there."""

    buffer: Buffer
    offset: Size
    value: Term
    nest: tuple[Axis, ...]  # Outermost first, once it is scheduled.
    combiner: str | None = None
    wanted: Condition = True  # Else the buffer has no memory.


# The product of the leading dimensions, which `...` stands for, and how many there are.
LEADING = Symbol("num_rows", Kind.INTEGER)
LEADING_RANK = Symbol("leading_rank", Kind.INTEGER)
LEADING_SHAPE = Symbol("leading", Kind.OTHER)
CALL = Symbol("call", Kind.OTHER)

COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})
# Of reals, and far slower than a load. `power` is `pow` by a number.
_COSTLY = """div sqrt exp exp2 expm1 log log2 log10 log1p sigmoid tanh sinh cosh erf erfc
    sin cos tan asin acos atan atan2 hypot fmod pow power"""
# `rounded(x, dtype)` is the nearest value that the dtype has.
_CHEAP = "add sub mul neg abs sign floor ceil round trunc maximum minimum rounded item"
_ON_HOST_TOO = "add sub mul div neg abs sqrt exp log power"
COSTLY = frozenset(_COSTLY.split())
TRANSCENDENTAL = COSTLY - {"div", "sqrt"}  # Each of these is many instructions.
_ON_REALS = COSTLY.union(_CHEAP.split())
# `checked(index, size)` is `index`, and the kernel fails if that is out of range.
_ONLY_IN_KERNELS = _ON_REALS.difference(_ON_HOST_TOO.split()) | {"checked", "whole"}
# `real` converts an integer or a truth value, and `whole` a real that holds an integer.
KINDS = {
    **dict.fromkeys((*_ON_REALS, "real"), Kind.REAL),
    **dict.fromkeys(("floor_divide", "checked", "whole"), Kind.INTEGER),
    **dict.fromkeys((*COMPARISONS, "is_zero", "is_nonnegative"), Kind.BOOL),
    **dict.fromkeys(("and", "or", "xor", "not"), Kind.BOOL),
}
# The host's functions, which each back end's run time has under these names.
_ON_HOST = {
    Kind.REAL: "number scalar finfo",
    Kind.INTEGER: "integer rank size stride leading_step numel largest",
    Kind.BOOL: """flag is_present is_real_number is_floating is_same is_autocast can_hold
        has_size has_shape expands_to is_ordered is_valid has_inner_channels share is_widening""",
    Kind.OTHER: """list shape empty_shape shape_of leading_of broadcast dtype promote floated
        rounding widest default_dtype order_of dense_order reordered if_ordered memory_format
        expanded_order unknown_order layout contiguous allocate widened""",
}
HOST_KINDS = {name: kind for kind, names in _ON_HOST.items() for name in names.split()}
FOLDS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in COMPARISONS},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "xor")},
    "abs": abs,
    "real": float,
    "not": operator.not_,
    "is_zero": lambda number: number == 0,
    "is_nonnegative": lambda number: number >= 0,
    "is_same": operator.eq,
    "is_floating": lambda dtype: "float" in (dtype or ""),
    "largest": lambda *numbers: max(numbers),
}
_CONSTANT_KINDS = {bool: Kind.BOOL, int: Kind.INTEGER, float: Kind.REAL}


def kind_of(term: Term) -> Kind:
    if isinstance(term, Expr):
        return term.kind
    return _CONSTANT_KINDS.get(type(term), Kind.OTHER)


def axes_of(*terms: Term) -> frozenset[Axis]:
    return frozenset().union(*[item.axes for item in terms if isinstance(item, Expr)])


def is_uniform(term: Term) -> bool:
    return not isinstance(term, Expr) or term.is_uniform


def operands_of(term: Term, name: str) -> tuple[Any, ...]:
    """Empty unless `term` is that `Op`."""
    return term.operands if isinstance(term, Op) and term.name == name else ()


def op(name: str, *operands: Term) -> Term:
    # A cache would take -0.0 for 0.0.
    may_be_negative_zero = 0.0 in operands and float in map(type, operands)
    return (_op if may_be_negative_zero else _recent_op)(name, *operands)


def _op(name: str, *operands: Term) -> Term:
    if name in ("and", "or"):
        return _junction(name, operands)
    if name in FOLDS and not any([isinstance(item, Expr) for item in operands]):
        return FOLDS[name](*operands)
    if (simpler := _simplified(name, *operands)) is not None:
        return simpler
    if name == "where":
        return Op(name, kind_of(operands[1]), *operands)
    return Op(name, KINDS.get(name) or HOST_KINDS[name], *operands)


_recent_op = _remembered(_op)


def _simplified(name: str, *operands: Any) -> Term:
    match name, operands:
        case "where", [bool(condition), then, otherwise]:
            return then if condition else otherwise
        case "where", [_, then, otherwise] if _identity(then) == _identity(otherwise):
            return then
        case "where", [test, then, otherwise] if kind_of(then) is Kind.BOOL:
            return op(
                "or", op("and", test, then), op("and", op("not", test), otherwise)
            )
        case "where", [test, Load() as then, otherwise]:
            is_zero = _identity(otherwise) == _identity(0.0)
            return then if is_zero and _implies(then.mask, test) else None
        case ("mul" | "div", [Expr() as other, 1.0]) | ("mul", [1.0, Expr() as other]):
            return other
        # `soft - soft.detach()` gives a step its slope. A bounded function adds only NaN.
        case "sub", [Op(name="atan" | "tanh" | "erf") as first, second] if (
            first is second
        ):
            inner = first.operands[0]
            return op("where", op("eq", inner, inner), 0.0, inner)
        case "sub", [Op(name="div", operands=[inner, float(by)]) as first, second] if (
            first is second and abs(by) >= 1
        ):
            return op("sub", inner, inner)
        case "is_same", [first, second] if first is second:
            return True
        case "largest", [Expr() as only]:
            return only
        case "rounded", [float(number), _] if is_exact(number):
            return number
        case "rounded", [Op(name="where", operands=[mask, chosen, 0.0]), dtype]:
            return op("where", mask, op("rounded", chosen, dtype), 0.0)
        case ("not", [Op(name="not") as inner]) | ("neg", [Op(name="neg") as inner]):
            return inner.operands[0]
        case "real", [Op(name="where", operands=[test, int(then), int(otherwise)])]:
            return op("where", test, float(then), float(otherwise))
        case "real", [Op(name="whole") as inner]:
            return inner.operands[0]
    return None


def _implies(first: Condition, second: Condition) -> bool:
    def plain(test: Term) -> Term:
        match operands_of(test, "not"):
            case [Op(name="is_nonnegative", operands=[size])]:
                return op("is_nonnegative", -size - 1)
        return test

    def margins(condition: Condition) -> set[Term]:
        return set(map(plain, operands_of(condition, "and") or [condition]))

    return margins(second) <= margins(first)


def is_exact(number: float) -> bool:
    """Whether every floating dtype has it."""
    return math.isinf(number) or number * 2 in range(-256, 257)


def _junction(name: str, operands: Iterable[Term]) -> Condition:
    neutral = name == "and"
    parts: dict[Any, None] = {}
    for item in operands:
        if item is (not neutral):
            return not neutral
        if item is not neutral:
            parts |= dict.fromkeys(operands_of(item, name) or [item])
    if any(inner in parts for part in parts for inner in operands_of(part, "not")):
        return not neutral
    return Op(name, Kind.BOOL, *parts) if len(parts) > 1 else next(iter(parts), neutral)


def terms_of(size: Size) -> Mapping[tuple[Expr, ...], int]:
    if isinstance(size, Polynomial):
        return size.terms
    return {(size,): 1} if isinstance(size, Expr) else {(): size} if size else {}


@_remembered
def _sum(first: Size, second: Size) -> Size:
    terms = dict(terms_of(first))
    for monomial, factor in terms_of(second).items():
        terms[monomial] = terms.get(monomial, 0) + factor
    return from_terms(terms)


@_remembered
def _product(first: Size, second: Size) -> Size:
    terms: Terms = {}
    for left, factor in terms_of(first).items():
        for right, times in terms_of(second).items():
            monomial = tuple(sorted(left + right, key=by_order))
            terms[monomial] = terms.get(monomial, 0) + factor * times
    return from_terms(terms)


def from_terms(terms: Terms) -> Size:
    kept = [item for item in terms.items() if item[1]]
    match kept:
        case []:
            return 0
        case [((), number)]:
            return number
        case [((atom,), 1)]:
            return atom
    kept.sort(key=lambda term: (not term[0], [atom.order for atom in term[0]]))
    return Polynomial(tuple(kept))


@_remembered
def coefficient(size: Size, atom: Expr) -> tuple[Size, Size] | None:
    """`(a, b)` for `size == a * atom + b`, if neither depends on the atom."""
    factors: Terms = {}
    rest: Terms = {}
    for monomial, factor in terms_of(size).items():
        others = tuple(item for item in monomial if item is not atom)
        if len(others) < len(monomial) - 1 or any(atom in item.axes for item in others):
            return None
        (rest if others == monomial else factors)[others] = factor
    return from_terms(factors), from_terms(rest)


def divided(size: Size, divisor: Size) -> tuple[Size, Size]:
    """The terms that `divisor` divides, divided by it, and the rest."""
    quotient: Size = 0
    if not (divisors := terms_of(divisor)):
        return quotient, size
    leader = max(divisors, key=len)
    while True:
        for monomial, factor in sorted(
            terms_of(size).items(), key=lambda at: -len(at[0])
        ):
            rest = list(monomial)
            if factor % divisors[leader] == 0 and all(
                rest.count(atom) >= leader.count(atom) for atom in leader
            ):
                for atom in leader:
                    rest.remove(atom)
                part = from_terms({tuple(rest): factor // divisors[leader]})
                if len(divisors) == 1 or _has_terms(size, part * divisor):
                    quotient, size = quotient + part, size - part * divisor
                    break
        else:
            return quotient, size


def _has_terms(size: Size, part: Size) -> bool:
    return terms_of(part).keys() <= terms_of(size).keys() and len(
        terms_of(size - part)
    ) < len(terms_of(size))


def in_order(
    roots: Iterable[Term], is_leaf: Callable[[Expr], bool] | None = None
) -> list[Expr]:
    """Each expression once, after its parts."""
    seen: dict[Expr, None] = {}
    _visit([root for root in roots if isinstance(root, Expr)], is_leaf, seen)
    return list(seen)


def _visit(
    items: list[Expr], is_leaf: Callable[[Expr], bool] | None, seen: dict[Expr, None]
) -> None:
    for item in items:
        if item not in seen:
            if item.parts and not (is_leaf and is_leaf(item)):
                _visit(item.parts, is_leaf, seen)
            seen[item] = None


def rewritten(
    term: Term,
    rule: Callable[[Expr, list[Term]], Term],
    is_kept: Callable[[Expr], bool] = is_uniform,
) -> Term:
    return rewrites([term], rule, is_kept).get(term, term)


def rewrites(
    roots: Iterable[Term],
    rule: Callable[[Expr, list[Term]], Term],
    is_kept: Callable[[Expr], bool] = is_uniform,
) -> dict[Term, Term]:
    """From the bottom up. `rule` is given each expression with its new operands."""
    new: dict[Term, Term] = {}
    for item in in_order(roots, is_kept):
        if not is_kept(item):
            new[item] = rule(item, [new.get(at, at) for at in item.operands])
    return new


def substitute(term: Term, replacements: Mapping[Any, Term]) -> Any:
    """It does not look inside what it replaces, nor for an axis where that is bound."""
    if not isinstance(term, Expr) or not replacements:
        return term
    new: dict[Any, Term] = {}
    for item in in_order([term], replacements.__contains__):
        if item in replacements:
            new[item] = replacements[item]
        elif isinstance(item, Reduce) and replacements.keys() & item.bound:
            free = {at: to for at, to in replacements.items() if at not in item.bound}
            new[item] = item.over([substitute(item.body, free)])
        elif all([new[part] is part for part in item.parts]):
            new[item] = item
        else:
            new[item] = item.over([new.get(at, at) for at in item.operands])
    return new[term]
