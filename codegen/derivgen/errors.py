"""The failures that derivgen raises. A finding in a spec is a `Diagnostic` instead."""

from collections.abc import Sequence

from derivgen.diagnostics import Diagnostic
from derivgen.source import Span


class UsageError(ValueError):
    """A wrong call or an unreadable file. The command prints it and exits with 2."""


class SpecError(ValueError):
    """A spec cannot be generated. `diagnostics` has every finding, warnings included."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = list(diagnostics)

    def __str__(self) -> str:
        errors = (item for item in self.diagnostics if item.severity == "error")
        return "\n".join(map(str, errors))


class CannotGenerate(Exception):
    """An entry lints, and no node can be made of it. It becomes a diagnostic."""

    def __init__(
        self, reason: str, span: Span | None = None, help: str | None = None
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.span = span
        self.help = help
