"""A derivative is a linear map: of every incoming gradient, or of every tangent."""

from collections.abc import Iterator, Sequence

from derivgen.autodiff.linearity import (
    Degree,
    Environment,
    Fact,
    is_nonlinear,
    reads_of,
    seed,
)
from derivgen.checks.dependence import Dependence
from derivgen.checks.grad_usage import grad_usage
from derivgen.checks.survey import Entry
from derivgen.diagnostics import Diagnostic
from derivgen.frontend.resolve.scope import overwritten_argument
from derivgen.ir.resolved import ResolvedDefinition, ResolvedDerivatives
from derivgen.ir.values import Role
from derivgen.ops.records import record_for

_AUTOMATIC = ("auto_linear", "auto_element_wise")


def check_linearity(entry: Entry, has_sound_grad_usage: bool) -> Iterator[Diagnostic]:
    for variant in entry.resolved.variants:
        outputs = [entry.op.outputs[at].name for at in variant.outputs]
        # Without an output to differentiate, no formula ever runs.
        if not outputs or not (variant.gradients or variant.tangents):
            continue
        seeds = {(Role.GRADIENT, name): seed(name) for name in outputs}
        gradients = _facts(entry, variant, variant.gradients, seeds)
        yield from _judge(entry, gradients, is_forward=False)
        if len(outputs) > 1 and has_sound_grad_usage and not entry.op.has_errors:
            yield from _unread_gradients(entry, outputs, gradients)
        if variant.tangents:
            moving = [
                name
                for item, name, fact in gradients
                if fact.degree is not Degree.ZERO and not item.definition.is_auto
            ]
            yield from _check_tangents(entry, variant, outputs, moving)


_Facts = Sequence[tuple[ResolvedDefinition, str, Fact]]


def _facts(
    entry: Entry,
    variant: ResolvedDerivatives,
    definitions: Sequence[ResolvedDefinition],
    seeds: Environment,
) -> _Facts:
    """How each target of `definitions` depends on `seeds`."""
    dependence = Dependence(entry.bodies, seeds)

    def fact_of(item: ResolvedDefinition) -> Fact:
        formula = item.definition.formula
        if formula in entry.broken or item.definition.is_auto:
            return Fact(Degree.UNKNOWN, reads_of(seeds.values()))
        return dependence.of(formula, item.value)

    for name, let in variant.lets.items():
        seeds[Role.LET, name] = fact_of(let)
    facts = []
    for item in definitions:
        whole, targets = fact_of(item), item.targets
        is_split = whole.items and len(whole.items) == len(targets) > 1
        for position, target in enumerate(targets):
            fact = whole.items[position] if whole.items and is_split else whole
            facts.append((item, target, fact))
    return facts


def _ignores_seeds(fact: Fact) -> bool:
    return not fact.reads and fact.degree is not Degree.ZERO


def _judge(entry: Entry, facts: _Facts, is_forward: bool) -> Iterator[Diagnostic]:
    seeds = "the tangents" if is_forward else "the incoming gradient"
    for item, _, whole in facts:
        formula = item.definition.formula
        for fact in whole.items or (whole,):
            if flaw := fact.flaw:
                waiver = "# derivgen: ignore[nonlinear-gradient]"
                yield entry.finding(
                    "nonlinear-gradient",
                    f"{flaw.reason.format(seeds)}, and a derivative must be linear",
                    flaw.formula or formula,
                    flaw.node,
                    f"if the op clips or quantises on purpose, add `{waiver}`",
                )
            elif _ignores_seeds(fact):
                factor = "a tangent, `NAME_t`" if is_forward else "the gradient"
                names = "`, `".join(
                    target
                    for other, target, own in facts
                    if other is item and any(map(_ignores_seeds, own.items or (own,)))
                )
                yield entry.finding(
                    "ignored-tangent" if is_forward else "ignored-gradient",
                    f"the formula of `{names}` does not depend on {seeds}",
                    formula,
                    None,
                    f"multiply the local derivative by {factor}",
                )


