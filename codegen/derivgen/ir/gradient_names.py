"""How an entry names its incoming gradients, and so which outputs are differentiable."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from derivgen.ir import syntax, types
from derivgen.ir.spec import Derivatives, Formula, Op

Spelling = Literal["grad", "grads", "named"]


class GradientUse(NamedTuple):
    spelling: Spelling
    formula: Formula
    node: syntax.Name
    subscript: syntax.Subscript | None = None  # All of `grads[1]`.

    @property
    def position(self) -> int | None:
        """The 1 of `grads[1]`."""
        return syntax.integer_of(self.subscript.indices[0]) if self.subscript else None


def spelling_of(op: Op, name: str) -> Spelling | None:
    """How `name` refers to an incoming gradient, if it does."""
    if not name.startswith("grad"):
        return None
    if name in op.schema.by_name or name in op.output_positions or name in op.let_names:
        return None
    if name == "grads":
        return "grads"
    is_named = name.startswith("grad_") and name[5:] in op.output_positions
    # With a return called `output`, `grad_output` is `grad` only while it is the sole one.
    if name == "grad_output" and is_named and op.output_positions["output"] == 0:
        is_named = len(_candidates(op)) > 1 or _names_hidden_gradient(op)
    if is_named:
        return "named"
    return "grad" if name in ("grad", "grad_output") else None


def _backward_formulas(op: Op, variants: Iterable[Derivatives]) -> list[Formula]:
    gradients = [item for variant in variants for item in variant.gradients]
    return [definition.formula for definition in (*op.lets, *gradients)]


def _names_hidden_gradient(op: Op) -> bool:
    names = {f"grad_{word.value}" for word in op.hidden}
    return any(
        isinstance(node, syntax.Name) and node.name in names
        for formula in _backward_formulas(op, op.derivatives)
        for node in formula.nodes
    )


def gradient_uses(op: Op, variants: Iterable[Derivatives]) -> list[GradientUse]:
    """Each mention of an incoming gradient in `let` values and backward formulas."""
    return [
        GradientUse(spelling, formula, node, subscript if spelling == "grads" else None)
        for formula in _backward_formulas(op, variants)
        for node, subscript in _gradient_like_names(formula)
        if (spelling := spelling_of(op, node.name))
    ]


@lru_cache(maxsize=4096)  # Several stages ask.
def _gradient_like_names(
    formula: Formula,
) -> list[tuple[syntax.Name, syntax.Subscript | None]]:
    """The free variables that start with `grad`, each with the subscript that it owns."""
    names: list[tuple[syntax.Name, syntax.Subscript | None]] = []
    pending: list[tuple[syntax.Node, syntax.Node | None, tuple[str, ...]]] = []
    if formula.tree:
        pending.append((formula.tree, None, ()))
    while pending:
        node, parent, bound = pending.pop()
        if isinstance(node, syntax.Name):
            if not node.name.startswith("grad") or node.name in bound:
                continue
            if isinstance(parent, syntax.Subscript) and parent.owner is node:
                names.append((node, parent))
            elif not (isinstance(parent, syntax.Call) and parent.function is node):
                names.append((node, None))
        elif isinstance(node, syntax.Comprehension):
            for loop in node.loops:
                pending.append((loop.iterable, node, bound))
                bound += tuple(loop.names)
                pending += ((test, node, bound) for test in loop.conditions)
            pending.append((node.item, node, bound))
        else:
            if isinstance(node, syntax.Lambda):
                bound += node.parameters
            for child in node.children()[::-1]:
                pending.append((child, node, bound))
    return names


def _candidates(op: Op) -> list[int]:
    flags = op.output_differentiability
    return [
        position
        for position, output in enumerate(op.outputs)
        if (output.type.has_tensors or output.type.base not in types.KNOWN)
        and position not in op.hidden_positions
        and (flags is None or flags[position] is not False)
    ]


def differentiable_outputs(op: Op, variant: Derivatives) -> tuple[int, ...]:
    """The positions of the outputs that have gradients. `grads[i]` is for the i-th."""
    candidates = _candidates(op)
    if len(op.outputs) == 1 or (len(candidates) < 2 and not op.hidden_positions):
        return tuple(candidates)
    uses = gradient_uses(op, [variant])
    named = {
        op.output_positions[use.node.name[5:]]
        for use in uses
        if use.spelling == "named"
    }
    # A hidden value becomes differentiable when a formula takes care of its gradient.
    hidden = {
        at for at in named & op.hidden_positions if op.outputs[at].type.has_tensors
    }
    is_undeclared = not op.is_library_form and op.output_differentiability is None
    if is_undeclared and uses and all(use.spelling == "grad" for use in uses):
        return tuple(candidates[:1])
    return tuple(sorted({*candidates, *hidden}))
