"""The rules about what a spec declares: its names, and what nothing uses."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator, Sequence

from derivgen.checks.survey import Entry, formulas_of, functions_called
from derivgen.diagnostics import Diagnostic, Label
from derivgen.frontend.resolve.helpers import by_name
from derivgen.frontend.resolve.scope import mentions
from derivgen.ir.resolved import lets_read
from derivgen.ir.schema import Argument
from derivgen.ir.spec import Helper, Op, Spec, Word
from derivgen.source import Span

# `torch.ops.NS` and its ops look these up in themselves before they ask the dispatcher.
_NAMESPACE_ATTRIBUTES = ("name", "_dir")
_PACKET_ATTRIBUTES = (
    *("default", "op", "op_overloads", "overloads", "_dir", "_op", "_schemas"),
    *("_has_torchbind_op_overload", "_overload_names", "_qualified_op_name"),
)
_RESERVED = frozenset(
    {"grad", "grads", "grad_input_mask", "retain_variables", "result"}
    | {"true", "True", "false", "False", "None"}
)


def name_span(owner: Op | Helper) -> Span:
    start = re.match(r"\s*(\w+::)?", owner.name_text.value).end()  # type: ignore[union-attr]
    return owner.name_text.locate(start, start + len(owner.name))


def argument_span(owner: Op | Helper, argument: Argument) -> Span:
    return Word(argument.name, owner.name_text, argument.start).span


def check_duplicates(spec: Spec) -> Iterator[Diagnostic]:
    firsts: dict[object, Op | Helper] = {}
    owners: list[Op | Helper] = [*spec.helpers, *spec.ops]
    for owner in owners:
        schema = owner.schema
        extras = owner.extras if isinstance(owner, Op) else None
        # Every op is generated into one namespace, whatever its schema says.
        namespace = (
            "" if isinstance(owner, Op) and spec.is_library_form else schema.namespace
        )
        # Until 2019, PyTorch's overloads had no names.
        is_old = isinstance(owner, Op) and not (spec.is_library_form or schema.overload)
        types = tuple(item.type for item in schema.arguments) if is_old else None
        first = firsts.setdefault((namespace, owner.name, extras, types), owner)
        if first is not owner:
            yield Diagnostic(
                "duplicate-entry",
                f"`{owner.name}` is defined twice",
                name_span(owner),
                owner.name,
                help=f"remove one, or name its overload, as in `{schema.name}.other`",
                labels=(Label(name_span(first), "the first is here"),),
            )


def check_op_names(spec: Spec) -> Iterator[Diagnostic]:
    functions: dict[str, Op] = {}
    for op in spec.ops:
        name, overload = op.schema.name, op.schema.overload
        function = f"{name}_{overload}" if overload else name
        function += "_" * keyword.iskeyword(function)
        first = functions.setdefault(function, op)
        labels: tuple[Label, ...] = ()
        if first is not op and first.name != op.name:
            message = f"`{op.name}` and `{first.name}` would both be the function `{function}`"
            labels = (Label(name_span(first), "the other is here"),)
        elif name in _NAMESPACE_ATTRIBUTES or _is_special(name):
            message = f"`torch.ops.NS.{name}` is an attribute of the namespace itself"
        elif overload in _PACKET_ATTRIBUTES or overload.startswith("__"):
            message = f"`torch.ops.NS.{op.name}` is an attribute that every op has"
        else:
            continue
        yield Diagnostic(
            "name-clash",
            message,
            name_span(op),
            op.name,
            help="rename it",
            labels=labels,
        )


def _is_special(name: str) -> bool:
    """Whether a module has `name`. Others, such as `__lshift__`, are ops like any."""
    extra = ("__file__", "__path__", "__all__", "__iter__", "__getattr__", "__module__")
    return name.startswith("__") and (name in extra or hasattr(keyword, name))


def check_reserved_names(op: Op) -> Iterator[Diagnostic]:
    schema = op.schema
    found = []
    for name, argument in schema.by_name.items():
        if _is_reserved(name):
            # PyTorch has backward ops with an argument `grad`, and no use for the other.
            if op.is_library_form or name not in ("grad", "grads") or _reads(op, name):
                found.append((name, argument_span(op, argument), "formulas"))
        elif name.endswith(("_p", "_t")):
            base = schema.by_name.get(name[:-2])
            has_tangents = any(variant.tangents for variant in op.derivatives)
            if has_tangents and base and base.type.has_tensors:
                where = f"forward-mode formulas, because of `{base.name}`"
                found.append((name, argument_span(op, argument), where))
    for position, item in enumerate(schema.returns):
        name = item.name
        if _is_reserved(name) and name not in ("result", f"result{position}"):
            found.append((name, argument_span(op, item), "formulas"))
    for let in op.lets:
        for word in let.names:
            if _is_reserved(word.value) and word.value not in op.output_positions:
                found.append((word.value, word.span, "formulas"))
    for name, span, where in found:
        help = "rename it" + (", say to `grad_output`" if name == "grad" else "")
        message = f"`{name}` has a meaning of its own in {where}"
        yield Diagnostic("reserved-name", message, span, op.name, help=help)


def _is_reserved(name: str) -> bool:
    return name in _RESERVED or (name.startswith("result") and name[6:].isdecimal())


def _reads(op: Op, name: str) -> bool:
    return any(mentions(formula.nodes, name) for formula in formulas_of(op))


def check_unused_lets(entry: Entry) -> Iterator[Diagnostic]:
    op, variants = entry.op, entry.resolved.variants
    if not op.lets or entry.broken or op.has_errors:
        return
    shared = list(filter(None, (entry.resolved.forward, entry.resolved.reference)))
    used = set()
    for variant in variants:
        roots = [item.value for item in (*variant.gradients, *variant.tangents)]
        used |= {
            let.definition for let in lets_read(variant.lets, roots + shared).values()
        }
    for definition in op.lets:
        if definition not in used:
            word = definition.names[0]
            message = f"no formula reads `{word.text.value}`"
            help = "use it, or remove it"
            yield Diagnostic("unused-let", message, word.span, op.name, "warning", help)


def check_unused_helpers(spec: Spec) -> Iterator[Diagnostic]:
    # What failed to read may have held the only call.
    if not spec.helpers or not spec.ops or spec.diagnostics:
        return
    unused = by_name(spec.helpers)
    pending = [formula for op in spec.ops for formula in formulas_of(op)]
    for formula in pending:
        for function in functions_called(formula):
            for helper in unused.pop(function.name, ()):
                pending += formulas_of(helper)
    for helper in (helper for group in unused.values() for helper in group):
        message = f"no entry calls the helper `{helper.name}`"
        span, help = name_span(helper), "call it, or remove it"
        yield Diagnostic("unused-helper", message, span, helper.name, "warning", help)


def check_missing_formulas(ops: Sequence[Op]) -> Iterator[Diagnostic]:
    names = {op.schema.name for op in ops}
    for op in ops:
        flags = op.output_differentiability
        has_output = any(
            output.type.has_tensors and (flags is None or flags[at] is not False)
            for at, output in enumerate(op.outputs)
        )
        # An in-place entry with no formulas takes those of its out-of-place sibling.
        is_empty = all(variant.is_empty for variant in op.derivatives)
        name = op.schema.name
        has_sibling = is_empty and name.endswith("_") and name[:-1] in names
        if op.has_errors or has_sibling or not has_output:
            continue
        given = set()
        for variant in op.derivatives:
            given |= {word.value for item in variant.gradients for word in item.names}
            given |= {word.value for word in variant.non_differentiable}
        for argument in op.schema.arguments:
            if argument.type.has_tensors and argument.name not in given:
                yield Diagnostic(
                    "missing-formula",
                    f"the tensor `{argument.name}` has no formula",
                    argument_span(op, argument),
                    op.name,
                    "warning",
                    f"write one, or `{argument.name}: non_differentiable`",
                )
