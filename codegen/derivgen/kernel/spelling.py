"""Spells a value in a loop's instructions, from the `loop` field of its record.

The field is a Python expression over the function's parameters, the instructions in groups.py
and the few forms that `_Speller._call` adds. It may be a mapping from names to expressions,
where one record serves several functions.
"""

from __future__ import annotations

import ast
import math
from functools import cache
from typing import NamedTuple

from derivgen.ir import types
from derivgen.ir.conversions import default_of
from derivgen.ir.facts import is_literal, record_of, unwrapped
from derivgen.ir.graph import Graph
from derivgen.ir.values import (
    Call,
    Literal,
    Primitive,
    Value,
    Variable,
    is_present,
    literal,
    name_of,
)

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})
# Rounding an operand of one of these can change its result by more than rounding.
JUMPS = COMPARISONS | {"floor", "ceil", "round", "trunc", "sign"}
_CONSTANTS = {"inf": math.inf, "ln2": math.log(2)}


class Term(NamedTuple):
    """An instruction, or one of three things that only a term has.

    `given(value)` is an argument even if it is a literal, `same(x)` is `x`, and `absent` is
    no tensor. At its root a term may also be an output's finish, such as `total_sum(x, dims, keeps_dims)`.
    """

    instruction: str
    operands: tuple[Term | Value, ...] = ()


Part = Term | Value
_REFUSE = Term("refuse")


class _Unfusable(Exception):
    pass


def loop_field(value: Value) -> str | None:
    record = record_of(value)
    field = record.fields.get("loop") if record else None
    assert not field or type(value) is Call
    if not field or value.schema.is_mutating:  # type: ignore[attr-defined]
        return None
    name = value.schema.name  # type: ignore[attr-defined]
    return field.get(name) if isinstance(field, dict) else str(field)


def has_body(value: Value) -> bool:
    """Whether it fuses through its record's `body`."""
    return loop_field(value) in ("body", "contiguous(body)")


def is_slow_in_aten(value: Value) -> bool:
    """Whether a loop speeds it up even by itself."""
    record = record_of(value)
    return bool(record and record.is_slow and loop_field(value))


def spelt(value: Value, graph: Graph) -> Term | None:
    """None if no loop can compute `value`."""
    if value.stamp or not value.type.is_tensor:
        return None
    if type(value) is Primitive:
        return _primitive(value)
    text = loop_field(value)
    if not text or has_body(value):
        return None
    assert type(value) is Call
    try:
        return _Speller(value, graph).whole(_parsed(text))
    except _Unfusable:
        return None


def _primitive(value: Primitive) -> Term | None:
    operands = value.operands
    if value.name == "composite":
        return Term(
            "contiguous" if is_literal(operands[1], True) else "same", operands[:1]
        )
    if value.name == "match_domain" or (
        value.name in ("some", "convert", "unwrap") and operands[0].type.is_tensor
    ):
        return Term("same", operands[:1])
    if value.name == "gradient":
        return Term("total_gradient", (operands[0], _given(operands[1])))
    if kept := kept_branch(value):
        return Term("choose", (_given(operands[0]), _REFUSE, kept))
    if value.name == "if" and _spares_rank_zero(*operands):
        # Its other branch would be worked out for each element, and never be taken.
        return Term("choose", (_given(operands[0]), _REFUSE, operands[2]))
    if value.name == "if":
        return Term("choose", (_given(operands[0]), *map(_branch, operands[1:])))
    if value.name == "zero_unless":
        zeros = Term("filled", (literal(0), operands[1]))
        return Term("choose", (_given(operands[0]), operands[1], zeros))
    return None


def _spares_rank_zero(condition: Value, then: Value, otherwise: Value) -> bool:
    """For `reduced if input.ndim == 0 else reduced.unsqueeze(-1)`."""
    return (
        name_of(condition) == "=="
        and is_literal(condition.operands[1], 0)
        and name_of(otherwise) == "aten.unsqueeze"
        and otherwise.operands[0] == then
    )


def kept_branch(value: Value) -> Value | None:
    """Of a choice between a value from forward and the same with a history, which no loop has."""
    is_choice = (
        name_of(value) == "if" and name_of(value.operands[0]) == "is_differentiating"
    )
    return value.operands[2] if is_choice else None


def _branch(value: Value) -> Part:
    is_absent = type(value) is Literal or name_of(value) == "fail"
    return Term("absent") if is_absent else value


def _given(value: Part) -> Term:
    return Term("given", (value,))


