"""All that `verify` takes from the compiler. The rest of it sees only plain data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path

from derivgen.diagnostics import Diagnostic, has_errors
from derivgen.emit.python.formulas import FormulaPackage
from derivgen.emit.python.functions import python_name
from derivgen.errors import SpecError
from derivgen.frontend.files import AnyPath, read_context
from derivgen.frontend.formula import tree
from derivgen.frontend.resolve.conversions import convert, default_of
from derivgen.frontend.resolve.expressions import FormulaResolver
from derivgen.frontend.resolve.model import ResolvedDefinition, ResolvedOp, ResolvedSpec
from derivgen.frontend.resolve.scope import argument_scope
from derivgen.frontend.spec import types
from derivgen.frontend.spec.model import Formula, Helper, Op, Spec
from derivgen.frontend.spec.schema import Schema
from derivgen.ir.values import Value, literal, name_of, primitive
from derivgen.pipeline import is_chosen, prepare, render
from derivgen.plan.linking import identifier
from derivgen.plan.model import CannotGenerate
from derivgen.plan.reuse import with_reused_formulas
from derivgen.source import Span, Text
from derivgen.verify.process.jobs import Entry, Options, Source
from derivgen.verify.results import ENTRY, Place

_NO_ARGUMENTS = Schema("sample", "", (), ())


class CompiledSpec:
    """The nodes of the chosen entries as text, and what the checks need to know of each."""

    def __init__(
        self, resolved: ResolvedSpec, namespace: str, options: Options
    ) -> None:
        self.spec = resolved.spec
        self.namespace = namespace
        reader = _EntryReader(resolved, namespace, options.device)
        patterns = options.op_patterns
        entries = {
            item.op.name: reader.read(item)
            for item in resolved.ops
            if is_chosen(item.op.name, patterns)
        }
        called = [op.name for op in reader.package.called_ops if patterns]
        rendered = render(
            resolved,
            namespace=namespace,
            targets=[options.target],
            op_patterns=[*patterns, *called],
            keep_going=options.keep_going,
            templates=options.templates,
            fuses=options.fuses,
        )
        generated = set(rendered.op_names.get(options.target, ()))
        # None for one whose samples, reference or domain has a mistake in `input_errors`.
        self.entries = {name: entries[name] for name in entries if name in generated}
        self.input_errors = reader.diagnostics
        self.spans = reader.spans  # By entry, where each key's value is.
        self.diagnostics = rendered.diagnostics  # With an error, nothing can be run.
        self.folders = rendered.folders
        # The package whose functions each `Source` names.
        self.formula_files = reader.package.files()
        self._origins = rendered.origins

    def compile_errors(self, log: str, folder: Path) -> list[Diagnostic]:
        from derivgen.compile.tracing import trace_errors

        return trace_errors(log, folder, self._origins, self.spec)


def compile_spec(
    spec: Spec, helpers: Sequence[AnyPath], namespace: str | None, options: Options
) -> CompiledSpec:
    """Lints first. Raises `SpecError`."""
    prepared = prepare(
        spec,
        read_context(helpers),
        namespace=namespace,
        op_patterns=options.op_patterns,
    )
    if has_errors(prepared.diagnostics):
        raise SpecError(prepared.diagnostics)
    compiled = CompiledSpec(prepared.resolved, prepared.namespace, options)
    if has_errors(compiled.diagnostics):
        raise SpecError(compiled.diagnostics)
    return compiled


def _gradients(entry: ResolvedOp) -> list[ResolvedDefinition]:
    return [item for variant in entry.variants for item in variant.gradients]


def _spans(entry: ResolvedOp, device: str) -> dict[Place, Span]:
    """A place that is not here falls to the entry's name."""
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
    if op.domain:
        spans[Place("domain")] = op.domain[0].formula.locate(None)
    if isinstance(op.samples, Text):
        spans[Place("sample")] = op.samples.span
    else:
        spans |= {
            Place("sample", str(at)): item.span for at, item in enumerate(op.samples)
        }
    return spans


