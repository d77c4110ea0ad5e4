"""What the simplifying passes ask of the sums and products in derived formulas."""

from collections.abc import Collection, Sequence

from derivgen.autodiff.context import Context
from derivgen.ir.builders import METADATA
from derivgen.ir.facts import is_literal, unwrapped
from derivgen.ir.graph import up_to
from derivgen.ir.values import Literal, Role, Value, name_of, role_of

_BOUNDED = ("sigmoid", "tanh", "sin", "cos", "erf", "sgn", "softmax")


class Formulas:
    """The values of some derivatives. Those of `forward` stay as they are, to be kept."""

    def __init__(
        self, context: Context, roots: Sequence[Value], forward: Collection[Value]
    ) -> None:
        self.context = context
        self.forward = forward
        values = up_to(roots, forward)
        self.order = [at for at in values if at.operands and at not in forward]
        # What reads the elements of each value. None is for a formula's own result.
        self.users: dict[Value, list[Value | None]] = {value: [] for value in values}
        for value in self.order:
            for operand in () if name_of(value) in METADATA else value.operands:
                self.users[operand].append(value)
        for root in roots:
            self.users[root].append(None)

    def is_derivative(self, value: Value) -> bool:
        """Whether it is made of a gradient or a tangent, and so is not of whole numbers."""
        return any(
            role_of(item) in (Role.GRADIENT, Role.TANGENT)
            for item in self.context.activity[value]
        )

    def named(self, new: Value, old: Value) -> Value:
        if new.operands and new not in self.forward:
            new.label, new.hint = new.label or old.label, old.hint or new.hint
            if not new.formula:
                new.formula, new.origin = old.formula, old.origin
        return new


def number_in(value: Value) -> float | None:
    """None unless `value` is a real constant."""
    value = unwrapped(value)
    is_real = isinstance(value, Literal) and type(value.value) in (int, float)
    return value.value if is_real else None  # type: ignore[attr-defined]


def is_bounded(value: Value) -> bool:
    """Whether a real `value` is never much more than 1 in size."""
    name, operands = value.aten_name, value.operands
    if name == "rsub" and len(operands) == 2:
        return is_literal(operands[1], 1) and is_bounded(operands[0])
    if name == "pow" and (number_in(operands[1]) or 0) > 0:
        return is_bounded(operands[0])
    if name == "exp" and name_of(operands[0]) == "aten.neg":
        return name_of(operands[0].operands[0]) in ("aten.square", "aten.abs")
    if (number := number_in(value)) is not None:
        return abs(number) <= 2
    if name in ("mul", "square", "neg", "conj", "abs"):
        return all(map(is_bounded, operands))
    return name in _BOUNDED


def counted(number: Value) -> tuple[Value, set[int]] | None:
    """If `number` is what a mean divides by: the tensor, and its dimensions unless all."""
    number = unwrapped(number)
    name, operands = name_of(number), number.operands
    if name == "numel":
        return operands[0], set()
    if name == "if" and name_of(operands[1]) == "list_product":  # With no dimensions.
        return counted(operands[2])
    is_product = name == "list_product" and name_of(operands[0]) == "list"
    owners, dims = set(), set()
    for size in operands[0].operands if is_product else [number]:
        match size.operands:
            case [sizes, Literal(value=int(dim))] if name_of(sizes) == "sizes":
                owners.add(sizes.operands[0] if name_of(size) == "item" else None)
                dims.add(dim)
            case _:
                return None
    return (owner, dims) if len(owners) == 1 and (owner := owners.pop()) else None


def dims_in(dims: Value) -> set[int]:
    """Empty unless they are written out."""
    dims = unwrapped(dims)
    items = list(map(unwrapped, dims.operands if name_of(dims) == "list" else [dims]))
    numbers = [item.value for item in items if isinstance(item, Literal)]
    return {*numbers} if len(numbers) == len(items) and None not in numbers else set()
