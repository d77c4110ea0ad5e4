"""NaN gradients, also on inputs that hold minus infinity, as masked logits do.

An output may then be infinite. It gets no incoming gradient, as if the loss left it out,
and must not spoil the others.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from torch import Tensor
from torch.utils._pytree import tree_map_only

from derivgen.verify.checks.corpus import Corpus
from derivgen.verify.checks.findings import (
    Finding,
    Passed,
    failures_in,
    first_difference,
    is_random,
)
from derivgen.verify.checks.gradients import check_gradients
from derivgen.verify.dispatch_modes import inexact_in
from derivgen.verify.finite_differences import Differences
from derivgen.verify.inputs.cases import (
    MAX_KEYS_ALONE,
    Case,
    Key,
    Kind,
    alone_and_together,
    inexact_of,
    outline,
    shown_element,
)
from derivgen.verify.op import CheckedOp, Function
from derivgen.verify.results import FORWARD, Failure
from derivgen.verify.tensors import is_finite, is_inexact, widened
from derivgen.verify.trial import Trial, call, copies_of

_NUM_CASES = 4
_HELP = "-inf minus -inf is NaN, and so is 0 times inf; mask the infinite value first"


def check_nan(trial: Trial) -> Iterator[Finding]:
    num_outputs = max(output.numel() for output in trial.outputs.values())
    for index, (key, gradient) in enumerate(trial.gradients.items()):
        if not (is_nan := widened(gradient).isnan()).any():
            yield Passed()
            continue
        position = int(is_nan.byte().argmax())
        # An infinite slope has no better answer in complex numbers, or once slopes of
        # both signs are summed over a broadcast.
        is_mixed = trial.case.is_complex or gradient.numel() < num_outputs
        if is_mixed and Differences(trial).is_steep(index, position):
            continue
        if trial.op.original and is_random(trial):
            continue  # ATen's samplers give a number even outside their domain.
        yield Failure(
            "nan-gradient",
            key.place,
            f"the gradient of `{key}` is NaN where the op is finite",
            f"at {shown_element(key, gradient, position)}: expected a number, actual nan",
            trial.describe(),
            "look for 0 / 0, 0 * inf or inf / inf, and mask the operand first",
        )


def _finite_part(function: Function) -> Function:
    def masked(output: Tensor) -> Tensor:
        return output.masked_fill(output.isinf(), 0) if is_inexact(output) else output

    return lambda arguments: tree_map_only(Tensor, masked, function(arguments))


def _trial(corpus: Corpus, case: Case) -> Trial | None:
    """None if the forward rejects `case`, or gives NaN."""
    op = corpus.op
    masked = replace(
        op,
        function=_finite_part(op.function),
        reference=op.reference and _finite_part(op.reference),
        traced=op.traced and _finite_part(op.traced),
    )
    op.announce(f"{FORWARD}, on {outline(case.arguments)}")
    trial = Trial(masked, replace(case, kind=Kind.SPECIAL))
    with suppress(Exception):
        if trial.outputs and is_finite(trial.outputs.values()):
            corpus.announce(case)
            trial.gradients  # noqa: B018
            corpus.num_new_cases += 1
            return trial
    return None


def has_nan(trial: Trial) -> bool:
    return any(bool(item.isnan().any()) for item in trial.gradients.values())


def _is_finite_by_autograd(trial: Trial) -> bool:
    with suppress(Exception):
        return bool(trial.op.traced and not has_nan(trial.of(trial.op.traced)))
    return False


def _takes_logits(op: CheckedOp, case: Case, key: Key) -> bool:
    """Whether adding a constant changes no gradient, as in the family of softmax.

    That holds for distances and linear ops too. Negating the input tells those apart.
    """
    with suppress(Exception):
        trial, tensor = Trial(op, case), case.tensors[key]
        shifted = Trial(op, case.with_tensors({key: tensor + 0.75}))
        negated = Trial(op, case.with_tensors({key: -tensor}))
        return bool(
            not first_difference(trial, shifted.gradients, trial.gradients)
            and first_difference(trial, negated.outputs, trial.outputs)
            and first_difference(trial, negated.gradients, trial.gradients)
        )
    return False


def _failures(trial: Trial, where: str, is_meant: bool = True) -> Iterator[Failure]:
    """They are only warnings, unless the op `is_meant` for such an input."""
    is_nan = has_nan(trial)
    for item in failures_in(check_nan(trial) if is_nan else check_gradients(trial)):
        summary = f"{item.summary.removesuffix(' where the op is finite')} {where}"
        help = _HELP if is_nan else item.help
        yield replace(item, summary=summary, help=help, is_warning=not is_meant)


def _masked(case: Case, keys: Sequence[Key], dim: int | None) -> Case:
    """The last row along `dim`, or else only the last element."""
    tensors = copies_of({key: case.tensors[key] for key in keys})
    for tensor in tensors.values():
        index: list[int | slice] = [-1] * tensor.dim()
        if dim is not None and -tensor.dim() <= dim < tensor.dim():
            index[dim] = slice(None)
        tensor[tuple(index)] = -math.inf
    return case.with_tensors(tensors)


def _unmasked(op: CheckedOp, trial: Trial) -> list[Tensor]:
    return inexact_in(call(op, trial.case, copies_of(trial.tensors)))


def _check_drawn(corpus: Corpus, case: Case) -> Iterator[Finding]:
    op = corpus.op
    # Most ops were never meant for infinities. One that copes with a single one is.
    coping = []
    for key in case.filled[:MAX_KEYS_ALONE]:
        if not (trial := _trial(corpus, _masked(case, [key], None))):
            continue
        where = f"where `{key}` holds -inf"
        outputs = _unmasked(op, trial)
        if not has_nan(trial):
            coping.append(key)
            yield from _failures(trial, where)
        elif _takes_logits(op, case, key) and any(
            at.isfinite().any() for at in outputs
        ):
            # The gradient of a temperature is NaN by any formula.
            own = trial.gradients.get(key)
            is_own = own is None or bool(own.isnan().any())
            is_meant = is_own and (
                not op.is_all_derived or _is_finite_by_autograd(trial)
            )
            yield from _failures(trial, where, is_meant)
        elif is_finite(outputs) and _is_finite_by_autograd(trial):
            yield from _failures(trial, where, is_meant=False)
    rank = max((case.tensors[key].dim() for key in coping), default=0)
    for group in alone_and_together(coping):
        names = " and ".join(f"`{key}`" for key in group)
        for dim in range(-1, -max(rank, 1) - 1, -1):
            if trial := _trial(corpus, _masked(case, group, dim)):
                where = f"for a row of -inf in {names}"
                # A derived op, or one that is infinite there, need be no better
                # than PyTorch's own.
                is_meant = _is_finite_by_autograd(trial) or (
                    is_finite(_unmasked(op, trial)) and not op.is_all_derived
                )
                yield from _failures(trial, where, is_meant)


def sweep_infinities(corpus: Corpus) -> Iterator[Finding]:
    frozen = corpus.cases[0].frozen
    for base in corpus.bases:
        case = replace(base.case.with_arguments(base.named), frozen=frozen)
        is_given = any(item.isinf().any() for item in inexact_of(base.named).values())
        if is_given and (trial := _trial(corpus, case)):
            yield from _failures(trial, "where a sample holds an infinity")
    for case in () if corpus.op.domain else corpus.thorough[:_NUM_CASES]:
        if not case.is_complex:
            yield from _check_drawn(corpus, case)