def _comparands(formulas: Iterable[Formula]) -> Iterator[tuple[str, object]]:
    for node in (node for formula in formulas for node in formula.nodes):
        if isinstance(node, tree.Binary) and node.operator in ("==", "!="):
            for name, constant in permutations(node.children()):
                if isinstance(name, tree.Name) and isinstance(constant, tree.Constant):
                    yield name.name, constant.value


def _kernels(helpers: Iterable[Helper]) -> tuple[str, ...]:
    return tuple(
        item.name for item in helpers if not item.body and not item.is_differentiable
    )


class _EntryReader:
    """Fills `package` with each entry's formulas, and `diagnostics` with their mistakes."""

    def __init__(self, resolved: ResolvedSpec, namespace: str, device: str) -> None:
        self.resolved = resolved
        self.device = device
        self.package = FormulaPackage(resolved, namespace)
        self.by_name = {entry.op.name: entry for entry in resolved.ops}
        self.spans: dict[str, dict[Place, Span]] = {}
        self.diagnostics: list[Diagnostic] = []

    def read(self, entry: ResolvedOp) -> Entry | None:
        entry = with_reused_formulas(entry, self.by_name)[0]
        op, schema = entry.op, entry.op.public_schema
        formulas = [formula for formula, _ in entry.formulas()]
        helpers = self._helpers(formulas)
        self.spans[op.name] = _spans(entry, self.device) | {
            Place("fake", item.name): item.fake.locate(None)
            for item in helpers
            if item.fake
        }
        try:
            samples = tuple(self._samples(op))
            reference, domain = self._reference(op), self._domain(op)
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
        formulas += [item.body for item in helpers if item.body]
        return Entry(
            schema=schema,
            function_name=python_name(identifier(schema)),
            differentiable=frozenset(
                name
                for item in _gradients(entry)
                if name_of(item.value) != "fail"
                for name in item.targets
            ),
            has_tangent=any(variant.tangents for variant in entry.variants),
            output_names=tuple(op.outputs[at].name for at in shown),
            shown=shown if op.hidden and not op.forward else None,
            defaults=self._source(op, defaults),
            samples=samples,
            reference=reference,
            domain=domain,
            is_derived_from_reference=False,
            dtypes=op.dtypes,
            supports_complex=op.supports_complex,
            is_twin=entry.twin is not None,
            dispatch_keys=tuple(
                variant.derivatives.dispatch_key for variant in entry.variants
            ),
            kernels=_kernels(helpers),
            forward_kernels=_kernels(self._helpers([op.forward] if op.forward else [])),
            has_forward=op.forward is not None,
            comparands=tuple(dict.fromkeys(_comparands(formulas))),
        )

    def _helpers(self, formulas: Iterable[Formula]) -> list[Helper]:
        """Those that `formulas` name, and those that their bodies do."""
        found: list[Helper] = []
        pending = list(formulas)
        while pending:
            nodes = pending.pop().nodes
            names = {node.name for node in nodes if isinstance(node, tree.Name)}
            for helper in self.resolved.helpers:
                if helper.schema.name in names and helper not in found:
                    found.append(helper)
                    pending += filter(None, [helper.body])
        return found

    def _source(
        self, op: Op, values: dict[str, Value], parameters: Schema = _NO_ARGUMENTS
    ) -> Source:
        whole = primitive("list", types.list_of(types.NEVER), *values.values())
        return Source(self.package.add(whole, parameters, op.name_span), tuple(values))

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

    def _domain(self, op: Op) -> Source | None:
        formulas = {item.names[0].value: item.formula for item in op.domain}
        values = {
            name: self._resolved(op, formula, op.schema, op.schema.by_name[name].type)
            for name, formula in formulas.items()
        }
        return self._source(op, values, op.schema) if values else None
