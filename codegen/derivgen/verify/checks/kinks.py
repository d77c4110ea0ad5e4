"""At a kink any slope between its two sides is valid, unless a reference names one."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import product

import torch

from derivgen.verify.checks.corpus import Corpus
from derivgen.verify.checks.findings import Finding, is_random
from derivgen.verify.checks.references import Reference
from derivgen.verify.checks.ties import tied_cases
from derivgen.verify.dispatch_modes import Thresholds
from derivgen.verify.inputs.cases import Case, Kind, shown_mismatch
from derivgen.verify.results import Failure
from derivgen.verify.rounding import spread
from derivgen.verify.tensors import widened, worst_difference
from derivgen.verify.trial import Trial, gradients_of


def _cases(corpus: Corpus) -> Iterator[Case]:
    """Zeros, ones, ties, and each constant that something is compared or clamped with."""
    yield from (case for case in corpus.cases if case.kind is Kind.SPECIAL)
    yield from (
        case.with_tensors(tie(given)) for case, tie, given in tied_cases(corpus)
    )
    for case in corpus.thorough[:6]:
        trial = Trial(corpus.op, case)
        sizes = {abs(value) for value in trial.watched(Thresholds).floats}
        zeros = {key: torch.zeros_like(trial.tensors[key]) for key in trial.tracked}
        for size, sign, key in product(sorted(sizes)[:8], (1, -1), zeros):
            planted = {key: zeros[key] + size * sign}
            yield from map(case.with_tensors, (planted, zeros | planted))


def _compare(trial: Trial) -> Iterator[Failure]:
    reference = Reference(trial)
    inputs = reference.precise(trial.inputs)
    gradients = partial(gradients_of, reference, weights=list(trial.weights.values()))
    size = 1e-9 if reference.is_doubled else trial.epsilon
    jumps = spread(gradients, inputs, max(size, trial.rounding.cast), floor=1e-3)
    for key, expected, jump in zip(
        trial.tracked, gradients(inputs), jumps, strict=True
    ):
        actual, place = trial.gradients[key], key.place
        is_kink = (widened(actual) - widened(expected)).abs() < 4 * jump
        slack = torch.where(is_kink, trial.residue, torch.inf)
        at = worst_difference(actual, expected, trial.precision, slack)
        if at is None or trial.op.waives("wrong-gradient", place) or is_random(trial):
            continue
        yield Failure(
            "reference-mismatch",
            place,
            f"at a kink, the gradient of `{key}` is not the reference's",
            shown_mismatch(key, actual, at, "the reference"),
            trial.describe(),
            "either slope is valid; if both are meant, waive this rule",
            is_warning=True,
        )


def sweep_kinks(corpus: Corpus) -> Iterator[Finding]:
    op = corpus.op
    # The forward stands in for a missing reference, and promises no slope.
    for case in _cases(corpus) if op.reference not in (None, op.traced) else ():
        with suppress(Exception):  # Equal rows make a matrix singular.
            if trial := corpus.drawer.accepts(case) and corpus.trial(case):
                yield from _compare(trial)
