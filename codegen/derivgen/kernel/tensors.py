"""A lowered tensor: a shape, a dtype, and its element at any index. And element-wise work."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

from derivgen.kernel import ir
from derivgen.kernel.facts import Restart, Unfusable, facts
from derivgen.kernel.ir import (
    COMPARISONS,
    COSTLY,
    Buffer,
    Condition,
    Expr,
    Kind,
    Op,
    Reduce,
    Size,
    Store,
    Term,
    in_order,
    is_exact,
    is_uniform,
    kind_of,
    op,
    operands_of,
)
from derivgen.kernel.shapes import (
    Shape,
    broadcast,
    full,
    has_dims,
    on_host,
    require_same,
)

Index: TypeAlias = tuple[Size, ...]
DTYPES = {Kind.BOOL: "bool", Kind.INTEGER: "int64"}
ZEROS: dict[Kind, Term] = {Kind.BOOL: False, Kind.INTEGER: 0, Kind.REAL: 0.0}
_FLOATING = ("float16", "bfloat16", "float32", "float64")
KNOWN_DTYPES = (*DTYPES.values(), "int32", *_FLOATING)
_KEEPING_DTYPE = "neg abs sign floor ceil round trunc"
_ON_TRUTHS = ("and", "or", "xor", "not")
LARGEST_COUNT = 2**24  # Up to here float32 has every integer.
_LARGEST_FLOAT16 = 65504
_RANKS = {Kind.BOOL: 0, Kind.INTEGER: 1, Kind.REAL: 2}


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Tensor]:
    return lambda *operands: FUNCTIONS[name](*operands[:: -1 if is_reflected else 1])


@dataclass(eq=False)
class Tensor:
    """One of kind `REAL` may hold integers or truth values, which are read as reals.

    The guard asks for a floating dtype wherever that would make a difference.
    """

    shape: Shape
    kind: Kind
    dtype: Term  # None for a number.
    element: Callable[[Index], Term]
    # How ATen would order its dimensions in memory. None if it is contiguous.
    layout: Expr | None = None
    # The keys of the operands that it is made of.
    origins: frozenset[object] = frozenset()
    is_rounded: bool = False  # Its elements are values that its dtype has.
    is_present: Condition = True
    # The dtypes that promote to its own, each with whether its tensor has dimensions.
    promoted_from: tuple[tuple[Term, Condition], ...] = ()
    # If it is this, summed down to a shape that may be broadcast.
    unsummed: Tensor | None = None
    # If it is a tensor's mean: that tensor, and what gives it less its mean in a composite.
    mean_of: tuple[Tensor, Callable[[], Tensor]] | None = None
    # If it is a sum by index: each gives the stores that add its part into a buffer.
    addends: tuple[Callable[[Buffer], list[Store]], ...] = ()
    is_empty: bool = False  # It has one more dimension before these, of size 0.
    counts: bool = False  # It holds positions, few enough for a real to have each.
    is_costly: bool = False  # ATen computes it faster than a kernel would.
    _known: dict[Index, Term] = field(default_factory=dict, init=False)

    def at(self, index: Index) -> Any:
        if index not in self._known:
            self._known[index] = self.element(index)
        return self._known[index]

    def broadcast_at(self, index: Index) -> Any:
        own = zip(index[len(index) - len(self.shape) :], self.shape, strict=True)
        return self.at(tuple(0 if size == 1 else at for at, size in own))

    def viewed(
        self, shape: Shape, element: Callable[[Index], Term], **changes: Any
    ) -> Tensor:
        """Some of the same values, elsewhere."""
        kept = {
            name: getattr(self, name) for name in ("origins", "is_rounded", "counts")
        }
        return Tensor(shape, self.kind, self.dtype, element, **kept | changes)

    def __bool__(self) -> bool:
        if self.dtype is not None:
            raise Unfusable("it depends on a tensor's values")
        return facts().decide(converted(self.at(()), Kind.BOOL))

    def __neg__(self) -> Tensor:
        return FUNCTIONS["neg"](self)

    __hash__ = object.__hash__
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]


@dataclass(eq=False)
class Items:
    """A list whose length is symbolic."""

    count: Size
    at: Callable[[Size], Any]


Operand: TypeAlias = Tensor | Term


def as_tensor(operand: Operand) -> Tensor:
    if isinstance(operand, Tensor):
        return operand
    if kind_of(operand) is Kind.OTHER:
        raise Unfusable("it has an operand that is no real number")
    return Tensor((), kind_of(operand), None, lambda _: operand, is_rounded=True)


def converted(term: Term, kind: Kind) -> Any:
    source = kind_of(term)
    if source is kind:
        return term
    if kind is Kind.BOOL:
        is_real = source is Kind.REAL
        return op("ne", term, 0.0) if is_real else op("not", op("is_zero", term))
    if kind is Kind.REAL:
        return op("real", term)
    if source is Kind.REAL:
        raise Unfusable("it casts a real to an integer")
    return op("where", term, 1, 0)


def of_kind(tensor: Operand, kind: Kind) -> Tensor:
    """For an index or a mask. If operands were taken for reals, it starts again."""
    tensor, kinds = as_tensor(tensor), facts().knowledge.kinds
    if tensor.kind is not kind:
        if keys := tensor.origins.difference(kinds):
            kinds |= dict.fromkeys(keys, kind)
            raise Restart
        raise Unfusable(f"it needs a tensor of {DTYPES[kind]}")
    return tensor


def require_floating(dtype: Term) -> None:
    if not operands_of(dtype, "floated") and dtype is not op("default_dtype"):
        facts().require(op("is_floating", dtype), "it computes with integers")


def _ranked_dtypes(tensors: Sequence[Tensor]) -> tuple[tuple[Term, Condition], ...]:
    pairs = (
        pair
        for item in tensors
        if item.kind is Kind.REAL and item.dtype is not None
        for pair in item.promoted_from or [(item.dtype, has_dims(item.shape))]
    )
    ranked: dict[Term, Condition] = {}
    for dtype, is_ranked in pairs:
        ranked[dtype] = op("or", ranked.get(dtype, False), is_ranked)
    return tuple(
        sorted(ranked.items(), key=lambda at: getattr(at[0], "order", (at[0],)))
    )


def promoted(tensors: Sequence[Tensor], is_real: bool = False) -> tuple[Kind, Term]:
    """As ATen promotes. With `is_real`, integers give a real result."""
    kind = max((item.kind for item in tensors), key=_RANKS.__getitem__)
    kind = Kind.REAL if is_real else kind
    if all(item.dtype is None for item in tensors):
        return kind, None
    if kind is not Kind.REAL:
        return kind, DTYPES[kind]
    pairs = _ranked_dtypes(tensors)
    numbers = [at.at(()) for at in tensors if at.dtype is None and at.kind is Kind.REAL]
    scalars = [arg for at in in_order(numbers) for arg in operands_of(at, "scalar")]
    if not pairs:
        for scalar in () if is_real else scalars:
            facts().require(op("is_real_number", scalar))
        return kind, op("default_dtype")
    if len(pairs) > 1:
        return kind, op("promote", op("list", *(op("list", *pair) for pair in pairs)))
    dtype = pairs[0][0]
    makes_real = is_real or (numbers and not scalars)
    if makes_real and dtype in facts().may_be_masks:
        return kind, op("floated", dtype)
    return kind, dtype


def _layout(shape: Shape, dtype: Term, tensors: Sequence[Tensor]) -> Term:
    """ATen asks each operand in turn. After a dense one of the whole shape, none has a say."""
    orders: dict[Expr, None] = {}
    for item in (item for item in tensors if item.shape):
        order = order_of(item)
        is_dense = not (
            operands_of(order, "order_of") or operands_of(order, "reordered")
        )
        is_dense &= not operands_of(order, "expanded_order") and not operands_of(
            order, "where"
        )
        if is_dense and item.shape == shape and not orders:
            return item.layout
        if (
            not is_dense
            and item.kind is Kind.REAL
            and dtype not in (None, "bool", item.dtype)
        ):
            # It copies an operand to promote it.
            order = op(
                "where",
                op("is_same", item.dtype, dtype),
                order,
                op("layout", op("list", order)),
            )
        orders[order] = None
        if is_dense and item.shape == shape:
            break
    if all(operands_of(order, "dense_order") for order in orders):
        return None
    return op("layout", op("list", *orders))


def order_of(tensor: Tensor) -> Term:
    if tensor.layout is not None:
        return tensor.layout
    return op("dense_order", on_host(list(map(full, tensor.shape))))


def mapped(
    function: Callable[..., Term],
    kind: Kind,
    dtype: Term,
    *tensors: Tensor,
    **fields: Any,
) -> Tensor:
    """`function` of the elements of `tensors`, which are broadcast."""
    shape = broadcast(*(item.shape for item in tensors))

    def element(index: Index) -> Term:
        return function(*[item.broadcast_at(index) for item in tensors])

    return Tensor(shape, kind, dtype, element, _layout(shape, dtype, tensors), **fields)


def _computed(
    function: Callable[..., Term],
    *operands: Operand,
    is_real: bool = False,
    selects: bool = False,
    mask: Tensor | None = None,
) -> Tensor:
    """In the promoted dtype. A function that `selects` gives one of its operands' values."""
    tensors = list(map(as_tensor, operands))
    kind, dtype = promoted(tensors, is_real)
    numbers = [item.at(()) for item in tensors if item.dtype is None]
    is_unchanged = selects and len(numbers) + 1 == len(tensors)
    is_unchanged &= all(type(number) is int and abs(number) < 2 for number in numbers)
    if kind is Kind.REAL and dtype is not None:
        if not is_unchanged or not operands_of(dtype, "promote"):
            require_floating(dtype)
        for number in numbers if selects else ():
            _require_holds(dtype, number)
    pairs = _ranked_dtypes(tensors)
    masks = [mask] if mask is not None else []
    return mapped(
        lambda *terms: function(
            *terms[: len(masks)], *[converted(at, kind) for at in terms[len(masks) :]]
        ),
        kind,
        dtype,
        *masks,
        *tensors,
        origins=frozenset().union(*(item.origins for item in tensors)),
        is_rounded=is_unchanged and all(item.is_rounded for item in tensors),
        # Beside a tensor of integers or a mask, it may have dimensions that they lack.
        promoted_from=(
            pairs
            if len(pairs) > 1
            and all(at.kind is Kind.REAL or not at.shape for at in (*masks, *tensors))
            else ()
        ),
    )


