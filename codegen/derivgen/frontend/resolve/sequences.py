"""Python's functions of lists: `zip`, `range`, `sum` and their like.

Where the items are written out, so is the result, and no loop is left to run.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from derivgen.frontend.resolve.bindings import Bindings, is_larger, new_local
from derivgen.frontend.resolve.operators import as_list, binary, list_value
from derivgen.ir import types
from derivgen.ir.builders import (
    arithmetic,
    branch,
    dtype_literal,
    equals,
    item,
    length,
    metadata,
    number_type,
    offset,
    sizes_list,
    tuple_value,
)
from derivgen.ir.conversions import as_condition, as_required, convert
from derivgen.ir.mistakes import Mistake, wrong_type
from derivgen.ir.overloads import aten
from derivgen.ir.types import BOOL, INT
from derivgen.ir.values import (
    Call,
    Literal,
    Value,
    Variable,
    all_of,
    element,
    fail,
    literal,
    name_of,
    negation,
    primitive,
    substitute,
    walk,
)

_UNEQUAL = "the arguments of `zip` have different lengths"

_MAX_WRITTEN_RANGE = 16
_MAX_WRITTEN_ITEMS = 64
_MAX_FORMULA_OF_ITEM = 40


class Items(NamedTuple):
    """What a loop runs over."""

    size: Value
    at: Callable[[Value], Value]
    written: Sequence[Value] | None = None  # Every item, if the formula shows them.


def items_of(source: Value, bindings: Bindings) -> Items:
    source = bindings.opened(as_required(source))
    if source.type.is_tensor:
        source = aten("unbind", source)
    if not (source.type.is_list or source.type.is_tuple):
        raise wrong_type(source, "a list, a tuple or a tensor")
    if name_of(source) == "each" and _is_plain(source.operands[2]):
        # As for `range` and `zip`, whose lists need never be built.
        index, size, formula = source.operands
        assert isinstance(index, Variable)
        size = bindings.share(size, "count")
        return Items(size, lambda place: substitute(formula, {index: place}))
    # Or a sum of them would nest too deeply.
    if len(source.operands) > _MAX_WRITTEN_ITEMS:
        whole = bindings.name(as_list(source), "items")
    else:
        whole = bindings.share(source, "items")
    if whole.type.is_tuple:
        parts = [element(whole, at) for at in range(len(whole.type.items))]
    elif name_of(whole) == "list":
        parts = [*whole.operands]
    else:
        return Items(length(whole), lambda place: item(whole, place))
    return Items(
        literal(len(parts)), lambda place: item(list_value(*parts), place), parts
    )


def _is_plain(formula: Value) -> bool:
    return not is_larger(formula, _MAX_FORMULA_OF_ITEM + 1) and not any(
        isinstance(part, Call) or name_of(part) in ("let", "each", "fail")
        for part in walk(formula)
    )


def each(size: Value, make: Callable[[Value], Value]) -> Value:
    index = new_local("index", INT)
    value = make(index)
    return primitive("each", types.list_of(value.type), index, size, value)


def _whole(items: Items) -> Value:
    """`items` as one list."""
    if items.written is not None:
        return list_value(*items.written)
    made = each(items.size, items.at)
    index, size, value = made.operands
    is_copy = name_of(value) == "item" and value.operands[1] is index
    if is_copy and name_of(size) == "length" and size.operands[0] is value.operands[0]:
        return value.operands[0]
    return made


def to_list(source: Value) -> Value:
    if source.type.required.is_list:
        return as_required(source)
    bindings = Bindings()
    return bindings.close(_whole(items_of(source, bindings)))


def range_of(
    first: Value, last: Value | None = None, step: Value | None = None
) -> Value:
    bindings = Bindings()
    bounds = (first, last) if last else (literal(0), first)
    start, stop, step = (
        bindings.share(convert(bound, INT), "bound")
        for bound in (*bounds, step or literal(1))
    )
    stride = step.value if isinstance(step, Literal) else None
    if stride == 0:
        raise Mistake("wrong-arguments", "a step cannot be 0", step.origin)
    if stride and isinstance(start, Literal) and isinstance(stop, Literal):
        numbers = range(start.value, stop.value, stride)[: _MAX_WRITTEN_RANGE + 1]
        if len(numbers) <= _MAX_WRITTEN_RANGE:
            return primitive("list", types.list_of(INT), *map(literal, numbers))
    if stride == 1:
        size = offset(stop, start, "-")
    else:  # The quotient, rounded up.
        below = arithmetic("//", offset(start, stop, "-"), step)
        size = primitive("negate", INT, below)
    if name_of(size) != "length":
        size = arithmetic("max", size, literal(0))

    def number(index: Value) -> Value:
        return offset(start, index if stride == 1 else arithmetic("*", index, step))

    return bindings.close(each(size, number))


def zipped(*sources: Value, is_strict: bool = False) -> Value:
    if not sources:
        raise Mistake("wrong-arguments", "`zip` needs a list")
    bindings = Bindings()
    lists = [items_of(source, bindings) for source in sources]
    written = [items.written for items in lists if items.written is not None]
    if len(written) == len(lists):
        if is_strict and len(set(map(len, written))) > 1:
            raise Mistake("wrong-arguments", _UNEQUAL)
        rows = zip(*written, strict=False)
        return bindings.close(tuple_value(*(tuple_value(*row) for row in rows)))
    first, *others = sizes = [items.size for items in lists]
    size = reduce(partial(arithmetic, "min"), sizes)
    if is_strict and others:
        are_equal = all_of([equals(first, other) for other in others])
        size = branch(first.type, are_equal, first, fail(_UNEQUAL))
    return bindings.close(
        each(size, lambda index: tuple_value(*(items.at(index) for items in lists)))
    )


def enumerated(source: Value, start: Value | None = None) -> Value:
    bindings = Bindings()
    items = items_of(source, bindings)
    first = bindings.share(convert(start or literal(0), INT), "start")

    def pair(index: Value, value: Value) -> Value:
        return tuple_value(offset(first, index), value)

    if items.written is None:
        return bindings.close(each(items.size, lambda at: pair(at, items.at(at))))
    pairs = (pair(literal(at), value) for at, value in enumerate(items.written))
    return bindings.close(tuple_value(*pairs))


def reverse(source: Value) -> Value:
    if source.type.is_tensor:
        return aten("flip", source, list_value(literal(0)))
    bindings = Bindings()
    items = items_of(source, bindings)
    if items.written is not None:
        return bindings.close(_like(source, items.written[::-1]))
    last = offset(items.size, literal(1), "-")
    return bindings.close(each(items.size, lambda at: items.at(offset(last, at, "-"))))


def _like(source: Value, parts: Sequence[Value]) -> Value:
    if source.type.is_tuple:
        return tuple_value(*parts)
    return primitive("list", types.list_of(source.type.required.item), *parts)


def sliced(
    source: Value, lower: Value | None, upper: Value | None, step: Value | None
) -> Value:
    """A list's or a tuple's `[lower:upper:step]`."""
    bounds = [
        None if bound is None or bound.type == types.NONE else bound
        for bound in (lower, upper, step)
    ]
    if source.type.is_list and bounds[2] is None:
        ends = (
            convert(end or literal(None), types.optional(INT)) for end in bounds[:2]
        )
        return primitive("slice", types.list_of(source.type.item), source, *ends)
    lower, upper, step = (bound and convert(bound, INT) for bound in bounds)
    if step and not (isinstance(step, Literal) and step.value):
        help = "write `[items[i] for i in range(start, stop, step)]`"
        raise wrong_type(step, "a constant other than 0 as a list's step", help)
    stride = step.value if isinstance(step, Literal) else 1
    bindings = Bindings()
    items = items_of(source, bindings)
    if items.written is not None and all(
        end is None or isinstance(end, Literal) for end in (lower, upper)
    ):
        start, stop = (getattr(end, "value", None) for end in (lower, upper))
        return bindings.close(_like(source, items.written[start:stop:stride]))
    whole = _whole(items)
    if stride < 0:  # In the reversed list, the item `i` is at `-1 - i`.
        whole = reverse(whole)
        lower, upper = (end and offset(literal(-1), end, "-") for end in (lower, upper))
    if lower or upper:
        whole = sliced(whole, lower, upper, None)
    if abs(stride) > 1:
        kept = items_of(whole, bindings)
        gap = literal(abs(stride))
        size = arithmetic("//", offset(kept.size, literal(abs(stride) - 1)), gap)
        whole = each(size, lambda index: kept.at(arithmetic("*", index, gap)))
    return bindings.close(whole)


def true_positions(flags: Value) -> Value:
    return primitive("true_positions", types.list_of(INT), flags)


def _numbers(items: Items, function: str) -> Value:
    whole = _whole(items)
    if whole.type.item not in types.NUMBERS:
        help = "for tensors, reduce `torch.stack(items)` over its first dimension"
        message = f"`{function}` takes a list of numbers, not `{whole.type}`"
        raise Mistake("wrong-type", message, help=help)
    return convert(whole, types.list_of(number_type(whole.type.item, INT)))


def _folded(operator: str, parts: Sequence[Value]) -> Value:
    return reduce(lambda left, right: binary(operator, left, right, True), parts)


def total(source: Value, start: Value | None = None) -> Value:
    bindings = Bindings()
    items = items_of(source, bindings)
    start = start and bindings.share(start, "start")
    if items.written is not None:
        # Python's 0 matters: it makes a sum of masks count.
        return bindings.close(_folded("+", [start or literal(0), *items.written]))
    whole = _whole(items)
    if whole.type.item.is_tensor:
        value = _total_of_tensors(bindings.share(whole, "terms"))
    else:
        numbers = _numbers(items, "sum")
        value = primitive("list_sum", numbers.type.item, numbers)
    return bindings.close(binary("+", start, value, True) if start else value)


def empty_sum() -> Value:
    """Python's 0, as a tensor that has no say in the shape or the dtype of a sum."""
    return aten("zeros", sizes_list(), dtype=dtype_literal("int64"))


