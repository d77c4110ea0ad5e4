"""The closing table of ops against checks."""

from collections import Counter
from collections.abc import Iterator, Sequence

from derivgen.diagnostics import count
from derivgen.verify.results import BASIC_CHECKS, CHECKS, Report


def _skipped(report: Report) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for check, outcome in report.outcomes.items():
        if outcome.reason:
            name = check if outcome.status == "skipped" else f"{check}, in part"
            by_reason.setdefault(outcome.reason, []).append(name)
    for reason, checks in by_reason.items():
        is_all = len(checks) == len(report.outcomes) > 1
        yield f"{'every check' if is_all else ', '.join(checks)}: {reason}"


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def table_lines(reports: Sequence[Report]) -> Iterator[str]:
    used = {check for report in reports for check in report.outcomes}
    checks = [check for check in CHECKS if check in BASIC_CHECKS or check in used]
    rows = [["op", *checks, "result"]]
    for report in reports:
        outcomes = [report.outcomes.get(check) for check in checks]
        rows.append(
            [
                report.op,
                *(item.status if item else "-" for item in outcomes),
                report.verdict,
            ]
        )
    yield from aligned(rows)
    notes = [
        f"  {report.op}: {line}" for report in reports for line in _skipped(report)
    ]
    if notes:
        yield from ("", "skipped:", *notes)
    verdicts = Counter(report.verdict.lower() for report in reports)
    totals = ", ".join(
        f"{number} {verdict}" for verdict, number in sorted(verdicts.items())
    )
    num_cases = sum(report.num_cases for report in reports)
    yield ""
    yield f"{count(len(reports), 'op')} on {count(num_cases, 'input')}: {totals or 'nothing to verify'}"
