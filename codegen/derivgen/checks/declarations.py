"""The rules about what a spec declares: its names, and what nothing uses."""

import keyword
from collections.abc import Iterator, Sequence

from derivgen.checks.survey import Entry, formulas_of, functions_called
from derivgen.diagnostics import Diagnostic, Label
from derivgen.frontend.resolve.helpers import by_name
from derivgen.frontend.resolve.scope import mentions
from derivgen.ir.resolved import lets_read
from derivgen.ir.spec import Helper, Op, Spec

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
                owner.name_span,
                owner.name,
                help=f"remove one, or name its overload, as in `{schema.name}.other`",
                labels=(Label(first.name_span, "the first is here"),),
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
            labels = (Label(first.name_span, "the other is here"),)
        elif name in _NAMESPACE_ATTRIBUTES or _is_special(name):
            message = f"`torch.ops.NS.{name}` is an attribute of the namespace itself"
        elif overload in _PACKET_ATTRIBUTES or overload.startswith("__"):
            message = f"`torch.ops.NS.{op.name}` is an attribute that every op has"
        else:
            continue
        yield Diagnostic(
            "name-clash",
            message,
            op.name_span,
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
                found.append((name, op.word_of(argument).span, "formulas"))
        elif name.endswith(("_p", "_t")):
            base = schema.by_name.get(name[:-2])
            has_tangents = any(variant.tangents for variant in op.derivatives)
            if has_tangents and base and base.type.has_tensors:
                where = f"forward-mode formulas, because of `{base.name}`"
                found.append((name, op.word_of(argument).span, where))
    for position, item in enumerate(schema.returns):
        name = item.name
        if _is_reserved(name) and name not in ("result", f"result{position}"):
            found.append((name, op.word_of(item).span, "formulas"))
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
        span, help = helper.name_span, "call it, or remove it"
        yield Diagnostic("unused-helper", message, span, helper.name, "warning", help)


def check_missing_formulas(ops: Sequence[Op]) -> Iterator[Diagnostic]:
    names = {op.schema.name for op in ops}
    for op in ops:
        flags = op.output_differentiability
        has_output = any(
            output.type.has_tensors and (flags is None or flags[at] is not False)
            for at, output in enumerate(op.outputs)
        )
        if op.has_errors or op.sibling in names or not has_output:
            continue
        given = {
            name for item in op.derivatives for name in item.inputs | item.constants
        }
        for argument in op.schema.arguments:
            if argument.type.has_tensors and argument.name not in given:
                yield Diagnostic(
                    "missing-formula",
                    f"the tensor `{argument.name}` has no formula",
                    op.word_of(argument).span,
                    op.name,
                    "warning",
                    f"write one, or `{argument.name}: non_differentiable`",
                )