def _require_holds(dtype: Term, number: Term) -> None:
    """ATen raises for a number that the dtype cannot hold."""
    if isinstance(number, Expr) or _LARGEST_FLOAT16 < abs(number) < math.inf:
        facts().require(op("can_hold", dtype, converted(number, Kind.REAL)))


def _arithmetic(name: str, first: Operand, second: Operand) -> Tensor:
    left, right = as_tensor(first), as_tensor(second)
    if (
        name == "mul"
        and type(second) is int
        and second == 1
        and left.kind is not Kind.BOOL
    ):
        return left

    def function(one: Any, other: Any) -> Term:
        if kind_of(one) is Kind.BOOL:
            facts().require(name != "sub")
            return op("and" if name == "mul" else "or", one, other)
        if kind_of(one) is Kind.INTEGER:
            return {"add": one + other, "sub": one - other}.get(name, one * other)
        # Zeros that only stand for the rest of a slice's gradient.
        if name != "mul" and other == 0.0 and right.dtype is not None:
            return one
        if name == "add" and one == 0.0 and left.dtype is not None:
            return other
        return op(name, one, other)

    facts().require(name != "sub" or Kind.BOOL not in (left.kind, right.kind))
    for dtype in (left.dtype, right.dtype) if name == "sub" else ():
        if operands_of(dtype, "dtype") and not facts().proves(op("is_floating", dtype)):
            facts().require(op("not", op("is_same", dtype, "bool")))
    result = _computed(function, left, right)
    if name == "add" and left.shape == right.shape and left.addends and right.addends:
        return replace(result, addends=left.addends + right.addends)
    is_own = facts().depth or facts().is_backward  # Else it is the user's own forward.
    if name == "sub" and right.mean_of and right.mean_of[0] is left and is_own:
        return right.mean_of[1]()
    return result


