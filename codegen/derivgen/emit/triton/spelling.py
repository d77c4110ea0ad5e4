"""Spells one element-wise instruction in Triton, from its operands' texts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

ANY, _COMPARE, _BITS, _SUM, _PRODUCT, _ATOM = range(6)
_INFIX = {"add": ("+", _SUM), "sub": ("-", _SUM), "mul": ("*", _PRODUCT)}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LOGIC = {"and": "&", "or": "|", "xor": "^"}
# The rest have the same name in libdevice, which ATen calls too.
_REAL_FUNCTIONS = {
    "sqrt": "tl.sqrt_rn",
    "floor": "tl.floor",
    "ceil": "tl.ceil",
    "round": "libdevice.nearbyint",
}
# ATen has the same short cuts.
_POWERS = {
    1: "real({})",
    2: "square({})",
    3: "cube({})",
    4: "square(square({}))",
    0.5: "tl.sqrt_rn(real({}))",
    -0.5: "divide(1, tl.sqrt_rn(real({})))",
    -1: "divide(1, {})",
    -2: "divide(1, square({}))",
}


class Held(Enum):
    """What is known, before any call, of how a kernel holds a value."""

    SCALAR = (
        auto()
    )  # A literal or an argument, which takes its type from the other side.
    MASK = auto()
    NUMBER = auto()  # float32 or int64, as the call's dtypes decide.
    REAL = auto()


class Text(NamedTuple):
    text: str
    held: Held = Held.NUMBER
    level: int = _ATOM
    constant: float | None = None

    def at(self, level: int) -> str:
        return f"({self.text})" if self.level < level else self.text

    @property
    def operand(self) -> Text:
        """For arithmetic with a tile."""
        return self.tile if self.held is Held.MASK else self

    @property
    def tile(self) -> Text:
        is_ready = self.held in (Held.NUMBER, Held.REAL)
        return self if is_ready else Text(f"number({self.text})")

    @property
    def real(self) -> str:
        return self.text if self.held is Held.REAL else f"real({self.text})"

    @property
    def mask(self) -> Text:
        if self.held is Held.MASK:
            return self
        return Text(f"{self.tile.at(_BITS)} != 0", Held.MASK, _COMPARE)


def constant(number: float) -> Text:
    if number == 0 and math.copysign(1, number) < 0:  # Triton drops this one's sign.
        return Text("-1 * real(0)", Held.REAL, _PRODUCT)
    text = repr(number if type(number) is float else int(number)).replace("e+", "e")
    text = text if math.isfinite(number) else f'float("{text}")'
    return Text(text, Held.SCALAR, constant=number)


def _pair(first: Text, second: Text) -> tuple[Text, Text, Held]:
    """At least one is a tile, so that Python does none of the arithmetic."""
    first, second = first.operand, second.operand
    is_real = any(
        item.held is Held.REAL or type(item.constant) is float
        for item in (first, second)
    )
    first = first.tile if second.held is Held.SCALAR else first
    return first, second, Held.REAL if is_real else Held.NUMBER


def chosen(flag: str, then: Text, otherwise: Text) -> Text:
    if not then.held is otherwise.held is Held.MASK:
        then, otherwise = then.tile, otherwise.tile
    held = then.held if then.held is otherwise.held else Held.NUMBER
    return Text(
        f"{then.at(_COMPARE)} if {flag} else {otherwise.at(_COMPARE)}", held, ANY
    )


def power(base: Text, exponent: Text) -> Text:
    """For an exponent that is a number."""
    if exponent.constant in _POWERS:
        return Text(_POWERS[exponent.constant].format(base.text), Held.REAL)
    if exponent.constant is None:
        return Text(f"power({base.text}, {exponent.text})", Held.REAL)
    return spelt("pow", [base, exponent])


def spelt(name: str, operands: Sequence[Text]) -> Text:
    if name in _INFIX or name in COMPARISONS:
        left, right, held = _pair(*operands)
        if name in COMPARISONS:
            text = f"{left.at(_BITS)} {COMPARISONS[name]} {right.at(_BITS)}"
            return Text(text, Held.MASK, _COMPARE)
        symbol, level = _INFIX[name]
        return Text(f"{left.at(level)} {symbol} {right.at(level + 1)}", held, level)
    if name.startswith(("logical_", "bitwise_")):
        masks = [item.mask.at(_ATOM) for item in operands]
        if name.endswith("_not"):
            return Text(f"~{masks[0]}", Held.MASK)
        return Text(f" {_LOGIC[name.partition('_')[2]]} ".join(masks), Held.MASK, _BITS)
    first = operands[0].tile
    match name:
        case "neg":  # Triton's own subtracts from 0, which loses a zero's sign.
            return Text(f"-1 * {first.at(_ATOM)}", first.held, _PRODUCT)
        case "abs":
            return Text(f"tl.abs({first.text})", first.held)
        case "sign":
            return Text(f"sign({first.text})", first.held)
        case "maximum" | "minimum":
            left, right, held = _pair(*operands)
            return Text(f"{name}({left.text}, {right.text})", held)
        case "where":
            then, otherwise, held = _pair(*operands[1:])
            mask = operands[0].mask.text
            return Text(f"tl.where({mask}, {then.text}, {otherwise.text})", held)
        case "div" | "sigmoid":
            texts = ", ".join(item.text for item in operands)
            return Text(f"{'divide' if name == 'div' else name}({texts})", Held.REAL)
    function = _REAL_FUNCTIONS.get(name, f"libdevice.{name}")
    return Text(f"{function}({', '.join(item.real for item in operands)})", Held.REAL)
