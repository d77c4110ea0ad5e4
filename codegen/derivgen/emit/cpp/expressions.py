"""Prints a plan's values as C++. Each expression has just the type that its value has."""

from collections.abc import Iterable, Sequence

from derivgen.emit.cpp.calls import spelling_of
from derivgen.emit.cpp.spelling import exact_literal, loose_literal, string, type_name
from derivgen.emit.declarations import TENSOR_OPERATORS, kernel_name, word
from derivgen.emit.names import Names
from derivgen.ir import types
from derivgen.ir.conversions import default_of
from derivgen.ir.schema import Argument
from derivgen.ir.types import Type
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
from derivgen.kernel.regions import Region, RegionCall
from derivgen.ops.signatures import AtenFunction

# C++'s precedence, loosest first. The bitwise operators share a level, to get parentheses.
_ANY, _OR, _AND, _BITS, _COMPARE, _SUM, _PRODUCT, _UNARY, _ATOM = range(9)
_LEVELS = {
    "||": _OR,
    "&&": _AND,
    **dict.fromkeys(("&", "|", "^", "<<", ">>"), _BITS),
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), _COMPARE),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("*", "/"), _PRODUCT),
}
_SUFFIXES = {
    "sizes": ".sym_sizes().vec()",
    "strides": ".sym_strides().vec()",
    "numel": ".sym_numel()",
    "storage_offset": ".sym_storage_offset()",
    "dtype": ".scalar_type()",
    "device": ".device()",
    "layout": ".layout()",
    "memory_format": ".suggest_memory_format()",
    "is_contiguous": ".is_contiguous()",
    "is_nested": ".is_nested()",
    "requires_grad": ".requires_grad()",
    "unwrap": ".value()",
    "conjugate": ".conj()",
    "is_complex_number": ".isComplex()",
}
_FUNCTIONS = {
    "//": "formulas::floor_divide",
    "%": "formulas::remainder",
    "**": "formulas::power",
    "snapshot": "formulas::copy",
    "runs_as_op": "fusion::runs_as_op",
    "is_complex_dtype": "at::isComplexType",
    "is_floating_dtype": "at::isFloatingType",
    "is_grad_enabled": "at::GradMode::is_enabled",
}
_OF_FLOATS = {"**": "pow", "fmod": "fmod", "sqrt": "sqrt", "abs": "abs"}  # In `std`.
# On integers, these raise where C++'s own operators would overflow.
_CHECKED = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "<<": "shift_left",
    ">>": "shift_right",
    "negate": "negate",
    "abs": "abs",
}
Printed = tuple[str, int]