def _scaled(operand: Operand, alpha: Operand) -> Tensor:
    """Unlike a factor, `alpha` has no say in the dtype: the sum of two masks is a mask."""
    tensor = as_tensor(operand)
    if type(alpha) is int and alpha == 1:
        return tensor
    is_whole = tensor.kind is as_tensor(alpha).kind is Kind.INTEGER
    facts().require(
        is_whole or tensor.kind is Kind.REAL, "it scales a mask or integers"
    )
    return tensor * alpha


def _squared(tensor: Tensor) -> Tensor:
    """That of a mask is an integer."""
    return tensor * (1 if tensor.kind is Kind.BOOL else tensor)


def _is_less(first: Any, second: Any, or_equal: bool = False) -> Condition:
    if kind_of(first) is Kind.REAL:
        return op("le" if or_equal else "lt", first, second)
    first, second = (converted(item, Kind.INTEGER) for item in (first, second))
    return op("is_nonnegative", second - first - (not or_equal))


def compared(name: str, first: Any, second: Any) -> Condition:
    """Of two terms of one kind."""
    if kind_of(first) is Kind.REAL:
        return op(name, first, second)
    if name in ("eq", "ne"):
        gap = converted(first, Kind.INTEGER) - converted(second, Kind.INTEGER)
        return op("is_zero", gap) if name == "eq" else op("not", op("is_zero", gap))
    pair = (first, second) if name[0] == "l" else (second, first)
    return _is_less(*pair, or_equal=name[1] == "e")


