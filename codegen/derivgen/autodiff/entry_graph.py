"""Takes one entry to one graph: links its formulas, derives the rest, and chooses what to keep."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

from derivgen.autodiff.auto_formulas import EntryDeriver
from derivgen.autodiff.context import CannotDerive, Context
from derivgen.autodiff.deriver import Deriver, outputs_in
from derivgen.autodiff.keeping.histories import with_short_histories
from derivgen.autodiff.keeping.reading import Keeping
from derivgen.autodiff.keeping.statistics import KeepingStatistics
from derivgen.autodiff.writes import Purified
from derivgen.ir.graph import Graph, in_order, up_to
from derivgen.ir.overloads import aten
from derivgen.ir.resolved import (
    ResolvedDerivatives,
    ResolvedOp,
    consumed_by,
    let_variable,
)
from derivgen.ir.spec import DEFAULT_KEY, Op, Word
from derivgen.ir.supported import check_supported
from derivgen.ir.values import Call, Role, Value, name_of, of, primitive, unknown
from derivgen.link.callees import Callees
from derivgen.link.definitions import let_sources, link_definitions
from derivgen.link.linked import Forward, LinkedOp, Variant, items_of, without_formulas
from derivgen.link.linker import Source, link
from derivgen.link.needs_grad import as_in_forward, asked_for, with_needs

_LINKED: WeakKeyDictionary[ResolvedOp, LinkedOp] = WeakKeyDictionary()


def link_entry(
    entry: ResolvedOp, callees: Callees, calls_twin: bool = True
) -> LinkedOp:
    """With `calls_twin`, the forward of an entry that has ATen's schema is ATen's op."""
    # `lint` derives to find errors, and generating then needs the same.
    if entry not in _LINKED:
        linked, deriver = derive_entry(entry, callees, is_native=True)
        linked = with_short_histories(linked)
        if deriver and entry.forward:
            lets = deriver.forward.lets
            saved = _named(entry, lets, entry.op.saves).values()
            recomputed = _named(entry, lets, entry.op.recomputes)
            _check_recomputed(recomputed, lets.values())
            keeping = KeepingStatistics if entry.is_for_gpu else Keeping
            units = _units(linked.graph, saved)
            linked = keeping(linked, deriver, units, recomputed.values()).result()
        _LINKED[entry] = linked
    if entry.forward or calls_twin:
        return _LINKED[entry]
    variants = _LINKED[entry].variants[-len(entry.variants) :]
    return replace(_LINKED[entry], forward=None, variants=variants)


def derive_entry(
    entry: ResolvedOp, callees: Callees, is_native: bool = False
) -> tuple[LinkedOp, EntryDeriver | None]:
    """With every formula, before anything is kept. No deriver if it has no work to do.

    With `is_native`, gradients choose between rules and ATen's kernels, which no spec can say.
    """
    op, graph = entry.op, Graph(callees.records, consumed_by(entry.op))
    forward = _forward(entry, graph, callees)
    condition = None
    if entry.condition:
        values = link(graph, callees, [Source(entry.condition)]).values
        (condition,) = with_needs(graph, values, ["needs_grad"], as_in_forward)
    check_supported(filter(None, (forward.value, condition)))
    variants = [
        _variant(op, item, graph, callees, forward.lets) for item in entry.variants
    ]
    deriver = None
    if entry.has_auto or op.derives or forward.lets:
        deriver = EntryDeriver(entry, forward, Deriver(Context(op, graph, callees)))
        pairs = zip(entry.variants, variants, strict=True)
        variants = [deriver.variant(*pair, is_native) for pair in pairs]
    variants = [
        _with_element_wise(op, *pair, graph)
        for pair in zip(entry.variants, variants, strict=True)
    ]
    if forward.value and all(
        item.derivatives.dispatch_key != DEFAULT_KEY for item in variants
    ):
        variants.insert(0, without_formulas(variants[0].outputs))
    return LinkedOp(op, graph, forward.value, condition, tuple(variants)), deriver


def _forward(entry: ResolvedOp, graph: Graph, callees: Callees) -> Forward:
    op, value = entry.op, entry.forward
    if not value and entry.twin:
        operands = tuple(of(Role.ARGUMENT, item) for item in op.schema.arguments)
        value = Call(
            op.schema.return_type, operands, entry.twin, tuple(range(len(operands)))
        )
    if not value:
        return Forward(None, dict, {}, {}, False)
    saved = [let_variable(entry, word.value) for word in op.saves]
    sources = let_sources(entry.variants[0].lets, [value, *saved])
    expands = bool(entry.forward and (entry.has_auto or sources))
    linked = link(graph, callees, [Source(value, op.forward)], sources, expands=expands)
    # As Python's statements would, they draw and write first, and in order.
    steps = [
        item for item in linked.lets.values() if _has_effects(item) or linked.has_writes
    ]
    buffers = [
        of(Role.ARGUMENT, item)
        for item in op.schema.arguments
        if item.is_mutated and item not in map(op.schema.aliased_by, op.outputs)
    ]
    # Backward sees a buffer as forward left it.
    originals: dict[Value, Value] = {}
    for buffer in buffers if entry.has_auto or sources else ():
        copy = primitive("copy", buffer.type, buffer)
        copy.stamp, copy.label = graph.stamp(False), f"original_{buffer.name}"
        originals[buffer] = graph.add(copy)
    (result,) = linked.values
    whole = graph.add(primitive("do", result.type, *originals.values(), *steps, result))
    whole, *values = with_needs(
        graph, [whole, *linked.lets.values()], ["needs_grad"], as_in_forward
    )
    lets: dict[Value, Value] = dict(zip(linked.lets, values, strict=True))
    if not linked.has_writes or not (entry.has_auto or lets):
        parts = {item: item for item in in_order([whole, *values])}
        is_plain = bool(entry.forward) and not linked.has_writes
        return Forward(whole, lambda: outputs_in(op, whole), lets, parts, is_plain)
    pure = Purified(graph, originals)
    pure.run(whole)

    def outputs() -> dict[int, Value]:
        if op.schema.returns:
            found = outputs_in(op, whole)
        else:
            written = (item for item in op.schema.arguments if item.is_mutated)
            found = dict(enumerate(of(Role.ARGUMENT, item) for item in written))
        return {at: pure.read(graph.add(value)) for at, value in found.items()}

    for let, value in lets.items():
        try:
            lets[let] = pure.read(value)
        except CannotDerive as error:
            lets[let] = unknown(error.reason)
    parts = pure.twins | {item: item for item in originals.values()}
    return Forward(whole, outputs, lets, parts, False)


def _has_effects(value: Value) -> bool:
    steps = value.operands[:-1] if name_of(value) == "do" else [value]
    return any(item.stamp and item.stamp.is_effect for item in in_order(steps))


def _units(graph: Graph, values: Iterable[Value]) -> list[Value]:
    """The tensors that the `let` values named in `save` consist of."""
    units, pending = [], list(values)
    while pending:
        value = pending.pop(0)
        if name_of(value) == "do":
            pending.append(value.operands[-1])
        elif value.type.is_tuple:
            pending += map(graph.add, items_of(value))
        elif value.operands and value.type.has_tensors:
            units.append(value)
    return units


def _named(
    entry: ResolvedOp, lets: Mapping[Value, Value], words: Iterable[Word]
) -> dict[Word, Value]:
    """Of the `let` values that `words` name, those that forward computes."""
    found = {word: lets.get(let_variable(entry, word.value)) for word in words}
    return {word: value for word, value in found.items() if value}


def _check_recomputed(named: Mapping[Word, Value], lets: Collection[Value]) -> None:
    for word, value in named.items():
        others = {item for item in lets if item is not value}
        others |= {item.operands[-1] for item in others if name_of(item) == "do"}
        own = (item for item in up_to([value], others) if item not in others)
        if any(item.stamp and item.stamp.is_effect for item in own):
            reason = f"`{word.value}` draws or writes, so it cannot be computed again"
            error = CannotDerive(reason, help="take it out of `recompute`")
            error.span = word.span
            raise error


def _variant(
    op: Op,
    variant: ResolvedDerivatives,
    graph: Graph,
    callees: Callees,
    known: Mapping[Value, Value],
) -> Variant:
    """The formulas that are written by hand."""
    groups, first = [], list[Value]()
    for definitions in (variant.gradients, variant.tangents):
        written = [
            item
            for item in definitions
            if name_of(item.value) not in ("auto", "auto_element_wise")
        ]
        linked = link_definitions(graph, callees, written, variant.lets, known)
        values = with_needs(
            graph,
            [*linked.values.values(), *linked.lets.values()],
            ["needs_grad"],
            asked_for,
        )
        for value in values:
            check_supported([value])
        groups.append(dict(zip(linked.values, values, strict=False)))
        first += (
            item
            for item in values[len(linked.values) :]
            if name_of(item) == "do" or item.stamp
        )
    return Variant(
        variant.derivatives, variant.outputs, groups[0], groups[1], tuple(first)
    )


def _with_element_wise(
    op: Op, resolved: ResolvedDerivatives, variant: Variant, graph: Graph
) -> Variant:
    """With a diagonal Jacobian, a tangent is the conjugate of the backward formula's."""
    names = [
        item.targets[0]
        for item in resolved.tangents
        if name_of(item.value) == "auto_element_wise"
    ]
    if not names or not variant.gradients:
        return variant
    ((name, gradient),) = variant.gradients.items()
    tangent: Value = of(Role.TANGENT, op.schema.by_name[name])
    if op.supports_complex:
        tangent = aten("conj", tangent)
    incoming = (of(Role.GRADIENT, op.outputs[at]) for at in variant.outputs)
    (value,) = graph.substitute([gradient], dict.fromkeys(incoming, tangent))
    if op.supports_complex and name_of(value) != "fail":
        value = graph.add(aten("conj", value))
    return replace(variant, tangents=variant.tangents | dict.fromkeys(names, value))
