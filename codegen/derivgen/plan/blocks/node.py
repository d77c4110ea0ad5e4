"""The op that runs one kind of call in blocks, and its node.

Backward goes through the loops in reverse, and what lies between them is derived as usual.
Wherever blocks cannot run, as under `create_graph`, it takes the plain formulas instead.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

from derivgen.autodiff.context import Context, exists
from derivgen.autodiff.deriver import Deriver
from derivgen.autodiff.entry_graph import derive_entry
from derivgen.ir import types
from derivgen.ir.builders import (
    METADATA,
    arithmetic,
    dtype_literal,
    equals,
    integers,
    is_positive,
    metadata,
    tuple_value,
)
from derivgen.ir.graph import in_order
from derivgen.ir.guards import ALWAYS, Guard
from derivgen.ir.overloads import aten
from derivgen.ir.resolved import ResolvedOp
from derivgen.ir.schema import Argument
from derivgen.ir.values import (
    FALSE,
    TRUE,
    Literal,
    Role,
    Value,
    Variable,
    all_of,
    any_of,
    choice,
    is_present,
    literal,
    name_of,
    negation,
    of,
    primitive,
)
from derivgen.link.callees import Callees
from derivgen.link.linked import IS_DIFFERENTIATING, LinkedOp, items_of
from derivgen.link.needs_grad import asked_for
from derivgen.plan.blocks.block import Block
from derivgen.plan.blocks.loops import BLOCK_SIZE, Outside, Runner
from derivgen.plan.blocks.rewriting import with_plain_products, without_checks
from derivgen.plan.blocks.shapes import Declined, Shaped
from derivgen.plan.blocks.tiling import Loop, is_matrix_product, tensors_under
from derivgen.plan.model import OperatorPlan
from derivgen.plan.node import NodeFormulas
from derivgen.plan.operators import function_of, node_prefix, plan_node, with_callees

_FLOAT16 = dtype_literal("float16")
# A value, its gradient, and when that is there.
_Seed = tuple[Value, Value, Guard]


def block_size(values: Sequence[Value]) -> Value:
    """What the run time makes of the tensors among `values`."""
    listed = partial(primitive, "list", types.TENSORS)
    tensors: Value = listed(*(at for at in values if at.type == types.TENSOR))
    for value in (at for at in values if at.type == types.OPTIONAL_TENSOR):
        own = choice(is_present(value), listed(value), listed())
        tensors = primitive("concatenate", types.TENSORS, tensors, own)
    return aten("block_size", tensors)


def _after(loop: Value, tensor: Value) -> Value:
    return primitive("do", tensor.type, loop, tensor)


class Source:
    """An entry's graph, in which nothing is kept."""

    def __init__(self, entry: ResolvedOp, callees: Callees) -> None:
        self.linked, deriver = derive_entry(entry, callees)
        assert deriver
        self.op, self.graph, self.callees = entry.op, self.linked.graph, callees
        self._with_shields = deriver.context.with_shields

    def outputs(self) -> list[Value]:
        graph = self.graph
        assert self.linked.forward
        whole = without_checks(graph, self.linked.forward)
        whole = graph.rewrite([whole], with_plain_products)[whole]
        return list(map(graph.add, items_of(whole)))

    def context(self) -> Context:
        return Context(self.op, self.graph, self.callees)

    def gradient(self, name: str) -> Value:
        """From the arguments alone, in a form that autograd can differentiate."""
        return self._with_shields([self.linked.variants[0].gradients[name]])[0]