def _is_step(number: Term) -> bool:
    """Whether it is near the index of a loop's turn, which every real holds exactly."""
    match [*ir.terms_of(number).items()] if kind_of(number) is Kind.INTEGER else []:
        case [((ir.Counter() as step,), 1), *rest] | [
            *rest,
            ((ir.Counter() as step,), 1),
        ]:
            if all(not atoms and abs(offset) < 2**20 for atoms, offset in rest):
                facts().require(op("is_nonnegative", 2**23 - step.extent))
                return True
    return False


def _comparison(name: str, *operands: Operand) -> Tensor:
    given = tensors = list(map(as_tensor, operands))
    kind, dtype = promoted(tensors)
    if kind is Kind.REAL and dtype is not None:
        numbers = [item.at(()) for item in tensors if item.dtype is None]
        # A conversion to a real keeps any integer's order beside a small number.
        is_small = numbers and not isinstance(numbers[0], Expr) and is_exact(numbers[0])
        is_small = is_small or (numbers and _is_step(numbers[0]))
        if not (is_small or any(item.counts for item in tensors)):
            require_floating(dtype)
        tensors = [_as_dtype(rounded(item), dtype) for item in tensors]
    result = mapped(
        lambda *terms: compared(name, *[converted(item, kind) for item in terms]),
        Kind.BOOL,
        None if dtype is None else "bool",
        *tensors,
    )
    # ATen copies only an operand of another dtype, and a copy has other strides.
    return replace(result, layout=_layout(result.shape, dtype, given))


def _extreme(name: str, first: Operand, second: Operand) -> Tensor:
    def function(one: Term, other: Term) -> Term:
        if kind_of(one) is Kind.REAL:
            return op(name, one, other)
        pair = (other, one) if name == "maximum" else (one, other)
        return op("where", _is_less(one, other), *pair)

    return _computed(function, first, second, selects=True)


def _on_reals(name: str, *operands: Operand) -> Tensor:
    special: dict[str, Callable[..., Term]] = {"exp": _exp, "div": _divide}
    return _computed(special.get(name, partial(op, name)), *operands, is_real=True)


def _is_sum_of(total: Term, term: Term) -> bool:
    return isinstance(total, Reduce) and total.combiner == "sum" and total.body is term


def _exp(term: Term) -> Any:
    """That of a `log_softmax` is a share of the sum, which has the exponential already."""
    for inner in operands_of(term, "rounded")[:1] or [term]:
        match operands_of(inner, "sub"):
            case [shifted, Op(name="log", operands=[total])]:
                if _is_sum_of(total, op("exp", shifted)):
                    return _divide(op("exp", shifted), total)
    return op("exp", term)


def _divide(numerator: Term, denominator: Term) -> Any:
    """As ATen's softmax does, it divides once for each row."""
    is_shifted = any(operands_of(at, "sub") for at in operands_of(numerator, "exp"))
    if is_shifted and _is_sum_of(denominator, numerator):
        return op("mul", numerator, op("div", 1.0, denominator))
    return op("div", numerator, denominator)


def _keeping_dtype(name: str, operand: Operand) -> Tensor:
    tensor = as_tensor(operand)
    if name == "neg" and tensor.kind is Kind.INTEGER:
        return _computed(lambda term: -term, tensor)
    if name == "abs" and tensor.kind is Kind.INTEGER:
        return _extreme("maximum", tensor, -tensor)
    is_exact = name in ("neg", "abs")
    result = _computed(
        partial(op, name), floating(tensor if is_exact else rounded(tensor))
    )
    return replace(result, is_rounded=tensor.is_rounded or not is_exact)


