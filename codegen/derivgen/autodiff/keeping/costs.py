"""Chooses which of forward's values backward keeps, and so which it computes again."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from derivgen.autodiff.context import Context, whole_of
from derivgen.autodiff.keeping.cuts import cheapest_cut
from derivgen.ir import types
from derivgen.ir.builders import METADATA, equals, length, metadata
from derivgen.ir.facts import (
    aliased_places,
    is_boolean,
    is_product,
    kind_of,
    linearity_of,
    promoted_with,
    record_of,
)
from derivgen.ir.graph import Analysis, in_order, up_to
from derivgen.ir.like_functions import strided_likenesses, without_template
from derivgen.ir.native import is_native_choice
from derivgen.ir.overloads import aten
from derivgen.ir.recurrences import Recurrence
from derivgen.ir.values import Call, Primitive, Value, Variable, name_of, with_operands
from derivgen.link.linker import link_body

if TYPE_CHECKING:
    from derivgen.autodiff.keeping.sizes import Sizes

# What a tensor with no elements can say of another.
DESCRIBED = ("sizes", "numel", "dtype", "device", "layout")
# The price of a byte.
_INPUT, _OUTPUT, _ROW = 100, 99, 1
# Forward has to write a value out to keep it, so that has to free more than two inputs...
_WRITTEN = 250
# ... unless autograd would keep less.
_THRIFTY = 101
# With sizes, a few elements less, as at a stencil's edges, are not worth a write.
_THRIFTY_WITH_SIZES = 125
# On ATen, computing again takes passes over memory. To save fewer, no more is kept.
_MIN_PASSES = 3


class _Small(Analysis[bool]):
    """Whether a value has a few numbers for each row. With no `sizes`, every row is long."""

    def __init__(self, costs: "Costs", sizes: "Sizes | None") -> None:
        super().__init__()
        self.costs, self.sizes = costs, sizes

    def compute(self, value: Value) -> bool:
        if self.sizes and self.sizes.outgrows(value):
            return False
        call = whole_of(value)
        if kind_of(call) == "reduction":
            is_short = self.sizes and self.sizes.is_short(value)
            return not is_short or self[call.operands[0]]
        tensors = [item for item in self.costs.parts(value) if item.type.has_tensors]
        is_cheap = (
            kind_of(value) == "elementwise" or is_view(value) or name_of(value) == "if"
        )
        return (
            bool(tensors)
            and is_cheap
            and name_of(value) != "aten.expand"
            and all(map(self.__getitem__, tensors))
        )


def is_view(value: Value) -> bool:
    is_cast = name_of(value) in ("aten.to", "aten.type_as")
    return (
        isinstance(value, Call)
        and not is_cast
        and bool(aliased_places(value, is_sure=True))
    )


def is_from_a_loop(value: Value) -> bool:
    """Whether computing `value` again would run a loop again."""

    def parts(part: Value) -> Sequence[Value]:
        return part.operands if part is value or not isinstance(part, Call) else ()

    return any(isinstance(part, Recurrence) for part in in_order([value], parts))


def is_costly(context: Context, value: Value) -> bool:
    value = whole_of(value)
    if type(value) is Primitive or not value.operands:
        return False
    if name_of(value) == "aten.stack" and is_from_a_loop(value):
        return True
    record, linearity = record_of(value), linearity_of(value)
    if not isinstance(value, Call) or record is None:
        return True
    if record.is_costly and "loop" not in record.fields:
        return True
    if record.kind or is_view(value) or record.constant in ("shape", "empty"):
        return False
    if linearity:
        return is_product(value) or value.schema.name.startswith(
            ("fft", "_fft", "linalg", "grid")
        )
    body = link_body(context.graph, context.callees, value)
    if not body:
        return True
    inner = up_to([body], value.operands)
    return any(is_costly(context, item) for item in inner if item not in value.operands)


def _num_passes(value: Value) -> int:
    """As ATen computes it, roughly."""
    record = record_of(value)
    if not record or is_view(value) or name_of(value) == "aten.to":
        return 0
    if record.is_costly:
        return 3 * _MIN_PASSES
    return 1 if record.kind != "same_shape" and not record.is_slow else _MIN_PASSES


class Costs:
    """`candidates` are the values of forward that may be kept. `outputs` are kept anyway."""

    def __init__(
        self,
        context: Context,
        forward: Collection[Value],
        candidates: Collection[Value],
        outputs: Mapping[Value, Value],
        roots: Sequence[Value],
        infers_dtypes: bool,
        sizes: "Sizes | None",
    ) -> None:
        self.sizes = sizes
        self.context = context
        self.forward = forward
        self.candidates = candidates
        self.outputs = outputs
        self.infers_dtypes = infers_dtypes
        self.small = _Small(self, sizes)
        self.banned: set[Value] = set()
        # Of those that are not always worth keeping.
        self.conditions: dict[Value, Value] = {}
        self._simpler: dict[Value, Value] = {}
        order = in_order(roots)
        # Each `x.dtype` in a cast that widens `x`. If that runs, `x` is there to ask.
        self.of_widened = {
            item.operands[1].operands[0] for item in order if promoted_with(item)
        }
        self._strided = strided_likenesses(order)
        # ATen's backward kernels need a tensor's very dtype, and one that is inferred may be wider.
        natives = in_order(item.operands[2] for item in order if is_native_choice(item))
        self._casts = {item for item in natives if name_of(item) == "aten.type_as"}
        self._exact = set(in_order(item for item in order if name_of(item) == "finfo"))
        moves = any(item.operand("device") for item in forward)
        tensors = (item for item in outputs.values() if item.type.name == "Tensor")
        self._placed = None if moves else next(tensors, None)

    def simpler(self, value: Value) -> Value:
        """`value`, without a tensor of which it reads only the shape or the dtype."""
        if value not in self._simpler:
            changed = value.operands and not value.stamp and self._simplified(value)
            self._simpler[value] = self.context.graph.add(changed) if changed else value
        return self._simpler[value]

    def _simplified(self, value: Value) -> Value | None:
        name, context = name_of(value), self.context
        if isinstance(value, Call):
            if value in self._strided or value in self._casts:
                return None
            return without_template(value, self._is_template) or self._matched(value)
        tensor = value.operands[0]
        if name not in DESCRIBED or not self._is_template(tensor):
            return None
        if tensor in self.outputs:
            return with_operands(value, [self.outputs[tensor]])
        if name in ("device", "layout"):
            is_dense = kind_of(tensor) or name_of(tensor) == "aten.sum_to_size"
            is_plain = name == "device" or is_dense
            return metadata(name, self._placed) if is_plain and self._placed else None
        if name != "dtype":
            shapes = context.shapes
            for output, variable in self.outputs.items():
                if (
                    variable.type.name == "Tensor"
                    and shapes[output] == shapes[tensor]
                    and len(shapes[tensor]) > 1
                ):
                    return with_operands(value, [variable])
            return shapes.inferred(value)
        # What follows from the operands is right only for floating tensors with dimensions.
        if (
            not self.infers_dtypes
            or value in self.forward
            or (value in self.of_widened and tensor not in self.forward)
            or not context.activity[tensor]
        ):
            return None
        is_rough = value in self._exact and len(context.dtypes[tensor]) > 1
        return None if is_rough else context.dtypes.inferred(tensor)

    def _matched(self, call: Call) -> Value | None:
        """In `x.new_zeros(sizes).scatter_add(dim, index, x)`, both need the one dtype.

        That of the zeros is inferred, and may be too wide if it follows from several.
        """
        zeros, *others = call.operands
        if name_of(zeros) != "aten.new_zeros" or kind_of(call) == "elementwise":
            return None
        source = zeros.operands[0]
        if source not in others or len(self.context.dtypes[source]) < 2:
            return None
        cast = aten("to", source, metadata("dtype", source))
        return with_operands(
            call, [cast if item == source else item for item in call.operands]
        )

    def _is_template(self, tensor: Value) -> bool:
        is_ours = self.infers_dtypes or tensor in self.candidates
        return is_ours and bool(tensor.operands) and tensor.type.is_tensor

    def parts(self, value: Value) -> Sequence[Value]:
        """The operands whose contents it takes to compute `value`."""
        simpler, name = self.simpler(value), name_of(value)
        if simpler is not value:
            return [simpler]
        if name in DESCRIBED and (
            value.operands[0] in self.candidates or not value.operands[0].operands
        ):
            return ()
        if name in METADATA or name in ("is_present", "length"):
            return [item for item in value.operands if item.operands]
        if name == "do" and value in self.forward:
            return value.operands[-1:]
        record = record_of(value)
        is_factory = record and record.constant in ("shape", "empty")
        if is_factory and not value.stamp and value not in self._strided:
            return [
                item
                for item in value.operands
                if item.operands or not item.type.has_tensors
            ]
        return value.operands

    def below(
        self, roots: Iterable[Value], is_end: Callable[[Value], object]
    ) -> list[Value]:
        """What it takes to compute `roots` from the values for which `is_end` holds."""
        return in_order(roots, lambda value: () if is_end(value) else self.parts(value))

    def is_unrepeatable(self, value: Value) -> bool:
        """A draw, a write or a kernel of forward's, or an item of what one gives."""
        whole = whole_of(value)
        is_stamped = bool(whole.stamp) and not value.type.is_tuple
        return is_stamped and whole in self.forward and whole not in self.banned

    def may_keep(self, value: Value) -> bool:
        return (
            value.type.name == "Tensor"
            and value in self.candidates
            and value not in self.banned
            and (
                isinstance(value, Call)
                or name_of(value) in ("get", None)
                or value in self.outputs
            )
            and bool(value.operands)
            and (value in self.outputs or not is_view(value))
            and not self.context.graph.indices(value)
        )

    def is_fixed(self, value: Value) -> bool:
        """Whether backward reads `value` from forward, however much memory that takes."""
        return self.is_unrepeatable(value) or (
            self.may_keep(value)
            and is_costly(self.context, value)
            and (
                is_from_a_loop(value) or not (self.sizes and self.sizes.is_cheap(value))
            )
        )

    def ban_compared(self, roots: Sequence[Value]) -> None:
        """A maximum that is compared with recomputed values has to come from the same code."""
        reduced = _Small(self, None) if self.sizes else self.small

        for value in in_order(roots):
            tensors = [item for item in value.operands if item.type.is_tensor]
            if value in self.forward or not is_boolean(value) or len(tensors) < 2:
                continue
            if all(item.operands and not is_boolean(item) for item in tensors):
                inner = self.below(
                    tensors, lambda at: at in self.forward and not reduced[at]
                )
                self.banned.update(at for at in inner if reduced[at] and not at.stamp)

    def _needed(self, roots: Sequence[Value]) -> list[Value]:
        """The values of forward that `roots` read."""

        def is_forward(value: Value) -> bool:
            is_tensor = value in self.forward and value.type.has_tensors
            return is_tensor and self.simpler(value) is value

        return list(filter(is_forward, self.below(roots, is_forward)))

    def _by_autograd(self, needed: Sequence[Value]) -> set[Value]:
        return {
            self._base(item)
            for item in needed
            if self.context.activity[item] or is_boolean(item)
        }

    def _bytes_of(self, values: Collection[Value]) -> int:
        return sum(self._bytes(item) for item in values if not self.small[item])

    def cut(self, roots: Sequence[Value], saved: Collection[Value]) -> set[Value]:
        """The inputs, outputs and other values of forward that take least memory."""
        needed = self._needed(roots)

        def parts(value: Value) -> Sequence[Value] | None:
            is_input = isinstance(value, Variable) and value.type.has_tensors
            is_given = is_input or value in saved or self.is_fixed(value)
            return None if is_given else self.parts(value)

        def cost(value: Value, written: int) -> float:
            if parts(value) is not None and not self.may_keep(value):
                return math.inf
            if self.small[value]:
                return _ROW * self._bytes(value)
            price = _INPUT if isinstance(value, Variable) else written
            return (_OUTPUT if value in self.outputs else price) * self._bytes(value)

        chosen = cheapest_cut(needed, parts, lambda value: cost(value, _WRITTEN))
        if self._bytes_of(chosen) <= self._bytes_of(self._by_autograd(needed)):
            return chosen
        price = _THRIFTY_WITH_SIZES if self.sizes else _THRIFTY
        thrifty = cheapest_cut(needed, parts, lambda value: cost(value, price))
        if not self.sizes:
            self._spare_bias(thrifty - chosen, chosen - thrifty)
        return thrifty

    def on_aten(self, roots: Sequence[Value], chosen: Collection[Value]) -> set[Value]:
        """What is worth keeping beside `chosen` where no kernel runs, within autograd's bytes.

        Element-wise work and work on rows keep nothing more, unless the op has costlier calls.
        Memory that does not grow with the number of pairs stays so.
        """
        if not any(
            self.is_fixed(item) or _num_passes(item) > _MIN_PASSES
            for item in self.candidates
            if item.type.is_tensor and not self.small[item]
        ):
            return set()
        needed = self._needed(roots)
        wanted = self._by_autograd(needed)
        ends = {*wanted, *chosen}
        savings = {}
        for value in dict.fromkeys(map(self._base, needed)):
            is_free = value not in chosen and not self.small[value]
            if self.may_keep(value) and is_free and self.context.activity[value]:
                own = self.below(self.parts(value), ends.__contains__)
                steps = (at for at in own if at not in ends and not self.small[at])
                savings[value] = sum(map(_num_passes, [value, *steps]))
        room, found = self._bytes_of(wanted) - self._bytes_of(chosen), set()
        if self.sizes and not any(map(self.sizes.outgrows, chosen)):
            savings = {at: savings[at] for at in savings if not self.sizes.outgrows(at)}
        for value in sorted(savings, key=savings.__getitem__, reverse=True):
            if savings[value] >= _MIN_PASSES and self._bytes(value) <= room:
                room -= self._bytes(value)
                found.add(value)
        return found

    def _bytes(self, value: Value) -> int:
        """With no `sizes`, all tensors count as having one shape."""
        numel = self.sizes.numel(value) if self.sizes else 1
        return numel if is_boolean(value) else 4 * numel

    def _spare_bias(self, written: Collection[Value], freed: Collection[Value]) -> None:
        """`input + residual` takes half the memory of its terms, but `input + bias` does not."""
        inputs = [
            item for item in in_order(written) if item in freed and not item.operands
        ]
        is_pair = len(freed) == len(inputs) == 2
        is_plain = all(item.type == types.TENSOR for item in inputs)
        if len(written) == 1 and is_pair and is_plain:
            (value,) = written
            if value not in self.outputs:
                ranks = (length(metadata("sizes", item)) for item in inputs)
                self.conditions[value] = self.context.graph.add(equals(*ranks))

    def _base(self, value: Value) -> Value:
        while is_view(value):
            value = value.operands[0]
        return value
