"""What checking an op gives. It is plain data, so it can cross from the worker process."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# The columns of the closing table. Any run has these.
BASIC_CHECKS = (
    "gradient",
    "complex",
    "second",
    "tangent",
    "nan",
    "strides",
    "subsets",
    "writes",
)
CHECKS = (*BASIC_CHECKS, "repeats", "fake", "modes", "sizes", "dtypes", "dispatch")
FORWARD = "the forward"  # The step that only asks whether the op takes an input.
Status = Literal["ok", "FAILED", "warning", "waived", "skipped"]
# Whether a call that outlasts the time limit is hung, compiling, or only too large.
Pace = Literal["usual", "compiling", "enlarged"]
Verdict = Literal["passed", "FAILED", "unverified"]


class Place(NamedTuple):
    """The key of an entry that a failure is laid at."""

    kind: Literal[
        "entry",
        "forward",
        "gradient",
        "tangent",
        "reference",
        "domain",
        "sample",
        "shapes",
        "fake",
    ]
    name: str = ""  # Of an argument, an output or a helper, or a sample's number.


ENTRY = Place("entry")


@dataclass(frozen=True)
class Failure:
    rule: str
    place: Place
    summary: str  # "the gradient of `input` is wrong"
    evidence: str = ""  # "at input[0]: expected 2, actual 3"
    inputs: str = ""  # "input=[1.5], incoming gradient=[1]"
    help: str = ""
    is_warning: bool = False
    # An exception names no formula, so `place` is a guess until one input is left.
    is_placed: bool = True

    @property
    def lines(self) -> list[str]:
        inputs = self.inputs and f"inputs: {self.inputs}"
        return [line for line in (self.summary, self.evidence, inputs) if line]


class Outcome(NamedTuple):
    status: Status
    reason: str = ""  # Why it was skipped, or a part of it was.


@dataclass
class Report:
    op: str
    # By check. One that does not apply, such as `complex` for a real op, is left out.
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)  # Without the waived ones.
    num_cases: int = 0

    @property
    def verdict(self) -> Verdict:
        if any(not failure.is_warning for failure in self.failures):
            return "FAILED"
        statuses = {check: outcome.status for check, outcome in self.outcomes.items()}
        is_compared = any(
            statuses.get(check, "skipped") != "skipped"
            for check in ("gradient", "complex")
        )
        has_gaps = any(failure.rule == "unverified-op" for failure in self.failures)
        is_passed = is_compared and "ok" in statuses.values() and not has_gaps
        return "passed" if is_passed else "unverified"


class Checkpoint(NamedTuple):
    """What is known before a deeper check, in case the op does not survive it."""

    report: Report
    column: str
    rest: list[str]  # The columns that are still to come.
    pace: Pace


def all_skipped(reason: str) -> dict[str, Outcome]:
    checks = (check for check in BASIC_CHECKS if check != "complex")
    return dict.fromkeys(checks, Outcome("skipped", reason))


def unverified(op: str, reason: str, help: str = "") -> Report:
    summary = f"no check could run: {reason}"
    failure = Failure("unverified-op", ENTRY, summary, help=help, is_warning=True)
    return Report(op, all_skipped(reason), [failure])


def first_line(error: BaseException) -> str:
    """An exception for a message. PyTorch's can go on for a page."""
    line = next(iter(str(error).strip().splitlines()), "")
    name = type(error).__name__
    return (
        f"{name}: {line if len(line) <= 240 else line[:237] + '...'}" if line else name
    )
