"""Gives a call two gradients: its rule's, and that of ATen's own backward kernel.

The rule's is plain maths, which kernels fuse and which has derivatives of its own. Where neither
is wanted, the record's `native` formulas take fewer passes.

The keys of `native`:

- Parameters: their gradients. They need not be linear in `grad`, nor have derivatives. Each
  has its parameter's shape, unless the function is element-wise. A parameter that is left
  out takes the rule.
- `when`: the condition under which they hold. They never run on complex tensors.
  `is_surely(mask)` asks of a tensor's values, and is false in a trace. `is_untraced(x)` is
  for a kernel that takes no fake tensors.
- `forward`, `save`: what forward calls instead, and the `let` values of that call, its
  *residuals*, that backward reads. It must refuse what the function refuses, and give fake
  tensors the sizes that it gives real ones.

Each gradient becomes `if(prefers_rule(condition), rule's, native)`.
Tangents, a backward that is being differentiated, and `derivgen derive` take the rule. So
does a call whose result a `where` throws away in part.

Fusing sees only the rule (`kernel/native.py`), and the native formulas then become what
runs if a kernel declines. Where a part of the rule cannot be lowered, they replace it. A
forward that fuses keeps no residuals, even in a call that runs on ATen, so its backward on
ATen computes them again.

A call inside another function's `body` takes its rule, so give `native` to the function
that users call.

`x.dtype` may be inferred, and too wide. For a kernel that does not promote, write
`grad.type_as(x)`.
"""

from collections.abc import Mapping, Sequence
from functools import reduce

from derivgen.autodiff.context import Context, Residual, moving_operands
from derivgen.autodiff.modelling import Model
from derivgen.autodiff.reverse import Part, Pullbacks, Reverse
from derivgen.ir import types
from derivgen.ir.builders import is_complex
from derivgen.ir.facts import kind_of, unwrapped
from derivgen.ir.graph import in_order
from derivgen.ir.native import prefers_rule
from derivgen.ir.nouns import noun_of
from derivgen.ir.resolved import let_variable
from derivgen.ir.values import (
    FALSE,
    TRUE,
    Call,
    Role,
    Value,
    Variable,
    all_of,
    any_of,
    choice,
    is_present,
    literal,
    needs,
    negation,
    of,
    primitive,
    role_of,
    variable,
)
from derivgen.limits import MAX_POSITIONS
from derivgen.link.definitions import let_sources, link_definitions
from derivgen.link.linked import IS_DIFFERENTIATING, items_of
from derivgen.link.linker import Source, arguments_of, link


def native_forward(context: Context, call: Value) -> tuple[Value, dict[str, Value]]:
    """What `call` gives, from the kernel that also gives its residuals. Then those, by name."""
    graph, entry = context.graph, context.callees.records.native_for(call)
    assert entry and entry.forward
    saved = {word.value: let_variable(entry, word.value) for word in entry.op.saves}
    formulas = [entry.forward, *saved.values()]
    lets = let_sources(entry.variants[0].lets, formulas)
    known = arguments_of(graph, entry.op.schema, call)
    sources = list(map(Source, formulas))
    result, *residuals = link(graph, context.callees, sources, lets, known, call).values
    return result, dict(zip(saved, residuals, strict=True))


