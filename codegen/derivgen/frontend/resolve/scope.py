"""What each name means in each kind of formula."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from derivgen.diagnostics import count, quote, suggest
from derivgen.frontend.resolve.operators import list_value
from derivgen.ir import syntax, types
from derivgen.ir.builders import tuple_value
from derivgen.ir.conversions import is_opaque
from derivgen.ir.gradient_names import spelling_of
from derivgen.ir.mistakes import Mistake
from derivgen.ir.schema import Argument, Schema
from derivgen.ir.spec import Derivatives, Op
from derivgen.ir.values import Role, Value, of, primitive, unknown, variable


class Scope(NamedTuple):
    names: dict[str, Value]
    # For a name that is not in `names`: its value, a pointed `Mistake`, or None.
    fallback: Callable[[str], Value | None] = lambda name: None
    # Those that `fallback` knows, for suggestions.
    other_names: Callable[[], Sequence[str]] = tuple

    def find(self, name: str) -> Value | None:
        return self.names.get(name) or self.fallback(name)

    def unknown_name(self, name: str) -> Mistake:
        def help() -> str | None:
            return suggest(name, [*self.names, *self.other_names()])

        return Mistake("unknown-name", f"{quote(name)} is not defined here", help=help)

    def extended(self, names: dict[str, Value]) -> "Scope":
        return self._replace(names=self.names | names)


def mentions(nodes: Iterable[syntax.Node], name: str) -> bool:
    return any(type(node) is syntax.Name and node.name == name for node in nodes)


def argument_scope(schema: Schema) -> Scope:
    """For a `forward`, a condition and a helper's formulas."""
    return Scope({item.name: of(Role.ARGUMENT, item) for item in schema.arguments})


def entry_values(op: Op) -> dict[str, Value]:
    """The arguments and the outputs, by every name that they go by."""
    values = argument_scope(op.schema).names
    for name, at in op.output_positions.items():
        output = op.outputs[at]
        values.setdefault(name, of(Role.OUTPUT, output))
    return values


def _check_result_name(op: Op, name: str) -> None:
    if re.fullmatch(r"result\d*", name):
        known = ", ".join(f"`{output.name}`" for output in op.outputs)
        message = (
            f"there is no `{name}`: `{op.name}` has {count(len(op.outputs), 'output')}"
        )
        raise Mistake("index-out-of-range", message, help=known and f"use {known}")


def _primal_or_tangent(op: Op, name: str) -> Argument | None:
    is_suffixed = name.endswith(("_p", "_t"))
    argument = op.schema.by_name.get(name[:-2].removeprefix("original_"))
    return argument if is_suffixed and argument and argument.type.has_tensors else None


def backward_scope(
    op: Op,
    values: dict[str, Value],
    outputs: Sequence[int],
    let_value: Callable[[str], Value | None],
) -> Scope:
    gradients = [of(Role.GRADIENT, op.outputs[at]) for at in outputs]

    def fallback(name: str) -> Value | None:
        if spelling := spelling_of(op, name):
            if spelling == "named":
                if (at := op.output_positions[name[5:]]) in outputs:
                    return of(Role.GRADIENT, op.outputs[at])
                message = f"the output `{name[5:]}` is not differentiable, so there is no `{name}`"
                raise Mistake("unknown-name", message)
            if not gradients:
                if not op.is_library_form:
                    return unknown("no output is differentiable")
                message = (
                    f"`{op.name}` has no differentiable output, so there is no `{name}`"
                )
                raise Mistake("unknown-name", message)
            if spelling == "grad" or (
                len(gradients) == 1 and gradients[0].type.is_list
            ):
                return gradients[0]
            has_lists = any(gradient.type.is_list for gradient in gradients)
            return tuple_value(*gradients) if has_lists else list_value(*gradients)
        if value := let_value(name):
            return value
        if name == "retain_variables":
            return primitive("retains_graph", types.BOOL)
        if argument := _primal_or_tangent(op, name):
            help = f"write `{argument.name}`" if name.endswith("_p") else "use `grad`"
            message = (
                f"`{name}` belongs to forward mode, and this is a backward formula"
            )
            raise Mistake("tangent-in-backward", message, help=help)
        _check_result_name(op, name)
        return None

    def other_names() -> list[str]:
        named = [f"grad_{op.outputs[at].name}" for at in outputs]
        usual = "grad", "grads", "grad_output", "grad_input_mask"
        return [*usual, *named, *op.let_names]

    return Scope(values, fallback, other_names)


def overwritten_argument(op: Op) -> Argument | None:
    """The `self` of an in-place op: the first argument that it mutates and outputs."""
    for output in op.outputs:
        if output.is_mutated and (argument := op.schema.aliased_by(output)):
            return argument if argument.is_mutated else None
    return None


def tangent_scope(
    op: Op,
    values: dict[str, Value],
    variant: Derivatives,
    let_value: Callable[[str], Value | None],
) -> Scope:
    names = dict(values)
    differentiable, constant = variant.inputs, variant.constants
    for argument in op.schema.arguments:
        name = argument.name
        if argument.type.has_tensors or is_opaque(argument.type):
            names.setdefault(f"{name}_p", names[name])
            if name not in constant:
                tangent = variable(Role.TANGENT, name, argument.type)
                names.setdefault(f"{name}_t", tangent)
    if target := overwritten_argument(op):
        before = variable(Role.LOCAL, "original_tangent", target.type)
        for name in (target.name, "self"):
            names[f"original_{name}_p"] = names[target.name]
            names[f"original_{name}_t"] = before
        output = next(
            item for item in op.outputs if op.schema.aliased_by(item) == target
        )
        names[f"{target.name}_p"] = names[output.name]
    for name in differentiable:
        # PyTorch's helpers take a whole list, and find its tangents themselves.
        if op.is_library_form or not names[name].type.is_list:
            del names[name]

    def fallback(name: str) -> Value | None:
        if name in differentiable:
            raise Mistake(
                "bare-input-in-forward",
                f"in a forward-mode formula, `{name}` could mean its value or its tangent",
                help=f"write `{name}_p` for the value, or `{name}_t` for the tangent",
            )
        if spelling_of(op, name) or name == "grad_input_mask":
            message = (
                f"`{name}` belongs to backward, and this is a forward-mode formula"
            )
            raise Mistake("grad-in-forward", message, help="use the tangents, `NAME_t`")
        if name.endswith("_t") and name[:-2] in constant:
            message = f"`{name[:-2]}` is `non_differentiable`, so there is no `{name}`"
            raise Mistake("unknown-name", message)
        if value := let_value(name):
            return value
        _check_result_name(op, name)
        return None

    return Scope(names, fallback)
