"""Prints a plan's values and statements as Python."""

import keyword
import math
import textwrap
from collections.abc import Iterable, Iterator

from derivgen.emit.declarations import TENSOR_OPERATORS, kernel_name, word
from derivgen.emit.names import Names
from derivgen.ir import types
from derivgen.ir.constants import ENUMERATIONS
from derivgen.ir.facts import is_literal
from derivgen.ir.schema import Argument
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
from derivgen.kernel.regions import RegionCall
from derivgen.link.linker import all_arguments
from derivgen.ops.records import is_in_run_time
from derivgen.ops.signatures import AtenFunction, Flag
from derivgen.plan.model import (
    Assign,
    Block,
    Compound,
    Declare,
    Evaluate,
    For,
    If,
    Loop,
    Release,
    SetItem,
    is_result,
)

# Python's precedence, loosest first.
(
    _ANY,
    _OR,
    _AND,
    _NOT,
    _COMPARE,
    _BIT_OR,
    _XOR,
    _BIT_AND,
    _SHIFT,
    _SUM,
    _PRODUCT,
    _UNARY,
    ATOM,
) = range(13)
_LEVELS = {
    "or": _OR,
    "and": _AND,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), _COMPARE),
    "|": _BIT_OR,
    "^": _XOR,
    "&": _BIT_AND,
    **dict.fromkeys(("<<", ">>"), _SHIFT),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("*", "/", "//", "%", "@"), _PRODUCT),
}
_SUFFIXES = {
    "sizes": ".shape",
    "strides": ".stride()",
    "numel": ".numel()",
    "storage_offset": ".storage_offset()",
    "dtype": ".dtype",
    "device": ".device",
    "layout": ".layout",
    "is_contiguous": ".is_contiguous()",
    "is_nested": ".is_nested",
    "requires_grad": ".requires_grad",
    "is_complex_dtype": ".is_complex",
    "is_floating_dtype": ".is_floating_point",
    "device_type": ".type",
}
_FUNCTIONS = {
    "runs_as_op": "_regions.runs_as_op",
    "length": "len",
    "abs": "abs",
    "min": "torch.sym_min",
    "max": "torch.sym_max",
    "truncate": "torch.sym_int",
    "is_grad_enabled": "torch.is_grad_enabled",
    "/": "formulas.divide",
    "**": "formulas.power",
}
_OPTIONAL_TENSORS = types.list_of(types.OPTIONAL_TENSOR)
EDGES = "ctx.kept__edges"  # No name of a slot starts with `_`.
Printed = tuple[str, int]


def string(text: str) -> str:
    """A literal in the quotes that black would choose."""
    body = "".join(mark if mark in "'\"" else repr(mark)[1:-1] for mark in text)
    quote = "'" if text.count('"') > text.count("'") else '"'
    return quote + body.replace(quote, "\\" + quote) + quote


def tuple_text(items: Iterable[str], is_bare: bool = False) -> str:
    parts = list(items)
    if len(parts) < 2:
        return f"({parts[0]},)" if parts else "()"
    return ", ".join(parts) if is_bare else f"({', '.join(parts)})"


def _attribute(owner: str, name: str) -> str:
    return (
        f'getattr({owner}, "{name}")' if keyword.iskeyword(name) else f"{owner}.{name}"
    )


def _number(value: float) -> str:
    if math.isfinite(value):
        return repr(value).replace("e+", "e")
    return "math.nan" if math.isnan(value) else "math.inf" if value > 0 else "-math.inf"