class Printer:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.headers: set[str] = set()
        self.regions: dict[Region, None] = {}

    def text(self, value: Value, level: int = _ANY) -> str:
        text, own = self._print(value)
        return f"({text})" if own < level else text

    def loose(self, value: Value, level: int = _ANY) -> str:
        """Where the type is fixed already, so that a literal needs none."""
        if not isinstance(value, Literal):
            return self.text(value, level)
        text = loose_literal(value)
        return f"({text})" if text[0] == "-" and level > _UNARY else text

    def _joined(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.text, values))

    def _print(self, value: Value) -> Printed:
        if isinstance(value, Variable):
            return self.names.of(value), _ATOM
        if isinstance(value, Call):
            return self._aten(value)
        if isinstance(value, Primitive):
            return self._primitive(value)
        if isinstance(value, Literal):
            text = exact_literal(value)
            return text, _UNARY if text[0] == "-" else _ATOM
        return self._call(value), _ATOM

    def _call(self, call: Value) -> str:
        """Of anything but ATen."""
        if isinstance(call, RegionCall):
            region, operands = call.region, self._joined(call.operands)
            self.regions[region] = None
            arguments = f"fusion::regions::{region.name}_region, {{{operands}}}"
            return f"fusion::run<{region.num_outputs}>({arguments})"
        type = type_name(call.type)
        if isinstance(call, OperatorCall):
            return f"{call.key}.call<{type}>({self._joined(call.operands)})"
        assert isinstance(call, KernelCall)
        helper = call.helper
        if helper.op:
            return f"{kernel_name(helper)}.call<{type}>({self._joined(call.operands)})"
        parts = map(self._kernel_argument, helper.schema.arguments, call.operands)
        text = f"::{str(helper.cpp).removeprefix('::')}({', '.join(parts)})"
        return f"formulas::convert<{type}>({text})" if helper.schema.returns else text

    def _infix(self, operator: str, left: Value, right: Value) -> Printed:
        level = _LEVELS[operator]
        # Compilers warn of mixed logic or bits with no parentheses, and so do readers.
        inner = {_OR: _BITS, _BITS: _PRODUCT, _COMPARE: _SUM}.get(level, level)
        is_chained = name_of(left) == "or" and operator == "||"
        needs_type = isinstance(right, Literal) or operator in ("<<", ">>")
        first = (self.text if needs_type else self.loose)(
            left, level if is_chained else inner
        )
        return f"{first} {operator} {self.loose(right, max(inner, level + 1))}", level

    def _aten(self, call: Call) -> Printed:
        assert isinstance(call.callee, AtenFunction)
        schema, operands = call.schema, call.operands
        if call.positions == (0, 1) and schema.name in TENSOR_OPERATORS:
            return self._infix(
                TENSOR_OPERATORS[schema.name], *map(_unconverted, operands)
            )
        if schema.name == "neg":
            return f"-{self.text(operands[0], _ATOM)}", _UNARY
        given = dict(zip(call.positions, operands, strict=True))
        num_given = max(given, default=-1) + 1
        passes_none = len(given) < num_given or any(map(_is_none, operands))
        name, count, header, is_method = spelling_of(
            call.callee, num_given, passes_none
        )
        if header:
            self.headers.add(header)
        arguments = ", ".join(
            self._argument(item, given.get(at) or default_of(item))
            for at, item in list(enumerate(schema.arguments))[is_method:count]
        )
        owner = f"{self.text(operands[0], _ATOM)}." if is_method else ""
        text = f"{owner}{name}({arguments})"
        is_reference = any(result.is_mutated for result in schema.returns)
        return f"{type_name(call.type)}({text})" if is_reference else text, _ATOM

    def _argument(self, parameter: Argument, value: Value) -> str:
        type = parameter.type
        if type.is_optional and _is_none(value):
            return "std::nullopt"
        if type.is_tensor:
            text = self.text(value)
            if type.is_optional:
                return f"formulas::optional({text})"
            return f"formulas::writable({text})" if parameter.is_mutated else text
        if name_of(value) == "some":
            value = value.operands[0]
        elif type.is_optional and type.item.is_list:
            return f"formulas::view({self.text(value)})"
        type = type.required
        if type.is_list and type.item == types.OPTIONAL_TENSOR:
            return f"formulas::optionals({self.text(value)})"
        if type.is_list and type.item == types.BOOL and type.size:
            return f"formulas::array<{type.size}>({self.text(value)})"
        return self.loose(value)

    def _kernel_argument(self, parameter: Argument, value: Value) -> str:
        type = parameter.type
        if type.base != types.SYMINT:
            return self._argument(parameter, value)
        if not type.is_optional:
            return f"formulas::Size{'s' * type.is_list}{{{self.text(value)}}}"
        plain = types.optional(
            types.list_of(types.INT) if type.item.is_list else types.INT
        )
        text = f"formulas::convert<{type_name(plain)}>({self.text(value)})"
        return f"formulas::view({text})" if type.item.is_list else text

    def _primitive(self, value: Primitive) -> Printed:
        name, operands, type = value.name, value.operands, value.type
        first = operands[0] if operands else value
        match name:
            case "==" | "!=" if first.type.base == types.SCALAR:
                text = f"formulas::equal({self._joined(operands)})"
                return (text, _ATOM) if name == "==" else (f"!{text}", _UNARY)
            case _ if name in _CHECKED and type in (types.INT, types.SYMINT):
                return f"formulas::{_CHECKED[name]}({self._joined(operands)})", _ATOM
            case "and" | "or":
                return self._infix({"and": "&&", "or": "||"}[name], *operands)
            case _ if name in _LEVELS:
                return self._infix(name, *operands)
            case "not":
                return f"!{self.text(first, _ATOM)}", _UNARY
            case "negate" if type != types.SCALAR:
                return f"-{self.text(first, _ATOM)}", _UNARY
            case "if":
                test, then, otherwise = (self.text(item, _OR) for item in operands)
                return f"{test} ? {then} : {otherwise}", _ANY
            case "convert" if type_name(first.type) == type_name(type):
                return self._print(first)
        return self._atom(name, type, first, operands), _ATOM

    def _atom(
        self, name: str, type: Type, first: Value, operands: Sequence[Value]
    ) -> str:
        """A primitive that is spelled with no operator."""
        match name:
            case _ if name in _SUFFIXES:
                return self.text(first, _ATOM) + _SUFFIXES[name]
            case "is_present":
                method = "defined" if first.type.is_tensor else "has_value"
                return f"{self.text(first, _ATOM)}.{method}()"
            case "some":
                return f"{type_name(type)}({self.loose(first)})"
            case "convert":
                return self._convert(first, type)
            case "list":
                items = ", ".join(map(self.loose, operands))
                is_plain = type.item in (types.BOOL, types.INT, types.FLOAT)
                if is_plain or not any(item.operands for item in operands[1:]):
                    return f"{type_name(type)}{{{items}}}"
                return f"formulas::list<{type_name(type.item)}>({items})"
            case "edge":
                return f"fusion::Edge{{this, {self.loose(first)}}}"
            case "tuple":
                return f"{type_name(type)}({self._joined(operands)})"
            case "get":
                return f"std::get<{self.loose(operands[1])}>({self.text(first)})"
            case "item" if name_of(first) == "sizes":
                return f"{self.text(first.operands[0], _ATOM)}.sym_size({self.loose(operands[1])})"
            case "length" if name_of(first) == "sizes":
                return f"{self.text(first.operands[0], _ATOM)}.dim()"
            case "item" | "slice" | "repeat":
                rest = (
                    self.loose(item.operands[0] if name_of(item) == "some" else item)
                    for item in operands[1:]
                )
                return f"formulas::{name}({self.text(first)}, {', '.join(rest)})"
            case "fail":
                result = "" if type == types.NEVER else f"<{type_name(type)}>"
                return f"formulas::fail{result}({string(word(first))})"
            case "device_type":
                return f"c10::DeviceTypeName({self.text(first, _ATOM)}.type(), true)"
            case "math":
                return f"std::{word(first)}({self.text(operands[1])})"
            case "finfo":
                return f"formulas::finfo({self.text(first)}, {self.loose(operands[1])})"
            case "from_metadata":
                return f"{self.text(first, _ATOM)}.{word(operands[1])}"
            case "min" | "max" if type == types.SYMINT:
                return f"{self.text(first, _ATOM)}.{name}({self.text(operands[1])})"
            case "min" | "max" if type != types.SCALAR:
                return f"{type_name(type)}(std::{name}({self._joined(operands)}))"
            case _ if type == types.FLOAT and name in _OF_FLOATS:
                return f"std::{_OF_FLOATS[name]}({self._joined(operands)})"
        return f"{_FUNCTIONS.get(name, f'formulas::{name}')}({self._joined(operands)})"

    def _convert(self, value: Value, target: Type) -> str:
        source, name = value.type, type_name(target)
        if source == types.FLOAT and target in (types.INT, types.SYMINT):
            return f"{name}(formulas::truncate({self.text(value)}))"
        is_plain = source in (types.BOOL, types.INT, types.FLOAT, types.STR)
        if is_plain or target == types.SCALAR:
            return f"{name}({self.text(value)})"
        return f"formulas::convert<{name}>({self.text(value)})"


def _unconverted(value: Value) -> Value:
    """A `double` becomes a `Scalar` by itself."""
    is_plain = name_of(value) == "convert" and value.operands[0].type == types.FLOAT
    return value.operands[0] if is_plain else value


def _is_none(value: Value) -> bool:
    return isinstance(value, Literal) and value.value is None
