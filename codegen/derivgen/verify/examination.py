"""Runs every check on every case of one op, and sums up."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch

from derivgen.verify.checks.consistency import check_strides, check_subsets
from derivgen.verify.checks.findings import (
    Check,
    Finding,
    Passed,
    Skipped,
    is_refusal,
    raised,
    reason_of,
)
from derivgen.verify.checks.gradients import check_backward_runs, check_gradients
from derivgen.verify.checks.references import check_reference
from derivgen.verify.checks.safety import check_nan, check_writes
from derivgen.verify.checks.second import check_second_derivative
from derivgen.verify.checks.tangents import check_tangents
from derivgen.verify.inputs.cases import Case, Kind, outline
from derivgen.verify.inputs.shrinking import shrink
from derivgen.verify.inputs.starting import cases_of, find_starts
from derivgen.verify.op import CheckedOp
from derivgen.verify.results import (
    CHECKS,
    Failure,
    Outcome,
    Place,
    Report,
    all_skipped,
    first_line,
    unverified,
)
from derivgen.verify.tensors import is_finite
from derivgen.verify.trial import Trial, call, copies_of


class Step(NamedTuple):
    column: str
    check: Check
    kinds: Collection[Kind]
    # After its failure, whatever else is said of that input would be the same mistake.
    is_basic: bool = False


_ALL = tuple(Kind)
_NUMERIC = (Kind.THOROUGH, Kind.PLAIN, Kind.SPECIAL)
_RUNS = Step("gradient", check_backward_runs, _ALL, is_basic=True)
_STEPS = (
    _RUNS,
    Step("writes", check_writes, (Kind.THOROUGH,), is_basic=True),
    Step("nan", check_nan, _ALL, is_basic=True),
    Step("", check_reference, (Kind.THOROUGH,), is_basic=True),
    Step("gradient", check_gradients, _NUMERIC, is_basic=True),
    Step("strides", check_strides, (Kind.THOROUGH,)),
    Step("subsets", check_subsets, (Kind.THOROUGH,)),
    Step("tangent", check_tangents, _ALL),
    Step("second", check_second_derivative, _NUMERIC),
)
# Checks that a waiver keeps from running at all, so that no failure shows it.
_WAIVED_EARLY = {
    "gradient": "wrong-gradient",
    "complex": "wrong-complex-gradient",
    "second": "wrong-second-derivative",
}


def examine(op: CheckedOp) -> Report:
    """Leaves the random state and the grad mode as they were."""
    device = op.device
    devices = [] if device.type == "cpu" else [device]
    with (
        torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"),
        torch.inference_mode(False),
        torch.enable_grad(),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        return _Examination(op).report()


def _findings(step: Step, trial: Trial) -> Iterator[Finding]:
    try:
        yield from step.check(trial)
    except Exception as error:
        # The op worked a moment ago, on much the same input.
        summary = f"the op raises in the {step.column or 'reference'} check"
        yield raised(trial, "wrong-gradient", summary, error, trial.describe())


def _kind_of(failure: Failure) -> tuple[object, ...]:
    """Shrinking must not trade a wrong value for an exception, or one formula for another."""
    is_wrong_value = failure.evidence.startswith("at ")
    return failure.rule, failure.is_placed and failure.place, is_wrong_value


class _Examination:
    def __init__(self, op: CheckedOp) -> None:
        self.op = op
        self.failures: dict[tuple[str, Place], Failure] = {}
        self.columns: dict[tuple[str, Place], str] = {}  # Of each failure.
        self.passed: set[str] = set()
        self.waived: set[str] = set()
        self.reasons: dict[str, str] = {}  # By column, why it was first skipped.
        self.finished: set[Step] = set()
        # Of the arguments: those that failed, those compared, and why others were not.
        self.broken: set[str] = set()
        self.compared: set[str] = set()
        self.gaps: dict[str, str] = {}
        self.has_outputs = self.has_subsets = self.has_complex = self.has_real = False

    def report(self) -> Report:
        op = self.op
        if not op.differentiable:
            return Report(op.name, all_skipped("no argument has a derivative"))
        starts = find_starts(op)
        rejected = starts[0].rejected
        if not starts[0].bases:
            reason = f"the forward took none of the inputs that were tried ({starts[0].drawer.rejection})"
            if rejected:
                return Report(op.name, all_skipped(reason), rejected)
            return unverified(op.name, reason, "add `samples`")
        num_cases = 0
        for case in cases_of(starts):
            num_cases += self._run_case(case)
        failures = [*rejected, *self.failures.values(), *self._gaps()]
        return Report(op.name, self._outcomes(), failures, num_cases)

    def _trial(self, case: Case) -> Trial:
        """Without the inputs that have failed, or that have no derivative."""
        frozen = {key for key in case.tensors if key.name in self.broken}
        trial = Trial(self.op, replace(case, frozen=frozenset(frozen)))
        if not trial.tracked or not self._refusal(trial):
            return trial
        for key in trial.tracked:
            others = frozenset(case.tensors) - {key}
            alone = Trial(self.op, replace(case, frozen=others))
            if reason := self._refusal(alone):
                frozen.add(key)
                self._note(self._column(_RUNS, case), Skipped(reason, key.name))
        return Trial(self.op, replace(case, frozen=frozenset(frozen)))

    def _refusal(self, trial: Trial) -> str:
        try:
            trial.gradients  # noqa: B018
        except Exception as error:
            if is_refusal(error):
                return reason_of(error)
        return ""

    def _column(self, step: Step, case: Case) -> str:
        return (
            "complex" if step.column == "gradient" and case.is_complex else step.column
        )

    def _run_case(self, case: Case) -> bool:
        op, inputs = self.op, outline(case.arguments)
        op.announce(f"backward, on {inputs}")
        if self._is_out_of_bounds(case):
            return False
        trial = self._trial(case)
        self.has_complex |= case.is_complex
        self.has_real |= not case.is_complex
        if not trial.tracked:
            return False
        for step in _STEPS:
            if case.kind not in step.kinds or step in self.finished:
                continue
            column = self._column(step, case)
            op.announce(f"the {column or 'reference'} check, on {inputs}")
            failures = self._run_step(step, trial)
            for failure in failures:
                self._record(step, trial.case, failure)
            if step is _RUNS and (failures or not trial.outputs):
                break
            self.has_outputs = True
            self.has_subsets |= max(len(trial.tracked), len(trial.outputs)) > 1
            errors = [item for item in failures if not item.is_warning]
            if step.is_basic and not all(
                op.waives(item.rule, item.place) for item in errors
            ):
                break
        return True

    def _is_out_of_bounds(self, case: Case) -> bool:
        """For a twin, whether ATen's own op declines to differentiate `case`.

        PyTorch lists outside its file which formulas hold for complex numbers. And some
        of its kernels take any guessed input, and leave it to backward to object.
        """
        op = self.op
        if not op.original:
            return False
        try:
            trial = Trial(replace(op, function=op.original), case)
            if not op.samples:
                trial.gradients  # noqa: B018
            elif case.is_complex:
                trial.run()
        except Exception as error:
            self.reasons.setdefault(
                "gradient", f"ATen's own op raises {first_line(error)}"
            )
            return True
        return False

    def _run_step(self, step: Step, trial: Trial) -> list[Failure]:
        column = self._column(step, trial.case)
        failures: dict[tuple[str, Place], Failure] = {}
        for finding in _findings(step, trial):
            if isinstance(finding, Failure):
                failures.setdefault((finding.rule, finding.place), finding)
            else:
                self._note(column, finding)
        return list(failures.values())

    def _note(self, column: str, finding: Passed | Skipped) -> None:
        if isinstance(finding, Passed):
            self.passed.add(column)
            self.compared.add(finding.argument)
        else:
            self.reasons.setdefault(column, finding.reason)
            if finding.argument:
                self.gaps.setdefault(finding.argument, finding.reason)

    def _record(self, step: Step, case: Case, failure: Failure) -> None:
        op, column = self.op, self._column(step, case)
        is_warning = failure.is_warning or bool(case.oddity)
        known = self.failures.get((failure.rule, failure.place))
        if known and (is_warning or not known.is_warning):
            return
        if not (failure.is_placed and op.waives(failure.rule, failure.place)):
            failure = shrink(
                op, case, failure, partial(self._fails_alike, step, failure)
            )
        if op.waives(failure.rule, failure.place):
            self.waived.add(column)
            return
        if case.oddity:
            help = "if the op is not meant for that, name the argument in `samples`"
            failure = replace(
                failure,
                summary=f"{failure.summary}, for {case.oddity}",
                help=failure.help if case.kind is Kind.EXTREME else help,
                is_warning=True,
            )
        self.failures[failure.rule, failure.place] = failure
        self.columns[failure.rule, failure.place] = column
        if failure.is_warning:
            return
        if not step.is_basic:
            self.finished.add(step)
        elif failure.place.kind == "gradient":
            self.broken.add(failure.place.name)
        else:
            self.broken.update(case.arguments)

    def _fails_alike(self, step: Step, failure: Failure, case: Case) -> Failure | None:
        self.op.announce(
            f"the {step.column or 'reference'} check, on {outline(case.arguments)}"
        )
        trial = Trial(self.op, case)
        if self._is_out_of_bounds(case):
            return None
        try:
            outputs = call(self.op, case, copies_of(trial.tensors))
            if not trial.tracked or not is_finite(list(outputs.values())):
                return None
            for found in step.check(trial):
                if isinstance(found, Failure) and _kind_of(found) == _kind_of(failure):
                    return found
        except Exception:  # The forward rejects it, or it fails an earlier check.
            pass
        return None

    def _gaps(self) -> Iterator[Failure]:
        """A warning for each gradient that had nothing to be compared with."""
        op = self.op
        for name in op.differentiable:
            place = Place("gradient", name)
            is_waived = any(
                op.waives(rule, place) for rule in ("unverified-op", "wrong-gradient")
            )
            is_open = name in self.gaps or (self.has_outputs and not self.broken)
            if is_open and not is_waived and name not in self.compared | self.broken:
                reason = self.gaps.get(
                    name, "it has no elements in any input that the forward took"
                )
                summary = f"the gradient of `{name}` is not checked: {reason}"
                yield Failure("unverified-op", place, summary, is_warning=True)

    def _outcomes(self) -> dict[str, Outcome]:
        outcomes = {column: self._outcome(column) for column in CHECKS}
        if not self.has_complex and (self.op.original or not self.op.supports_complex):
            del outcomes["complex"]
        if self.has_complex and not self.has_real:
            del outcomes["gradient"]
        if self.has_outputs and not self.has_subsets:
            del outcomes["subsets"]
        return outcomes

    def _outcome(self, column: str) -> Outcome:
        op = self.op
        failures = [
            item for key, item in self.failures.items() if self.columns[key] == column
        ]
        if any(not failure.is_warning for failure in failures):
            return Outcome("FAILED")
        if failures:
            return Outcome("warning")
        places = [Place("gradient", name) for name in op.differentiable]
        rule = _WAIVED_EARLY.get(column, "")
        if column in self.waived or any(op.waives(rule, place) for place in places):
            return Outcome("waived")
        if column in self.passed:
            # Forward mode may have a formula for some inputs only.
            return Outcome("ok", self.reasons.get(column, "") * (column == "tangent"))
        if column in self.reasons:
            return Outcome("skipped", self.reasons[column])
        if self.broken:
            return Outcome("skipped", "another check failed first")
        if not self.has_outputs:
            return Outcome("skipped", "no output requires grad")
        if column == "complex" and not self.has_complex:
            return Outcome("skipped", "the forward takes no complex input")
        return Outcome(
            "skipped", "it applies to none of the inputs that the forward takes"
        )
