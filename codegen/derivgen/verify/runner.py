"""Runs the checks of one op: the basic ones on each small case, and then the deeper ones."""

import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch

from derivgen.verify.checks.consistency import check_strides, check_subsets
from derivgen.verify.checks.corpus import Corpus
from derivgen.verify.checks.determinism import hidden_cause, sweep_repeats
from derivgen.verify.checks.dtypes import sweep_dtypes
from derivgen.verify.checks.fakes import sweep_fakes
from derivgen.verify.checks.findings import (
    Check,
    Finding,
    Skipped,
    domain_fails,
    guarded,
    is_refusal,
    reason_of,
)
from derivgen.verify.checks.gradients import check_backward_runs, check_gradients
from derivgen.verify.checks.kinks import sweep_kinks
from derivgen.verify.checks.modes import sweep_modes
from derivgen.verify.checks.nans import check_nan, sweep_infinities
from derivgen.verify.checks.references import check_reference
from derivgen.verify.checks.second_derivatives import check_second_derivative
from derivgen.verify.checks.sizes import sweep_offsets, sweep_sizes
from derivgen.verify.checks.tangents import check_tangents
from derivgen.verify.checks.ties import sweep_ties
from derivgen.verify.checks.writes import check_writes
from derivgen.verify.dispatch_modes import Overflows
from derivgen.verify.inputs.cases import Case, Kind, inexact_of, outline
from derivgen.verify.inputs.declared import with_declared_samples
from derivgen.verify.inputs.edge_cases import Edges
from derivgen.verify.inputs.first_cases import Start, cases_of, dtypes_of, find_starts
from derivgen.verify.inputs.shrinking import shrink
from derivgen.verify.op import CheckedOp
from derivgen.verify.results import (
    BASIC_CHECKS,
    Checkpoint,
    Failure,
    Pace,
    Report,
    all_skipped,
    first_line,
    unverified,
)
from derivgen.verify.tally import Tally
from derivgen.verify.tensors import is_finite
from derivgen.verify.trial import Trial, call, copies_of


class Step(NamedTuple):
    """A check of one case."""

    column: str
    check: Check
    kinds: Collection[Kind]
    # After its failure, whatever else is said of that input would be the same mistake.
    is_basic: bool = False
    is_inside: bool = False  # It is about the op's own inputs, which `domain` gives.

    def findings(self, trial: Trial) -> Iterator[Finding]:
        return self.check(trial.inside if self.is_inside else trial)


class Stage(NamedTuple):
    """A deeper check, which makes inputs of its own."""

    column: str
    run: Callable[[Corpus], Iterator[Finding]]
    pace: Pace = "usual"


