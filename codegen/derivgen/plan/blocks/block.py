"""The two ops that a loop calls for each block. They write into slices of the caller's tensors."""

from collections.abc import Iterator, Sequence
from itertools import product
from string import ascii_lowercase

from derivgen.autodiff.context import Context
from derivgen.autodiff.deriver import Deriver
from derivgen.autodiff.simplifying import simplified
from derivgen.ir import types
from derivgen.ir.builders import (
    OPTION_NAMES,
    equals,
    integers,
    item,
    metadata,
    sizes_list,
)
from derivgen.ir.facts import is_literal
from derivgen.ir.graph import in_order, variables_in
from derivgen.ir.guards import ALWAYS
from derivgen.ir.like_functions import without_template
from derivgen.ir.overloads import aten
from derivgen.ir.schema import Argument, Schema
from derivgen.ir.spec import DEFAULT_KEY, DeclaredCall
from derivgen.ir.values import (
    FALSE,
    TRUE,
    Call,
    Literal,
    Role,
    Value,
    Variable,
    all_of,
    choice,
    is_present,
    literal,
    name_of,
    variable,
)
from derivgen.kernel import ir
from derivgen.kernel.signatures import signatures_of
from derivgen.kernel.tensors import DTYPES
from derivgen.link.linked import IS_DIFFERENTIATING
from derivgen.link.needs_grad import asked_for
from derivgen.plan.blocks.shapes import Declined, Shape, Shaped, is_tensor
from derivgen.plan.blocks.tiling import Dims, Loop, tensors_under
from derivgen.plan.model import NodePlan, OperatorPlan, Program, Step
from derivgen.plan.operators import node_prefix
from derivgen.plan.scheduling import pruned, schedule

_Sizes = tuple[int | str, ...]
_SAME_SHAPE = ("sum_to_size", "expand", "reshape", "atleast_2d", "flatten")


def _summed(tensor: Value, shape: Shape, target: Shape) -> Value:
    """A kernel takes this for work, and `sum_to_size` for a view."""
    extra = len(shape) - len(target)
    dims = [at for at, size in enumerate(target, extra) if size != shape[at]]
    total = aten("sum", tensor, integers(dims), TRUE) if dims else tensor
    return aten("sum", total, integers(range(extra))) if extra else total


