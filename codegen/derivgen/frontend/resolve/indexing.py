"""One item of a list or a tuple."""

from __future__ import annotations

from derivgen.diagnostics import count
from derivgen.frontend.resolve.conversions import convert
from derivgen.frontend.resolve.mistakes import Mistake, wrong_type
from derivgen.frontend.spec import types
from derivgen.ir.facts import may_have_effects
from derivgen.ir.values import Literal, Value, element, literal, name_of, primitive


def item(owner: Value, index: Value) -> Value:
    index = convert(index, types.INT)
    is_tuple = owner.type.is_tuple
    if isinstance(index, Literal) and (is_tuple or name_of(owner) == "list"):
        size = len(owner.type.items if is_tuple else owner.operands)
        if not -size <= index.value < size:
            message = f"index {index.value} is out of range for {count(size, 'value')}"
            raise Mistake("index-out-of-range", message)
        position = index.value % size
        # The other items still have to draw and write. The graph drops what does not.
        if not (
            owner.origin
            and not owner.formula
            and any(map(may_have_effects, owner.operands))
        ):
            return element(owner, position) if is_tuple else owner.operands[position]
        if is_tuple:
            return primitive(
                "get", owner.type.items[position], owner, literal(position)
            )
    if is_tuple:
        help = "write the values in a list: `[a, b][index]`"
        raise wrong_type(index, "a constant as a tuple's index", help)
    return primitive("item", owner.type.item, owner, index)
