"""Gives an entry the ops that run its large calls in blocks, and the choice between them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product

from derivgen.errors import CannotGenerate
from derivgen.ir import types
from derivgen.ir.builders import arithmetic, is_positive, tuple_value
from derivgen.ir.graph import in_order, variables_in
from derivgen.ir.recurrences import Recurrence
from derivgen.ir.resolved import ResolvedOp
from derivgen.ir.spec import LEADING
from derivgen.ir.values import (
    KernelCall,
    OperatorCall,
    Role,
    Value,
    all_of,
    any_of,
    choice,
    element,
    literal,
    name_of,
    of,
)
from derivgen.kernel.arguments import name_for
from derivgen.kernel.facts import Refusal
from derivgen.kernel.inference import Formulas, Inference, infer
from derivgen.kernel.ir import Kind, Symbol
from derivgen.kernel.signatures import Signature
from derivgen.link.callees import Callees, is_only_forward
from derivgen.link.identifiers import identifier
from derivgen.plan.blocks.loops import BLOCK_SIZE, inner_size
from derivgen.plan.blocks.node import BlockedNode, Source, block_size
from derivgen.plan.blocks.rewriting import Rewriter
from derivgen.plan.blocks.shapes import Declined, Shaped, sources
from derivgen.plan.blocks.tiling import (
    Loop,
    is_matrix_product,
    large_products,
    tensors_under,
)
from derivgen.plan.model import OperatorPlan
from derivgen.plan.operators import function_of, with_callees

_MAX_KINDS = 4  # Of call. Each has its own ops, which take time to compile.
_LARGE = 8  # In blocks. A smaller product is quicker whole, and takes little memory.
_SHORT = 128  # A product with so few terms is quicker to compute again than to read.
_UNSEEN = ("each", "requires_grad", "is_grad_enabled", "strides", "is_contiguous")


def with_blocks(
    plan: OperatorPlan, entry: ResolvedOp, callees: Callees
) -> list[OperatorPlan]:
    """`plan`, and then any ops that it adds."""
    program = plan.kernel and plan.kernel.program
    has_product = program and any(map(is_matrix_product, in_order(program.roots)))
    if not (has_product and plan.is_derived and entry.forward and plan.schema.returns):
        return [plan]
    source, notes = Source(entry, callees), list[str]()
    ways: dict[Value, list[OperatorPlan]] = {}  # Each by its test.
    try:
        outputs = source.outputs()
    except Declined as error:
        return [replace(plan, blocks=(f"Not at all, since {error}.",))]
    for call in islice(_calls(source, outputs), _MAX_KINDS):
        stem = identifier(entry.op.schema) + (f"_{len(ways) + 1}" if ways else "")
        try:
            _check(entry, outputs)
            rewriter = Rewriter(entry.op.schema, source.graph, outputs, call)
            loops = rewriter.loops()
            node = BlockedNode(source, rewriter.shaped, loops, plan, stem)
            ways[_test(rewriter, loops)] = node.operators()
        except (Declined, CannotGenerate) as error:
            notes.append(f"Not for {call}, since {getattr(error, 'reason', error)}.")
            continue
        parts = (f"`{name_for(at.product)}` along {list(at.axes)}" for at in loops)
        ahead = ", with the gradients in forward" * bool(node.ahead)
        notes.append(f"For {call}: {', '.join(parts)}{ahead}.")
    plan = replace(plan, blocks=tuple(notes))
    if not ways:
        return [plan]
    if not plan.has_wrapper:
        name = f"_{plan.schema.name}_whole"
        plan = replace(plan, schema=replace(plan.schema, name=name))
    plan = replace(plan, choice=function_of(source.graph, _choice(plan, source, ways)))
    return [*with_callees(plan).operators, *(at for own in ways.values() for at in own)]


def _calls(source: Source, outputs: Sequence[Value]) -> Iterator[Signature]:
    """Those in `shapes` that have a large product, for the usual ranks and for each flag."""
    schema, graph = source.op.schema, source.graph
    formulas = Formulas(schema, graph, outputs, guesses_arguments=True)
    flags = [item.name for item in schema.arguments if item.type == types.BOOL]
    for call in source.op.shapes:
        plain = Signature(call.sizes, call.values)
        is_open = any(LEADING in sizes for sizes in call.sizes.values())
        own = [name for name in flags if name not in call.values][:2]
        for ranked, values in product(
            plain.with_ranks()[:2] if is_open else [plain],
            product((False, True), repeat=len(own)),
        ):
            given = call.values | dict(zip(own, values, strict=True))
            found = infer(formulas, call._replace(sizes={**ranked.sizes}, values=given))
            with suppress(Declined):
                shaped = found and Shaped(schema, graph, outputs, found.signature)
                if shaped and large_products(shaped):
                    yield _as_meant(shaped)


def _as_meant(shaped: Shaped) -> Signature:
    """With what the formulas leave open, as labels and a square are. The choice tests both."""
    found, call = shaped.found, shaped.found.signature

    def unknown(reading: Inference) -> list[Value]:
        return [at for at in reading.forward.opaque if reading.shape(at) is None]

    for name in (at.name for at in variables_in(unknown(found), Role.ARGUMENT)):
        kinds = {name: Kind.INTEGER, **found.signature.kinds}
        with suppress(Refusal):
            other = Inference(found.formulas, replace(call, kinds=kinds))
            found = other if len(unknown(other)) < len(unknown(found)) else found
    same: dict[int | str, int | str] = {}
    for value in in_order(shaped.roots):
        if name_of(value) in ("aten.diag", "aten.diagonal"):
            match found.shape(value.operands[0]):
                case [Symbol() as rows, Symbol() as columns]:
                    same[columns.name] = same.get(rows.name, rows.name)
    sizes = {at: tuple(map(same.get, own, own)) for at, own in call.sizes.items()}
    return replace(found.signature, sizes=sizes)


def _check(entry: ResolvedOp, outputs: Sequence[Value]) -> None:
    op = entry.op
    if not is_only_forward(entry) or entry.condition or op.supports_complex:
        raise Declined("the entry has formulas or options of its own")
    items = *op.schema.arguments, *op.schema.returns
    if any(at.alias or (at.type.has_tensors and not at.type.is_tensor) for at in items):
        raise Declined("it takes or gives a view or a list")
    if any(item.type != types.TENSOR for item in op.schema.returns):
        raise Declined("it gives more than tensors")
    for value in in_order(outputs):
        is_opaque = isinstance(value, OperatorCall | KernelCall | Recurrence)
        is_stamped = value.stamp and name_of(value) != "fail"
        if is_stamped or is_opaque or name_of(value) in _UNSEEN:
            raise Declined("it draws, writes, loops, or calls an op of its own")


def _is_worth_it(shaped: Shaped, loop: Loop) -> Value:
    """Its product is large, and wider than the factors that have to be multiplied again."""
    shape, inner = shaped.shape(loop.product), inner_size(shaped, loop.product)
    least = arithmetic("*", BLOCK_SIZE, literal(_LARGE))
    columns = shaped.number(shape[-1])
    tests = [
        arithmetic(">=", shaped.number(math.prod(shape)), least),
        arithmetic(">=", columns, shaped.number(2 * inner)),
    ]
    tiles = tensors_under([sink.tile for sink in loop.sinks])
    factors = [part for at in filter(is_matrix_product, tiles) for part in sources(at)]
    if any(map(is_matrix_product, tensors_under(factors))):
        # That leaves out the hidden layer of an MLP.
        is_short = arithmetic("<=", shaped.number(inner), literal(_SHORT))
        is_wider = arithmetic(">", columns, shaped.number(8 * inner))
        tests.append(any_of([is_short, is_wider]))
    return all_of(tests)


def _test(rewriter: Rewriter, loops: Sequence[Loop]) -> Value:
    """Sizes are not read where no block can run, so a trace gets no guard on them."""
    is_large = any_of([_is_worth_it(rewriter.shaped, loop) for loop in loops])
    tests = is_positive(BLOCK_SIZE), *rewriter.ranks, is_large, *rewriter.tests
    return rewriter.graph.add(all_of(list(map(rewriter.graph.add, tests))))


def _choice(
    whole: OperatorPlan, source: Source, ways: dict[Value, list[OperatorPlan]]
) -> Value:
    graph = source.graph
    arguments = [of(Role.ARGUMENT, item) for item in whole.schema.arguments]

    def shown(operator: OperatorPlan, *more: Value) -> Value:
        type = operator.schema.return_type
        call = OperatorCall(type, (*arguments, *more), operator.key)
        items = [element(call, at) if type.is_tuple else call for at in whole.shown]
        return tuple_value(*items) if items[1:] else items[0]

    usual = graph.named(graph.add(block_size(arguments)), "block_size")
    result = shown(whole)
    for test, operators in reversed(ways.items()):
        (test,) = graph.substitute([test], {BLOCK_SIZE: usual})
        # As a number, it is one condition, which no guard takes apart.
        size = graph.named(graph.add(choice(test, usual, literal(0))), "size")
        result = choice(is_positive(size), shown(operators[0], size), result)
    return result
