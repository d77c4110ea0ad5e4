"""What several rules ask of one entry, worked out once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from derivgen.diagnostics import Diagnostic, Severity
from derivgen.ir import syntax
from derivgen.ir.resolved import ResolvedOp, ResolvedSpec
from derivgen.ir.spec import Formula, Helper, Op
from derivgen.ir.values import Call, Unknown, Value

Bodies = Mapping[Helper | Op, Value]
_MAX_LETS = 100  # Following more would nest too deeply.


class Entry(NamedTuple):
    op: Op
    resolved: ResolvedOp
    formulas: Sequence[tuple[Formula, Value]]  # The `forward`, `let`s and derivatives.
    calls: Sequence[Value]  # In those and in their helpers. Some are `Unknown`.
    bodies: Bodies  # The helpers and ops whose formulas a rule may follow.
    # Formulas with a finding already. What they lack may be only that mistake's echo.
    broken: frozenset[Formula]

    @property
    def severity(self) -> Severity:
        """For a wrong derivative. PyTorch's own file has some, and must still generate."""
        return "error" if self.op.is_library_form else "warning"

    def finding(
        self,
        rule: str,
        message: str,
        formula: Formula,
        node: syntax.Node | None,
        help: str,
    ) -> Diagnostic:
        span = formula.locate(node and syntax.ungrouped(node))
        return Diagnostic(rule, message, span, self.op.name, self.severity, help)


def survey(spec: ResolvedSpec) -> Iterator[Entry]:
    findings: dict[str | None, list[Diagnostic]] = {}
    for diagnostic in (*spec.spec.diagnostics, *spec.diagnostics):
        findings.setdefault(diagnostic.op, []).append(diagnostic)
    # Every cycle has a member with a finding, so following the rest comes to an end.
    bodies = {
        owner: body for owner, body in _bodies(spec) if owner.name not in findings
    }
    for resolved in spec.ops:
        op = resolved.op
        own = findings.get(op.name)
        broken = _broken(op, own) if own else frozenset()
        formulas = resolved.formulas()
        calls = _calls_in([value for _, value in formulas], bodies)
        yield Entry(op, resolved, formulas, calls, bodies, broken)


def _calls_in(roots: list[Value], bodies: Bodies) -> list[Value]:
    calls: list[Value] = []
    followed: set[object] = set()
    for value in roots:
        roots += value.operands
        if isinstance(value, (Call, Unknown)):
            calls.append(value)
        callee = value.callee if isinstance(value, Call) else None
        if isinstance(callee, Helper) and callee in bodies and callee not in followed:
            followed.add(callee)
            roots.append(bodies[callee])
    return calls


def _bodies(spec: ResolvedSpec) -> Iterator[tuple[Helper | Op, Value]]:
    for helper, resolved in spec.helpers.items():
        if resolved.body:
            yield helper, resolved.body
    for entry in spec.ops:
        if entry.forward and len(entry.op.lets) < _MAX_LETS:
            yield entry.op, entry.closed(entry.forward)


def _broken(op: Op, findings: Sequence[Diagnostic]) -> frozenset[Formula]:
    def is_broken(formula: Formula) -> bool:
        source, start, end = formula.text.span
        return formula.tree is None or any(
            span.source is source and start <= span.start <= end
            for span in (finding.span for finding in findings)
        )

    return frozenset(filter(is_broken, formulas_of(op)))


def formulas_of(owner: Op | Helper, *, has_inputs: bool = True) -> Iterator[Formula]:
    """Every formula that it writes. `has_inputs` is for those that only `verify` runs."""
    if isinstance(owner, Helper):
        yield from filter(None, (owner.body, owner.fake))
        return
    definitions = [*owner.lets, *owner.domain * has_inputs]
    for variant in owner.derivatives:
        definitions += variant.gradients + variant.tangents
    pending: list[object] = [
        owner.forward,
        owner.reference,
        owner.output_differentiability,
    ]
    pending += [item.formula for item in definitions]
    if has_inputs and isinstance(owner.samples, tuple):
        pending += [value for sample in owner.samples for _, value in sample.arguments]
    for item in pending:
        if isinstance(item, Formula):
            yield item
        elif isinstance(item, tuple):
            pending += item


def functions_called(formula: Formula) -> Iterator[syntax.Name]:
    calls = (node.function for node in formula.nodes if isinstance(node, syntax.Call))
    return (function for function in calls if isinstance(function, syntax.Name))


def written_call(value: Value) -> syntax.Call | None:
    """The call that `value` is in the formula's text, if it is one."""
    node = value.origin and syntax.ungrouped(value.origin)
    return node if isinstance(node, syntax.Call) else None