class Block:
    """One block of `loop`, as a function of its inputs, and the gradients of that."""

    def __init__(
        self,
        shaped: Shaped,
        loop: Loop,
        context: Context,
        like: OperatorPlan,
        name: str,
        may_lack_gradients: bool,
    ) -> None:
        self.loop, self.graph, self.context = loop, context.graph, context
        self.like, self.name = like, name
        self._names: dict[ir.Size, str] = {}
        self.parts = [sink.tile for sink in loop.sinks]
        read = set(variables_in(self.parts, Role.ARGUMENT))
        self.inputs = {name: at for name, at in loop.inputs.items() if name in read}
        self.sizes: dict[str, _Sizes] = {}
        self.dtypes: dict[str, str] = {}
        for input, (value, dims) in self.inputs.items():
            context.domains.known[input] = False
            if is_tensor(value):
                self.sizes[input.name] = self._sizes(shaped.shape(value), dims)
                if dtype := DTYPES.get(shaped.kind(value)):
                    self.dtypes[input.name] = dtype
        self.results, self.cotangents = [], []
        for at, sink in enumerate(loop.sinks):
            pairs = enumerate(sink.dims)
            dims = tuple(None if dim in sink.reduced else own for dim, own in pairs)
            sizes = self._sizes(sink.shape, dims)
            self.results.append(self._tensor(f"out{at}", sizes))
            self.cotangents.append(self._tensor(f"grad_out{at}", sizes))
        self._check(self._shaped(self.parts))
        self.may_lack_gradients = may_lack_gradients
        self.read_outside: dict[Variable, Value] = {}  # Each with what it is of a tile.
        self.gradients: dict[Variable, Value] = {}
        self.totals: dict[Variable, Variable] = {}

    def _sizes(self, shape: Shape, dims: Dims) -> _Sizes:
        def name(size: ir.Size, axis: int | None) -> int | str:
            if axis is not None:
                return f"block_{axis}"
            if isinstance(size, int):
                return size
            own = getattr(size, "name", None) if type(size) is ir.Symbol else None
            return self._names.setdefault(size, own or f"size_{len(self._names)}")

        return tuple(map(name, shape, dims))

    def _tensor(self, name: str, sizes: _Sizes) -> Variable:
        self.sizes[name] = sizes
        return variable(Role.ARGUMENT, name, types.OPTIONAL_TENSOR)

    def _call(self, names: Sequence[Variable]) -> DeclaredCall:
        sizes = {at.name: self.sizes[at.name] for at in names if at.name in self.sizes}
        dtypes = {name: own for name, own in self.dtypes.items() if name in sizes}
        return DeclaredCall(self.like.span, sizes, {}, dtypes)

    def _shaped(self, roots: Sequence[Value]) -> Shaped:
        names = variables_in([*self.inputs, *roots], Role.ARGUMENT)
        schema = Schema("", "", tuple(Argument(at.name, at.type) for at in names), ())
        (call,) = signatures_of([self._call(names)])
        return Shaped(schema, self.graph, roots, call)

    def _check(self, shaped: Shaped) -> None:
        """Tiles of any sizes give results of those sizes, whatever their calls spell out."""
        found, known = shaped.found, shaped.found.knowledge
        axes = [at for name, at in known.symbols.items() if name.startswith("block_")]
        related = ir.in_order([*known.solved, *known.solved.values()])
        tests = (
            found.evaluated(test, dict.fromkeys(axes, size))
            for test in found.facts.guard
            if not set(axes).isdisjoint(ir.in_order([test]))
            for size in (1, 1000)
        )
        fits = set(axes).isdisjoint(related) and False not in tests
        for part, result in zip(self.parts, self.results, strict=True):
            pairs = zip(shaped.shape(part), self.sizes[result.name], strict=True)
            fits &= all(
                size == known.symbols[str(name)]
                for size, name in pairs
                if str(name).startswith("block_")
            )
        if not fits:
            raise Declined("a call depends on the size of what would be cut")

    def derive(self, seeded: Sequence[bool], moving: Sequence[Variable]) -> None:
        """`seeded` says which results have a gradient."""
        context, seeds = self.context, []
        for part, cotangent, has_seed in zip(
            self.parts, self.cotangents, seeded, strict=True
        ):
            is_there = context.guards.of(self.graph.add(is_present(cotangent)))
            guard = is_there if self.may_lack_gradients else ALWAYS
            seeds += [(part, cotangent, guard)] * has_seed
        found = Deriver(context).gradients(seeds, moving, is_exact=True, is_native=True)
        self.totals = {
            at: self._tensor(f"{at.name}_grad", self.sizes[at.name])
            for at in moving
            if type(found[at]) is not Literal
        }
        values = context.without_stand_ins([found[at] for at in self.totals])
        values = simplified(context, values, set(in_order(self.parts)), self.parts)
        self.gradients = dict(zip(self.totals, self._finished(values), strict=True))

    def _finished(self, roots: Sequence[Value]) -> list[Value]:
        """They compute nothing only to ask for its shape or its dtype."""
        known: dict[Value, Value] = {IS_DIFFERENTIATING: FALSE}
        for input in self.inputs:
            total = self.totals.get(input)
            known[asked_for(input)] = is_present(total) if total else FALSE
        known = {self.graph.add(value): own for value, own in known.items()}

        def plain(old: Value, new: Value) -> Value | None:
            if isinstance(new, Call) and new.operands:
                return without_template(new, lambda _: True)
            return known.get(old)

        roots = self.graph.rewritten(roots, plain)
        shaped = self._shaped([*self.parts, *roots])
        reads: dict[ir.Size, Value] = {}
        for name in self.inputs:
            for dim, size in enumerate(shaped.found.shape(name) or ()):
                reads.setdefault(size, item(metadata("sizes", name), literal(dim)))

        def sized(old: Value, new: Value) -> Value | None:
            name, first = name_of(old) or "", (old.operands or (old,))[0]
            shape = shaped.found.shape(first)
            if name == "length" and type(shaped.known.get(old)) is int:
                return literal(shaped.known[old])
            if name == "sizes" and first.operands and shape is not None:
                sizes = [reads.get(at) or shaped.number(at) for at in shape]
                return sizes_list(*sizes)
            is_same = shape is not None and shape == shaped.found.shape(old)
            if old.aten_name in _SAME_SHAPE and is_same:
                return new.operands[0]
            if name == "aten.sum_to_size" and shape and shaped.has_shape(old):
                return _summed(new.operands[0], shape, shaped.shape(old))
            return None

        roots = self.graph.rewritten(roots, sized)
        needed, forward = set(tensors_under(roots)), set(in_order(self.parts))

        def described(old: Value, _: Value) -> Value | None:
            if name_of(old) not in OPTION_NAMES or not old.operands[0].operands:
                return None
            if old.operands[0] in needed or old.operands[0] not in forward:
                return None
            names = {read: name for name, read in self.read_outside.items()}
            name = f"{name_of(old)}{len(names)}"
            own = names.get(old) or variable(Role.ARGUMENT, name, old.type)
            self.read_outside[own] = old
            return own

        roots = self.graph.rewritten(roots, described)
        self.shaped = self._shaped(roots)
        return roots

    def _written(self, call: Value) -> Value:
        call.stamp = self.graph.stamp(True)
        return call

    def _step(self, write: Value, condition: Value) -> Step:
        add = self.graph.add
        return Step(self.graph.local("written", write.type), add(write), add(condition))

    def _copies(self, is_optional: bool) -> Iterator[Step]:
        for result, part in zip(self.results, self.parts, strict=True):
            copy = self._written(aten("copy_", result, part))
            yield self._step(copy, is_present(result) if is_optional else TRUE)

    def _added(self, total: Value, term: Value, condition: Value) -> Step:
        """A product of matrices goes straight into the total, which may be far larger than a block."""
        name, operands, shape = name_of(term), term.operands, self.shaped.found.shape
        if name == "if" and is_literal(operands[2], None):
            return self._added(total, operands[1], all_of([condition, operands[0]]))
        if name == "aten.to" and is_tensor(operands[0]):
            return self._added(total, operands[0], condition)
        is_matrix = all(len(shape(at) or ()) == 2 for at in operands)
        if name not in ("aten.matmul", "aten.mm") or not is_matrix:
            return self._step(self._written(aten("add_", total, term)), condition)
        dtype = metadata("dtype", total)
        is_same = all_of([equals(metadata("dtype", at), dtype) for at in operands])
        ways = aten("addmm_", total, *operands), aten("add_", total, term)
        return self._step(choice(is_same, *map(self._written, ways)), condition)

    def forward(self) -> OperatorPlan:
        return self._plan(self.name, [*self._copies(False)], self.results)

    def backward(self, gives_results: bool) -> OperatorPlan:
        steps = [*self._copies(True)] if gives_results else []
        for input, total in self.totals.items():
            steps.append(self._added(total, self.gradients[input], is_present(total)))
        written = [*self.results * gives_results, *self.totals.values()]
        return self._plan(f"{self.name}_backward", steps, written)

    def _plan(
        self, name: str, steps: Sequence[Step], written: Sequence[Variable]
    ) -> OperatorPlan:
        program = pruned(Program(self.graph, tuple(steps)))
        read = variables_in(program.roots, Role.ARGUMENT)
        known = [*self.inputs, *self.read_outside, *self.cotangents]
        given = [at for at in known if at in read or at in self.inputs]
        arguments = [Argument(at.name, at.type) for at in given]
        marks = ("".join(pair) + "!" for pair in product(ascii_lowercase, repeat=2))
        arguments += (Argument(at.name, at.type, next(marks)) for at in written)
        return OperatorPlan(
            key=f"{name}_private",
            title=self.like.title,
            span=self.like.span,
            schema=Schema(f"_{name}", "", tuple(arguments), ()),
            outputs=(),
            kernel=schedule(program),
            nodes=(NodePlan(f"{node_prefix(name)}Part", DEFAULT_KEY),),
            shapes=(self._call([*given, *written]),),
            is_derived=True,
        )