_ALL = tuple(Kind)
_NUMERIC = (Kind.THOROUGH, Kind.PLAIN, Kind.SPECIAL)
_RUNS = Step("gradient", check_backward_runs, _ALL, is_basic=True)
_STEPS = (
    _RUNS,
    Step("writes", check_writes, (Kind.THOROUGH,), is_basic=True, is_inside=True),
    Step("nan", check_nan, _ALL, is_basic=True, is_inside=True),
    Step("", check_reference, (*_NUMERIC, Kind.EDGE), is_basic=True),
    Step("gradient", check_gradients, (*_NUMERIC, Kind.EDGE), is_basic=True),
    Step("strides", check_strides, (Kind.THOROUGH,), is_inside=True),
    Step("subsets", check_subsets, (Kind.THOROUGH,), is_inside=True),
    Step("tangent", check_tangents, _ALL),
    Step("second", check_second_derivative, _NUMERIC),
)
# A cause comes before its symptoms: a wrong `fake` also breaks `torch.compile`.
_STAGES = (
    Stage("repeats", sweep_repeats),
    Stage("gradient", sweep_ties),
    Stage("nan", sweep_infinities),
    Stage("fake", sweep_fakes, "compiling"),
    Stage("modes", sweep_modes, "compiling"),
    Stage("sizes", sweep_sizes, "enlarged"),
    Stage("dtypes", sweep_dtypes, "enlarged"),
    Stage("sizes", sweep_offsets, "enlarged"),
    Stage("gradient", sweep_kinks),
)
# These are also looked for at each size, and in each dtype.
_OWN_COLUMNS = {
    "wrong-fake": "fake",
    "unwritten-memory": "repeats",
    "nondeterministic-kernel": "repeats",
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
        if not op.differentiable:
            return Report(op.name, all_skipped("no argument has a derivative"))
        op, untaken = with_declared_samples(op, dtypes_of(op))
        starts = find_starts(op)
        if starts[0].bases:
            starts[0].rejected.extend(untaken)
            return _Runner(op, starts).report()
        reason = f"the forward took none of the inputs that were tried ({starts[0].drawer.rejection})"
        if starts[0].rejected:
            return Report(op.name, all_skipped(reason), starts[0].rejected)
        return unverified(op.name, reason, "add `samples`")


def _stage_findings(stage: Stage, corpus: Corpus) -> Iterator[Finding]:
    try:
        yield from stage.run(corpus)
    except Exception as error:  # On an input made for it, so the op may be right.
        yield Skipped(f"the check ended early with {first_line(error)}")


def _kind_of(failure: Failure) -> tuple[object, ...]:
    """Shrinking must not trade a wrong value for an exception, or one formula for another."""
    is_wrong_value = failure.evidence.startswith("at ")
    return failure.rule, failure.is_placed and failure.place, is_wrong_value


def _column(step: Step, case: Case) -> str:
    return "complex" if step.column == "gradient" and case.is_complex else step.column


def _refusal(trial: Trial) -> str:
    error = trial.backward_error()
    return reason_of(error) if error and is_refusal(error) else ""


def _oddity(trial: Trial, failure: Failure) -> str:
    """Why `failure` on this case is only a warning, if it is."""
    case, op = trial.case, trial.op
    # ATen checks little when there is nothing to compute, and some of its backwards raise.
    is_empty = not all(tensor.numel() for tensor in case.tensors.values())
    if is_empty and op.is_all_derived and not (failure.is_placed or op.samples):
        return "empty tensors"
    if case.kind is Kind.EDGE and not case.oddity:
        culprit = trial.watched(Overflows).first
        return culprit and f"values at which `{culprit}` overflows"
    return case.oddity


def _indices(op: CheckedOp, start: Start) -> set[str]:
    """The derived arguments that have turned out to be indices or masks."""
    cases = [base.case for base in start.bases]
    present = {key.name for case in cases for key in case.tensors}
    floating = {key.name for case in cases for key in inexact_of(case.arguments)}
    return op.derived & present - floating


class _Runner:
    def __init__(self, op: CheckedOp, starts: list[Start]) -> None:
        self.op = op
        self.starts = starts
        self.tally = Tally(op, starts[0].rejected, _indices(op, starts[0]))
        self.corpus = Corpus(starts[0].drawer, starts[0].bases, self._trial)
        self.finished: set[Step] = set()

    def report(self) -> Report:
        for case in cases_of(self.starts):
            self._run_case(case)
        if not self.op.is_quick and (self.corpus.cases or self.tally.has_errors):
            self._go_deeper()
        return self.tally.report()

    def _go_deeper(self) -> None:
        """Until the first error, so that one mistake is reported once."""
        tally, corpus = self.tally, self.corpus
        for case in () if tally.has_errors else Edges(corpus.drawer, corpus.bases):
            self._run_case(case)
        for number, stage in enumerate(_STAGES):
            rest = [item.column for item in _STAGES[number:]]
            absent = [*BASIC_CHECKS, *["fake"] * (not self.op.is_opaque)]
            rest = [column for column in rest if column not in absent]
            if tally.has_errors:
                for column in set(rest) - tally.passed:
                    tally.note(column, Skipped("another check failed first"))
                return
            self.op.checkpoint(
                Checkpoint(tally.report(), stage.column, rest, stage.pace)
            )
            corpus.begin(stage.column, number)
            for finding in _stage_findings(stage, corpus):
                if not isinstance(finding, Failure):
                    tally.note(stage.column, finding)
                elif tally.add(_OWN_COLUMNS.get(finding.rule, stage.column), finding):
                    break
            tally.num_cases += corpus.num_new_cases

    def _trial(self, case: Case) -> Trial | None:
        """Without the inputs that have failed, or that have no derivative."""
        self.op.announce(f"backward, on {outline(case.arguments)}")
        if self._is_out_of_bounds(case):
            return None
        frozen = {key for key in case.tensors if key.name in self.tally.broken}
        trial = Trial(self.op, replace(case, frozen=frozenset(frozen)))
        if not trial.tracked or not _refusal(trial):
            return trial
        for key in trial.tracked:
            others = frozenset(case.tensors) - {key}
            if reason := _refusal(Trial(self.op, replace(case, frozen=others))):
                frozen.add(key)
                self.tally.note(_column(_RUNS, case), Skipped(reason, key.name))
        return Trial(self.op, replace(case, frozen=frozenset(frozen)))

    def _run_case(self, case: Case) -> None:
        op, tally, inputs = self.op, self.tally, outline(case.arguments)
        if not (trial := self._trial(case)):
            return
        tally.has_complex |= case.is_complex
        tally.has_real |= not case.is_complex
        if not trial.tracked:
            return
        tally.num_cases += 1
        for step in _STEPS:
            if case.kind not in step.kinds or step in self.finished:
                continue
            column = _column(step, case)
            op.announce(f"the {column or 'reference'} check, on {inputs}")
            failures = self._run_step(step, trial)
            for failure in failures:
                self._record(step, trial, failure)
            if step is _RUNS and (failures or not trial.outputs):
                return
            tally.has_outputs = True
            tally.has_subsets |= max(len(trial.tracked), len(trial.outputs)) > 1
            errors = [item for item in failures if not item.is_warning]
            if step.is_basic and not all(
                op.waives(item.rule, item.place) for item in errors
            ):
                return
        if not case.oddity:
            self.corpus.cases.append(trial.case)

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
            reason = f"ATen's own op raises {first_line(error)}"
            self.tally.note("gradient", Skipped(reason))
            return True
        return False

    def _run_step(self, step: Step, trial: Trial) -> list[Failure]:
        failures: dict[tuple[str, object], Failure] = {}
        for finding in guarded(step.findings, trial, step.column):
            if isinstance(finding, Failure):
                failures.setdefault((finding.rule, finding.place), finding)
            else:
                self.tally.note(_column(step, trial.case), finding)
        is_through_domain = not (step.is_inside or step.is_basic)
        if failures and is_through_domain and domain_fails(step.check, trial):
            reason = "the formula of `domain` fails this check by itself"
            self.tally.note(_column(step, trial.case), Skipped(reason))
            return []
        return list(failures.values())

    def _record(self, step: Step, trial: Trial, failure: Failure) -> None:
        op, tally, case = self.op, self.tally, trial.case
        oddity, column = _oddity(trial, failure), _column(step, case)
        is_warning = failure.is_warning or bool(oddity)
        if not tally.is_new(replace(failure, is_warning=is_warning)):
            return
        if not (failure.is_placed and op.waives(failure.rule, failure.place)):
            if cause := hidden_cause(trial):
                failure, column = cause, "repeats"
            else:
                fails = partial(self._fails_alike, step, failure)
                failure = shrink(op, case, failure, fails)
        if oddity:
            help = "if the op is not meant for that, name the argument in `samples`"
            failure = replace(
                failure,
                summary=f"{failure.summary}, for {oddity}",
                help=failure.help if case.kind in (Kind.EXTREME, Kind.EDGE) else help,
                is_warning=True,
            )
        if not tally.add(column, failure):
            return
        if not step.is_basic and column != "repeats":
            self.finished.add(step)
        elif failure.place.kind == "gradient":
            tally.broken.add(failure.place.name)
        else:
            tally.broken.update(case.arguments)

    def _fails_alike(self, step: Step, failure: Failure, case: Case) -> Failure | None:
        self.op.announce(
            f"the {step.column or 'reference'} check, on {outline(case.arguments)}"
        )
        trial = Trial(self.op, case)
        if self._is_out_of_bounds(case):
            return None
        try:
            outputs = call(self.op, case, copies_of(trial.tensors))
            if not trial.tracked or not is_finite(outputs.values()):
                return None
            for found in step.findings(trial):
                if isinstance(found, Failure) and _kind_of(found) == _kind_of(failure):
                    return found
        except Exception:  # The forward rejects it, or it fails an earlier check.
            pass
        return None
