"""Applies the selection and the waivers to what the rules found."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from derivgen.checks.selection import Selection, is_fatal, is_unreadable
from derivgen.checks.waivers import Waiver, find_waivers, waiving_rules
from derivgen.diagnostics import Diagnostic, Edit, Fix, in_file_order, quote, suggest
from derivgen.source import Source, Span


def reported(
    found: Sequence[Diagnostic],
    sources: Sequence[Source],
    selection: Selection,
    is_generating: bool,
) -> list[Diagnostic]:
    """What is left of `found`. `sources` are the spec's own files."""
    used: set[Span] = set()
    kept = []
    for item in found:
        matching = waiving_rules(item)
        used.update(matching)
        if is_unreadable(item) or (selection.reports(item.rule) and not matching):
            kept.append(item)
        elif is_generating and is_fatal(item):
            note = f"`{item.rule}` cannot be waived or ignored when generating code"
            kept.append(replace(item, help="\n".join(filter(None, (item.help, note)))))
    # A helper file's waivers may be for the other specs that share it.
    if selection.reports("unused-waiver"):
        # A fatal error hides findings: surely in its entry, and perhaps in others.
        is_broken = any(map(is_fatal, kept))
        broken = {item.op for item in found if is_fatal(item)}
        for waiver in (item for source in sources for item in find_waivers(source)):
            is_checked = not is_broken and waiver.op not in broken
            kept += _unused(waiver, used, selection, is_checked)
    return in_file_order(kept)


def _unused(
    waiver: Waiver, used: Collection[Span], selection: Selection, is_checked: bool
) -> Iterator[Diagnostic]:
    from derivgen.checks.registry import RULES

    warning = partial(Diagnostic, "unused-waiver", op=waiver.op, severity="warning")
    names = {rule: rule.source.text[rule.start : rule.end] for rule in waiver.rules}
    if not names:
        help = "write `# derivgen: ignore[RULE]`"
        yield warning("this waiver names no rule", waiver.span, help=help)
    must_be_used = is_checked and "unused-waiver" not in names.values()
    for rule, name in names.items():
        if rule in used:
            continue
        if name not in RULES:
            message = f"there is no rule {quote(name)} to waive"
            yield warning(message, rule, help=suggest(name, RULES))
            continue
        is_on = not RULES[name].is_opt_in or name in selection.opted_in
        if must_be_used and is_on and RULES[name].is_found_by_lint:
            yield warning(
                f"there is no `{name}` finding here to waive",
                rule,
                help="remove the waiver",
                fix=_removal(waiver, rule),
            )


def _removal(waiver: Waiver, rule: Span) -> Fix:
    source, rules = rule.source, waiver.rules
    if len(rules) > 1:
        index = rules.index(rule)
        start = rules[index - 1].end if index else rule.start
        end = rule.end if index else rules[1].start
        return Fix((Edit(Span(source, start, end), ""),))
    line, column = source.position(waiver.span.start)
    text, line_start = source.line_text(line), source.line_starts[line - 1]
    before, after = text[: column - 1], text[waiver.span.end - line_start :]
    if after.strip():  # Another comment follows.
        start, end = waiver.span.start, line_start + len(text) - len(after.lstrip())
    elif before.strip():
        start, end = line_start + len(before.rstrip()), line_start + len(text)
    else:
        is_last = line == len(source.line_starts)
        start = line_start
        end = len(source.text) if is_last else source.line_starts[line]
    # The reason is the author's own text.
    return Fix((Edit(Span(source, start, end), ""),), is_safe=not waiver.has_reason)