def _remainder(first: Operand, second: Operand, is_floored: bool) -> Tensor:
    """It has the sign of `second` if it `is_floored`, and else that of `first`."""
    tensors = list(map(as_tensor, (first, second)))
    kind, dtype = promoted(tensors)
    if kind is Kind.INTEGER and is_floored:
        divisor = tensors[1].at((0,) * len(tensors[1].shape))
        facts().require(op("is_nonnegative", divisor - 1), "it divides integers")
        return _computed(lambda a, b: a - op("floor_divide", a, b) * b, *tensors)
    facts().require(kind is Kind.REAL, "it divides integers")

    def function(one: Term, other: Term) -> Term:
        rest = op("fmod", one, other)
        is_opposed = op("xor", op("lt", rest, 0.0), op("lt", other, 0.0))
        wraps = op("and", is_floored, op("ne", rest, 0.0), is_opposed)
        return op("where", wraps, op("add", rest, other), rest)

    result = _computed(function, *(_as_dtype(rounded(item), dtype) for item in tensors))
    return replace(result, layout=_layout(result.shape, dtype, tensors))


def _power(base: Operand, exponent: Operand) -> Tensor:
    facts().require(promoted([as_tensor(base), as_tensor(exponent)])[0] is Kind.REAL)
    is_number = as_tensor(exponent).dtype is None
    return _computed(power if is_number else partial(op, "pow"), base, exponent)


def power(base: Term, exponent: Term) -> Any:
    """By a number. ATen too takes a root for 0.5, which differs from `pow` at -0 and -inf."""
    if exponent in (-0.5, -1.0, -1.5, -2.0, -2.5, -3.0, -4.0):
        return op("div", 1.0, power(base, -exponent))
    if exponent in (0.0, 0.5, 1.0):
        return op("sqrt", base) if exponent == 0.5 else base if exponent else 1.0
    if exponent in (2.0, 3.0, 4.0, 5.0, 6.0):
        half = exponent // 2
        return op("mul", power(base, exponent - half), power(base, half))
    if exponent in (1.5, 2.5):
        size = op("where", op("eq", base, -math.inf), math.inf, base)
        return op("mul", power(size, exponent - 0.5), op("sqrt", size))
    return op("power", base, exponent)


def _logical(name: str, *operands: Operand) -> Tensor:
    tensors = list(map(as_tensor, operands))
    return mapped(
        lambda *terms: op(name, *[converted(item, Kind.BOOL) for item in terms]),
        Kind.BOOL,
        None if all(item.dtype is None for item in tensors) else "bool",
        *tensors,
    )


def _bitwise(name: str, *operands: Operand) -> Tensor:
    return _logical(name, *(of_kind(item, Kind.BOOL) for item in operands))


def where(condition: Operand, then: Operand, otherwise: Operand) -> Tensor:
    mask = of_kind(condition, Kind.BOOL)
    result = _computed(partial(op, "where"), then, otherwise, selects=True, mask=mask)
    if result.dtype is None and mask.dtype is not None:
        for number in as_tensor(then), as_tensor(otherwise):
            promoted([mask, number])
        return replace(result, dtype=DTYPES.get(result.kind) or op("default_dtype"))
    return result


def floating(tensor: Tensor) -> Tensor:
    facts().require(tensor.kind is Kind.REAL, "it computes with integers")
    if tensor.dtype is not None:
        require_floating(tensor.dtype)
    return tensor


def rounded(tensor: Tensor) -> Tensor:
    """To its dtype. Otherwise a value is rounded only when it is cast or stored."""
    if tensor.is_rounded or tensor.kind is not Kind.REAL or tensor.dtype is None:
        return tensor
    return replace(
        tensor,
        element=lambda index: op("rounded", tensor.at(index), tensor.dtype),
        is_rounded=True,
        mean_of=None,
    )


def _holds(wide: Term, dtype: Term) -> bool:
    """Whether `wide` was promoted from `dtype`, as a composite's inner float32 is."""
    pairs = [
        pair.operands for pairs in operands_of(wide, "promote") for pair in pairs.parts
    ]
    return wide in (dtype, "float64") or any(
        has_dims is True and _holds(part, dtype) for part, has_dims in pairs
    )