def _total_of_tensors(terms: Value) -> Value:
    """Of a list whose length is not known. The loop makes each term as it comes to it."""
    index, total = new_local("index", INT), new_local("total", types.TENSOR)
    step = tuple_value(aten("add", total, item(terms, index)))
    parts = index, length(terms), tuple_value(total), tuple_value(empty_sum()), step
    return element(primitive("loop", step.type, *parts), 0)


def product(source: Value) -> Value:
    if name_of(source) == "sizes":
        return metadata("numel", source.operands[0])
    bindings = Bindings()
    items = items_of(source, bindings)
    if items.written is not None:
        factors = items.written
        is_number = not factors or factors[0].type == BOOL
        return bindings.close(_folded("*", [literal(1)] * is_number + [*factors]))
    numbers = _numbers(items, "math.prod")
    return bindings.close(primitive("list_product", numbers.type.item, numbers))


def ordered(source: Value) -> Value:
    bindings = Bindings()
    numbers = _numbers(items_of(source, bindings), "sorted")
    return bindings.close(primitive("sorted", numbers.type, numbers))


def extreme(name: str, source: Value) -> Value:
    """`min` or `max`."""
    bindings = Bindings()
    items = items_of(source, bindings)
    numbers = _numbers(items, name)
    if items.written:
        value = reduce(partial(arithmetic, name), items.written)
    else:
        in_order = primitive("sorted", numbers.type, numbers)
        value = item(in_order, literal(0 if name == "min" else -1))
    return bindings.close(value)


