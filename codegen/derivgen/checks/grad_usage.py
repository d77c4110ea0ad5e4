"""`check_grad_usage`: an entry must name its incoming gradients in one way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from derivgen.diagnostics import Diagnostic, Label, count
from derivgen.ir.gradient_names import (
    GradientUse,
    differentiable_outputs,
    gradient_uses,
)
from derivgen.ir.spec import Derivatives, Op


@dataclass(frozen=True)
class GradUsage:
    """How an entry's backward formulas and `let` values name the incoming gradients."""

    uses_grad: bool  # `grad`, or `grad_output` where it means the same.
    num_grad_uses: int  # How often `grads` is used, indexed or not.
    grads_indices: tuple[int, ...]  # The 1 of each `grads[1]`, in order of use.
    named_grads: tuple[str, ...]  # Each `grad_NAME` once, in order of use.


def grad_usage(op: Op) -> GradUsage:
    """Gathers how `op` names its incoming gradients."""
    return _summarize(gradient_uses(op, op.derivatives))


def check_grad_usage(op: Op) -> list[Diagnostic]:
    """The mistakes in how `op` names its incoming gradients."""
    # Each dispatch key has a node of its own, so each may choose its own spelling.
    variants = (item for item in op.derivatives if not _says_only_grad(op, item))
    found = (item for variant in variants for item in _judge(op, variant))
    return list(dict.fromkeys(found))


def _summarize(uses: Sequence[GradientUse]) -> GradUsage:
    named = (use.node.name for use in uses if use.spelling == "named")
    return GradUsage(
        uses_grad=any(use.spelling == "grad" for use in uses),
        num_grad_uses=sum(use.spelling == "grads" for use in uses),
        grads_indices=tuple(use.position for use in uses if use.position is not None),
        named_grads=tuple(dict.fromkeys(named)),
    )


def _says_only_grad(op: Op, variant: Derivatives) -> bool:
    text = " ".join(item.formula.text.value for item in (*op.lets, *variant.gradients))
    others = ["grads", *(f"grad_{name}" for name in op.output_positions)]
    return not (op.is_library_form or any(name in text for name in others))


def _judge(op: Op, variant: Derivatives) -> Iterator[Diagnostic]:
    uses = gradient_uses(op, [variant])
    usage = _summarize(uses)
    first = {use.spelling: use for use in reversed(uses)}
    outputs = [op.outputs[at] for at in differentiable_outputs(op, variant)]
    # The gradients of a lone `Tensor[]` are `grads` itself, and their number is unknown.
    is_list = any(output.type.is_list for output in outputs)

    # A bare `grad` says that one output has a gradient, and `grads` that several do.
    # With both, an output's gradient would be dropped or taken for another's.
    if usage.uses_grad and usage.num_grad_uses:
        yield _mixed(op, first["grad"], first["grads"], "write `grads[0]` for `grad`")

    # `grads[i]` skips outputs that are not differentiable and a name does not, so a
    # mixture easily reads one gradient twice and another never.
    elif usage.named_grads and (usage.uses_grad or usage.num_grad_uses):
        other = first["grad" if usage.uses_grad else "grads"]
        yield _mixed(op, other, first["named"], "name every gradient, or none")

    # `grads` keeps the later outputs differentiable. If only `grads[0]` is read, their
    # gradients are silently dropped, or the entry merely meant `grad`.
    elif usage.num_grad_uses == usage.grads_indices.count(0) > 0 and not is_list:
        use = first["grads"]
        yield Diagnostic(
            "only-first-grad",
            f"`grads[0]` is the only gradient that `{op.name}` reads",
            use.formula.locate(use.subscript),
            op.name,
            help="write `grad`, or use the other outputs' gradients too",
        )

    # In library form nothing becomes non-differentiable unless the entry says so.
    elif usage.uses_grad and op.is_library_form and len(outputs) > 1:
        use = first["grad"]
        yield Diagnostic(
            "ambiguous-grad",
            f"`{use.node.name}` is one gradient, and `{op.name}` has "
            f"{len(outputs)} differentiable outputs",
            use.formula.locate(use.node),
            op.name,
            help="use `grads[i]` or `grad_NAME` for each, or mark the others `hidden` "
            "or false in `output_differentiability`",
        )

    # An index past the outputs would read beyond the node's inputs.
    for use in uses if usage.grads_indices and not is_list else ():
        if use.position is not None and not 0 <= use.position < len(outputs):
            yield Diagnostic(
                "grads-index-out-of-range",
                f"`grads[{use.position}]` is out of range: `{op.name}` has "
                f"{count(len(outputs), 'differentiable output')}",
                use.formula.locate(use.subscript),
                op.name,
                help="`grads` counts only the differentiable outputs, from 0",
            )


def _mixed(op: Op, use: GradientUse, other: GradientUse, help: str) -> Diagnostic:
    name, other_name = use.node.name, other.node.name
    place = other.formula.locate(other.subscript or other.node)
    return Diagnostic(
        "mixed-grad-usage",
        f"`{name}` and `{other_name}` are both used in `{op.name}`",
        use.formula.locate(use.subscript or use.node),
        op.name,
        help=help.replace("`grad`", f"`{name}`"),
        labels=(Label(place, f"`{other_name}` is used here"),),
    )
