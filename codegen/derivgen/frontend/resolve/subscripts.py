"""Subscripts, with PyTorch's rules for tensors and Python's for lists and tuples."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate, dropwhile
from typing import NamedTuple

from derivgen.frontend.formula.parser import parse_formula
from derivgen.frontend.resolve.bindings import Bindings
from derivgen.frontend.resolve.operators import concatenation
from derivgen.frontend.resolve.sequences import items_of, sliced
from derivgen.frontend.resolve.static_values import is_integer_tensor
from derivgen.ir import syntax, types
from derivgen.ir.builders import (
    arithmetic,
    branch,
    dtype_literal,
    equals,
    item,
    length,
    metadata,
    offset,
)
from derivgen.ir.conversions import as_required, cost
from derivgen.ir.mistakes import Mistake, wrong_type
from derivgen.ir.overloads import aten
from derivgen.ir.values import Literal, Value, absent, all_of, literal, primitive

_INDICES = types.list_of(types.OPTIONAL_TENSOR)
_MASKS = ("bool", "uint8")
# A dimension's advanced index, if it has one, and how many dimensions that takes.
_Slot = tuple[Value | None, Value]


class Range(NamedTuple):
    lower: Value | None = None
    upper: Value | None = None
    step: Value | None = None


# None is `...`.
Index = Value | Range | None
# Makes a list into a tensor of indices, on the device of the first argument.
Tensorize = Callable[[Value, Value], Value]


def subscript(owner: Value, indices: Sequence[Index], tensorize: Tensorize) -> Value:
    owner = as_required(owner)
    index = indices[0]
    if owner.type.is_tensor:
        if len(indices) == 1 and isinstance(index, Value):
            return _by_one(owner, index, tensorize)
        return _of_tensor(owner, indices, tensorize)
    if not (owner.type.is_list or owner.type.is_tuple):
        raise wrong_type(owner, "a tensor, a list or a tuple before `[`")
    if len(indices) > 1 or index is None:
        raise Mistake("wrong-type", f"`{owner.type}` takes one index")
    return sliced(owner, *index) if isinstance(index, Range) else item(owner, index)


def new_axes(indices: Sequence[syntax.Node]) -> tuple[int | None, syntax.Node] | None:
    """For `x[(...,) + (None,) * n]` and its like: where the axes go, and how many.

    The place is None for the end.
    """
    node, place = indices[0], 0
    if indices[1:] or type(node) is not syntax.Binary:
        return None
    if node.operator == "+" and node.right == parse_formula("(...,)"):
        node = node.left
    elif node.operator == "+" and node.left == parse_formula("(slice(None),)"):
        node, place = node.right, 1
    elif node.operator == "+" and node.left == parse_formula("(...,)"):
        node, place = node.right, -1
    is_product = isinstance(node, syntax.Binary) and node.operator == "*"
    if is_product and node.children()[0] == parse_formula("(None,)"):
        return None if place < 0 else place, node.children()[1]
    return None


def _by_one(tensor: Value, index: Value, tensorize: Tensorize) -> Value:
    """A tuple holds an index for each dimension, and a list several for the first."""
    type = index.type
    if type.is_tuple:
        bindings = Bindings()
        tensor = bindings.share(tensor, "indexed")
        parts = items_of(index, bindings).written or ()
        return bindings.close(_of_tensor(tensor, parts, tensorize))
    if type.is_list and type.item == types.TENSOR:
        return aten("index", tensor, index)  # As in `x[torch.where(mask)]`.
    if type.is_list and not _is_list_in_python(index.origin):
        raise unwritten_indices(index.origin)
    return _of_tensor(tensor, [index], tensorize)


def unwritten_indices(node: syntax.Node | None) -> Mistake:
    help = "write the indices one by one, or `list(...)` for several rows"
    return Mistake("wrong-type", "a tuple of indices must be written out", node, help)


def _is_list_in_python(node: syntax.Node | None) -> bool:
    """Here a shape and a sum of tuples are lists too."""
    while isinstance(node, syntax.Binary | syntax.Subscript | syntax.Group):
        node = node.children()[0]
    if isinstance(node, syntax.Call):
        return getattr(node.function, "name", None) in ("list", "range", "sorted")
    if isinstance(node, syntax.Sequence):
        return node.bracket != "("
    return isinstance(node, syntax.Name | syntax.Comprehension)


def _is_advanced(index: Index) -> bool:
    if not isinstance(index, Value):
        return False
    return index.type.is_tensor or index.type.is_list or index.type.is_tuple


def _of_tensor(tensor: Value, indices: Sequence[Index], tensorize: Tensorize) -> Value:
    dots = [position for position, index in enumerate(indices) if index is None]
    if len(dots) > 1:
        raise Mistake("wrong-type", "a subscript can hold only one `...`")
    split = dots[0] if dots else len(indices)
    bindings = Bindings()
    spans: list[Value | None] = [None] * len(indices)
    if any(map(_is_advanced, indices)):
        tensor = bindings.share(tensor, "indexed")
        pairs = [_prepared(tensor, index, bindings, tensorize) for index in indices]
        indices, spans = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    # Numbers, slices and None apply first. After the dots, dimensions count from the end.
    groups = []
    for places, sign in (range(split), "+"), (range(len(indices) - 1, split, -1), "-"):
        dim: Value = literal(0 if sign == "+" else -1)
        slots: list[_Slot] = []
        for index, span in ((indices[at], spans[at]) for at in places):
            assert index is not None
            if span:
                assert isinstance(index, Value)
                slots.append((index, span))
            else:
                tensor, keeps_dim = _index_one(tensor, dim, index)
                if not keeps_dim:
                    continue
                slots.append((None, literal(1)))
            dim = offset(dim, slots[-1][1], sign)
        groups.append(slots)
    head, tail = groups[0], groups[1][::-1]
    if any(index for index, _ in tail):
        tensor = bindings.share(tensor, "indexed")
        covered = reduce(offset, (span for _, span in head + tail))
        gap = arithmetic("-", length(metadata("sizes", tensor)), covered)
        head = [*head, (None, gap), *tail]
        whole = concatenation(_skipping(gap), _listed(_trimmed(tail)))
        whole = concatenation(_listed(groups[0]), whole) if groups[0] else whole
    else:
        whole = _listed(_trimmed(head))
    slots = _trimmed(head)
    if not all(index for index, _ in dropwhile(lambda slot: not slot[0], slots)):
        tensor, whole = _without_numbers(tensor, slots, bindings)
    return bindings.close(aten("index", tensor, whole) if slots else tensor)


def _without_numbers(
    tensor: Value, slots: Sequence[_Slot], bindings: Bindings
) -> tuple[Value, Value]:
    """To Python an index with no dimensions is a number, and applies first.

    Among indices that stand apart, that decides where the result has their dimensions.
    """
    ranks = {index: length(metadata("sizes", index)) for index, _ in slots if index}
    are_numbers = {
        index: all_of([equals(ranks[index], literal(0)), equals(span, literal(1))])
        for index, span in slots
        if index
    }
    are_all = all_of([*are_numbers.values()])
    dims = accumulate([literal(0), *(span for _, span in slots)], offset)
    parts = []
    for (index, span), dim in reversed(list(zip(slots, dims, strict=False))):
        part = _listed([(index, span)]) if index else _skipping(span)
        if index:
            is_first = branch(types.BOOL, are_all, literal(False), are_numbers[index])
            tensor = bindings.share(tensor, "indexed")
            picked = aten("index", tensor, concatenation(_skipping(dim), part))
            tensor = branch(types.TENSOR, is_first, picked, tensor)
            part = branch(_INDICES, is_first, _listed([]), part)
        parts.append(part)
    return tensor, reduce(concatenation, reversed(parts))


def _skipping(count: Value) -> Value:
    return primitive("repeat", _INDICES, _listed([(None, count)]), count)


def _prepared(
    tensor: Value, index: Index, bindings: Bindings, tensorize: Tensorize
) -> tuple[Index, Value | None]:
    """An index that may be read twice, and how many dimensions it takes if advanced."""
    if isinstance(index, Range):
        return Range(*(end and bindings.share(end, "bound") for end in index)), None
    if index is None or not _is_advanced(index):
        return index and bindings.share(index, "index"), None
    if not index.type.is_tensor:
        kinds = {*index.type.items}
        if not kinds <= {types.BOOL, types.INT, types.SYMINT, types.NEVER}:
            help = "write the indices one by one, as in `x[rows, columns]`"
            raise wrong_type(index, "a flat list of integers", help)
        return bindings.share(tensorize(tensor, index), "indices"), literal(1)
    shared = bindings.share(index, "indices")
    if is_integer_tensor(index):
        return shared, literal(1)
    # A mask takes as many dimensions as it has.
    dtype = metadata("dtype", shared)
    tests = (equals(dtype, dtype_literal(name)) for name in _MASKS)
    is_mask = primitive("or", types.BOOL, *tests)
    rank = length(metadata("sizes", shared))
    return shared, primitive("if", types.INT, is_mask, rank, literal(1))


def _trimmed(slots: list[_Slot]) -> list[_Slot]:
    """Without the `:` at the end."""
    while slots and not slots[-1][0]:
        slots = slots[:-1]
    return slots


def _listed(slots: Sequence[_Slot]) -> Value:
    indices = (index or absent(types.OPTIONAL_TENSOR) for index, _ in slots)
    return primitive("list", _INDICES, *indices)


def _index_one(tensor: Value, dim: Value, index: Value | Range) -> tuple[Value, bool]:
    """The tensor after one basic index, and whether that leaves a dimension there."""
    if isinstance(index, Range):
        if not any(index):
            return tensor, True
        for bound in filter(None, index):
            if bound.type.is_tensor:
                raise wrong_type(bound, "an integer", "write `int(tensor)`")
        step = index.step if index.step and index.step.type != types.NONE else None
        if isinstance(step, Literal) and step.type == types.INT and step.value < 1:
            message = "a tensor's slice needs a positive step"
            raise Mistake("wrong-type", message, step.origin, "reverse with `flip`")
        bounds = [bound or literal(None) for bound in index[:2]]
        return aten("slice", tensor, dim, *bounds, *filter(None, [step])), True
    if index.type == types.NONE:
        return aten("unsqueeze", tensor, dim), True
    if index.type.required == types.BOOL or cost(index, types.SYMINT) is None:
        raise wrong_type(
            index, "an integer, a slice, `None`, `...`, a list or a tensor"
        )
    return aten("select", tensor, dim, index), False
