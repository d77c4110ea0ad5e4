"""Other ways to run an op, each against eager mode with a graph that is kept."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from derivgen.verify.checks.corpus import Corpus
from derivgen.verify.checks.findings import (
    Finding,
    Passed,
    Result,
    Results,
    Skipped,
    first_difference,
    is_random,
    is_refusal,
    quietly,
    raised,
    reason_of,
    results_of,
)
from derivgen.verify.op import Arguments
from derivgen.verify.results import Failure, first_line
from derivgen.verify.trial import Trial, as_leaves, copies_of, pull_back

_RULE = "mode-dependent-gradient"
_NUM_COMPILED = 2
_NUM_TRANSFORMED = 6
# What a mode is known not to do, and says so.
_LIMITS = (
    "no fake impl",
    "data-dependent",
    "dynamic shape",
    ".item()",
    "Batching rule",
)

Mode = Callable[[Trial], Results]


def _named(
    trial: Trial, outputs: Sequence[Tensor], gradients: Sequence[Tensor] = ()
) -> Results:
    keys = [Result(key, False) for key in trial.outputs]
    keys += [Result(key, True) for key in trial.tracked]
    return dict(zip(keys, [*outputs, *gradients], strict=False))


def _weights(trial: Trial) -> list[Tensor]:
    return list(copies_of(trial.weights).values())


def _backward(trial: Trial, model: Trial | None = None) -> Results:
    model = model or trial
    run = trial.run()
    outputs = [run.outputs[key] for key in model.outputs]
    values = [output.detach().clone() for output in outputs]
    torch.autograd.backward(outputs, _weights(model))
    gradients = [
        torch.zeros_like(leaf) if leaf.grad is None else leaf.grad.to_dense()
        for leaf in run.leaves.values()
    ]
    return _named(model, values, gradients)


def with_graph(trial: Trial) -> Results:
    leaves = as_leaves(trial.inputs)
    outputs = trial.forward(leaves)
    return _named(trial, outputs, pull_back(outputs, leaves, _weights(trial), True))


def _without_grad(trial: Trial) -> Results:
    with torch.no_grad():
        return _named(trial, trial.forward(trial.inputs))


def _compiled(trial: Trial) -> Results:
    function = trial.op.function

    def run(arguments: Arguments) -> Any:
        return function(arguments)

    # Dynamo keeps its graphs with a function's code, and gives up after a few of them.
    fresh = FunctionType(run.__code__.replace(), globals(), closure=run.__closure__)
    if trial.op.is_generated:  # Otherwise the caches are those of the user's process.
        torch.compiler.reset()
    compiled = torch.compile(fresh, backend="aot_eager", dynamic=False)
    return _backward(trial.of(compiled), trial)


def _gradients_by_func(trial: Trial) -> Callable[..., Any]:
    def loss(inputs: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        outputs = trial.forward(inputs)
        terms = zip(outputs, trial.weights.values(), strict=True)
        parts = [(output * weight.conj()).real.sum() for output, weight in terms]
        return sum(parts[1:], parts[0]), outputs

    return torch.func.grad(loss, has_aux=True)


def _by_func(trial: Trial) -> Results:
    gradients, outputs = _gradients_by_func(trial)(trial.inputs)
    return _named(trial, outputs, gradients)


def _batched(trial: Trial) -> list[Tensor]:
    """The second sample is the trial's own, so that a kernel must find it."""
    return [torch.stack([item * 0.875, item]) for item in trial.inputs]


def _mapped(trial: Trial) -> Results:
    leaves = as_leaves(_batched(trial))
    outputs = torch.vmap(trial.forward, randomness="same")(leaves)
    weights = [torch.stack([item * 0.5, item]) for item in _weights(trial)]
    gradients = pull_back(outputs, leaves, weights)
    return _named(trial, *([item[1] for item in part] for part in (outputs, gradients)))


def _per_sample(trial: Trial) -> Results:
    function = torch.vmap(_gradients_by_func(trial), randomness="same")
    gradients, outputs = function(_batched(trial))
    return _named(trial, *([item[1] for item in part] for part in (outputs, gradients)))


_EAGER: dict[str, Mode] = {
    "in a `backward()` that does not retain the graph": _backward,
    "with `create_graph=True`": with_graph,
    "under `torch.no_grad()`": _without_grad,
}
_TRANSFORMS: dict[str, Mode] = {
    "under `torch.func.grad`": _by_func,
    "under `vmap`": _mapped,
    "under `vmap` of `torch.func.grad`": _per_sample,
}
_COMPILED: dict[str, Mode] = {"under `torch.compile`": _compiled}


def _verdict_on_raising(
    trial: Trial, when: str, mode: Mode, error: Exception
) -> Finding:
    op = trial.op
    failure = raised(trial, _RULE, f"the op raises {when}", error)
    if mode in (_backward, _without_grad):
        return failure
    if "has no `fake`" in str(error):
        return Skipped(f"{when}, a kernel needs a `fake`")
    is_limit = is_refusal(error) or any(words in str(error) for words in _LIMITS)
    # A hand-written Function promises no other mode, and a twin only what ATen's op does.
    if is_limit or not op.is_generated or op.original:
        reason = reason_of(error) if is_refusal(error) else first_line(error)
        return Skipped(f"{when}: {reason}")
    return replace(failure, is_warning=True)


def _check(trial: Trial, modes: dict[str, Mode]) -> Iterator[Finding]:
    expected = results_of(trial)
    for when, mode in modes.items():
        try:
            with quietly():
                actual = mode(trial)
        except Exception as error:
            yield _verdict_on_raising(trial, when, mode, error)
            if mode in _TRANSFORMS.values():  # The later ones are built on it.
                return
            continue
        yield _compare(trial, when, actual, expected)


def _compare(trial: Trial, when: str, actual: Results, expected: Results) -> Finding:
    if not (found := first_difference(trial, actual, expected, "eager mode")):
        return Passed()
    if is_random(trial):
        return Skipped("the op is random, and another mode draws other numbers")
    summary = f"{found[0]} changes {when}"
    return Failure(_RULE, found[0].place, summary, found[1], trial.describe())


def sweep_modes(corpus: Corpus) -> Iterator[Finding]:
    cases = corpus.thorough
    # The first case, and those whose options differ from its.
    first = cases[0].arguments if cases else {}
    others = [
        case
        for case in cases
        if any(
            not isinstance(value, Tensor | list) and value is not first[name]
            for name, value in case.arguments.items()
        )
    ]
    varied = [*cases[:1], *others]
    for modes, chosen in (
        (_EAGER, cases),
        (_TRANSFORMS, varied[:_NUM_TRANSFORMED]),
        (_COMPILED, varied[: _NUM_COMPILED if corpus.op.is_opaque else 1]),
    ):
        for case in chosen:
            yield from _check(corpus.known(case), modes)
