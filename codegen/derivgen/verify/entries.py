"""Reads from a spec's entry what the checks need, and finds a failure's line in it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import permutations

from derivgen.checks.catalog.numerics import RULES
from derivgen.checks.waivers import is_waived
from derivgen.diagnostics import Diagnostic, has_errors
from derivgen.emit.python.formulas import FormulaPackage
from derivgen.emit.python.functions import python_name
from derivgen.frontend.formula import tree
from derivgen.frontend.resolve.conversions import convert, default_of
from derivgen.frontend.resolve.expressions import FormulaResolver
from derivgen.frontend.resolve.model import ResolvedDefinition, ResolvedOp, ResolvedSpec
from derivgen.frontend.resolve.scope import argument_scope
from derivgen.frontend.spec import types
from derivgen.frontend.spec.model import Formula, Op
from derivgen.frontend.spec.schema import Schema
from derivgen.ir.values import Value, literal, name_of, primitive
from derivgen.plan.linking import identifier
from derivgen.plan.model import CannotGenerate
from derivgen.plan.reuse import with_reused_formulas
from derivgen.source import Span, Text
from derivgen.verify.jobs import Entry, Source
from derivgen.verify.results import ENTRY, Place

_NO_ARGUMENTS = Schema("sample", "", (), ())


def _gradients(entry: ResolvedOp) -> list[ResolvedDefinition]:
    return [item for variant in entry.variants for item in variant.gradients]


def spans_of(entry: ResolvedOp, device: str) -> dict[Place, Span]:
    """Where each key's value is. A place that is not here falls to the entry's name."""
    op = entry.op
    spans = {ENTRY: op.name_span}
    # Later ones win: the device's own dispatch key over the default, and that over the rest.
    keys = ["Default", f"autograd{device.partition(':')[0]}"]
    ranks = {key.lower(): rank for rank, key in enumerate(keys)}
    for variant in sorted(
        entry.variants,
        key=lambda item: ranks.get(item.derivatives.dispatch_key.lower(), -1),
    ):
        for kind, definitions in (
            ("gradient", variant.gradients),
            ("tangent", variant.tangents),
        ):
            for item in definitions:
                span = item.definition.formula.locate(None)
                spans |= {Place(kind, name): span for name in item.targets}  # type: ignore[arg-type]
    if op.forward:
        spans[Place("forward")] = op.forward.locate(None)
    if isinstance(op.reference, Text):
        spans[Place("reference")] = op.reference.span
    elif op.reference:
        spans[Place("reference")] = op.reference.locate(None)
    if isinstance(op.samples, Text):
        spans[Place("sample")] = op.samples.span
    else:
        spans |= {
            Place("sample", str(at)): item.span for at, item in enumerate(op.samples)
        }
    return spans


class EntryReader:
    """Fills `package` with each entry's formulas, and `diagnostics` with their mistakes."""

    def __init__(
        self,
        resolved: ResolvedSpec,
        namespace: str,
        device: str,
        ignored: Collection[str],
    ) -> None:
        self.resolved = resolved
        self.device = device
        self.ignored = ignored
        self.package = FormulaPackage(resolved, namespace)
        self.by_name = {entry.op.name: entry for entry in resolved.ops}
        self.spans: dict[str, dict[Place, Span]] = {}
        self.diagnostics: list[Diagnostic] = []

    def read(self, entry: ResolvedOp) -> Entry | None:
        """None if its samples or its reference cannot be evaluated."""
        entry = with_reused_formulas(entry, self.by_name)[0]
        op, schema = entry.op, entry.op.public_schema
        self.spans[op.name] = spans_of(entry, self.device)
        try:
            samples, reference = tuple(self._samples(op)), self._reference(op)
        except CannotGenerate as error:
            if not has_errors(item for item in self.diagnostics if item.op == op.name):
                span = error.span or op.name_span
                self.diagnostics.append(
                    Diagnostic("invalid-sample", error.reason, span, op.name)
                )
            return None
        defaults = {
            item.name: default_of(item)
            for item in schema.arguments
            if item.default is not None
        }
        shown = tuple(
            at for at in range(len(op.outputs)) if at not in op.hidden_positions
        )
        return Entry(
            schema=schema,
            function_name=python_name(identifier(schema)),
            differentiable=frozenset(
                name
                for item in _gradients(entry)
                if name_of(item.value) != "fail"
                for name in item.targets
            ),
            output_names=tuple(op.outputs[at].name for at in shown),
            shown=shown if op.hidden and not op.forward else None,
            defaults=self._source(op, defaults),
            samples=samples,
            reference=reference,
            supports_complex=op.supports_complex,
            is_twin=entry.twin is not None,
            comparands=tuple(dict.fromkeys(self._comparands(entry))),
            waivers=frozenset(self._waivers(op)),
        )

    def _source(self, op: Op, values: dict[str, Value]) -> Source:
        whole = primitive("list", types.list_of(types.NEVER), *values.values())
        return Source(
            self.package.add(whole, _NO_ARGUMENTS, op.name_span), tuple(values)
        )

    def _resolved(
        self, op: Op, formula: Formula, schema: Schema, type: types.Type | None = None
    ) -> Value:
        assert self.resolved.callables
        found: list[Diagnostic] = []
        resolver = FormulaResolver(
            formula, argument_scope(schema), self.resolved.callables, op.name, found
        )
        value = resolver.resolve(type and (lambda value: convert(value, type)))
        self.diagnostics += (
            replace(item, rule="invalid-sample", fix=None)
            for item in found
            if item.severity == "error"
        )
        return self.package.link(value, formula.locate(None))

    def _value(self, op: Op, value: object, type: types.Type) -> Value:
        if isinstance(value, tuple):
            item_type = type.required.item if type.required.is_list else type
            items = (self._value(op, item, item_type) for item in value)
            return primitive("list", types.list_of(types.NEVER), *items)
        if isinstance(value, Formula):
            # A tensor may also be given as numbers, which become one when it is run.
            return self._resolved(
                op, value, _NO_ARGUMENTS, None if type.has_tensors else type
            )
        assert value is None or isinstance(value, str)
        return literal(value)

    def _samples(self, op: Op) -> Iterator[Source]:
        if isinstance(op.samples, Text):
            yield Source(op.samples.value.strip())
            return
        for sample in op.samples:
            values = {
                word.value: self._value(op, value, op.schema.by_name[word.value].type)
                for word, value in sample.arguments
            }
            yield self._source(op, values)

    def _reference(self, op: Op) -> Source | None:
        if isinstance(op.reference, Formula):
            value = self._resolved(op, op.reference, op.schema)
            return Source(self.package.add(value, op.schema, op.name_span))
        return Source(op.reference.value.strip()) if op.reference else None

    def _comparands(self, entry: ResolvedOp) -> Iterator[tuple[str, object]]:
        """Each constant that a name is tested against, since that chooses a branch."""
        op = entry.op
        formulas = [op.forward, *(item.formula for item in op.lets)]
        formulas += [item.definition.formula for item in _gradients(entry)]
        helpers = self.resolved.spec.helpers
        formulas += [item.body for item in helpers if _calls(formulas, item.name)]
        for node in (
            node for formula in filter(None, formulas) for node in formula.nodes
        ):
            if isinstance(node, tree.Binary) and node.operator in ("==", "!="):
                for name, constant in permutations(node.children()):
                    if isinstance(name, tree.Name) and isinstance(
                        constant, tree.Constant
                    ):
                        yield name.name, constant.value

    def _waivers(self, op: Op) -> Iterator[tuple[str, Place]]:
        spans = self.spans[op.name]
        # These may have no key of their own, and then fall to the entry's name.
        places = [
            *spans,
            Place("forward"),
            *(Place("tangent", item.name) for item in op.outputs),
        ]
        for rule in RULES:
            for place in places:
                finding = Diagnostic(
                    rule.name, "", spans.get(place, op.name_span), op.name
                )
                on_entry = replace(finding, span=op.name_span)
                if (
                    rule.name in self.ignored
                    or is_waived(finding)
                    or is_waived(on_entry)
                ):
                    yield rule.name, place


def _calls(formulas: Collection[Formula | None], name: str) -> bool:
    nodes = (node for formula in filter(None, formulas) for node in formula.nodes)
    return any(isinstance(node, tree.Name) and node.name == name for node in nodes)
