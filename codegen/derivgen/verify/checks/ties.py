"""At a tie, any share of the gradient is valid, but the shares must add up.

Tied elements that move together stay tied, so the op is smooth in that direction.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile

import torch
from torch import Tensor

from derivgen.verify.checks.corpus import Corpus
from derivgen.verify.checks.findings import Finding, is_at_kink, is_random
from derivgen.verify.checks.references import Reference
from derivgen.verify.finite_differences import Differences
from derivgen.verify.inputs.cases import Case, Key, Tensors, shown_element, shown_number
from derivgen.verify.results import Failure
from derivgen.verify.tensors import WEIGHTS, inner, is_finite, largest, one_hot, widened
from derivgen.verify.trial import Trial, gradients_of

# Copies some elements over others. It is linear, so it ties a direction as it ties values.
Tying = Callable[[Tensors], dict[Key, Tensor]]
_NUM_CASES = 6
_SCALES = (1.0, 0.93, 0.87, 0.79)
_MAX_ELEMENTS_TRIED = 48


def _along(size: int, length: int, tensors: Tensors) -> dict[Key, Tensor]:
    """Runs of `length` equal elements, along each dimension of that size."""
    tied = dict(tensors)
    for key, tensor in tensors.items():
        index = torch.arange(size, device=tensor.device) // length * length
        for dim in range(tensor.dim()):
            if tensor.size(dim) == size:
                tied[key] = tied[key].index_select(dim, index)
    return tied


def _across(tensors: Tensors) -> dict[Key, Tensor]:
    """Tensors of one shape are equal."""
    firsts = {item.shape: item for item in reversed(list(tensors.values()))}
    return {key: firsts[item.shape].clone() for key, item in tensors.items()}


def _everywhere(tensors: Tensors) -> dict[Key, Tensor]:
    first = next(iter(tensors.values())).flatten()[0]
    return {key: first.expand(item.shape).clone() for key, item in tensors.items()}


def _tyings(tensors: Tensors) -> Iterator[Tying]:
    sizes = {size for item in tensors.values() for size in item.shape if size > 1}
    for size in sorted(sizes, reverse=True):
        yield from (partial(_along, size, length) for length in sorted({2, size}))
    if len({item.shape for item in tensors.values()}) < len(tensors):
        yield _across
    yield _everywhere


class _Slopes:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.differences = Differences(trial)
        self.expected: list[Tensor] | None = None
        if trial.op.reference:
            weights = list(trial.weights.values())
            self.expected = gradients_of(Reference(trial).plain, trial.inputs, weights)

    def mismatch(self, direction: Tensors) -> tuple[float, float] | None:
        """The expected slope and the actual one, if they differ."""
        trial = self.trial
        changes = [direction[key] for key in trial.tracked]

        def terms(gradients: list[Tensor]) -> Tensor:
            pairs = zip(gradients, changes, strict=True)
            return torch.cat([inner(*pair).flatten() for pair in pairs])

        actual = terms(list(trial.gradients.values()))
        if self.expected:
            expected, error = float(terms(self.expected).sum()), 0.0
        else:
            expected, error, *_ = self.differences.slope(dict(enumerate(changes)))
        scale = float(actual.abs().sum()) + abs(expected)
        allowed = max(1e-3, 8 * trial.precision) * scale + 4 * trial.residue
        total = float(actual.sum())
        return (expected, total) if abs(total - expected) > error + allowed else None


def _check(trial: Trial, tying: Tying, keys: list[Key]) -> Iterator[Failure]:
    zeros = {
        key: torch.zeros_like(widened(trial.tensors[key])) for key in trial.tracked
    }
    sampler, slopes = trial.sampler(5), _Slopes(trial)
    scale = max(map(largest, trial.inputs)) / 2
    drawn = {key: sampler.like(zeros[key], WEIGHTS).abs() * scale for key in keys}
    if not slopes.mismatch(zeros | tying(drawn)):
        return
    if is_random(trial) or not (trial.op.reference or is_at_kink(trial)):
        return
    # One set of tied elements makes a plainer message.
    for key in keys:
        for position in range(min(zeros[key].numel(), _MAX_ELEMENTS_TRIED)):
            unit = {at: zeros[at] for at in keys} | {key: one_hot(zeros[key], position)}
            direction = zeros | tying(unit)
            count = sum(int(item.count_nonzero()) for item in direction.values())
            if count > 1 and (found := slopes.mismatch(direction)):
                where = shown_element(key, zeros[key], position)
                source = "the reference" if trial.op.reference else "finite differences"
                expected, actual = map(shown_number, found)
                yield Failure(
                    "wrong-gradient",
                    key.place,
                    f"the gradient of `{key}` is wrong at a tie",
                    f"summed over {where} and the {count - 1} tied with it: "
                    f"expected {expected} ({source}), actual {actual}",
                    trial.describe(),
                    "tied elements share one gradient: divide by their number, or choose one",
                )
                return


def _failure(
    corpus: Corpus, case: Case, tying: Tying, tensors: Tensors, scale: float
) -> Failure | None:
    # With few bits, equal values add up exactly.
    short = {
        key: (item * scale).float().to(item.dtype) for key, item in tensors.items()
    }
    tied = case.with_tensors(tying(short))
    with suppress(Exception):  # Equal rows make a matrix singular.
        trial = corpus.drawer.accepts(tied) and corpus.trial(tied)
        if trial and is_finite(trial.gradients.values()):
            return next(_check(trial, tying, list(tensors)), None)
    return None


def tied_cases(corpus: Corpus) -> Iterator[tuple[Case, Tying, Tensors]]:
    """Each way to tie the tensors that are checked."""
    for case in corpus.thorough[:_NUM_CASES]:
        trial = Trial(corpus.op, case)
        tensors = {
            key: item
            for key, item in zip(trial.tracked, trial.inputs, strict=True)
            if item.numel() and not trial.op.waives("wrong-gradient", key.place)
        }
        for tying in _tyings(tensors) if tensors and not case.is_complex else ():
            yield case, tying, tensors


def sweep_ties(corpus: Corpus) -> Iterator[Finding]:
    for tied in tied_cases(corpus):
        # A deviation that should be 0 may be left as rounding, but not for every value.
        found = (_failure(corpus, *tied, scale) for scale in _SCALES)
        failures = list(takewhile(bool, found))
        if len(failures) == len(_SCALES):
            yield from filter(None, failures[:1])
