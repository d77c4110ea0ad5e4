"""All that `verify` takes from the compiler. The rest of it sees only plain data."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations

from derivgen.diagnostics import Diagnostic, has_errors
from derivgen.emit.python.formulas import FormulaPackage
from derivgen.emit.python.functions import python_name
from derivgen.errors import CannotGenerate, SpecError
from derivgen.frontend.files import AnyPath, read_context
from derivgen.frontend.resolve.resolver import Resolution
from derivgen.frontend.resolve.samples import NO_ARGUMENTS, InputResolver, list_of
from derivgen.ir import syntax
from derivgen.ir.conversions import default_of
from derivgen.ir.resolved import ResolvedOp
from derivgen.ir.spec import ConcreteCall, Formula, Helper, Op, Spec
from derivgen.ir.values import Value, name_of
from derivgen.kernel.declared import concrete_call, written_formulas
from derivgen.link.callees import Callees
from derivgen.link.identifiers import identifier
from derivgen.link.in_place import with_reused_formulas
from derivgen.pipeline import is_chosen, prepare, render
from derivgen.source import Span, Text
from derivgen.verify.facts import Comparand
from derivgen.verify.process.jobs import Entry, Options, Source
from derivgen.verify.results import ENTRY, Place

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_SPARE_NUMELS = (64, 1024)


class CompiledSpec:
    """The nodes of the chosen entries as text, and what the checks need to know of each."""

    def __init__(self, resolved: Resolution, namespace: str, options: Options) -> None:
        self.spec = resolved.spec
        self.namespace = namespace
        reader = _EntryReader(resolved, namespace, options)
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
            uses_triton=options.uses_triton,
            has_cpu_kernels=options.has_cpu_kernels,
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
        self.origins = rendered.origins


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
                if item.definition.is_implied:  # Its `derive` may be the whole file's.
                    span = op.name_span
                spans |= {Place(kind, name): span for name in item.targets}  # type: ignore[arg-type]
    if op.forward:
        spans[Place("forward")] = op.forward.locate(None)
    if isinstance(op.reference, Text):
        spans[Place("reference")] = op.reference.span
    elif op.reference:
        spans[Place("reference")] = op.reference.locate(None)
    if op.domain:
        spans[Place("domain")] = op.domain[0].formula.locate(None)
    spans |= {Place("shapes", str(at)): item.span for at, item in enumerate(op.shapes)}
    if isinstance(op.samples, Text):
        spans[Place("sample")] = op.samples.span
    else:
        spans |= {
            Place("sample", str(at)): item.span for at, item in enumerate(op.samples)
        }
    return spans


def _names_in(formula: Formula) -> list[str]:
    return [node.name for node in formula.nodes if isinstance(node, syntax.Name)]


def _forward_with_lets(op: Op) -> list[Formula]:
    lets = {word.value: item.formula for item in op.lets for word in item.names}
    found = [op.forward] if op.forward else []
    for formula in found:
        found += [lets.pop(name) for name in _names_in(formula) if name in lets]
    return found


def _comparands(formulas: Iterable[Formula]) -> Iterator[Comparand]:
    for node in (node for formula in formulas for node in formula.nodes):
        if not isinstance(node, syntax.Binary):
            continue
        for name, other in permutations(node.children()):
            if not isinstance(name, syntax.Name):
                continue
            if node.operator in _COMPARISONS:
                for value in _constant(other):
                    yield Comparand(name.name, value, node.operator not in ("==", "!="))
            elif node.operator in ("in", "not in"):
                for item in other.children():
                    yield from (Comparand(name.name, at) for at in _constant(item))


def _constant(node: syntax.Node) -> Iterator[object]:
    node = syntax.ungrouped(node)
    if isinstance(node, syntax.Constant):
        yield node.value
    elif isinstance(node, syntax.Unary) and node.operator == "-":
        found = _constant(node.operand)
        yield from (-value for value in found if isinstance(value, int | float))


class _EntryReader:
    """Fills `package` with each entry's formulas, and `diagnostics` with their mistakes."""

    def __init__(self, resolved: Resolution, namespace: str, options: Options) -> None:
        self.resolved = resolved
        self.device, self.seed = options.device, options.seed
        self.is_timed = options.is_timed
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
        inputs = InputResolver(op, self.resolved.callables)
        try:
            samples = tuple(self._samples(op, inputs))
            reference = self._reference(entry)
            domain = {
                name: self._function(op, value)
                for name, value in inputs.domain().items()
            }
        except CannotGenerate as error:
            span = error.span or op.name_span
            refusal = Diagnostic("invalid-sample", error.reason, span, op.name)
            self.diagnostics += inputs.diagnostics or [refusal]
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
        gradients = [
            (name, at)
            for own in entry.variants
            for at in own.gradients
            for name in at.targets
        ]
        return Entry(
            name=schema.full_name,
            schema=schema,
            function_name=python_name(identifier(schema)),
            differentiable=frozenset(
                name for name, at in gradients if name_of(at.value) != "fail"
            ),
            derived=frozenset(name for name, at in gradients if at.definition.is_auto),
            output_names=tuple(op.outputs[at].name for at in shown),
            shown=shown if op.hidden and not op.forward else None,
            defaults=self._source(op, defaults),
            samples=samples,
            declared=() if op.samples else tuple(self._declared(entry)),
            reference=reference,
            domain=domain,
            is_derived_from_reference=bool(
                entry.reference and (entry.has_auto or op.derives)
            ),
            dtypes=op.dtypes,
            supports_complex=op.supports_complex,
            is_twin=entry.twin is not None,
            dispatch_keys=tuple(
                variant.derivatives.dispatch_key for variant in entry.variants
            ),
            kernels=tuple(item.schema.name for item in helpers if not item.body),
            is_users_op=op.forward is None and entry.twin is None,
            has_plain_forward=self._has_plain_forward(entry),
            forward=self._traced_forward(entry),
            has_autocast=bool(op.autocast),
            comparands=tuple(dict.fromkeys(_comparands(formulas))),
        )

    def _declared(self, entry: ResolvedOp) -> Iterator[tuple[ConcreteCall, ...]]:
        """Small and different sizes first. The rest are for relations that no rule gives."""
        if not entry.op.shapes or self.is_timed:
            return
        try:
            formulas = written_formulas(entry, Callees(self.resolved)).formulas
        except CannotGenerate:
            return
        for call in entry.op.shapes:
            draw = partial(concrete_call, replace(formulas, fits=()), call)
            calls = [
                *(draw(1, leading_rank=at, seed=self.seed + at) for at in (2, 1, 0)),
                *(draw(numel, seed=self.seed) for numel in _SPARE_NUMELS),
                *(draw(numel) for numel in _SPARE_NUMELS),
            ]
            yield tuple(filter(None, calls))

    def _helpers(self, formulas: Iterable[Formula]) -> list[Helper]:
        """Those that `formulas` name, directly or through what they call."""
        ops = self.resolved.ops if self.resolved.spec.is_library_form else ()
        called: list[Op] = []
        found: list[Helper] = []
        pending = list(formulas)
        while pending:
            names = set(_names_in(pending.pop()))
            for helper in self.resolved.helpers:
                if helper.schema.name in names and helper not in found:
                    found.append(helper)
                    pending += filter(None, [helper.body])
            for entry in ops:
                if entry.op.schema.name in names and entry.op not in called:
                    called.append(entry.op)
                    pending += [formula for formula, _ in entry.formulas()]
        return found

    def _has_plain_forward(self, entry: ResolvedOp) -> bool:
        """Whether PyTorch's own ops are all that the forward runs."""
        if not entry.op.forward or entry.op.consumes:
            return entry.twin is not None
        formulas = _forward_with_lets(entry.op)
        return all(helper.body for helper in self._helpers(formulas))

    def _traced_forward(self, entry: ResolvedOp) -> Source | None:
        """The forward with no node, if autograd of it is the true derivative."""
        op = entry.op
        if not (op.forward and entry.forward and self._has_plain_forward(entry)):
            return None
        formulas = _forward_with_lets(op)
        formulas += [item.body for item in self._helpers(formulas) if item.body]
        # Autograd of a forward with `detach` is still what people would run in its place.
        words = ["needs_grad", "requires_grad", *["detach"] * (not self.is_timed)]
        if any(word in item.text.value for item in formulas for word in words):
            return None
        try:
            return self._function(op, entry.closed(entry.forward))
        except CannotGenerate:
            return None

    def _function(self, op: Op, value: Value) -> Source:
        """Of every argument, by position."""
        linked = self.package.link(value, op.name_span)
        return Source(self.package.add(linked, op.schema, op.name_span))

    def _source(self, op: Op, values: dict[str, Value]) -> Source:
        linked = self.package.link(list_of(*values.values()), op.name_span)
        name = self.package.add(linked, NO_ARGUMENTS, op.name_span)
        return Source(name, tuple(values))

    def _samples(self, op: Op, inputs: InputResolver) -> list[Source]:
        if isinstance(op.samples, Text):
            return [Source(op.samples.value.strip())]
        return [self._source(op, inputs.sample(item)) for item in op.samples]

    def _reference(self, entry: ResolvedOp) -> Source | None:
        op = entry.op
        if isinstance(op.reference, Text):
            return Source(op.reference.value.strip())
        formula = entry.reference
        return self._function(op, entry.closed(formula)) if formula else None
