"""Finds the slips that copying a formula leaves: another input's dtype, a lost argument."""

import re
from collections.abc import Iterator, Mapping, Sequence

from derivgen.checks.survey import Entry, written_call
from derivgen.diagnostics import Diagnostic, Severity, count
from derivgen.frontend.resolve.headers import Declared
from derivgen.frontend.resolve.scope import mentions
from derivgen.ir import syntax
from derivgen.ir.facts import linearity_of
from derivgen.ir.resolved import ResolvedDefinition, ResolvedSpec
from derivgen.ir.schema import Schema
from derivgen.ir.spec import Formula
from derivgen.ir.values import (
    Call,
    Primitive,
    Role,
    Unknown,
    Value,
    Variable,
    name_of,
    walk,
)
from derivgen.ops.signatures import AtenFunction

_CASTS = ("to", "type_as")


def check_gradient_dtypes(entry: Entry) -> Iterator[Diagnostic]:
    for variant in entry.resolved.variants:
        inputs = [name for item in variant.gradients for name in item.targets]
        for item in variant.gradients if len(inputs) > 1 else ():
            for position, target in enumerate(item.targets):
                place = position if item.targets[1:] else None
                casts = _last_casts(
                    item.definition.formula, item.value, place, variant.lets
                )
                for formula, cast, model in casts:
                    if model != target and model in inputs:
                        yield entry.finding(
                            "wrong-gradient-dtype",
                            f"the gradient of `{target}` is cast by the dtype of `{model}`",
                            formula,
                            cast.origin,
                            f"cast by `{target}`",
                        )


def _last_casts(
    formula: Formula,
    value: Value,
    position: int | None,
    lets: Mapping[str, ResolvedDefinition],
) -> Iterator[tuple[Formula, Value, str]]:
    """The casts that settle the dtype of `value`, or of its item at `position`.

    One that only prepares an operand, as for a matrix product, is not among them.
    """
    pending = [(formula, value, position)]
    seen = set()
    while pending:
        formula, value, position = pending.pop()
        operands, inner = value.operands, []
        models: Sequence[Value] = ()
        if isinstance(value, Variable) and value.role is Role.LET:
            let = lets[value.name]
            if (value.name, position) not in seen:
                seen.add((value.name, position))
                pending.append((let.definition.formula, let.value, position))
        elif isinstance(value, Primitive):
            if value.name == "if":
                inner = list(operands[1:])
            elif value.name == "get" and position is None:
                pending.append((formula, operands[0], getattr(operands[1], "value", 0)))
            elif value.name == "tuple" and position is not None:
                pending.append((formula, operands[position], None))
        elif isinstance(value, Call) and operands:
            if value.schema.name == "handle_r_to_c":
                models = operands[:1]
            elif value.aten_name in _CASTS:
                models = operands[1:]
            elif _only_moves_values(value):
                inner = [operands[0]]
        # A method of what a C++ helper returns.
        elif (call := written_call(value)) and type(call.function) is syntax.Attribute:
            models = operands[1:] if call.function.name in _CASTS else ()
        for model in filter(None, map(_model_of, models)):
            yield formula, value, model
        pending += [(formula, item, position) for item in inner]


def _only_moves_values(call: Call) -> bool:
    """Whether `call` is linear in its first operand, and scales it by no other."""
    linearity = linearity_of(call)
    is_linear = linearity is not None and linearity.terms == ((0,),)
    return is_linear and not re.search("div|xlog|backward", call.schema.name)


def _model_of(value: Value) -> str | None:
    """The `x` of `x.dtype`, or of `x` where a tensor stands for its dtype."""
    while name_of(value) in ("some", "dtype"):
        value = value.operands[0]
    is_argument = isinstance(value, Variable) and value.role is Role.ARGUMENT
    return value.name if isinstance(value, Variable) and is_argument else None


def check_declared_returns(entry: Entry, declared: Declared) -> Iterator[Diagnostic]:
    """Holds a formula that is one call of a C++ helper to what its header says it gives."""
    for variant in entry.resolved.variants:
        for item in (*variant.gradients, *variant.tangents):
            call = type(item.value) is Unknown and written_call(item.value)
            if not call or not isinstance(call.function, syntax.Name):
                continue
            name, num_keys = call.function.name, len(item.targets)
            counts = [overload.num_returns for overload in declared.get(name, ())]
            if counts and None not in counts and num_keys not in counts:
                yield Diagnostic(
                    "wrong-value-count",
                    f"`{name}` gives {count(counts[0] or 0, 'value')} for {count(num_keys, 'key')}",
                    item.definition.formula.locate(call),
                    entry.op.name,
                )


def check_dropped_arguments(
    entry: Entry, declared: Declared | None
) -> Iterator[Diagnostic]:
    schema = entry.op.schema
    calls = (call for call in entry.calls if isinstance(call, Call))
    if not declared and not any(_defaulted(schema, call) for call in calls):
        return
    for formula, value in entry.formulas:
        yield from _dropped(schema, formula, value, declared, entry.severity)


def check_helper_arguments(spec: ResolvedSpec) -> Iterator[Diagnostic]:
    for helper, resolved in spec.helpers.items():
        if helper.body and resolved.body:
            yield from _dropped(
                helper.schema, helper.body, resolved.body, None, "error"
            )


def _dropped(
    owner: Schema,
    formula: Formula,
    root: Value,
    declared: Declared | None,
    severity: Severity,
) -> Iterator[Diagnostic]:
    for value in walk(root):
        if type(value) is Call:
            names = _defaulted(owner, value)
        elif declared and type(value) is Unknown:
            names = _defaulted_in_cpp(value, declared)
        else:
            continue
        for name in names:
            if name in owner.by_name and (call := written_call(value)):
                # A formula that uses the argument in another way may well be right.
                if mentions(syntax.walk(call), name):
                    continue
                is_used = mentions(formula.nodes, name)
                yield Diagnostic(
                    "dropped-argument",
                    f"`{getattr(call.function, 'name', '')}` gets its default for `{name}`, "
                    f"and not the `{name}` of `{owner.full_name}`",
                    formula.locate(call),
                    owner.full_name,
                    "warning" if is_used else severity,
                    f"pass `{name}`, or write the default's value if that is meant",
                )


def _defaulted(owner: Schema, call: Call) -> Sequence[str]:
    schema = call.callee.schema
    # For most of ATen, `dim` or `dtype` is no more than a common word.
    if isinstance(call.callee, AtenFunction) and not (
        "_backward" in schema.name or schema.name == owner.name
    ):
        return ()
    parameters = enumerate(schema.arguments)
    return [item.name for at, item in parameters if at not in call.positions]


def _defaulted_in_cpp(value: Value, declared: Declared) -> Sequence[str]:
    call = written_call(value)
    if not call or not isinstance(call.function, syntax.Name):
        return ()
    num_given = len(call.arguments)
    overloads = [
        item for item in declared.get(call.function.name, ()) if item.takes(num_given)
    ]
    if not overloads or any(len(item.parameters) <= num_given for item in overloads):
        return ()
    return overloads[0].parameters[num_given:]
