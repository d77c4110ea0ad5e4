"""An entry's own formulas, linked for inference, and concrete calls that fit its `shapes`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from random import Random
from typing import NamedTuple

from derivgen.autodiff.deriver import outputs_in
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.resolved import ResolvedOp, consumed_by
from derivgen.ir.spec import LEADING, ConcreteCall, DeclaredCall, Formula
from derivgen.ir.values import Call, Role, Value, Variable, name_of, of
from derivgen.kernel import ir
from derivgen.kernel.inference import Fit, Formulas, Inference, infer
from derivgen.kernel.ir import Expr, Kind
from derivgen.link.callees import Callees
from derivgen.link.definitions import let_sources, link_definitions
from derivgen.link.linker import Source, link

# Of two values for one place, these keep either, so a repeated index has no derivative.
_OVERWRITING = ("scatter", "index_copy", "index_put", "put")
_MAX_DRAWS = 400


class Written(NamedTuple):
    formulas: Formulas
    # For each of its `fits`: whose derivative it is, where, and whether it is a gradient.
    definitions: Mapping[Fit, tuple[str, Formula, bool]]


def written_formulas(entry: ResolvedOp, callees: Callees) -> Written:
    """Without those that are derived, which fit if the forward does."""
    op = entry.op
    graph = Graph(callees.records, consumed_by(op))
    forward: list[Value] = []
    outputs: dict[str, list[Value]] = {}
    for value, formula in (entry.forward, op.forward), (entry.reference, op.reference):
        if value and isinstance(formula, Formula):
            lets = let_sources(entry.variants[0].lets, [value])
            linked = link(graph, callees, [Source(value, formula)], lets, expands=True)
            forward += linked.values
            given = outputs_in(op, linked.values[0], formula is op.reference)
            for at, item in given.items():
                outputs.setdefault(op.outputs[at].name, []).append(graph.add(item))
    definitions: dict[Fit, tuple[str, Formula, bool]] = {}
    for variant in entry.variants:
        for group in variant.gradients, variant.tangents:
            own = [
                at
                for at in group
                if name_of(at.value) not in ("auto", "auto_element_wise")
            ]
            values = link_definitions(graph, callees, own, variant.lets, {}).values
            for name, owner in ((name, at) for at in own for name in at.targets):
                if is_gradient := group is variant.gradients:
                    fit = Fit(of(Role.ARGUMENT, op.schema.by_name[name]), values[name])
                else:
                    output = op.outputs[op.output_positions[name]]
                    fit = Fit(values[name], of(Role.OUTPUT, output))
                definition = name, owner.definition.formula, is_gradient
                definitions[Fit(*map(graph.add, fit))] = definition
    formulas = Formulas(op.schema, graph, forward, outputs, list(definitions))
    return Written(formulas, definitions)


def concrete_call(
    formulas: Formulas,
    call: DeclaredCall,
    numel: int,
    fixed: Mapping[str, int] = {},
    leading_rank: int = 1,
    seed: int | None = None,
) -> ConcreteCall | None:
    """Sizes that satisfy the formulas' relations, or None if none were found.

    `fixed` has sizes for some names. The others are 2 or more, and as large as leaves forward's
    largest value within about `numel` elements. They are equal, or with a `seed` different if they can be.
    """
    leading = [f"leading_{at}" for at in range(leading_rank)]
    sizes = {
        name: tuple(
            fixed.get(size, size) if isinstance(size, str) else size
            for size in ((*leading, *own[1:]) if LEADING in own else own)
        )
        for name, own in call.sizes.items()
    }
    found = infer(formulas, call._replace(sizes=sizes))
    if not found or found.mismatches(found.forward):
        return None
    tensors = {name: of(Role.ARGUMENT, formulas.schema.by_name[name]) for name in sizes}
    overwritten = in_order(
        operand
        for value in in_order(formulas.forward)
        if isinstance(value, Call) and value.schema.name.rstrip("_") in _OVERWRITING
        for operand in value.operands[1:]
    )
    distinct = {at.name for at in overwritten if type(at) is Variable}
    symbols = {*found.knowledge.symbols.values()}
    conditions = [
        at for at in found.facts.guard if not symbols.isdisjoint(ir.in_order([at]))
    ]
    for drawn in _draws(found, numel, seed):
        shapes = {
            name: tuple(
                found.evaluated(size, drawn) for size in found.shape(value) or ()
            )
            for name, value in tensors.items()
        }
        bounds = {
            str(name): min(found.evaluated(size, drawn) or 1 for size in extents)
            for name, extents in found.facts.indices.items()
            if name in tensors
        }
        own = frozenset(distinct.intersection(bounds))
        fits = all(max(shapes[name], default=0) <= bounds[name] for name in own)
        tests = (found.evaluated(test, drawn) for test in conditions)
        is_positive = all(size > 0 for shape in shapes.values() for size in shape)
        if fits and is_positive and False not in tests:
            kinds = found.knowledge.kinds
            masks = frozenset(at for at in tensors if kinds.get(at) is Kind.BOOL)
            return ConcreteCall(shapes, call.values, masks, bounds, own)
    return None


def _draws(found: Inference, numel: int, seed: int | None) -> Iterator[dict[Expr, int]]:
    """For the sizes that follow from no others. Later ones stray further."""
    known = found.knowledge
    free: Sequence[Expr] = [
        at for at in known.symbols.values() if at not in known.solved
    ]
    counts = {math.prod(found.shape(value) or ()) for value in found.forward.known}

    def largest(size: int) -> int:
        sizes = dict.fromkeys(free, size)
        return max((found.evaluated(item, sizes) or 0 for item in counts), default=0)

    # Round sizes: 2, 3, 4, 6, 8, 12 and so on.
    steps = (factor << power for power in count() for factor in (2, 3))
    base = next(steps)
    while free and (size := next(steps)) <= numel and largest(size) <= numel:
        base = size
    random = Random(seed or 0)
    if seed is None:
        yield dict.fromkeys(free, base)
    for attempt in range(_MAX_DRAWS):
        choices = range(base, base + len(free) + attempt**2 // 200)
        yield dict(zip(free, random.sample(choices, len(free)), strict=True))
    yield dict.fromkeys(free, base)  # As `A * B == C * D` allows.
