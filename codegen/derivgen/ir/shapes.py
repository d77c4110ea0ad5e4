"""Shapes and dtypes in terms of other values', since neither is known when generating."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from derivgen.ir import types
from derivgen.ir.builders import metadata
from derivgen.ir.complex_values import Domains
from derivgen.ir.conversions import convert
from derivgen.ir.facts import (
    aliased_places,
    is_boolean,
    is_literal,
    kind_of,
    record_of,
    unwrapped,
)
from derivgen.ir.graph import Analysis, Graph
from derivgen.ir.native import is_native_choice
from derivgen.ir.overloads import aten
from derivgen.ir.values import (
    FALSE,
    Call,
    Literal,
    Value,
    choice,
    literal,
    name_of,
    primitive,
)

_DIMS = types.optional(types.list_of(types.INT))
# The parameter that gives the result's whole shape.
_SIZED = {"expand": "size", "sum_to_size": "size", "reshape": "shape", "view": "size"}
_SIZED |= dict.fromkeys(("new_zeros", "new_ones", "new_full", "zeros", "ones"), "size")
# These give elements of their first operand.
_MOVES = ("gather", "index", "index_select", "constant_pad_nd")
_CROSS = (
    "cross",
    "linalg_cross",
)  # They broadcast and promote as element-wise calls do.


class Reduced(NamedTuple):
    shape: Shape
    dim: Value
    keepdim: Value


# The shape that these broadcast to. Equal sets are equal shapes, and others may be.
Shape = frozenset[Value | Reduced]
SCALAR: Shape = frozenset()


def _tensors(call: Value) -> list[Value]:
    return [
        item
        for item in call.operands
        if item.type.is_tensor and not isinstance(item, Literal)
    ]


def may_lack_operand(call: Call) -> bool:
    return any(
        parameter.type.is_optional
        and value.type == types.OPTIONAL_TENSOR
        and not isinstance(value, Literal)
        for parameter, value in call.bound()
    )


def split_of(value: Value) -> Value:
    """The list that `value` is an item of, without the check of its length. Or `value`."""
    if name_of(value) != "item":
        return value
    items = value.operands[0]
    is_checked = name_of(items) == "if" and name_of(items.operands[2]) == "fail"
    return items.operands[1] if is_checked else items


def only_views(value: Value) -> bool:
    """Whether its schema says that it views its first operand, and it has no other tensor."""
    if not isinstance(value, Call) or not record_of(value) or value.schema.is_mutating:
        return False
    tensors = [item for item in value.operands if item.type.has_tensors]
    is_plain = tensors == [*value.operands[:1]] == _tensors(value)
    return bool(tensors and is_plain and value.schema.arguments[0].alias)


def broadcast(shapes: Iterable[Shape]) -> Shape:
    parts = SCALAR.union(*shapes)
    return frozenset(
        part
        for part in parts
        if not isinstance(part, Reduced)
        or not (is_literal(part.keepdim, True) and part.shape <= parts)
    )


class Shapes(Analysis[Shape]):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self._spelled: dict[Shape, Value] = {}
        self._ranks: dict[Value | Reduced, int] = {}

    def compute(self, value: Value) -> Shape:
        if not value.type.is_tensor:
            return SCALAR
        shape = self._known(value)
        if shape is None:
            shape = frozenset([value])
        for part in shape:
            self._ranks.setdefault(part, len(self._ranks))
        return shape

    def _known(self, value: Value) -> Shape | None:
        name, operands = name_of(value), value.operands
        if name in ("own", "do"):
            return self[operands[-1]]
        if name == "if" and self[operands[1]] == self[operands[2]]:
            return self[operands[1]]
        if is_native_choice(value):
            return self[operands[1]]
        if name == "if" and name_of(operands[2]) == "fail":
            return self[operands[1]]
        if name == "get" and kind_of(operands[0]) == "reduction":
            return self._known(operands[0])
        if name_of(split := split_of(value)) == (
            "aten.unbind" if name == "item" else "aten.select"
        ):
            dim = split.operands[1] if split.operands[1:] else literal(0)
            return frozenset([Reduced(self[split.operands[0]], dim, FALSE)])
        record = record_of(value)
        if record is None or not isinstance(value, Call):
            return None
        tensors = _tensors(value)
        if may_lack_operand(value):
            tensors = tensors[:1] if record.kind == "same_shape" else []
        if (record.kind == "elementwise" or value.aten_name in _CROSS) and tensors:
            return broadcast(self[item] for item in tensors)
        if (record.kind == "same_shape" and tensors) or record.name.endswith("_like"):
            return self[operands[0]]
        if record.kind == "reduction" and not record.constant and len(tensors) == 1:
            return self._reduced(value)
        if value.aten_name == "gather":
            return self[operands[2]]
        if name == "aten.squeeze" and (shape := self._squeezed(value)) is not None:
            return shape
        if value.aten_name == "scalar_tensor":
            return SCALAR
        sizes = value.operand(_SIZED.get(value.schema.name, ""))
        if sizes and name_of(sizes := unwrapped(sizes)) == "sizes":
            return self[sizes.operands[0]]
        return (
            SCALAR
            if sizes and name_of(sizes) == "list" and not sizes.operands
            else None
        )

    def _squeezed(self, call: Call) -> Shape | None:
        """Where it drops the dimension that `unsqueeze` added, as after a `gather`."""
        part, *others = *self[call.operands[0]], None
        if (
            isinstance(part, Value)
            and name_of(part) == "aten.unsqueeze"
            and others == [None]
        ):
            return (
                self[part.operands[0]]
                if part.operands[1] == call.operand("dim")
                else None
            )
        return None

    def _reduced(self, call: Call) -> Shape:
        dim = call.operand("dim") or literal(None)
        keepdim = call.operand("keepdim") or FALSE
        if is_literal(dim, None) and keepdim == FALSE:
            return SCALAR
        return frozenset([Reduced(self[call.operands[0]], dim, keepdim)])

    def is_small(self, value: Value) -> bool:
        """Whether `value` has a number for each row, or less."""
        return all(isinstance(part, Reduced) for part in self[value])

    def sizes(self, shape: Shape) -> Value:
        if shape not in self._spelled:
            parts = map(self._sizes, sorted(shape, key=self._ranks.__getitem__))
            whole = next(parts, primitive("list", types.SIZES))
            for part in parts:
                whole = primitive("broadcast_shapes", types.SIZES, whole, part)
            self._spelled[shape] = self.graph.add(whole)
        return self._spelled[shape]

    def _sizes(self, part: Value | Reduced) -> Value:
        if isinstance(part, Reduced):
            dim = part.dim
            if dim.type.required == types.INT:
                dim = convert(dim, types.optional(types.list_of(types.INT, 1)))
            parts = self.sizes(part.shape), convert(dim, _DIMS), part.keepdim
            return primitive("reduced_shape", types.SIZES, *parts)
        name, operands = name_of(part), part.operands
        if name == "if" and not any(name_of(item) == "fail" for item in operands):
            branches = [self.sizes(self[item]) for item in operands[1:]]
            if not any(isinstance(item, Literal) for item in operands[1:]):
                return choice(operands[0], *branches)
        if name == "aten.unsqueeze":
            inner = self.sizes(self[operands[0]])
            return primitive("unsqueezed_shape", types.SIZES, inner, operands[1])
        return metadata("sizes", part)

    def inferred(self, read: Value) -> Value | None:
        """`read`, without the tensor that it asks about, if its shape follows from others."""
        name = name_of(read)
        if (
            name not in ("sizes", "numel")
            or read.stamp
            or not read.operands[0].operands
        ):
            return None
        sizes = self.sizes(self[read.operands[0]])
        if name == "sizes":
            return sizes
        if name_of(sizes) == "sizes":
            return metadata("numel", sizes.operands[0])
        return primitive("list_product", types.SYMINT, sizes)


class Dtypes(Analysis[tuple[Value, ...]]):
    """The tensors and dtypes that promote to the dtype of a floating value.

    It may be too wide beside a tensor with no dimensions, which ATen ranks lower.
    """

    def __init__(self, domains: Domains) -> None:
        super().__init__()
        self.domains = domains

    def compute(self, value: Value) -> tuple[Value, ...]:
        parts = self._parts(value)
        if parts is None:
            return (value,)
        return tuple(dict.fromkeys(item for part in parts for item in self[part]))

    def _parts(self, value: Value) -> list[Value] | None:
        name, operands = name_of(value), value.operands
        if name in ("own", "do", "dtype", "some"):
            return [operands[-1]]
        if name == "if" and self[operands[1]] == self[operands[2]]:
            return [operands[1]]
        if name == "if" and name_of(operands[2]) == "fail":
            return [operands[1]]
        if name == "aten.promote_types":
            return list(operands)
        if name == "item" and only_views(split := split_of(value)):
            return [split.operands[0]]
        if name == "get" and name_of(operands[0]) in ("aten.min", "aten.max"):
            return [operands[0].operands[0]] if is_literal(operands[1], 0) else None
        record = record_of(value)
        if record is None or not isinstance(value, Call) or not value.type.is_tensor:
            return None
        if is_boolean(value):
            return []
        dtype = value.operand("dtype")
        if dtype and not is_literal(dtype, None):
            return [dtype] if unwrapped(dtype).type == types.DTYPE else None
        tensors = _tensors(value)
        is_complex = any([self.domains[item] for item in operands])
        changes_domain = record.gives == "complex" or (record.gives and is_complex)
        has_complex_number = any(
            self.domains[item] for item in operands if not item.type.has_tensors
        )
        if changes_domain or has_complex_number or record.shape_only or not tensors:
            return None
        if record.kind == "elementwise" or value.aten_name in _CROSS:
            masks = value.operand("condition"), value.operand("mask")
            chosen = [item for item in tensors if item not in masks]
            is_plain = chosen and not may_lack_operand(value)
            return chosen[: 1 if masks[1] else None] if is_plain else None
        is_moved = aliased_places(value, is_sure=True) or value.aten_name in _MOVES
        keeps_dtype = record.kind or is_moved
        return (
            tensors[:1] if keeps_dtype and record.constant in (None, "shape") else None
        )

    def is_same(self, first: Value, second: Value) -> bool:
        return {*self[first]} == {*self[second]}

    def inferred(self, tensor: Value) -> Value | None:
        parts = [
            metadata("dtype", part) if part.type.is_tensor else part
            for part in self[tensor]
        ]
        return (
            reduce(lambda a, b: aten("promote_types", a, b), parts) if parts else None
        )
