"""The primitives of a formula, on numbers and lists that may be symbolic."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from derivgen.ir.builders import COMPARISONS
from derivgen.kernel.facts import NeedsRank, Unfusable, facts
from derivgen.kernel.ir import (
    KINDS,
    LEADING,
    LEADING_RANK,
    Condition,
    Kind,
    Size,
    Term,
    in_order,
    kind_of,
    op,
    operands_of,
)
from derivgen.kernel.shapes import (
    Shape,
    broadcast,
    correct,
    firm,
    firm_sizes,
    full,
    has_leading,
    numel,
    position,
    positions,
    rank_of,
    with_firm_rank,
)
from derivgen.kernel.tensors import (
    Tensor,
    compared,
    converted,
    power,
)
from derivgen.kernel.views import filled


def _alike(*numbers: Term) -> list[Any]:
    if Kind.OTHER in map(kind_of, numbers):
        raise Unfusable("it has an operand that is no real number")
    kind = Kind.REAL if Kind.REAL in map(kind_of, numbers) else Kind.INTEGER
    return [converted(item, kind) for item in numbers]


def _arithmetic(name: str, first: Term, second: Term) -> Term:
    if name in ("div", "power"):
        reals = (converted(item, Kind.REAL) for item in _alike(first, second))
        return (power if name == "power" else partial(op, name))(*reals)
    one, other = _alike(first, second)
    if kind_of(one) is Kind.REAL:
        return op(name, one, other)
    return {"add": one + other, "sub": one - other}.get(name, one * other)


def _power(base: Term, exponent: Term) -> Term:
    if kind_of(base) is kind_of(exponent) is Kind.INTEGER:
        times = facts().fix(exponent)
        facts().require(0 <= times <= 8)
        return math.prod([base] * times)
    return _arithmetic("power", base, exponent)


def _quotient(first: Size, second: Size) -> Size:
    facts().require(kind_of(first) is kind_of(second) is Kind.INTEGER)
    return facts().quotient(first, second)


def _equal(first: Any, second: Any) -> Condition:
    if isinstance(first, tuple) and isinstance(second, tuple):
        for guess, sizes in (first, second), (second, first):
            if len(sizes) < len(guess) and sizes == tuple(map(full, sizes)):
                correct(guess, sizes)
        if has_leading(first) != has_leading(second):
            raise NeedsRank
        if first == second or len(first) != len(second):
            return first == second if has_leading(first) else _same_rank(first, second)
        pairs = zip(firm_sizes(first), firm_sizes(second), strict=True)
        return op("and", *(_equal(*pair) for pair in pairs))
    if first is None or second is None:
        return first is second
    if kind_of(first) is Kind.OTHER:
        return op("is_same", first, second)
    return compared("eq", *_alike(first, second))


def _same_rank(first: Shape, second: Shape) -> bool:
    return first == second or rank_of(first) == rank_of(second)


def _compare(name: str, first: Any, second: Any) -> Condition:
    if name in ("eq", "ne"):
        is_equal = _equal(first, second)
        return is_equal if name == "eq" else op("not", is_equal)
    return compared(name, *_alike(first, second))


def _extreme(name: str, *numbers: Term) -> Term:
    def pick(first: Term, second: Term) -> Any:
        one, other = _alike(first, second)
        is_first = facts().simplified(compared(name, one, other))
        is_second = facts().proves(compared(name, other, one))
        return other if is_second else op("where", is_first, one, other)

    return reduce(pick, numbers)


def _list(*items: Any) -> tuple[Any, ...]:
    # In a list, their number would be taken for the leading dimensions themselves.
    if LEADING in in_order(
        item for item in items if not isinstance(item, Tensor | tuple)
    ):
        raise NeedsRank
    return items


def _item(items: Sequence[Any], index: Size) -> Any:
    at = position(index, tuple(items) if _is_shape(items) else (1,) * len(items))
    return firm(items[at])


def _is_shape(items: Sequence[Any]) -> bool:
    return not any(isinstance(item, Tensor) for item in items)


def _slice(
    items: tuple[Any, ...], start: Size | None, stop: Size | None
) -> tuple[Any, ...]:
    if not _is_shape(items):
        return items[
            slice(*(at if at is None else facts().fix(at) for at in (start, stop)))
        ]
    rank, bounds = len(items) + LEADING_RANK - 1, []
    for bound in start, stop:
        is_from_end = (
            has_leading(items) and bound is not None and not isinstance(bound, int)
        )
        bound = (
            facts().fix(bound - rank if is_from_end else bound)
            if bound is not None
            else None
        )
        if has_leading(items) and bound and not -len(items) < bound < 0:
            raise NeedsRank
        bounds.append(len(items) if is_from_end and bound == 0 else bound)
    return with_firm_rank(items)[slice(*bounds)]


def _concatenate(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    if not _is_shape(first + second):
        return first + second
    if first and has_leading(second):
        raise NeedsRank
    return with_firm_rank(first) + with_firm_rank(second)


def _reduced_shape(shape: Shape, dims: Any, keeps_dims: Condition) -> Shape:
    places, is_kept = positions(dims, shape), facts().decide(keeps_dims)
    if has_leading(shape) and 0 in places and is_kept:
        raise NeedsRank
    sizes = enumerate(with_firm_rank(shape))
    return tuple(
        1 if at in places else dim for at, dim in sizes if is_kept or at not in places
    )


def _unsqueezed_shape(shape: Shape, dim: Size) -> Shape:
    at, shape = position(dim, shape, 1), with_firm_rank(shape)
    return *shape[:at], 1, *shape[at:]


def is_present(value: Any) -> Condition:
    return value.is_present if isinstance(value, Tensor) else value is not None


def _or_zeros(tensor: Tensor | None, like: Tensor) -> Tensor:
    """Autograd gives a gradient or a tangent the shape of its tensor."""
    if tensor is None:
        return filled(0, like)
    dtype = op("where", tensor.is_present, tensor.dtype, like.dtype)
    return replace(tensor, shape=like.shape, dtype=dtype, is_present=like.is_present)


def _only_if(flag: Condition, tensor: Tensor | None) -> Tensor | None:
    """The gradient of an optional tensor that is left out is None."""
    return None if tensor is None else _zero_unless(flag, tensor)


def _zero_unless(flag: Condition, tensor: Tensor) -> Tensor:
    def element(index: tuple[Size, ...]) -> Any:
        return op("where", flag, tensor.at(index), 0.0)

    facts().require(tensor.kind is Kind.REAL)
    return tensor.viewed(tensor.shape, element, layout=tensor.layout)


def _add_present(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    if first is None or second is None:
        return second if first is None else first
    total = _zero_unless(first.is_present, first) + _zero_unless(
        second.is_present, second
    )
    return replace(total, is_present=op("or", first.is_present, second.is_present))


def _math(name: str, number: Term) -> Any:
    facts().require(KINDS.get(name) is Kind.REAL, f"it calls `math.{name}`")
    return op(name, converted(number, Kind.REAL))


def _truncated(number: Term) -> Size:
    """Of a size times a whole float, as a `scale_factor` is."""
    match operands_of(number, "mul") or (number, 1.0):
        case [size, float(factor)] if factor.is_integer():
            for whole in operands_of(size, "real"):
                if kind_of(whole) is Kind.INTEGER and whole.is_uniform:
                    product: Size = int(factor) * whole
                    return product
    facts().require(type(number) is float and math.isfinite(number), "it rounds a real")
    return int(number)


def _same(value: Any, *_: Any) -> Any:
    return value


PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{sign: partial(_compare, name) for sign, name in COMPARISONS.items()},
    **{
        sign: partial(_arithmetic, name)
        for sign, name in {"+": "add", "-": "sub", "*": "mul", "/": "div"}.items()
    },
    **dict.fromkeys(
        ("some", "unwrap", "conjugate", "match_domain", "metadata", "own"), _same
    ),
    "fail": lambda *_: facts().require(False),
    "has_complex": lambda _: False,
    **dict.fromkeys(("device", "layout"), lambda _: True),
    "**": _power,
    "//": _quotient,
    "%": lambda first, second: first - _quotient(first, second) * second,
    "negate": lambda number: _arithmetic("mul", number, -1),
    "abs": lambda number: _extreme("ge", number, _arithmetic("mul", number, -1)),
    "min": partial(_extreme, "le"),
    "max": partial(_extreme, "ge"),
    "truncate": _truncated,
    "sqrt": partial(_math, "sqrt"),
    "math": _math,
    "finfo": partial(op, "finfo"),
    "not": partial(op, "not"),
    "list": _list,
    "tuple": lambda *items: items,
    "get": lambda items, at: items[at],
    "item": _item,
    "slice": _slice,
    "length": lambda items: rank_of(items) if _is_shape(items) else len(items),
    "concatenate": _concatenate,
    "repeat": lambda items, count: _list(*firm_sizes(items)) * facts().fix(count),
    "list_product": numel,
    "list_sum": lambda items: sum(_list(*firm_sizes(items))),
    "sizes": lambda tensor: tensor.shape,
    "numel": lambda tensor: numel(tensor.shape),
    "dtype": lambda tensor: tensor.dtype,
    "broadcast_shapes": broadcast,
    "reduced_shape": _reduced_shape,
    "unsqueezed_shape": _unsqueezed_shape,
    "is_present": is_present,
    "or_zeros": _or_zeros,
    "zero_unless": _only_if,
    "add_present": _add_present,
}