class NativeReverse(Reverse):
    """For a node's own gradients, which nothing transposes or derives again."""

    def __init__(self, model: Model, pullback: Pullbacks) -> None:
        super().__init__(model, pullback)
        self._under_way: set[Value] = set()

    def _step(self, part: Value, terms: list[Part]) -> None:
        call = self.model.natives.get(part)
        operands = self._operands(call) if call and part not in self._under_way else {}
        if not call or not operands:
            super()._step(part, terms)
            return
        result = self.model.value(part)
        is_elementwise = kind_of(call) == "elementwise"
        if part.type.is_tuple:
            seed = self._by_position(result, terms).get(0)
        else:
            is_exact = not is_elementwise or self.context.shapes.is_small(result)
            terms = [seed := self.total(part, terms, is_exact)]
        found = self._by_rule(part, terms, operands)
        if seed and found.keys() <= operands.keys():
            moving = {name: leaf for leaf in found for name in operands[leaf]}
            condition, gradients = self._by_kernel(call, result, seed.value, moving)
            for leaf, parts in found.items():
                if all(name in gradients for name in operands[leaf]):
                    own = reduce(self._plus, map(gradients.__getitem__, operands[leaf]))
                    shape = seed.shape or self.context.shapes[result]
                    native = Part(own, shape=shape if is_elementwise else None)
                    found[leaf] = [self._either(leaf, parts, native, condition)]
        for leaf, parts in found.items():
            for term in parts:
                self.send(leaf, term)

    def _operands(self, call: Call) -> dict[Value, list[str]]:
        """The parameters that each part is given for. Empty if only the rule will do."""
        model, moving = self.model, moving_operands(call)
        # Its residuals could not be computed again, so they need outputs of their own.
        has_room = len(self.context.residuals) < MAX_POSITIONS // 4
        if call.stamp and not (has_room and call in self.context.keepable):
            return {}
        found: dict[Value, list[str]] = {}
        for parameter, operand in call.bound():
            if operand in moving and model.is_active(operand):
                part = model.of(unwrapped(operand))
                found.setdefault(part, []).append(parameter.name)
        # A body, or a cast that widens, may compute one operand from another, as forward did.
        has_rule = self.context.callees.records.rule_for(call)
        inner = (item for item in found if not has_rule or item in model.casts)
        sources = in_order(source for item in inner for source in item.operands)
        return found if len(found) < 2 or found.keys().isdisjoint(sources) else {}

    def _by_rule(
        self, part: Value, terms: Sequence[Part], operands: Mapping[Value, object]
    ) -> dict[Value, list[Part]]:
        """The terms that a call gives its operands, through its casts and its body."""
        others, self.parts = self.parts, {}
        self._under_way.add(part)
        found = self.run([(part, term) for term in terms], operands.__contains__)
        self._under_way.remove(part)
        self.parts = others
        return found

    def _by_kernel(
        self, call: Call, result: Value, cotangent: Value, moving: Mapping[str, Value]
    ) -> tuple[Value, dict[str, Value]]:
        """When the record's formulas hold, and what they give for each parameter."""
        context, graph = self.context, self.context.graph
        entry = context.callees.records.native_for(call)
        assert entry
        op, variant = entry.op, entry.variants[0]
        known = arguments_of(graph, op.schema, call)
        residuals = native_forward(context, call)[1] if entry.forward else {}
        for name, value in residuals.items():
            if call.stamp:  # It cannot be computed again.
                key = literal(call.stamp.number), literal(name)
                value = primitive("residual", types.TENSOR, *key)
            known[let_variable(entry, name)] = value = self.add(value)
            context.residuals[value] = Residual(call, name)
        for item in op.schema.arguments:
            known[needs(item)] = FALSE
            if part := moving.get(item.name):
                is_there = is_present(known[of(Role.ARGUMENT, item)])
                is_there = is_there if item.type.is_optional else TRUE
                known[needs(item)] = all_of([is_there, self._is_needed(part)])
        for item, own in zip(op.outputs, items_of(result), strict=False):
            known[of(Role.OUTPUT, item)] = self.add(own)
        first = known[of(Role.OUTPUT, op.outputs[0])]
        if kind_of(call) != "elementwise":  # Those kernels promote.
            cotangent = context.cast(cotangent, first)
        known[of(Role.GRADIENT, op.outputs[0])] = cotangent
        when = let_variable(entry, "when")
        lets = let_sources(variant.lets, [when], known)
        applies = link(graph, context.callees, [Source(when)], lets, known, call).values
        tensors = (item for item in call.operands if item.type == types.TENSOR)
        are_real = [negation(is_complex(item)) for item in tensors]
        found = link_definitions(
            graph, context.callees, variant.gradients, variant.lets, known, call
        )
        return all_of([*are_real, *applies]), found.values

    def _is_needed(self, part: Value) -> Value:
        inputs = self.model.sources & self.context.activity[part]
        if any(role_of(item) is Role.LOCAL for item in inputs):
            return literal(True)  # In a loop, the turn before may need it.
        names = sorted(item.name for item in inputs if isinstance(item, Variable))
        return any_of([variable(Role.NEEDS, name, types.BOOL) for name in names])

    def _either(
        self, leaf: Value, parts: Sequence[Part], native: Part, condition: Value
    ) -> Part:
        """Both have one shape, and one dtype unless the engine will cast them."""
        context, like = self.context, self.model.value(leaf)
        plain = self.total(leaf, parts, is_exact=native.shape is None)
        if plain.shape is None and native.shape != context.shapes[like]:
            native = self._reduced(native, like)
        values = plain.value, native.value
        if leaf.operands:
            values = context.cast(plain.value, like), context.cast(native.value, like)
        unless = any_of([negation(condition), IS_DIFFERENTIATING])
        either = choice(prefers_rule(context.graph, unless), *values)
        if leaf.operands:
            either.hint = f"grad_{noun_of(like)}"
        return plain._replace(value=either)