def _leaf(value: Value) -> Value:
    """A runtime takes an optional or a plain number as it is."""
    value = unwrapped(value) if value.type.base != types.FLOAT else value
    while name_of(value) in ("some", "unwrap") or (
        name_of(value) == "convert" and value.operands[0].type.base == types.FLOAT
    ):
        value = value.operands[0]
    return value


def _metadata(value: Part) -> Part:
    """Reads the dtype or sizes of a tensor from its step, so that it need not exist."""
    if isinstance(value, Term):
        return value
    name = name_of(value)
    if name == "aten.promote_types":
        return Term("promote", tuple(map(_metadata, value.operands)))
    is_read = name in ("dtype", "sizes") and value.operands[0].type.is_tensor
    return value.operands[0] if is_read else value


def _can_cast(value: Part, dtype: str | None) -> bool:
    """A runtime would decline the rest, and the whole group with them."""
    if dtype in ("int64", "int32"):
        chooses = isinstance(value, Value) and name_of(value) in ("if", "aten.where")
        return chooses or type(value) is Literal
    return dtype in ("float64", "float32", "float16", "bfloat16", "bool")


def is_row_shape(sizes: Part) -> bool:
    """Whether these are the sizes of a row's statistic."""
    name = None if isinstance(sizes, Term) else name_of(sizes)
    if name == "broadcast_shapes":
        return all(map(is_row_shape, sizes.operands))
    if name == "unsqueezed_shape":
        return bool(row_key(sizes.operands[1]))
    return (
        name == "reduced_shape"
        and bool(row_key(sizes.operands[1]))
        and is_literal(sizes.operands[2], True)  # type: ignore[arg-type]
    )


def is_total_shape(sizes: Part) -> bool:
    """Whether these are the sizes of a statistic across rows, such as a batch's mean."""
    name = None if isinstance(sizes, Term) else name_of(sizes)
    if name == "broadcast_shapes":
        return all(map(is_total_shape, sizes.operands))
    if name == "reduced_shape":
        return not row_key(sizes.operands[1])
    return name == "list" and not sizes.operands


def row_key(dims: Part) -> object | None:
    """Equal for equal dims. None for those that are unlikely to be one stretch of memory."""
    if isinstance(dims, Term):
        return row_key(dims.operands[0])
    dims = _leaf(dims)
    if name_of(dims) == "if":
        return dims if row_key(dims.operands[1]) else None
    if name_of(dims) != "list" and type(dims) is not Literal:
        return (
            dims if type(dims) is Variable or not dims.type.required.is_list else None
        )
    items = [_leaf(item) for item in dims.operands] if dims.operands else [dims]
    if any(type(item) is not Literal for item in items):
        return items[0] if len(items) == 1 and name_of(items[0]) != "list" else None
    numbers = {item.value for item in items}  # type: ignore[attr-defined]
    is_last = numbers == set(range(-len(items), 0))
    is_inner = len(items) == 1 and (min(numbers) or 0) > 0
    return frozenset(numbers) if is_last or is_inner else None


@cache
def _parsed(text: str) -> tuple[ast.expr, frozenset[str]]:
    tree = ast.parse(f"({text})", mode="eval").body
    names = (item.id for item in ast.walk(tree) if isinstance(item, ast.Name))
    return tree, frozenset(names)


