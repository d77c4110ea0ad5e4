"""Derivatives of the reference, in double precision, as the expected ones."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

from torch import Tensor

from derivgen.verify.checks.findings import Finding, is_random
from derivgen.verify.inputs.cases import Key, Kind, shown_mismatch
from derivgen.verify.op import Map
from derivgen.verify.results import Failure, Place, first_line
from derivgen.verify.rounding import spread
from derivgen.verify.tensors import (
    Mismatch,
    doubled,
    largest,
    widened,
    worst_difference,
)
from derivgen.verify.trial import Trial, as_leaves, call, gradients_of

_PLACE = Place("reference")


class Reference:
    """The reference, or else the forward with no node, as a map of the tracked inputs."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.function = trial.op.reference or trial.op.traced
        self.name = "the reference" if trial.op.reference else "autograd of the forward"
        self.is_doubled = True
        try:
            self.values = self(trial.inputs)
        except Exception:  # It may call something that has no float64 either.
            self.is_doubled = False
            self.values = self(trial.inputs)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return self.evaluate(inputs, self.is_doubled)

    def precise(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        return list(map(doubled, tensors)) if self.is_doubled else tensors

    def plain(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """In the kernel's own dtype."""
        return self.evaluate(inputs, False)

    def evaluate(self, inputs: Sequence[Tensor], is_doubled: bool) -> list[Tensor]:
        trial = self.trial
        tensors = trial.tensors | dict(zip(trial.tracked, inputs, strict=True))
        copies = {
            key: (doubled(item) if is_doubled else item).clone()
            for key, item in tensors.items()
        }
        found = list(call(trial.op, trial.case, copies, self.function).values())
        # It may leave out the outputs that are not differentiable, or add hidden ones.
        is_whole = len(found) >= len(trial.plain.outputs)
        keys = trial.plain.outputs if is_whole else trial.outputs
        outputs = dict(zip(keys, found, strict=False))
        for key, output in trial.outputs.items():
            if key not in outputs:
                raise ValueError(f"it gives nothing for `{key}`")
            if outputs[key].shape != output.shape:
                shapes = list(outputs[key].shape), list(output.shape)
                raise ValueError(
                    f"its `{key}` has the shape {shapes[0]}, and the op's {shapes[1]}"
                )
        return [outputs[key] for key in trial.outputs]

    @cached_property
    def is_traced(self) -> bool:
        """False for one that autograd cannot follow, such as NumPy code."""
        with suppress(Exception):
            return any(
                item.requires_grad for item in self(as_leaves(self.trial.inputs))
            )
        return False


def mismatches(
    reference: Reference,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    actual: Sequence[Tensor],
    order: Callable[[Map], Map] = lambda function: function,
) -> list[Mismatch | None]:
    """For each input. For a second derivative, `order` gives a function's backward pass."""
    trial = reference.trial
    exact, plain = order(reference), order(reference.plain)
    precision, rounding = trial.epsilon, trial.residue
    wide, wide_weights = map(reference.precise, (inputs, weights))
    expected = gradients_of(exact, wide, wide_weights)
    pairs = list(zip(actual, expected, strict=True))
    if all(worst_difference(*pair, precision, rounding) is None for pair in pairs):
        return [None] * len(pairs)
    # The kernel may be as far off as the reference is after a nudge the size of its
    # rounding, which also crosses any kink here, or as the reference is in its dtype.
    gradients = partial(gradients_of, exact, weights=wide_weights)
    moves = spread(gradients, wide, max(precision, 1e-9), floor=1e-3)
    slack = [rounding + 2 * item for item in moves]
    # At a tie of many elements, a few nudges do not show every slope that is valid.
    jump = max(map(largest, slack)) - rounding
    is_at_kink = jump > 0.1 * max(map(largest, expected)) + rounding
    if is_at_kink and trial.case.kind is Kind.SPECIAL:
        return [None] * len(pairs)
    with suppress(Exception):
        for at, gradient in enumerate(gradients_of(plain, inputs, weights)):
            slack[at] += 3 * largest(widened(gradient) - widened(expected[at]))
    for function in (order(trial.forward), plain):
        for at, item in trial.gradient_noise(function, inputs, weights).items():
            slack[at] += item + trial.rounding.bias * widened(expected[at]).abs()
    triples = zip(actual, expected, slack, strict=True)
    return [worst_difference(own, due, precision, more) for own, due, more in triples]


def value_difference(trial: Trial) -> tuple[Key, str] | None:
    slack = 4 * trial.precision * max(map(largest, trial.inputs))
    pairs = zip(trial.outputs.items(), Reference(trial).values, strict=True)
    for (key, output), value in pairs:
        if at := worst_difference(output, value, trial.precision, slack):
            return key, shown_mismatch(key, output, at, "the reference")
    return None


def check_reference(trial: Trial) -> Iterator[Finding]:
    """That the reference runs, and computes what the op does."""
    is_source = trial.op.is_derived_from_reference
    is_main = trial.case.kind in (Kind.THOROUGH, Kind.LARGE)
    if not trial.op.reference or not (is_main or is_source):
        return
    try:
        found = value_difference(trial)
    except Exception as error:
        summary = "the reference fails on an input that the op accepts"
        inputs = trial.describe({})
        yield Failure("invalid-sample", _PLACE, summary, first_line(error), inputs)
        return
    if found and not is_random(trial):
        rule, inputs = "reference-mismatch", trial.describe({})
        summary = f"`{found[0]}` differs from the reference's"
        help = "derivatives come from it, so the two must agree" * is_source
        yield Failure(rule, _PLACE, summary, found[1], inputs, help, not is_source)
