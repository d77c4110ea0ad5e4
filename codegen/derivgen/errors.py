"""The failures that derivgen raises. A finding in a spec is a `Diagnostic` instead."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from derivgen.diagnostics import Diagnostic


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
