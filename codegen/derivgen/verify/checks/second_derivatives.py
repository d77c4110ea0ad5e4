"""The second derivative: the first check again, with the backward pass as the function."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor

from derivgen.verify.checks.findings import (
    Finding,
    Passed,
    Skipped,
    failures_in,
    is_random,
    is_refusal,
    raised,
    reason_of,
)
from derivgen.verify.checks.gradients import NO_FLOAT64, NOT_REPEATABLE
from derivgen.verify.checks.references import Reference, mismatches
from derivgen.verify.finite_differences import Differences
from derivgen.verify.inputs.cases import Key, Kind, shown, shown_mismatch
from derivgen.verify.results import Failure
from derivgen.verify.tensors import Mismatch, is_finite, largest
from derivgen.verify.trial import Trial, as_leaves, backward_map, pull_back

_RULE = "wrong-second-derivative"


def _refuses_twice(gradients: Sequence[Tensor]) -> bool:
    """`once_differentiable` leaves a node that raises, but that `autograd.grad` goes round."""
    pending = [item.grad_fn for item in gradients]
    seen = set()
    while pending:
        if (node := pending.pop()) and node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return any(node.name().endswith("::Error") for node in seen)


def check_second_derivative(trial: Trial) -> Iterator[Finding]:
    op = trial.op
    keys = [key for key in trial.tracked if not op.waives(_RULE, key.place)]
    if not keys or not is_finite(trial.gradients.values()):
        return
    try:
        findings = list(_compare(trial, keys))
        if len(keys) > 1 and failures_in(findings):
            # One at a time, to tell whose formula it is.
            findings = [item for key in keys for item in _compare(trial, [key])]
    except Exception as error:
        # A hand-written backward has no one way to say that it cannot be differentiated.
        if is_refusal(error) or not op.is_generated:
            findings = [Skipped(reason_of(error))]
        else:
            summary = "differentiating backward raises"
            findings = [raised(trial, _RULE, summary, error)]
    for finding in findings:
        if isinstance(finding, Failure) and trial.case.kind is Kind.SPECIAL:
            # A mask that keeps NaN out of the gradient usually costs this much.
            summary = f"{finding.summary} at an exact zero or one"
            finding = replace(finding, summary=summary, help="", is_warning=True)
        yield finding


def _compare(trial: Trial, keys: list[Key]) -> Iterator[Finding]:
    """Differentiates the gradients of `keys` by every input and incoming gradient."""
    backward = backward_map(trial.forward, len(trial.inputs))
    inputs = [*trial.inputs, *trial.weights.values()]
    sampler = trial.sampler(3)
    weights = [
        trial.weight_like(tensor, sampler) * (key in keys)
        for key, tensor in zip(trial.tracked, trial.inputs, strict=True)
    ]
    leaves = as_leaves(inputs)
    gradients = backward(leaves)
    has_graph = any(gradient.requires_grad for gradient in gradients)
    if not trial.op.is_generated and (_refuses_twice(gradients) or not has_graph):
        yield Skipped("the backward pass is not differentiable")
        return
    chosen = [trial.tracked.index(key) for key in keys]
    actual = pull_back(
        [gradients[at] for at in chosen], leaves, [weights[at].clone() for at in chosen]
    )

    results: Sequence[Mismatch | bool]
    is_swallowed = trial.rounding.swallows and trial.op.traced
    if trial.epsilon < 1e-10 and not is_swallowed:
        source = "finite differences"
        differences = Differences(trial, backward, inputs, weights)
        # What is left of a difference of large inputs, as in `exp(input - result)`.
        precision = trial.epsilon * max(map(largest, trial.inputs))
        precision = min(precision, 1e-11)
        results = [
            bool(item.numel()) and differences.compare(at, item, precision)
            for at, item in enumerate(actual)
        ]
        is_wrong = any(isinstance(item, Mismatch) for item in results)
        if is_wrong and not differences.is_repeatable:
            yield Skipped(NOT_REPEATABLE)
            return
    elif (trial.op.reference or is_swallowed) and (
        oracle := Reference(trial)
    ).is_traced:
        source, order = oracle.name, partial(backward_map, num_inputs=len(trial.inputs))
        results = [
            at or True for at in mismatches(oracle, inputs, weights, actual, order)
        ]
    else:
        yield Skipped(NO_FLOAT64)
        return

    names = [*map(str, trial.tracked), *map(trial.weight_name, trial.weights)]
    for name, gradient, result in zip(names, actual, results, strict=True):
        if not isinstance(result, Mismatch):
            continue
        if is_random(trial) and (trial.op.original or trial.op.reference):
            yield Skipped("the op is random")
            return
        key = keys[0]
        weight = weights[trial.tracked.index(key)]
        yield Failure(
            _RULE,
            key.place,
            f"the gradient of `{key}` has a wrong derivative by `{name}`",
            shown_mismatch(name, gradient, result, source),
            f"{trial.describe()}, grad_grad_{key}={shown(weight)}",
            "a `.detach()`, or a value computed outside autograd, drops a term",
        )
        return
    reason = "the gradient is not smooth enough for finite differences"
    yield Passed() if any(results) else Skipped(reason)
