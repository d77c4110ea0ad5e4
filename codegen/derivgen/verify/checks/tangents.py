"""Forward mode against reverse mode: both describe one Jacobian."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from derivgen.verify.checks.findings import (
    Finding,
    Passed,
    Skipped,
    first_change,
    first_difference,
    is_at_kink,
    is_refusal,
    precision_of,
    reason_of,
    rounding_of,
)
from derivgen.verify.inputs.cases import (
    MAX_KEYS_ALONE,
    Key,
    Kind,
    shown,
    shown_element,
    shown_mismatch,
)
from derivgen.verify.layouts import arranged
from derivgen.verify.results import Failure, Place, first_line
from derivgen.verify.tensors import (
    inner,
    is_finite,
    relative_tolerance,
    widened,
)
from derivgen.verify.trial import Trial, call, copies_of

_RULE = "wrong-tangent"


def _push_forward(
    trial: Trial, tangents: Mapping[Key, Tensor], layout: str | None = None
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


def _place_of(trial: Trial) -> Place:
    """For a failure that names no output."""
    return Place("tangent", next(iter(trial.outputs)).name)


def check_tangents(trial: Trial) -> Iterator[Finding]:
    if not is_finite(list(trial.gradients.values())):
        return
    sampler = trial.sampler(4)
    every = {
        key: trial.weight_like(trial.tensors[key], sampler) for key in trial.tracked
    }
    # Alone too, since a formula then meets tangents that are missing.
    alone = [{key: tangent} for key, tangent in every.items()] if len(every) > 1 else []
    for tangents in (*alone[:MAX_KEYS_ALONE], every):
        given = copies_of(tangents)
        try:
            found = _push_forward(trial, given)
        except Exception as error:
            if is_refusal(error):
                yield Skipped(reason_of(error))
                continue
            inputs = _inputs(trial, tangents)
            yield Failure(
                _RULE,
                _place_of(trial),
                "forward mode raises",
                first_line(error),
                inputs,
            )
            return
        names = {key: f"{key}_t" for key in given if key.name not in trial.mutated}
        if change := first_change(names, given, tangents):
            summary = f"forward mode overwrites the tangent `{change[0]}`"
            inputs = _inputs(trial, tangents)
            yield Failure(
                "overwritten-value", _place_of(trial), summary, change[1], inputs
            )
            return
        for key, tangent in found.items():
            yield from _compare(trial, tangents, key, tangent)
        if tangents is every and trial.case.kind is Kind.THOROUGH:
            yield from _compare_transposed(trial, every, found)


def _compare_transposed(
    trial: Trial, tangents: Mapping[Key, Tensor], expected: Mapping[Key, Tensor]
) -> Iterator[Finding]:
    rule, layout = "stride-dependent-gradient", "transposed"
    try:
        outputs = trial.run(layouts=dict.fromkeys(tangents, layout)).outputs
    except Exception:  # The forward itself rejects such inputs.
        return
    if first_difference(trial, outputs, trial.outputs, ""):
        return
    try:
        actual = _push_forward(trial, copies_of(tangents), layout)
    except Exception as error:
        summary = "forward mode raises when its inputs are transposed"
        yield Failure(
            rule, _place_of(trial), summary, first_line(error), _inputs(trial, tangents)
        )
        return
    if difference := first_difference(trial, actual, expected, "contiguous"):
        key, evidence = difference
        summary = f"the tangent of `{key}` changes when the inputs are transposed"
        yield Failure(
            rule,
            Place("tangent", key.name),
            summary,
            evidence,
            _inputs(trial, tangents),
        )


def _inputs(trial: Trial, tangents: Mapping[Key, Tensor]) -> str:
    parts = (f"{key}_t={shown(tangent)}" for key, tangent in tangents.items())
    return ", ".join([trial.describe({}), *parts])


def _compare(
    trial: Trial, tangents: Mapping[Key, Tensor], key: Key, tangent: Tensor
) -> Iterator[Finding]:
    place = Place("tangent", key.name)
    if (is_nan := widened(tangent).isnan()).any():
        where = shown_element(key, tangent, int(is_nan.flatten().byte().argmax()))
        summary = (
            f"the tangent of `{key}` is NaN where the op and its gradient are finite"
        )
        evidence = f"at {where}: expected a number, actual nan"
        yield Failure(
            "nan-gradient", place, summary, evidence, _inputs(trial, tangents)
        )
        return
    if trial.case.kind is Kind.EXTREME or not tangent.numel():
        return

    def by_reverse_mode(weight: Tensor) -> Tensor:
        is_whole = len(trial.outputs) == 1 and weight is trial.weights[key]
        gradients = (
            trial.gradients
            if is_whole
            else trial.run().gradients({key: weight.clone()})
        )
        return torch.cat(
            [inner(gradients[name], item).flatten() for name, item in tangents.items()]
        )

    def excess(weight: Tensor) -> float:
        """How many times the tolerance the two modes are apart, on these outputs."""
        reverse, forward = by_reverse_mode(weight), inner(weight, tangent)
        scale = float(reverse.norm() + forward.nan_to_num(0, 0, 0).norm())
        allowed = relative_tolerance(precision_of(trial)) * scale / 2 + 4 * rounding_of(
            trial
        )
        return abs(float(reverse.sum() - forward.sum())) / allowed

    weight = trial.weights[key]
    if not excess(weight) > 1:
        yield Passed()
        return
    # Finite differences of a kernel that rounds would see a kink everywhere.
    is_smooth = precision_of(trial) < 1e-10 and not trial.op.reference
    if (is_smooth or trial.case.kind is Kind.SPECIAL) and is_at_kink(trial):
        return

    def only(start: int, end: int, values: Tensor) -> Tensor:
        part = torch.zeros(weight.numel(), dtype=weight.dtype, device=weight.device)
        part[start:end] = values.flatten()[start:end]
        return part.view(weight.shape)

    start, end = 0, weight.numel()
    while end - start > 1:
        middle = (start + end) // 2
        if excess(only(start, middle, weight)) >= excess(only(middle, end, weight)):
            end = middle
        else:
            start = middle
    unit = only(start, end, torch.ones_like(weight))
    expected: complex = float(by_reverse_mode(unit).sum())
    if weight.is_complex():
        expected += 1j * float(by_reverse_mode(unit * 1j).sum())
    evidence = shown_mismatch(key, tangent, expected, start, "reverse mode")
    summary = f"the tangent of `{key}` disagrees with the backward formulas"
    yield Failure(_RULE, place, summary, evidence, _inputs(trial, tangents))