def _unread_gradients(
    entry: Entry, outputs: Sequence[str], gradients: _Facts
) -> Iterator[Diagnostic]:
    read = reads_of(fact for _, _, fact in gradients)
    unread = [name for name in outputs if name not in read]
    # With none read, the formulas are zeros, or are reported as ignoring the gradient.
    if read and unread:
        names = ", ".join(f"`{name}`" for name in unread)
        subject = "outputs" if unread[1:] else "output"
        hidden = "`hidden`, or " if entry.op.is_library_form else ""
        first = gradients[0][0].definition
        # `grad` alone can only mean that the outputs are declared wrongly.
        is_declaration = grad_usage(entry.op).uses_grad
        yield Diagnostic(
            "unread-gradient",
            f"no formula reads the gradient of the differentiable {subject} {names}",
            entry.op.name_span if is_declaration else first.names[0].span,
            entry.op.name,
            entry.severity,
            f"add the missing term, or mark the output {hidden}false in "
            "`output_differentiability`",
        )


def _check_tangents(
    entry: Entry,
    variant: ResolvedDerivatives,
    outputs: Sequence[str],
    moving: Sequence[str],
) -> Iterator[Diagnostic]:
    op = entry.op
    written = []
    for item in variant.tangents:
        keyword = item.definition.formula.keyword
        if keyword not in _AUTOMATIC and not item.definition.is_auto:
            written.append(item)
        elif keyword == "auto_linear" and item.definition.formula not in entry.broken:
            yield from _check_auto_linear(entry, variant, item)
    if not written:
        return
    seeds = {}
    for argument in op.schema.arguments:
        name = argument.name
        seeds[Role.TANGENT, name] = seed(name)
        # PyTorch's helpers take a whole list, and find its tangents themselves.
        if name in moving and argument.type.is_list and not op.is_library_form:
            seeds[Role.ARGUMENT, name] = Fact(Degree.UNKNOWN, frozenset((name,)))
    if overwritten := overwritten_argument(op):
        seeds[Role.LOCAL, "original_tangent"] = seed(overwritten.name)
    tangents = _facts(entry, variant, written, seeds)
    findings = list(_judge(entry, tangents, is_forward=True))
    yield from findings
    read = reads_of(fact for _, _, fact in tangents)
    # An output with no formula raises, so a tangent that moves only it is not lost.
    is_complete = set(outputs) <= {target for _, target, _ in tangents}
    if read and is_complete and not findings and not op.has_errors:
        for name in moving:
            if name not in read:
                yield Diagnostic(
                    "ignored-tangent",
                    f"`{name}` has a gradient, but no forward-mode formula reads `{name}_t`",
                    written[0].definition.names[0].span,
                    op.name,
                    entry.severity,
                    f"add the term for `{name}_t`",
                )


def _check_auto_linear(
    entry: Entry, variant: ResolvedDerivatives, tangent: ResolvedDefinition
) -> Iterator[Diagnostic]:
    op, forward = entry.op, entry.resolved.forward
    inputs = [name for item in variant.gradients for name in item.targets]
    seeds = {(Role.ARGUMENT, name): seed(name) for name in inputs}
    reason = None
    if entry.resolved.twin and is_nonlinear(record_for(op.schema)):
        reason = f"ATen's `{op.schema.name}` is not"
    is_followed = op in entry.bodies or not entry.resolved.shares_lets
    if op.forward and forward and op.forward not in entry.broken and is_followed:
        whole = Dependence(entry.bodies, seeds).of(
            op.forward, entry.bodies.get(op, forward)
        )
        for at, fact in enumerate(
            whole.items if whole.items and op.outputs[1:] else [whole]
        ):
            if fact.flaw and op.outputs[at].name in tangent.targets:
                reason = f"in its `forward`, {fact.flaw.reason.format('the inputs')}"
    # With several outputs, a backward formula also serves those that are not linear.
    if not reason and len(tangent.targets) == len(variant.outputs):
        seeds |= {
            (Role.OUTPUT, output.name): seed(output.name) for output in op.outputs
        }
        for _, target, fact in _facts(entry, variant, variant.gradients, seeds):
            if fact.degree in (Degree.LINEAR, Degree.NONLINEAR):
                reason = f"the formula of `{target}` depends on `{min(fact.reads)}`"
    if reason:
        yield Diagnostic(
            "auto-misuse",
            f"`auto_linear` needs a linear op, but {reason}",
            tangent.definition.formula.locate(None),
            op.name,
            help="write the tangent's formula, or use `auto_element_wise` if it fits",
        )
