"""Forward mode against reverse mode: both describe one Jacobian."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from derivgen.verify.checks.findings import (
    Finding,
    Passed,
    Skipped,
    change_of,
    first_difference,
    is_at_kink,
    is_refusal,
    reason_of,
)
from derivgen.verify.inputs.cases import (
    Key,
    Kind,
    Tensors,
    alone_and_together,
    shown,
    shown_first,
    shown_mismatch,
)
from derivgen.verify.layouts import arranged
from derivgen.verify.results import Failure, Place, first_line
from derivgen.verify.tensors import (
    Mismatch,
    bisect,
    inner,
    is_finite,
    one_hot,
    relative_tolerance,
    widened,
)
from derivgen.verify.trial import Trial, call, copies_of

_RULE = "wrong-tangent"


def _push_forward(
    trial: Trial, tangents: Tensors, layout: str | None = None
) -> dict[Key, Tensor]:
    """With these very `tangents`, which take on the `layout` of their inputs."""
    duals: Any = forward_ad  # Its functions have no annotations.
    with duals.dual_level():
        tensors = copies_of(trial.tensors)
        for key, tangent in tangents.items():
            tensors[key] = duals.make_dual(arranged(tensors[key], layout), tangent)
        outputs = call(trial.op, trial.case, tensors)
        found = {key: duals.unpack_dual(outputs[key]).tangent for key in trial.outputs}
    return {
        key: torch.zeros_like(output) if found[key] is None else found[key].clone()
        for key, output in trial.outputs.items()
    }


def _failure(
    trial: Trial, tangents: Tensors, output: Key | None, rule: str, *text: str
) -> Failure:
    """`text` is the summary and the evidence. Without an `output`, the first is blamed."""
    place = Place("tangent", (output or next(iter(trial.outputs))).name)
    parts = (f"{key}_t={shown(tangent)}" for key, tangent in tangents.items())
    return Failure(
        rule, place, text[0], text[1], ", ".join([trial.describe({}), *parts])
    )


def check_tangents(trial: Trial) -> Iterator[Finding]:
    if not is_finite(trial.gradients.values()):
        return
    sampler = trial.sampler(4)
    every = {
        key: trial.weight_like(trial.tensors[key], sampler) for key in trial.tracked
    }
    # Alone too, since a formula then meets tangents that are missing.
    for keys in alone_and_together(trial.tracked):
        tangents = {key: every[key] for key in keys}
        given, failure = copies_of(tangents), partial(_failure, trial, tangents, None)
        try:
            found = _push_forward(trial, given)
        except Exception as error:
            if is_refusal(error):
                yield Skipped(reason_of(error))
                continue
            yield failure(_RULE, "forward mode raises", first_line(error))
            return
        for key in (key for key in given if key.name not in trial.mutated):
            if change := change_of(f"{key}_t", given[key], tangents[key]):
                summary = f"forward mode overwrites the tangent `{key}_t`"
                yield failure("overwritten-value", summary, change)
                return
        for key, tangent in found.items():
            yield from _compare(trial, tangents, key, tangent)
        if keys == trial.tracked and trial.case.kind is Kind.THOROUGH:
            yield from _compare_transposed(trial, every, found)


def _compare_transposed(
    trial: Trial, tangents: Tensors, expected: Tensors
) -> Iterator[Finding]:
    rule, layout = "stride-dependent-gradient", "transposed"
    try:
        outputs = trial.run(layouts=dict.fromkeys(tangents, layout)).outputs
    except Exception:  # The forward itself rejects such inputs.
        return
    if first_difference(trial, outputs, trial.outputs):
        return
    try:
        actual = _push_forward(trial, copies_of(tangents), layout)
    except Exception as error:
        summary = "forward mode raises when its inputs are transposed"
        yield _failure(trial, tangents, None, rule, summary, first_line(error))
        return
    if difference := first_difference(trial, actual, expected, "contiguous"):
        key, evidence = difference
        summary = f"the tangent of `{key}` changes when the inputs are transposed"
        yield _failure(trial, tangents, key, rule, summary, evidence)


def _noise(trial: Trial, tangents: Tensors, output: Key) -> float:
    """How far the rounding inside the op may take the two modes apart."""

    def terms(operands: Sequence[Tensor]) -> list[Tensor]:
        *tensors, weight = operands
        inputs = dict(zip(trial.tracked, tensors, strict=False))
        given = dict(zip(tangents, tensors[len(inputs) :], strict=True))
        moved = Trial(trial.op, trial.case.with_tensors(inputs))
        gradients = moved.run().gradients({output: weight.clone()})
        tangent = _push_forward(moved, copies_of(given))[output]
        return [
            inner(weight, tangent),
            *(inner(gradients[at], given[at]) for at in given),
        ]

    operands = [*trial.inputs, *tangents.values(), trial.weights[output]]
    return sum(float(item.norm()) for item in trial.noise(terms, operands).values())


def _compare(
    trial: Trial, tangents: Tensors, key: Key, tangent: Tensor
) -> Iterator[Finding]:
    failure = partial(_failure, trial, tangents, key)
    if (is_nan := widened(tangent).isnan()).any():
        summary = "is NaN where the op and its gradient are finite"
        evidence = f"at {shown_first(key, is_nan)}: expected a number, actual nan"
        yield failure("nan-gradient", f"the tangent of `{key}` {summary}", evidence)
        return
    if trial.case.kind is Kind.EXTREME or not tangent.numel():
        return

    def by_reverse_mode(weight: Tensor) -> Tensor:
        if len(trial.outputs) == 1 and weight is trial.weights[key]:
            found = trial.gradients
        else:
            found = trial.run().gradients({key: weight.clone()})
        return torch.cat([inner(found[at], tangents[at]).flatten() for at in tangents])

    def excess(weight: Tensor, noise: float = 0) -> float:
        """How many times the tolerance the two modes are apart, on these outputs."""
        reverse, forward = by_reverse_mode(weight), inner(weight, tangent)
        scale = float(reverse.norm() + forward.nan_to_num(0, 0, 0).norm())
        cast = trial.rounding.cast
        tolerance = relative_tolerance(trial.epsilon) + cast
        allowed = tolerance * scale / 2 + trial.residue * (1 if cast else 4) + noise
        return abs(float(reverse.sum() - forward.sum())) / allowed

    weight = trial.weights[key]
    if not (excess(weight) > 1 and excess(weight, _noise(trial, tangents, key)) > 1):
        yield Passed()
        return
    # Finite differences of a kernel that rounds would see a kink everywhere.
    is_smooth = trial.epsilon < 1e-10 and not trial.op.reference
    if (is_smooth or trial.case.kind is Kind.SPECIAL) and is_at_kink(trial):
        return

    position = bisect(weight, lambda left, right: excess(left) >= excess(right))
    unit = one_hot(weight, position)
    expected: complex = float(by_reverse_mode(unit).sum())
    if weight.is_complex():
        expected += 1j * float(by_reverse_mode(unit * 1j).sum())
    evidence = shown_mismatch(
        key, tangent, Mismatch(position, expected), "reverse mode"
    )
    summary = f"the tangent of `{key}` disagrees with the backward formulas"
    yield failure(_RULE, summary, evidence)
