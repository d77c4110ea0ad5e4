"""Makes a missing gradient or tangent count as zero, with no guard in the formula.

Real zeros stand in for it, which keeps every shape and dtype as the formula has them.
But zero times infinity is NaN, so a product of missing values is replaced by zeros too.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from derivgen.frontend.resolve.overloads import aten
from derivgen.frontend.spec import types
from derivgen.ir.values import (
    Call,
    Literal,
    Role,
    Value,
    Variable,
    absent,
    any_of,
    name_of,
    primitive,
    variable,
    walk,
    with_operands,
)
from derivgen.passes.model import KernelCall, OperatorCall

# The gradients or tangents that make a value zero when they are all missing.
Support = tuple[Variable, ...]

_SOURCES = {Role.GRADIENT: Role.OUTPUT, Role.TANGENT: Role.ARGUMENT}
ZEROS = frozenset({"aten.zeros", "aten.zeros_like", "aten.new_zeros"})
PRODUCTS = frozenset(
    f"aten.{name}"
    for name in [
        "mul",
        "multiply",
        "matmul",
        "mm",
        "bmm",
        "mv",
        "dot",
        "vdot",
        "inner",
        "outer",
        "ger",
        "kron",
        "cross",
        "linalg_cross",
        "linalg_vecdot",
        "tensordot",
    ]
)
_QUOTIENTS = frozenset({"aten.div", "aten.divide", "aten.true_divide"})
_LINEAR = frozenset(
    f"aten.{name}"
    for name in [
        "neg",
        "conj",
        "conj_physical",
        "real",
        "imag",
        "clone",
        "contiguous",
        "detach",
        "to",
        "type_as",
        "sum",
        "mean",
        "cumsum",
        "sum_to_size",
        "view",
        "view_as",
        "reshape",
        "reshape_as",
        "expand",
        "expand_as",
        "flatten",
        "unflatten",
        "squeeze",
        "unsqueeze",
        "t",
        "transpose",
        "permute",
        "movedim",
        "mT",
        "mH",
        "numpy_T",
        "flip",
        "roll",
        "repeat",
        "select",
        "slice",
        "narrow",
        "index",
        "index_select",
        "gather",
        "diagonal",
        "diag",
        "diag_embed",
        "tril",
        "triu",
        "trace",
        "view_as_real",
        "view_as_complex",
    ]
)
# For each, the operands that must all be zero.
_MIXTURES = {
    "aten.add": (0, 1),
    "aten.sub": (0, 1),
    "aten.where": (1, 2),
    "aten.masked_fill": (0, 2),
    "if": (1, 2),
}


def is_source(value: Value) -> bool:
    return isinstance(value, Variable) and value.role in _SOURCES


def any_present(sources: Iterable[Value]) -> Value:
    return any_of(
        [
            primitive(
                "any_present" if item.type.is_list else "is_present", types.BOOL, item
            )
            for item in sources
        ]
    )


def _scales_first(value: Value) -> bool:
    """Whether `value` is its first operand times something that may be infinite."""
    if not isinstance(value, Call) or not value.aten_name or not value.type.is_tensor:
        return False
    takes_gradient = value.schema.arguments[0].name.startswith("grad")
    return name_of(value) in _QUOTIENTS or (
        takes_gradient and "backward" in value.aten_name
    )


class Zeros:
    """For the formulas of one direction of one node."""

    def __init__(self, lets: Mapping[Variable, Value]) -> None:
        self.fills: dict[Variable, Value] = {}
        self._supports: dict[Variable, Support | None] = {}
        self._sources: dict[Variable, Support] = {}
        for let, value in lets.items():
            self._supports[let] = self.support(value)
            self._sources[let] = self.sources(value)

    def sources(self, value: Value) -> Support:
        """The gradients or tangents that `value` reads, through lets too."""
        found: list[Variable] = []
        for part in walk(value):
            if isinstance(part, Variable):
                found += [part] if is_source(part) else self._sources.get(part, ())
        return tuple(dict.fromkeys(found))

    def support(self, value: Value) -> Support | None:
        """None if `value` is not known to vanish with its sources."""
        if isinstance(value, Variable):
            return (value,) if is_source(value) else self._supports.get(value)
        if isinstance(value, Literal):
            return () if value.value == 0 else None
        name, operands = name_of(value), value.operands
        if name in ZEROS:
            return ()
        if name == "let":
            assert isinstance(operands[0], Variable)
            self._supports[operands[0]] = self.support(operands[1])
            return self.support(operands[2])
        if name in PRODUCTS:
            return next(filter(None, map(self.support, operands[:2])), None)
        if name in _MIXTURES and len(operands) > _MIXTURES[name][-1]:
            parts = [self.support(operands[at]) for at in _MIXTURES[name]]
            if None in parts:
                return None
            return tuple(
                dict.fromkeys(source for part in parts for source in part or ())
            )
        return (
            self.support(operands[0])
            if name in _LINEAR or _scales_first(value)
            else None
        )

    def protect(self, value: Value, live: Support, covered: Support = ()) -> Value:
        """`value`, safe wherever at least one of `live` is present.

        If all of `covered` are missing it is still computed, but then thrown away.
        """
        if isinstance(value, Variable):
            is_present = live == (value,) and not value.type.is_list
            return self._filled(value) if is_source(value) and not is_present else value
        name, operands = name_of(value), value.operands
        if not operands or (name == "is_present" and is_source(operands[0])):
            return value
        if name == "let":
            self.support(value)
        is_product = name in PRODUCTS or _scales_first(value)
        if is_product and not isinstance(
            operands[-1] if len(operands) == 2 else None, Literal
        ):
            support = self.support(value)
            known = (group for group in (live, covered) if group)
            if support and not any(set(group) <= set(support) for group in known):
                product = self.protect(value, live, support)
                return primitive(
                    "zero_unless", value.type, any_present(support), product
                )
        lives = [live] * len(operands)
        if name == "if" and name_of(operands[0]) == "is_present":
            tested = operands[0].operands[0]
            lives[1] = (
                (tested,)
                if isinstance(tested, Variable) and is_source(tested)
                else live
            )
        for position in self._optional_parameters(value):
            source = operands[position]
            if isinstance(source, Variable) and is_source(source):
                lives[position] = (source,)
        pairs = zip(operands, lives, strict=True)
        return with_operands(value, [self.protect(*pair, covered) for pair in pairs])

    def _optional_parameters(self, value: Value) -> tuple[int, ...]:
        """Where a kernel takes nothing for zero. For ATen, None may mean ones."""
        if isinstance(value, KernelCall):
            parameters = value.helper.schema.arguments
            return tuple(
                at for at, item in enumerate(parameters) if item.type.is_optional
            )
        return value.optional_positions if isinstance(value, OperatorCall) else ()

    def _filled(self, source: Variable) -> Variable:
        filled = variable(Role.LET, f"{source.name}#{source.role.value}", source.type)
        primal = variable(_SOURCES[source.role], source.name, source.type)
        type = types.list_of(types.METADATA) if source.type.is_list else types.METADATA
        like = primitive("metadata", type, primal)
        self.fills[filled] = primitive("or_zeros", source.type, source, like)
        return filled

    def sum_of_present(self, value: Value, live: Support) -> Value:
        """A tangent, with the terms that are zero left out.

        That can narrow its shape and dtype, which is harmless only here: a tangent is
        broadcast and cast to its output's.
        """
        terms = _terms(value)
        if len(terms) == 1:
            return self.protect(value, live)
        parts: list[Value] = []
        for term in terms:
            support = self.support(term)
            if support and not (live and set(live) <= set(support)):
                branches = self.protect(term, support), absent(term.type)
                parts.append(
                    primitive("if", term.type, any_present(support), *branches)
                )
            else:
                parts.append(self.protect(term, live))
        total = parts[0]
        for part in parts[1:]:
            total = primitive("add_present", types.TENSOR, total, part)
        return total


def _terms(value: Value) -> list[Value]:
    name, operands = name_of(value), value.operands
    if (
        name in ("aten.add", "aten.sub")
        and len(operands) == 2
        and operands[1].type.is_tensor
    ):
        right = (
            _terms(operands[1]) if name == "aten.add" else [aten("neg", operands[1])]
        )
        return _terms(operands[0]) + right
    return [value]