def _as_dtype(tensor: Tensor, dtype: Term, may_skip: bool = False) -> Tensor:
    """For a floating dtype. With `may_skip`, it is not rounded until something needs that."""
    if tensor.dtype == dtype:
        return tensor
    is_real = tensor.kind is Kind.REAL and tensor.dtype is not None
    narrowing = op("rounding", tensor.dtype, dtype) if is_real else dtype
    is_kept = tensor.kind is Kind.BOOL or _holds(dtype, tensor.dtype)
    skips = may_skip and is_real and not is_kept

    def function(term: Term) -> Term:
        term = converted(term, Kind.REAL)
        return term if is_kept or skips else op("rounded", term, narrowing)

    is_rounded = (tensor.is_rounded or not is_real) and not skips
    result = mapped(function, Kind.REAL, dtype, tensor, is_rounded=is_rounded)
    return replace(result, unsummed=tensor.unsummed, addends=tensor.addends)


def cast(operand: Operand, target: Operand) -> Tensor:
    """`target` is a dtype, or a tensor that has it. None changes nothing but a number."""
    tensor = as_tensor(operand)
    dtype = target.dtype if isinstance(target, Tensor) else target
    if dtype is None:
        dtype = op("default_dtype") if tensor.dtype is None else tensor.dtype
    if dtype == tensor.dtype:
        return tensor
    if dtype == "int64" and type(operand) is float and abs(operand) < 2**62:
        tensor = as_tensor(int(operand))  # As the `value` of `pad` is a float.
    for kind, name in DTYPES.items():
        if dtype == name:
            if kind is Kind.INTEGER and tensor.kind is Kind.REAL:
                raise Unfusable("it casts a real to an integer")
            return mapped(partial(converted, kind=kind), kind, name, rounded(tensor))
    facts().require(
        isinstance(dtype, Expr) or dtype in _FLOATING, f"it casts to {dtype}"
    )
    require_floating(dtype)
    facts().dtypes[dtype] = None
    if tensor.dtype is None:
        _require_holds(dtype, tensor.at(()))
    return _as_dtype(tensor, dtype, isinstance(dtype, Expr) and facts().casts_may_skip)


def chosen(
    flag: Condition, then: Tensor | None, otherwise: Tensor | None
) -> Tensor | None:
    """One of two tensors, by a flag that the host knows. None is an absent one."""
    assert is_uniform(flag)
    if then is None and otherwise is not None:
        return chosen(op("not", flag), otherwise, None)
    if then is None:
        return None
    if otherwise is None:
        return replace(then, is_present=op("and", flag, then.is_present))
    facts().require(then.kind is otherwise.kind)
    require_same(then.shape, otherwise.shape)
    pair = then, otherwise
    result = mapped(partial(op, "where", flag), then.kind, None, *pair)
    result.layout = then.layout
    if then.layout is not otherwise.layout:
        result.layout = op("where", flag, order_of(then), order_of(otherwise))
    return replace(
        result,
        dtype=op("where", flag, then.dtype, otherwise.dtype),
        is_present=op("where", flag, then.is_present, otherwise.is_present),
    )


def only_ordered(tensors: Iterable[Tensor | None], shape: Shape) -> Expr | None:
    """The layout of a result that is contiguous if `tensors` are, and else is not known."""
    orders = dict.fromkeys(
        at.layout for at in tensors if at is not None and at.layout is not None
    )
    sizes = on_host(list(map(full, shape)))
    return op("if_ordered", op("list", *orders), sizes) if orders else None


# What a record's `loop` may call, beside the views and the reductions.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: partial(_arithmetic, name) for name in ("add", "sub", "mul")},
    **{name: partial(_comparison, name) for name in COMPARISONS},
    **{name: partial(_extreme, name) for name in ("maximum", "minimum")},
    **{name: partial(_keeping_dtype, name) for name in _KEEPING_DTYPE.split()},
    **{name: partial(_on_reals, name) for name in COSTLY - {"power"}},
    **{f"logical_{name}": partial(_logical, name) for name in _ON_TRUTHS},
    **{f"bitwise_{name}": partial(_bitwise, name) for name in _ON_TRUTHS},
    "hypot": lambda first, second: _on_reals(
        "hypot", floating(first), floating(second)
    ),
    "fmod": partial(_remainder, is_floored=False),
    "remainder": partial(_remainder, is_floored=True),
    "largest": lambda tensor: as_tensor(op("finfo", tensor.dtype, "max")),
    "pow": _power,
    "scaled": _scaled,
    "squared": _squared,
    "where": where,
    "floating": floating,
    "rounded": rounded,
    "unrounded": lambda tensor: replace(tensor, is_rounded=True),
    "cast": cast,
}
