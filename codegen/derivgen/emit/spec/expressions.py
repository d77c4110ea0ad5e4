"""Prints a graph's values in the language of formulas, which is close to Python's."""

import math
from collections.abc import Callable, Mapping

from derivgen.emit.declarations import word
from derivgen.emit.python.expressions import ATOM, Printed, Printer, string
from derivgen.errors import CannotGenerate
from derivgen.ir import types
from derivgen.ir.constants import TENSOR_PROPERTIES
from derivgen.ir.facts import unwrapped
from derivgen.ir.spec import Op
from derivgen.ir.values import (
    Call,
    KernelCall,
    Literal,
    OperatorCall,
    Primitive,
    Value,
    Variable,
    name_of,
)
from derivgen.ops.signatures import AtenFunction, Flag

_FORMS = {
    "own": "{0}.clone()",
    "copy": "{0}.clone()",
    "unwrap": "{0}.value()",
    "conjugate": "{0}.conj()",
    "is_complex_number": "{0}.isComplex()",
    "memory_format": "{0}.suggest_memory_format()",
    "round_to_float32": "{0}.toFloat()",
    "true_positions": "[at for at, flag in enumerate({0}) if flag]",
    "is_grad_enabled": "torch.is_grad_enabled()",
    "truncating_divide": "int(float({0}) / {1})",
}
_FUNCTIONS = {
    "%": "remainder",
    "**": "pow",
    "sqrt": "math.sqrt",
    "truncate": "int",
    "list_sum": "sum",
    "list_product": "math.prod",
    "broadcast_shapes": "infer_size",
    **{name: name for name in ("min", "max", "fmod", "sorted")},
    **{name: name for name in ("reduced_shape", "unsqueezed_shape")},
}


class FormulaPrinter(Printer):
    """`lets` names some values, and `spell` each variable."""

    aten_prefix = "at::"

    def __init__(
        self, lets: Mapping[Value, str], spell: Callable[[Variable], str]
    ) -> None:
        self.lets = lets
        self.spell = spell

    def definition(self, value: Value) -> str:
        """The formula of `value` itself, even if it has a name."""
        return self._own(value)[0]

    def _print(self, value: Value) -> Printed:
        return (self.lets[value], ATOM) if value in self.lets else self._own(value)

    def _own(self, value: Value) -> Printed:
        if isinstance(value, Variable):
            return self.spell(value), ATOM
        if isinstance(value, Literal) and isinstance(value.value, complex):
            return repr(value.value), ATOM if value.value.real else 0
        if isinstance(value, Literal) and value.value == math.pi:
            return "math.pi", ATOM
        if not isinstance(value, OperatorCall | KernelCall):
            return super()._print(value)
        callee = value.helper if isinstance(value, KernelCall) else value.callee
        assert callee
        if isinstance(callee, Op) and callee.hidden:
            raise CannotGenerate(
                f"a formula cannot name the hidden outputs of `{callee.name}`"
            )
        pairs = zip(callee.schema.arguments, value.operands, strict=True)
        return f"{callee.schema.called_name}({self._arguments(pairs)})", ATOM

    def _aten(self, call: Call) -> Printed:
        assert isinstance(call.callee, AtenFunction)
        name, flags, operands = call.schema.name, call.callee.flags, call.operands
        if operator := self._operator(call):
            return operator
        if name == "pow" and operands[0].type.is_tensor:
            base, exponent = self.text(operands[0], ATOM), operands[1]
            return f"{base} ** {self.text(exponent, ATOM - 1)}", ATOM - 1
        if name in ("mT", "mH"):
            return f"{self.text(operands[0], ATOM)}.{name}", ATOM
        parts, is_in_order = [], True
        for place, (parameter, value) in enumerate(call.bound()):
            is_in_order &= (
                place == call.positions[place] and not parameter.is_keyword_only
            )
            is_in_order &= parameter.type != types.BOOL or parameter.default is None
            inner = unwrapped(value)
            if (
                parameter.name == "dim"
                and name_of(inner) == "list"
                and len(inner.operands) == 1
            ):
                value = inner.operands[0] if parameter.type.required.size else value
            keyword = "" if is_in_order else f"{parameter.name}="
            parts.append(keyword + self.text(value))
        has_owner = Flag.METHOD in flags and call.schema.arguments[0].name == "self"
        if has_owner and name not in TENSOR_PROPERTIES:
            prefix, parts = f"{self.text(operands[0], ATOM)}.", parts[1:]
        elif Flag.PYTHON_FUNCTION in flags:
            prefix = "torch."
        else:
            prefix = "" if flags == Flag.OWN else self.aten_prefix
        return f"{prefix}{name}({', '.join(parts)})", ATOM

    def _primitive(self, value: Primitive) -> Printed:
        name, operands = value.name, value.operands
        if name in _FORMS:
            texts = (self.text(item, ATOM) for item in operands)
            return _FORMS[name].format(*texts), ATOM
        if name in _FUNCTIONS:
            return f"{_FUNCTIONS[name]}({self.joined(operands)})", ATOM
        first = operands[0] if operands else value
        match name:
            case "do":
                return self._print(operands[-1])
            case "each":
                item, count = self.text(operands[2]), self.text(operands[1])
                return f"[{item} for {self.text(first)} in range({count})]", ATOM
            case "fail":
                return f"not_implemented({string(_subject(word(first)))})", ATOM
            case "length" if name_of(first) == "sizes" and first not in self.lets:
                return f"{self.text(first.operands[0], ATOM)}.ndim", ATOM
            case "math":
                return f"math.{word(first)}({self.text(operands[1])})", ATOM
            # Between whole numbers, the language has no `/`.
            case "/" if unwrapped(first).type in (types.INT, types.SYMINT):
                divisor = self.text(operands[1], ATOM)
                return f"(float({self.text(first)}) / {divisor})", ATOM
            case "==" | "!=" | "/":
                return self._infix(name, *operands)
            case "convert" if value.type == types.FLOAT:
                return f"float({self.text(first)})", ATOM
        return super()._primitive(value)


def _subject(message: str) -> str:
    return message.partition("'")[2].partition("'")[0] or message
