"""Which rules are reported, and which errors no waiver lets into generated code."""

from collections.abc import Iterable
from typing import NamedTuple

from derivgen.diagnostics import Diagnostic, quote, suggest
from derivgen.errors import UsageError

# These doubt a formula whose meaning is clear, so its author may overrule them. Any
# other error leaves derivgen without a meaning to generate.
JUDGEMENTS = frozenset(
    {
        "dropped-argument",
        "ignored-gradient",
        "ignored-tangent",
        "nonlinear-gradient",
        "only-first-grad",
        "shape-mismatch",
        "unread-gradient",
        "unsafe-in-place",
        "wrong-gradient-dtype",
    }
)
# After one of these some text is unchecked, so silence would not mean that it is clean.
_UNCHECKED = ("invalid-spec", "invalid-schema", "syntax-error", "limit-exceeded")


def is_fatal(diagnostic: Diagnostic) -> bool:
    return diagnostic.severity == "error" and diagnostic.rule not in JUDGEMENTS


def is_unreadable(diagnostic: Diagnostic) -> bool:
    """Whether the file itself is refused. That is always reported, and always stops."""
    rule = diagnostic.rule
    return rule in ("invalid-yaml", "invalid-include") or (
        rule == "limit-exceeded" and not diagnostic.op
    )


class Selection(NamedTuple):
    only: frozenset[str] = frozenset()  # Empty for the default rules.
    extra: frozenset[str] = frozenset()
    ignored: frozenset[str] = frozenset()

    @property
    def opted_in(self) -> frozenset[str]:
        return (self.only | self.extra) - self.ignored

    def reports(self, rule: str) -> bool:
        is_selected = not self.only or rule in self.opted_in or rule in _UNCHECKED
        return is_selected and rule not in self.ignored


def select_rules(
    select: Iterable[str] = (),
    extend_select: Iterable[str] = (),
    ignore: Iterable[str] = (),
) -> Selection:
    """Each item is a rule's name, or several with commas."""
    return Selection(*map(_rule_names, (select, extend_select, ignore)))


def _rule_names(items: Iterable[str]) -> frozenset[str]:
    names = [name for item in items for name in item.replace(",", " ").split()]
    for name in names:
        from derivgen.checks.registry import RULES

        if name not in RULES:
            help = suggest(name, RULES) or "`derivgen explain` lists the rules"
            raise UsageError(f"there is no rule {quote(name)}; {help}")
    return frozenset(names)
