"""In PyTorch form, a backward formula must read sizes with `sym_sizes()` and its like."""

import re
from collections.abc import Iterator

from derivgen.checks.survey import Entry, written_call
from derivgen.diagnostics import Diagnostic, Edit, Fix
from derivgen.ir import syntax, types
from derivgen.ir.spec import Formula
from derivgen.ir.values import Call, Value, walk
from derivgen.ops.signatures import AtenFunction
from derivgen.source import Span

_PLAIN = re.compile(r"[.>]\s*(?:sizes?|strides)\s*\(")


def check_symbolic_sizes(entry: Entry) -> Iterator[Diagnostic]:
    op = entry.op
    for variant in () if op.is_library_form else entry.resolved.variants:
        for item in variant.gradients:
            formula = item.definition.formula
            if not _PLAIN.search(formula.text.value):
                continue
            for node in formula.nodes:
                if isinstance(node, syntax.Call) and (method := _plain_read(node)):
                    span = _name_span(formula, method)
                    yield Diagnostic(
                        "non-symbolic-size",
                        f"`{method.name}` gives plain integers, which fix a traced shape",
                        span,
                        op.name,
                        "warning",
                        f"write `sym_{method.name}`",
                        fix=_fix(
                            formula, item.value, node, Edit(span, f"sym_{method.name}")
                        ),
                    )


def _plain_read(call: syntax.Call) -> syntax.Attribute | None:
    method = call.function
    if not isinstance(method, syntax.Attribute):
        return None
    # A list has a `size()` too, which takes no dimension.
    num_arguments = {"sizes": 0, "strides": 0, "size": 1}.get(method.name)
    return method if len(call.arguments) == num_arguments else None


def _name_span(formula: Formula, node: syntax.Name | syntax.Attribute) -> Span:
    name = node.name.rpartition("::")[2]
    return formula.text.locate(node.end - len(name), node.end)


def _fix(formula: Formula, root: Value, read: syntax.Call, edit: Edit) -> Fix:
    """`edit`, and `_symint` on the ATen call that the sizes go to."""
    takers = []
    for value in walk(root):
        call = written_call(value)
        if call and isinstance(value, Call) and isinstance(value.callee, AtenFunction):
            takers += [
                (call.function, parameter.type.base)
                for parameter, operand in value.bound()
                if operand.origin
                and operand.origin.start <= read.start < operand.origin.end
            ]
    if not takers or takers[-1][1] == types.TENSOR:
        return Fix((edit,))
    function, type = takers[-1]
    if type != types.SYMINT or not isinstance(function, syntax.Name | syntax.Attribute):
        return Fix((edit,), is_safe=type != types.INT)  # A `SymInt` is no `int` in C++.
    name = function.name.rpartition("::")[2]
    if name.endswith("_symint") or "." in name:
        return Fix((edit,))
    return Fix((Edit(_name_span(formula, function), f"{name}_symint"), edit))
