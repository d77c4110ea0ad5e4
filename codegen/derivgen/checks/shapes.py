"""Checks an entry's own formulas against its `shapes`."""

from collections.abc import Iterator, Sequence
from itertools import chain

from derivgen.diagnostics import Diagnostic
from derivgen.errors import CannotGenerate
from derivgen.ir.graph import in_order
from derivgen.ir.resolved import ResolvedOp
from derivgen.ir.spec import LEADING, DeclaredCall
from derivgen.ir.values import Value, name_of
from derivgen.kernel import ir
from derivgen.kernel.declared import Written, written_formulas
from derivgen.kernel.facts import Mismatch
from derivgen.kernel.inference import Inference, infer
from derivgen.kernel.ir import Size
from derivgen.link.callees import Callees
from derivgen.source import Span

_OWN_NAMES = "if they are always equal, give them one name in `shapes`"


def check_shapes(entry: ResolvedOp, callees: Callees) -> Iterator[Diagnostic]:
    try:
        written = written_formulas(entry, callees)
    except CannotGenerate:  # It has a finding of its own, or is left to `generate`.
        return
    reported: set[Span] = set()
    for call in entry.op.shapes:
        found = infer(written.formulas, call)
        if not found or found.may_take_mask:
            continue
        for finding in _Report(entry, written, call, found).findings():
            yield from [finding] * (finding.span not in reported)
            reported.add(finding.span)


class _Report:
    def __init__(
        self, entry: ResolvedOp, written: Written, call: DeclaredCall, found: Inference
    ) -> None:
        self.op, self.written, self.call, self.found = entry.op, written, call, found

    def findings(self) -> Iterator[Diagnostic]:
        found = self.found
        in_forward = found.mismatches(found.forward)
        for value, error in in_forward.items():
            yield self._mismatch(value, error, self._defaults())
        if in_forward:
            return
        for value, error in found.mismatches(found.derivatives).items():
            yield self._mismatch(value, error)
        for fit in found.misfits:
            name, formula, is_gradient = self.written.definitions[fit]
            narrow, wide = (self._shape(value) for value in fit)
            message = (
                f"the gradient of `{name}` has the shape {wide}, which does not sum to {narrow}"
                if is_gradient
                else f"the tangent of `{name}` has the shape {narrow}, which does not broadcast to {wide}"
            )
            yield self._finding(message, formula.locate(None))

    def _defaults(self) -> list[str]:
        """Forward may be meant for other values of these."""
        return sorted(f"`{item.name}`" for item in self.found.forward.defaults)

    def _mismatch(
        self, value: Value, error: Mismatch, defaults: Sequence[str] = ()
    ) -> Diagnostic:
        first, second = map(_size, error.sizes)
        verb = "may differ" if error.is_new_relation else "cannot be equal"
        message = f"the sizes {first} and {second} must match here, and {verb}"
        operands = in_order(
            value.operands, lambda item: item.operands * (name_of(item) == "list")
        )
        shapes = [
            self._shape(item) for item in operands if self.found.shape(item) is not None
        ]
        if shapes:
            noun = "operands have the shapes" if shapes[1:] else "operand has the shape"
            message += f": its {noun} {', '.join(shapes)}"
        help = _OWN_NAMES if error.is_new_relation else None
        if defaults:
            help = f"if it needs another {' or '.join(defaults)}, give that in `shapes`"
        return self._finding(
            message, self._span(value), help, is_warning=bool(defaults)
        )

    def _span(self, value: Value) -> Span:
        """What a function of `F` is made of has no place of its own."""
        formulas = self.written.formulas
        for user in in_order(chain(formulas.forward, *formulas.fits)):
            value = user if not value.origin and value in user.operands else value
        return value.formula.locate(value.origin) if value.formula else self.call.span

    def _finding(
        self,
        message: str,
        span: Span,
        help: str | None = None,
        is_warning: bool = False,
    ) -> Diagnostic:
        notes = []
        if self.op.shapes[1:]:
            notes.append(
                f"this is for call {self.op.shapes.index(self.call) + 1} of `shapes`"
            )
        if solved := self.found.knowledge.solved:
            pairs = (f"{_size(name)} = {_size(size)}" for name, size in solved.items())
            notes.append(f"the formulas imply {', '.join(pairs)}")
        return Diagnostic(
            "shape-mismatch",
            message,
            span,
            self.op.name,
            "warning" if is_warning else "error",
            "\n".join(filter(None, [*notes, help])) or None,
        )

    def _shape(self, value: Value) -> str:
        return f"[{', '.join(map(_size, self.found.shape(value) or ()))}]"


def _size(size: Size) -> str:
    def atom(item: ir.Expr) -> str:
        if parts := ir.operands_of(item, "floor_divide"):
            return f"({_size(parts[0])}) // {_size(parts[1])}"
        is_named = isinstance(item, ir.Symbol) and item is not ir.LEADING
        return item.name if is_named else LEADING if item is ir.LEADING else "?"  # type: ignore[attr-defined]

    terms = (
        " * ".join([str(factor)] * (factor != 1 or not atoms) + [*map(atom, atoms)])
        for atoms, factor in ir.terms_of(size).items()
    )
    return " + ".join(terms).replace("+ -", "- ").replace("- 1 * ", "- ") or "0"
