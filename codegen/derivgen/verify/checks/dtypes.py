"""Each dtype that the op takes, and autocast, against the op in double precision.

Fused kernels compute in float32, which hides an overflow of float16. So with them, float16
is also tried without them, under `create_graph`.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from enum import Enum

import torch

from derivgen.verify import tensors as ranges
from derivgen.verify.checks.corpus import Corpus
from derivgen.verify.checks.determinism import check_repeats
from derivgen.verify.checks.fakes import check_fakes
from derivgen.verify.checks.findings import (
    Finding,
    Passed,
    Result,
    Skipped,
    failures_in,
    is_random,
    raised,
)
from derivgen.verify.checks.low_precision import Comparison, Setting
from derivgen.verify.dispatch_modes import Overflows
from derivgen.verify.inputs.cases import Case, inexact_of, shown_mismatch
from derivgen.verify.inputs.first_cases import has_dtype
from derivgen.verify.inputs.growing import enlarged
from derivgen.verify.results import Failure, Place, first_line
from derivgen.verify.tensors import Domain, Mismatch, epsilon, is_finite
from derivgen.verify.trial import Trial

_RULE = "dtype-dependent-gradient"
_OVERFLOW = "intermediate-overflow"
_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_NUM_ORDINARY = 8
_SMALL, _LARGE = Domain(1e-3, 4e-3, 0), Domain(260.0, 600.0, 0)


class _Values(Enum):
    """The text says what they are, in a message."""

    GIVEN = ""
    ORDINARY = " "
    LONG = " on a long input"
    EXTREME = " for very large or small values"


def _drawn(corpus: Corpus, case: Case, domain: Domain) -> Case | None:
    drawer = corpus.drawer
    inexact = inexact_of(case.arguments).items()
    drawn = {key: drawer.sampler.like(item, domain) for key, item in inexact}
    case = case.with_tensors(drawn)
    return case if drawer.accepts(case) else None


def _grown(corpus: Corpus) -> Iterator[tuple[Case, _Values]]:
    """A partial block, and sums whose terms have one sign, so that the total is large."""
    is_opaque = corpus.op.is_opaque
    for at, growths in enumerate(filter(None, corpus.growths)):
        for growth in growths:
            reached = corpus.reached.get(growth, 0)
            # A formula's sums are PyTorch's own, so its first shape is enough.
            limits = (70, 4200, 33000) if is_opaque else () if at else (70, 4200)
            sizes = [size for size in growth.sizes() if size <= reached]
            for limit in limits:
                size = max((item for item in sizes if item <= limit), default=0)
                sizes = [item for item in sizes if item > limit]
                if not size:
                    continue
                case = enlarged(corpus.drawer, growth, size, growths)
                if size <= 70:
                    drawn, values = corpus.drawer.redrawn(case), _Values.ORDINARY
                else:
                    drawn, values = _drawn(corpus, case, ranges.UNIT), _Values.LONG
                if drawn:
                    yield drawn, values


def _inputs(corpus: Corpus) -> Iterator[tuple[Case, _Values]]:
    for case in corpus.thorough[:_NUM_ORDINARY]:
        yield case, _Values.ORDINARY
    if not corpus.op.has_recorded_samples:
        given = [base for base in corpus.bases if base.size and inexact_of(base.named)]
        for base in given[:_NUM_ORDINARY]:
            yield base.case, _Values.GIVEN
    yield from _grown(corpus)
    for case in corpus.thorough[:1]:
        for domain in (ranges.WIDER, _LARGE, _SMALL, Domain(0, 0, 1)):
            positive = domain._replace(sign=1)
            if drawn := _drawn(corpus, case, domain) or _drawn(corpus, case, positive):
                yield drawn, _Values.EXTREME


class _Dtypes:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.op = corpus.op
        self.taken: set[torch.dtype] = set()
        self.rejections: dict[torch.dtype, Failure] = {}

    def settings(self, trial: Trial, values: _Values) -> Iterator[Setting]:
        op, main = self.op, self.corpus.drawer.dtype
        for dtype in _DTYPES:
            is_listed = dtype in op.dtypes or not op.dtypes
            is_coarser = torch.finfo(dtype).eps > epsilon(trial.inputs)
            is_compared = is_coarser or bool(op.reference and main != torch.float64)
            is_single = dtype == torch.float32
            is_needless = values is _Values.LONG and is_single and not op.is_opaque
            is_possible = is_single or not trial.case.is_complex
            is_wanted = is_listed and is_compared and is_possible and not is_needless
            if not (is_wanted and has_dtype(op.device, dtype)):
                continue
            yield Setting(dtype)
            # A loop computes in float32, which hides what overflows when it is unfused.
            if op.may_fuse and dtype == torch.float16 and values is not _Values.LONG:
                yield Setting(dtype, creates_graph=True)
        has_autocast = torch.amp.is_autocast_available(op.device.type)
        if values is _Values.ORDINARY and has_autocast and not trial.case.is_complex:
            lower = torch.get_autocast_dtype(op.device.type)
            yield Setting(torch.float32, lower)
            # An activation comes from an earlier layer, and the weights stay float32.
            yield Setting(torch.float32, lower, is_first_lower=True)

    def _trial(self, case: Case) -> Trial | None:
        with suppress(Exception):  # In the main dtype, that is for the other checks.
            trial = self.corpus.trial(case)
            if trial and trial.inside.outputs and trial.inside.gradients:
                return trial.inside
        return None

    def findings(self) -> Iterator[Finding]:
        for case, values in _inputs(self.corpus):
            if not (trial := self._trial(case)):
                continue
            for setting in self.settings(trial, values):
                self.corpus.announce(trial.case, f" {setting}")
                yield from self._check(trial, setting, values)
        for dtype in self.op.dtypes:
            if dtype in self.rejections and dtype not in self.taken:
                yield self.rejections[dtype]

    def _check(
        self, trial: Trial, setting: Setting, values: _Values
    ) -> Iterator[Finding]:
        comparison = Comparison(trial, setting, is_positive=values is _Values.LONG)
        low = comparison.low
        try:
            low.outputs  # noqa: B018
        except Exception as error:
            summary = f"the forward raises {setting}, which `dtypes` lists"
            inputs = low.describe({})
            failure = Failure(
                _RULE, Place("forward"), summary, first_line(error), inputs
            )
            self.rejections.setdefault(setting.dtype, failure)
            return
        is_new = setting.dtype not in self.taken and not setting.autocast
        self.taken.add(setting.dtype)
        try:
            comparison.actual  # noqa: B018
        except Exception as error:
            # Whether `create_graph` works at all is for the check of the modes.
            if values is not _Values.EXTREME and not setting.creates_graph:
                yield self._on_raising(comparison, error)
            return
        # The forward of a formula is what its author asked PyTorch for.
        if self.op.has_plain_forward and not is_finite(low.outputs.values()):
            return
        if is_new:
            yield from failures_in([*check_fakes(low), *check_repeats(low)])
        tolerance = 0.5 if values is _Values.EXTREME else None
        found = comparison.first_mismatch(tolerance)
        cause = ""
        is_plain_half = setting == Setting(torch.float16) and values is _Values.ORDINARY
        if is_plain_half and not found:
            found = comparison.through_bfloat16()
            cause = ": it is rounded through bfloat16"
        if not found:
            yield Passed()
        elif is_random(trial):
            yield Skipped("the op is random, and another dtype draws other numbers")
        else:
            failure = self._wrong(comparison, *found, values)
            yield replace(failure, summary=failure.summary + cause)

    def _is_meant_for(self, dtype: torch.dtype) -> bool:
        """Many kernels take halves without being meant for them.

        A reference vouches for every dtype, unless `autocast` is there to keep halves away.
        """
        op = self.op
        is_vouched_for = bool(op.reference) and not op.has_autocast
        return dtype == torch.float32 or dtype in op.dtypes or is_vouched_for

    def _on_raising(self, comparison: Comparison, error: Exception) -> Finding:
        op, low, setting = self.op, comparison.low, comparison.setting
        is_listed = setting.dtype in op.dtypes and not setting.autocast
        if "not implemented for '" in str(error) and not (op.is_opaque or is_listed):
            return Skipped(f"{setting}, backward raises {first_line(error)}")
        summary = f"backward raises {setting}, where the forward runs"
        help = "if the op is not meant for that dtype, list the others under `dtypes`"
        if setting.autocast:
            help = "add `autocast: float32`, or cast the operands to one dtype"
        if not op.is_generated:
            help = "see `torch.amp.custom_bwd`" * bool(setting.autocast)
        is_doubtful = op.is_opaque and not self._is_meant_for(setting.dtype)
        if setting.autocast:
            # PyTorch's own formulas are written for a backward pass with autocast off.
            is_cast = epsilon(list(low.outputs.values())) > epsilon(low.inputs)
            is_doubtful = bool(op.original) or not (op.is_opaque or is_cast)
        failure = raised(low, _RULE, summary, error)
        return replace(failure, help=help, is_warning=is_doubtful)

    def _wrong(
        self, comparison: Comparison, result: Result, at: Mismatch, values: _Values
    ) -> Failure:
        setting, low = comparison.setting, comparison.low
        actual = comparison.actual[result]
        evidence = shown_mismatch(result.key, actual, at, comparison.source)
        where = f"{setting}{values.value.rstrip()}"
        is_lost = (
            values is _Values.EXTREME or not actual.flatten()[at.position].isfinite()
        )
        if (culprit := low.watched(Overflows).first) or is_lost:
            vague = "a value on the way overflows or underflows"
            cause = f"`{culprit}` overflows" if culprit else vague
            rule, summary = _OVERFLOW, f"{result} is lost {where}: {cause}"
            help = "reorder the formula, or compute in float32"
            is_error = values is _Values.GIVEN or (
                values is _Values.ORDINARY and not comparison.is_autograd_infinite()
            )
        else:
            rule, summary, help = _RULE, f"{result} is wrong {where}", ""
            if values is _Values.LONG and setting.dtype != torch.float32:
                summary += ", as if a sum were kept in that dtype"
                help = "add up in float32"
            is_meant = self.op.is_opaque and self._is_meant_for(setting.dtype)
            is_error = values is not _Values.LONG or is_meant
        inputs = low.describe()
        return Failure(
            rule, result.place, summary, evidence, inputs, help, not is_error
        )


def sweep_dtypes(corpus: Corpus) -> Iterator[Finding]:
    if corpus.drawer.dtype is None:
        yield Skipped("the op takes only the mixed dtypes of its samples")
    else:
        yield from _Dtypes(corpus).findings()