def quantified(
    is_any: bool, source: Value, test: Callable[[Value], Value] | None = None
) -> Value:
    """Whether `test` holds for any item, or for all."""
    holds = test or (lambda value: as_condition(value, True))
    bindings = Bindings()
    items = items_of(source, bindings)
    if items.written is not None:
        conditions = [*map(holds, items.written)] or [literal(not is_any)]
        name = "or" if is_any else "and"
        return bindings.close(reduce(partial(primitive, name, BOOL), conditions))

    def decides(index: Value) -> Value:
        condition = holds(items.at(index))
        return condition if is_any else negation(condition)

    found = length(true_positions(each(items.size, decides)))
    return bindings.close(primitive(">" if is_any else "==", BOOL, found, literal(0)))


def contains(source: Value, wanted: Value) -> Value:
    if source.type.is_tensor or wanted.type.is_tensor:
        help = "write `(tensor == value).any()`, or `torch.isin(tensor, values)`"
        raise Mistake("wrong-type", "`in` does not take a tensor", help=help)
    bindings = Bindings()
    wanted = bindings.share(wanted, "wanted")
    return bindings.close(
        quantified(True, source, lambda value: binary("==", wanted, value, True))
    )


def is_dereferenced(source: Value) -> bool:
    """Whether `*source` is C++'s way to read an optional value."""
    return source.type.is_optional and not source.type.item.is_list


def spread(source: Value) -> Value:
    """What `*source` stands for in a list."""
    kind = source.type.required
    if is_dereferenced(source) or not (kind.is_tensor or kind.items):
        return list_value(as_required(source))
    return to_list(source)
