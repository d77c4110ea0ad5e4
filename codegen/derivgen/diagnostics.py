"""What every stage reports: a finding at a place in a file."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal, NamedTuple

from derivgen.source import Span

Severity = Literal["error", "warning"]


class Label(NamedTuple):
    """A second place that explains a finding."""

    span: Span
    message: str


class Edit(NamedTuple):
    span: Span
    replacement: str


class Fix(NamedTuple):
    edits: tuple[Edit, ...]
    is_safe: bool = True  # False if it can break the op's callers.


@dataclass(frozen=True)
class Diagnostic:
    """One finding."""

    rule: str
    message: str
    span: Span
    op: str | None = None  # With its overload, as in `add.Tensor`.
    severity: Severity = "error"
    help: str | None = None
    labels: tuple[Label, ...] = ()
    fix: Fix | None = None

    @property
    def file(self) -> str:
        return self.span.source.path

    @property
    def line(self) -> int:
        return self.span.source.position(self.span.start)[0]

    @property
    def column(self) -> int:
        return self.span.source.position(self.span.start)[1]

    @property
    def help_line(self) -> str:
        return f"\nhelp: {self.help}" if self.help else ""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}:{self.column}"
        return f"{place}: {self.severity}[{self.rule}]: {self.message}"


class TextError(Exception):
    """A mistake at `[start:end]` of a schema or a formula."""

    def __init__(
        self,
        message: str,
        start: int,
        end: int,
        help: str | None = None,
        rule: str = "syntax-error",
    ) -> None:
        super().__init__(message)
        self.message = message
        self.start = start
        self.end = end
        self.help = help
        self.rule = rule


def has_errors(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(diagnostic.severity == "error" for diagnostic in diagnostics)


def in_file_order(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return sorted(diagnostics, key=lambda item: (item.file, item.span.start))


def quote(text: str) -> str:
    """The user's `text` for a message: on one line, and never a page long."""
    line = " ".join(text[:200].split())
    return f"`{line}`" if len(line) <= 60 else f"`{line[:57]}...`"


def suggest(name: str, candidates: Iterable[str]) -> str | None:
    """A help line with the candidate nearest to `name`, if one is near."""
    nearest = get_close_matches(name[:80], sorted(set(candidates)), n=1)
    return f"did you mean `{nearest[0]}`?" if nearest else None


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