class BlockedNode:
    def __init__(
        self,
        source: Source,
        shaped: Shaped,
        loops: Sequence[Loop],
        whole: OperatorPlan,
        stem: str,
    ) -> None:
        self.source, self.whole, self.stem = source, whole, stem
        self.graph, self.context = source.graph, source.context()
        op, (self.variant,) = source.op, source.linked.variants
        by_name = op.schema.by_name
        self.inputs = [of(Role.ARGUMENT, by_name[at]) for at in self.variant.derived]
        outside = Outside(shaped, loops)
        self.outputs = list(map(outside.of, shaped.roots))
        self.joined = list(outside.variables.values())
        # Each output that moves, by its gradient.
        self.moving = {
            self.graph.add(of(Role.GRADIENT, op.outputs[at])): self.outputs[at]
            for at in self.variant.outputs
            if self.context.activity[self.outputs[at]]
        }
        has_several = len(self.moving) > 1
        names = [f"{stem}_block{at + 1 if at else ''}" for at in range(len(loops))]
        blocks = [
            Block(shaped, loop, source.context(), whole, name, has_several)
            for loop, name in zip(loops, names, strict=True)
        ]
        pairs = zip(self.outputs, shaped.roots, strict=True)
        numbers = [own for own, root in pairs if shaped.found.shape(root) == ()]
        given = [outside.of(at.value) for own in blocks for at in own.inputs.values()]
        self.ahead = self._cotangents_ahead(numbers, given)
        self.runners = [Runner(outside, block, not self.ahead) for block in blocks]
        self._backwards: dict[Runner, OperatorPlan] = {}
        # For each loop, the outputs in which forward leaves the gradients of its inputs.
        self._early: dict[Runner, dict[Variable, Variable]] = {}
        self._hidden: list[Variable] = []

    def _gradients(self, seeds: Sequence[_Seed], of: Sequence[Value]) -> list[Value]:
        found = Deriver(self.context).gradients(seeds, of, is_exact=True)
        return self.context.without_stand_ins(list(found.values()))

    def _cotangents_ahead(
        self, numbers: Sequence[Value], given: Sequence[Value]
    ) -> dict[Value, Value]:
        """Of what the loops give, if the op is one of `numbers`, and linear in those."""
        outputs = list(self.moving.values())
        if len(outputs) != 1 or outputs[0] not in numbers:
            return {}
        one = self.graph.add(aten("ones_like", outputs[0]))
        found = self._gradients([(outputs[0], one, ALWAYS)], self.joined)

        def parts(value: Value) -> Sequence[Value]:
            is_like = name_of(value) in ("aten.ones_like", "aten.zeros_like")
            return () if is_like or name_of(value) in METADATA else value.operands

        read = *in_order(found, parts), *in_order(given)
        is_linear = set(self.joined).isdisjoint(read)
        return dict(zip(self.joined, found, strict=True)) if is_linear else {}

    def _wanted(self, runner: Runner) -> dict[Variable, Value]:
        """Whether a gradient that is asked for goes through each of its inputs."""
        earlier = self.runners[: self.runners.index(runner)]
        found = {}
        for name, value in runner.inputs.items():
            active = self.context.activity[value]
            tests = [asked_for(at) for at in self.inputs if at in active]
            for other in (at for at in earlier if not active.isdisjoint(at.joined)):
                tests += self._wanted(other).values()
            found[name] = self.graph.add(any_of(tests))
        return {name: test for name, test in found.items() if test != FALSE}

    def _keep(self, noun: str) -> Variable:
        output = Argument(f"{noun}{len(self._hidden)}", types.TENSOR)
        self._hidden.append(of(Role.OUTPUT, output))
        return self._hidden[-1]

    def _guard(self, condition: Value) -> Guard:
        return self.context.guards.of(self.graph.add(condition))

    def _backward(self) -> list[Value]:
        """The gradient of each argument, over the variables for what loops gave."""
        has_several = len(self.moving) > 1
        seeds = [
            (output, at, self._guard(is_present(at)) if has_several else ALWAYS)
            for at, output in self.moving.items()
        ]
        for runner in reversed(self.runners):
            seeds += self._through(runner, self._gradients(seeds, runner.joined))
        return self._gradients(seeds, self.inputs)

    def _through(self, runner: Runner, cotangents: Sequence[Value]) -> list[_Seed]:
        """The gradients of a loop's inputs."""
        block, wanted = runner.block, self._wanted(runner)
        block.derive([type(at) is not Literal for at in cotangents], list(wanted))
        if not block.totals:
            return []
        self._backwards[runner] = block.backward(gives_results=bool(self.ahead))
        totals = runner.totals(wanted)
        loop = runner.run(self._backwards[runner], (), cotangents, totals)
        totals = {name: _after(loop, total) for name, total in totals.items()}
        if self.ahead:
            self._early[runner] = early = {at: self._keep("gradient") for at in totals}
            self.graph.consumed = self.graph.consumed.union(early.values())
            counts = (metadata("numel", at) for at in early.values())
            is_kept = is_positive(reduce(partial(arithmetic, "+"), counts))
            is_kept.label = "is_kept"
            for name, kept in early.items():
                scaled = aten("mul_", primitive("own", kept.type, kept), *self.moving)
                totals[name] = choice(is_kept, scaled, totals[name])
        is_there = any_of(list(map(exists, cotangents)))
        seeds = []
        for name, total in totals.items():
            input = runner.inputs[name]
            cast = aten("to", total, metadata("dtype", input))
            seeds.append((input, cast, self._guard(all_of([wanted[name], is_there]))))
        return seeds

    def _forward(self, operators: Sequence[OperatorPlan]) -> dict[Value, Value]:
        """What each variable, and each gradient that forward works out, stands for."""
        graph, found = self.graph, dict[Value, Value]()
        buffers = [[*runner.buffers()] for runner in self.runners]
        every = (buffer for own in buffers for buffer in own)
        unfilled = dict(zip(self.joined, every, strict=True))
        for runner, operator, own in zip(self.runners, operators, buffers, strict=True):
            loop = _after(runner.run(operator, own), TRUE)
            made = dict(zip(runner.joined, own, strict=True))
            if runner in self._early:
                loop, early = self._with_gradients(runner, loop, unfilled)
                made |= early
            values = graph.substitute(
                [graph.add(_after(loop, at)) for at in made.values()], found
            )
            if not set(self.joined).isdisjoint(in_order(values)):
                raise Declined("a block needs the dtype of its own result")
            found |= zip(made, values, strict=True)
        return found

    def _with_gradients(
        self, runner: Runner, plain: Value, unfilled: Mapping[Value, Value]
    ) -> tuple[Value, dict[Value, Value]]:
        """A loop that also adds up the gradients for a gradient of 1, and those."""
        early, wanted = self._early[runner], self._wanted(runner)
        # In float16 they would underflow, since the loss has not been scaled yet.
        products = filter(is_matrix_product, tensors_under(runner.block.parts))
        dtypes = (runner.described("dtype", product) for product in products)
        is_wide = negation(any_of([equals(dtype, _FLOAT16) for dtype in dtypes]))
        totals = runner.totals({at: all_of([is_wide, wanted[at]]) for at in early})
        cotangents = [self.ahead[at] for at in runner.joined]
        both = runner.run(
            self._backwards[runner],
            [unfilled[at] for at in runner.joined],
            self.graph.substitute(cotangents, unfilled),
            totals,
        )
        kept: dict[Value, Value] = {}
        for name, total in totals.items():
            nothing = aten("new_empty", runner.inputs[name], integers([0]))
            nothing.stamp = self.graph.stamp(False)  # No two outputs may be one tensor.
            kept[early[name]] = choice(exists(total), total, nothing)
        is_ahead = all_of([is_wide, any_of([wanted[at] for at in early])])
        return choice(is_ahead, _after(both, TRUE), plain), kept

    def _formulas(self, gradients: Sequence[Value]) -> dict[str, Value]:
        incoming = list(self.moving)
        # As a number, it is one condition, which no guard takes apart.
        size = choice(IS_DIFFERENTIATING, literal(0), block_size(incoming))
        is_whole = equals(size, literal(0))
        is_whole.label = "is_whole"
        either = partial(primitive, "if", types.OPTIONAL_TENSOR, is_whole)
        return {
            at.name: self.graph.add(either(self.source.gradient(at.name), own))
            for at, own in zip(self.inputs, gradients, strict=True)
        }

    def operators(self) -> list[OperatorPlan]:
        """The op, and then those that it calls."""
        graph, op, whole = self.graph, self.source.op, self.whole
        forwards = [runner.block.forward() for runner in self.runners]
        gradients = self._backward()
        found = self._forward(forwards)
        outputs = [of(Role.OUTPUT, item) for item in op.outputs]
        names: dict[Value, Value] = dict(zip(self.outputs, outputs, strict=True))
        for joined in filter(set(in_order(gradients)).__contains__, self.joined):
            names[joined] = names.get(joined) or self._keep("joined")
            found[names[joined]] = found[joined]
        gradients = graph.substitute(
            gradients, {at: names[at] for at in self.joined if at in names}
        )
        results = graph.substitute(self.outputs, {at: found[at] for at in self.joined})
        results += map(found.__getitem__, self._hidden)
        forward = graph.add(tuple_value(*results) if results[1:] else results[0])

        name = f"{self.stem}_in_blocks"
        given = *op.schema.arguments, Argument(BLOCK_SIZE.name, BLOCK_SIZE.type)
        arguments = tuple(Argument(at.name, at.type) for at in given)
        schema = replace(
            whole.schema, name=f"_{name}", overload="", arguments=arguments
        )
        kept = tuple(Argument(at.name, at.type) for at in self._hidden)
        op = replace(
            op, schema=replace(schema, returns=op.schema.returns), kept=kept, shapes=()
        )
        variant = replace(
            self.variant, gradients=self._formulas(gradients), tangents={}
        )
        inert = frozenset(range(len(outputs), len(op.outputs)))
        linked = LinkedOp(op, graph, forward, None, (variant,), inert)
        prefix = node_prefix(f"{self.source.op.schema.name}_in_blocks")
        returns = (*op.schema.returns, *(Argument("", at.type) for at in kept))
        plan = OperatorPlan(
            key=f"{name}_private",
            title=whole.title,
            span=whole.span,
            schema=replace(schema, returns=returns),
            outputs=op.outputs,
            kernel=function_of(graph, forward),
            nodes=(
                plan_node(NodeFormulas(linked, variant, whole.title), prefix, 0, None),
            ),
            may_alias=True,
            reads_needs=bool(self._early),
            shown=whole.shown,
            is_derived=True,
            fuses=False,
        )
        return [*with_callees(plan).operators, *forwards, *self._backwards.values()]
