"""Keeps what the checks of one op have found, and sums it up."""

from collections.abc import Iterator

from derivgen.verify.checks.findings import Passed, Skipped
from derivgen.verify.op import CheckedOp
from derivgen.verify.results import BASIC_CHECKS, Failure, Outcome, Place, Report

# Checks that a waiver keeps from running at all, so that no failure shows it.
_WAIVED_EARLY = {
    "gradient": "wrong-gradient",
    "complex": "wrong-complex-gradient",
    "second": "wrong-second-derivative",
    "sizes": "wrong-gradient",
}
_MAX_REASONS = 3


class Tally:
    def __init__(
        self, op: CheckedOp, rejected: list[Failure], indices: set[str]
    ) -> None:
        self.op = op
        self.indices = indices  # They have a formula, and no gradient to check.
        self.rejected = rejected  # Of the samples.
        self.failures: dict[tuple[str, Place], Failure] = {}
        self.columns: dict[tuple[str, Place], str] = {}  # Of each failure.
        self.passed: set[str] = set()
        self.waived: set[str] = set()
        self.reasons: dict[str, list[str]] = {}  # By column, why it was skipped.
        # Of the arguments: those that failed, those compared, and why others were not.
        self.broken: set[str] = set()
        self.compared: set[str] = set()
        self.gaps: dict[str, str] = {}
        # A gradient near zero agrees with anything, so it counts only if none was hidden.
        self.near_zero: set[str] = set()
        self.hidden: set[str] = set()
        self.has_outputs = self.has_subsets = self.has_complex = self.has_real = False
        self.num_cases = 0

    @property
    def has_errors(self) -> bool:
        return any(not item.is_warning for item in self.failures.values())

    def note(self, column: str, finding: Passed | Skipped) -> None:
        name = finding.argument if column in BASIC_CHECKS else ""
        if isinstance(finding, Passed):
            self.passed.add(column)
            (self.near_zero if finding.is_near_zero else self.compared).add(name)
            return
        reasons = self.reasons.setdefault(column, [])
        limit = 1 if column in BASIC_CHECKS else _MAX_REASONS
        if finding.reason not in reasons and len(reasons) < limit:
            reasons.append(finding.reason)
        if name and finding.is_hidden:
            self.hidden.add(name)
            self.gaps[name] = finding.reason
        elif name:
            self.gaps.setdefault(name, finding.reason)

    def is_new(self, failure: Failure) -> bool:
        known = self.failures.get((failure.rule, failure.place))
        return not known or (known.is_warning and not failure.is_warning)

    def add(self, column: str, failure: Failure) -> bool:
        """Whether it counts as a new error."""
        if self.op.waives(failure.rule, failure.place):
            self.waived.add(column)
            return False
        if not self.is_new(failure):
            return False
        self.failures[failure.rule, failure.place] = failure
        self.columns[failure.rule, failure.place] = column
        return not failure.is_warning

    def report(self) -> Report:
        failures = [*self.rejected, *self.failures.values(), *self._gaps()]
        return Report(self.op.name, self._outcomes(), failures, self.num_cases)

    def _gaps(self) -> Iterator[Failure]:
        """A warning for each gradient that had nothing to be compared with."""
        op = self.op
        settled = self.compared | self.broken | (self.near_zero - self.hidden)
        settled |= self.indices
        for name in op.differentiable:
            place = Place("gradient", name)
            is_waived = any(
                op.waives(rule, place) for rule in ("unverified-op", "wrong-gradient")
            )
            is_open = name in self.gaps or (self.has_outputs and not self.broken)
            if is_open and not is_waived and name not in settled:
                reason = self.gaps.get(
                    name, "it has no elements in any input that the forward took"
                )
                summary = f"the gradient of `{name}` is not checked: {reason}"
                yield Failure("unverified-op", place, summary, is_warning=True)

    def _outcomes(self) -> dict[str, Outcome]:
        used = [*self.passed, *self.waived, *self.reasons, *self.columns.values()]
        columns = dict.fromkeys([*BASIC_CHECKS, *sorted(filter(None, used))])
        outcomes = {column: self._outcome(column) for column in columns}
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
        reason = "; ".join(self.reasons.get(column, ()))
        if column == "gradient" and (hidden := self.hidden - self.compared):
            return Outcome("skipped", self.gaps[min(hidden)])
        if column in self.passed:
            # Forward mode may have a formula for some inputs only.
            is_partial = column == "tangent" or column not in BASIC_CHECKS
            return Outcome("ok", reason * is_partial)
        if reason:
            return Outcome("skipped", reason)
        if self.broken:
            return Outcome("skipped", "another check failed first")
        if not self.has_outputs:
            return Outcome("skipped", "no output requires grad")
        if column == "complex" and not self.has_complex:
            return Outcome("skipped", "the forward takes no complex input")
        return Outcome(
            "skipped", "it applies to none of the inputs that the forward takes"
        )