class _Speller:
    """For one call."""

    def __init__(self, call: Call, graph: Graph) -> None:
        self.call = call
        self.graph = graph
        self.names: dict[str, Part] = {}

    def whole(self, parsed: tuple[ast.expr, frozenset[str]]) -> Term:
        tree, mentioned = parsed
        for parameter in self.call.schema.arguments:
            given = self.call.operand(parameter.name)
            if parameter.name in mentioned:
                value = given or self.graph.add(default_of(parameter))
                self.names[parameter.name] = _leaf(value)
            elif given and not is_literal(given, None) and not is_literal(given, False):
                raise _Unfusable
        part = self.part(tree, is_root=True)
        return part if isinstance(part, Term) else Term("same", (part,))

    def part(self, node: ast.expr, is_root: bool = False) -> Part:
        match node:
            case ast.Constant(value=bool() | int() | float() | None as number):
                return literal(number)
            case ast.Name(id=name) if name in _CONSTANTS:
                return literal(_CONSTANTS[name])
            case ast.Name(id=name):
                return self.names.get(name, literal(None))  # Not in this overload.
            case ast.NamedExpr(target=target, value=value):
                self.names[target.id] = self.part(value)
                return self.names[target.id]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                inner = self.part(operand)
                if type(inner) is Literal:
                    return literal(-inner.value)
                return self._instruction("neg", [inner])
            case ast.BinOp(left=left, op=op, right=right) | ast.Compare(
                left=left, ops=[op], comparators=[right]
            ):
                operands = [self.part(left), self.part(right)]
                return self._instruction(_OPERATORS[type(op)], operands)
            case ast.IfExp(test=test, body=then, orelse=otherwise):
                condition = self._condition(test)
                if type(condition) is Literal:
                    return self.part(then if condition.value else otherwise, is_root)
                branches = self.part(then), self.part(otherwise)
                return Term("choose", (_given(condition), *branches))
            case ast.Call(func=ast.Name(id=name), args=arguments):
                return self._call(name, list(map(self.part, arguments)), is_root)
        raise AssertionError(f"{ast.unparse(node)} is not for a loop")

    def _condition(self, node: ast.expr) -> Value:
        """`NAME`, `NAME is not None`, or `NAME == CONSTANT` of a literal."""
        value = self.part(node.left if isinstance(node, ast.Compare) else node)
        assert isinstance(value, Value)
        if not isinstance(node, ast.Compare):
            return value
        if isinstance(node.ops[0], ast.IsNot):
            is_optional = value.type.is_optional or type(value) is Literal
            return self.graph.add(is_present(value) if is_optional else literal(True))
        if type(value) is not Literal:
            raise _Unfusable
        wanted = ast.unparse(node.comparators[0])
        return literal(repr(value.value).removesuffix(".0") == wanted)

    def _call(self, name: str, operands: list[Part], is_root: bool) -> Part:
        match name, operands:
            case "unfused", []:
                raise _Unfusable
            case "placed", [value, place]:
                # As a flag, a device or a layout says whether it is that of the loop.
                assert isinstance(place, Value)
                chosen = Term("choose", (_given(place), value, _REFUSE))
                return value if is_literal(place, None) else chosen
            case "cast", [value, Literal(value=dtype)] if not _can_cast(value, dtype):
                raise _Unfusable
            case "cast_if_given", [value, Value() as dtype]:
                if is_literal(dtype, None):
                    return value
                cast = Term("floating", (Term("cast", (value, _metadata(dtype))),))
                flag = _given(self.graph.add(is_present(dtype)))
                is_optional = dtype.type.is_optional
                return Term("choose", (flag, cast, value)) if is_optional else cast
            case "kept_if", [value, dims, keeps_dims]:
                if type(keeps_dims) is not Literal:
                    raise _Unfusable
                is_kept = keeps_dims.value
                return value if is_kept else self._call("squeeze", [value, dims], False)
            case "sum" | "mean" | "amax" | "amin", [value, dims, keeps_dims]:
                is_total = name in ("sum", "mean") and is_root and not row_key(dims)
                if is_total and type(keeps_dims) is Literal:
                    return Term(f"total_{name}", (value, _given(dims), keeps_dims))
                reduced = self._call(name, [value, dims], False)
                return self._call("kept_if", [reduced, dims, keeps_dims], False)
            case (
                "sum" | "mean" | "amax" | "amin" | "first" | "squeeze" | "unsqueeze",
                [value, dims],
            ) | ("gather" | "scatter" | "scatter_add", [value, dims, *_]):
                if not row_key(dims):
                    raise _Unfusable
                return Term(name, (value, _given(dims), *operands[2:]))
            case "reshaped", [value, Value() as sizes]:
                if name_of(sizes) != "unsqueezed_shape":
                    raise _Unfusable
                whole = Term("expand", (value, sizes.operands[0]))
                return self._call("unsqueeze", [whole, sizes.operands[1]], False)
            case "cast" | "expand" | "sum_to", [value, target]:
                return Term(name, (value, _metadata(target)))
        return self._instruction(name, operands)

    def _instruction(self, name: str, operands: list[Part]) -> Part:
        for item in operands:
            if type(item) is Literal and type(item.value) not in (bool, int, float):
                raise _Unfusable
        # `alpha` is nearly always 1.
        is_by_one = name == "mul" and operands[1] is self.names.get("alpha")
        if (
            is_by_one
            and type(operands[1]) is Literal
            and repr(operands[1].value) == "1"
        ):
            return operands[0]
        if name in JUMPS:
            operands = [
                Term("rounded", (item, other)) if isinstance(item, Value) else item
                for item, other in zip(operands, operands[::-1], strict=True)
            ]
        return Term(name, tuple(operands))