class Printer:
    def __init__(self, names: Names) -> None:
        self.names = names

    def text(self, value: Value, level: int = _ANY) -> str:
        text, own = self._print(value)
        return f"({text})" if own < level else text

    def joined(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.text, values))

    def bare(self, value: Value) -> str:
        """As `return` takes it, with no parentheses around a tuple."""
        if name_of(value) == "tuple":
            return tuple_text(map(self.text, value.operands), is_bare=True)
        return self.text(value)

    def _print(self, value: Value) -> Printed:
        if isinstance(value, Variable):
            return self.names.of(value), ATOM
        if isinstance(value, Call):
            return self._aten(value)
        if isinstance(value, Primitive):
            return self._primitive(value)
        if isinstance(value, Literal):
            text = self._literal(value)
            return text, _UNARY if text[0] == "-" or text[0].isdigit() else ATOM
        if isinstance(value, OperatorCall):
            return f"{value.key}.call({self.joined(value.operands)})", ATOM
        if isinstance(value, RegionCall):
            return f"_regions.{value.region.name}({self.joined(value.operands)})", ATOM
        assert isinstance(value, KernelCall)
        pairs = zip(value.helper.schema.arguments, value.operands, strict=True)
        return f"{kernel_name(value.helper)}({self._arguments(pairs)})", ATOM

    def _literal(self, literal: Literal) -> str:
        value = literal.value
        if value is not None and literal.type in ENUMERATIONS:
            return f"torch.{value}"
        if isinstance(value, complex):
            return f"complex({_number(value.real)}, {_number(value.imag)})"
        if isinstance(value, float):
            return _number(value)
        return string(value) if isinstance(value, str) else repr(value)

    def _infix(self, operator: str, left: Value, right: Value) -> Printed:
        level = _LEVELS[operator]
        first = self.text(left, level + (level == _COMPARE))
        sides = [first, self.text(right, level + 1)]
        if operator == "or":  # Few readers are sure that `and` binds tighter.
            pairs = zip(sides, (left, right), strict=True)
            sides = [
                f"({text})" if name_of(side) == "and" else text for text, side in pairs
            ]
        return f" {operator} ".join(sides), level

    def _arguments(self, pairs: Iterable[tuple[Argument, Value]]) -> str:
        parts = []
        for parameter, value in pairs:
            name, text = parameter.name, self.text(value)
            if not parameter.is_keyword_only:
                parts.append(text)
            elif keyword.iskeyword(name):
                parts.append(f'**{{"{name}": {text}}}')
            else:
                parts.append(f"{name}={text}")
        return ", ".join(parts)

    def _operator(self, call: Call) -> Printed | None:
        name, operands = call.schema.name, call.operands
        if call.positions == (0, 1):
            if name in TENSOR_OPERATORS or name == "matmul":
                return self._infix(TENSOR_OPERATORS.get(name, "@"), *operands)
            if name == "rsub":
                return self._infix("-", operands[1], operands[0])
        return (f"-{self.text(operands[0], ATOM)}", _UNARY) if name == "neg" else None

    def _aten(self, call: Call) -> Printed:
        assert isinstance(call.callee, AtenFunction)
        schema, flags, operands = call.schema, call.callee.flags, call.operands
        name = schema.name
        if operator := self._operator(call):
            return operator
        if is_in_run_time(call.callee):
            return f"formulas.{name}({self.joined(operands)})", ATOM
        # A positional default before a given argument has to be written out.
        last = max(
            (at for at in call.positions if not schema.arguments[at].is_keyword_only),
            default=-1,
        )
        pairs = list(call.bound())
        if sum(at <= last for at in call.positions) <= last:
            every = enumerate(zip(schema.arguments, all_arguments(call), strict=True))
            pairs = [pair for at, pair in every if at <= last or at in call.positions]
        # Python's own bindings take no None in a list of tensors, and those of `to`
        # take no memory format by position.
        if any(parameter.type == _OPTIONAL_TENSORS for parameter, _ in pairs) or (
            name == "to" and pairs[-1][0].name == "memory_format"
        ):
            flags = ""
        # They also read a `reduction` that is left out as none, where ATen takes the mean.
        if any(item.default == "Mean" for item in schema.arguments[last + 1 :]):
            flags = ""
        has_function = Flag.PYTHON_FUNCTION in flags and Flag.FUNCTION in flags
        has_method = (
            Flag.PYTHON_METHOD in flags
            and Flag.METHOD in flags
            and pairs[0][0].name == "self"
        )
        if has_method and (call.is_method or not has_function):
            function, pairs = f"{self.text(operands[0], ATOM)}.{name}", pairs[1:]
        elif has_function:
            function = f"torch.{name}"
        else:
            function = _attribute(
                f"torch.ops.aten.{name}", schema.overload or "default"
            )
        return f"{function}({self._arguments(pairs)})", ATOM

    def _primitive(self, value: Primitive) -> Printed:
        name, operands = value.name, value.operands
        first = operands[0] if operands else value
        match name:
            case "==" | "!=" if first.type.required.is_list:
                sides = (f"formulas.as_list({self.text(side)})" for side in operands)
                return f" {name} ".join(sides), _COMPARE
            case "/" if not (isinstance(operands[1], Literal) and operands[1].value):
                pass
            case _ if name in _LEVELS:
                return self._infix(name, *operands)
            case "some" | "unwrap":
                return self._print(first)
            case "convert":
                return self._convert(first, value.type)
            case "is_present":
                return f"{self.text(first, _BIT_OR)} is not None", _COMPARE
            case "not" if name_of(first) == "is_present":
                return f"{self.text(first.operands[0], _BIT_OR)} is None", _COMPARE
            case "not":
                return f"not {self.text(first, _BIT_OR)}", _NOT
            case "negate":
                return f"-{self.text(first, ATOM)}", _UNARY
            case "if":
                test, then, otherwise = (self.text(item, _OR) for item in operands)
                return f"{then} if {test} else {otherwise}", _ANY
            case "repeat":
                return self._infix("*", *operands)
        return self._atom(value, first), ATOM

    def _atom(self, value: Primitive, first: Value) -> str:
        """A primitive that is spelled with no operator."""
        name, operands = value.name, value.operands
        match name:
            case _ if name in _SUFFIXES:
                return self.text(first, ATOM) + _SUFFIXES[name]
            case "list" | "concatenate":
                return f"[{', '.join(self._spread(value))}]"
            case "tuple":
                return tuple_text(map(self.text, operands))
            case "get" | "item":
                return f"{self.text(first, ATOM)}[{self.text(operands[1])}]"
            case "slice":
                bounds = (
                    "" if isinstance(item, Literal) else self.text(item, _OR)
                    for item in operands[1:]
                )
                return f"{self.text(first, ATOM)}[{':'.join(bounds)}]"
            case "has_complex" if self._is_certain(first):
                return f"{self.text(first, ATOM)}.is_complex()"
            case "into":
                assert isinstance(first, Call)
                schema = first.schema
                pairs = zip(schema.arguments, all_arguments(first), strict=True)
                function = (
                    f"torch.ops.aten.{schema.name}.{schema.overload or 'default'}"
                )
                return f"formulas.into({function}, {self._arguments(pairs)})"
            case "edge":
                return f"{EDGES}[{self.text(first)}]"
            case "is_complex_number":
                return f"isinstance({self.text(first)}, complex)"
            case "math":
                return f"formulas.{word(first)}({self.text(operands[1])})"
            case "finfo":
                return f"torch.finfo({self.text(first)}).{word(operands[1])}"
            case "from_metadata":
                return f"{self.text(first, ATOM)}.{word(operands[1])}"
        return f"{_FUNCTIONS.get(name, f'formulas.{name}')}({self.joined(operands)})"

    def _is_certain(self, tensor: Value) -> bool:
        name = tensor.name if isinstance(tensor, Variable) else None
        return tensor.type == types.TENSOR and name not in self.names.uncertain_outputs

    def _spread(self, value: Value) -> Iterator[str]:
        if name_of(value) == "concatenate":
            for part in value.operands:
                yield from self._spread(part)
        elif name_of(value) == "list":
            yield from map(self.text, value.operands)
        else:
            yield f"*{self.text(value, ATOM)}"

    def _convert(self, value: Value, target: types.Type) -> Printed:
        if target == types.FLOAT:
            return f"torch.sym_float({self.text(value)})", ATOM
        if target == types.DEVICE:
            return f"torch.device({self.text(value)})", ATOM
        if value.type == types.BOOL and target != types.SCALAR:
            return f"int({self.text(value)})", ATOM
        return self._print(value)

    def lines(self, block: Block) -> Iterator[str]:
        for statement in block:
            match statement:
                case Declare(target) if is_result(target):
                    yield f"{self.text(target)} = None"
                case Assign(target, value):
                    yield f"{self.text(target)} = {self.text(value)}"
                case Evaluate(value):
                    yield self.text(value)
                case Release(targets):
                    names = " ".join(map(self.text, targets))
                    for row in textwrap.wrap(names, 48, break_long_words=False):
                        yield " = ".join([*row.split(), "None"])
                case If(condition, then, otherwise):
                    yield f"if {self.text(condition)}:"
                    yield from indented(self.lines(then))
                    if otherwise:
                        yield "else:"
                        yield from indented(self.lines(otherwise))
                case Compound(body=body):
                    yield from self.lines(body)
                case SetItem(target, index, value):
                    yield f"{self.text(target)}[{self.text(index)}] = {self.text(value)}"
                case For(index, start, stop, body, is_reversed):
                    steps = (
                        f"range({self.joined([start, stop][is_literal(start, 0) :])})"
                    )
                    steps = f"reversed({steps})" if is_reversed else steps
                    yield f"for {self.text(index)} in {steps}:"
                    yield from indented(self.lines(body))
                case Loop(target, index, count, body, item):
                    yield f"{self.text(target)} = []"
                    yield f"for {self.text(index)} in range({self.text(count)}):"
                    yield from indented(self.lines(body))
                    yield f"    {self.text(target)}.append({self.text(item)})"


def indented(lines: Iterable[str], depth: int = 1) -> list[str]:
    return [line and "    " * depth + line for line in lines]
