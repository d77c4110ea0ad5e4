"""The host's side of one specialization: its guard, its memory and its launches, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from derivgen.kernel.arguments import Arguments
from derivgen.kernel.buffers import buffer_of, component_dims
from derivgen.kernel.facts import Unfusable, facts
from derivgen.kernel.ir import (
    CALL,
    LEADING,
    LEADING_RANK,
    LEADING_SHAPE,
    Buffer,
    Condition,
    Expr,
    Kind,
    Load,
    Size,
    Store,
    Symbol,
    Term,
    coefficient,
    in_order,
    op,
    operands_of,
)
from derivgen.kernel.loops import Kernel, build_kernel
from derivgen.kernel.schedule import Schedule
from derivgen.kernel.sequencing import Run, sequenced, stores_in
from derivgen.kernel.shapes import Argument, firm_sizes, has_leading, on_host
from derivgen.kernel.tensors import DTYPES, Tensor
from derivgen.kernel.ties import require_ties_hold
from derivgen.kernel.turns import kernel_of

# float64 if any tensor or cast is, and else float32. Kernels compute in it.
PRECISION = Symbol("precision", Kind.OTHER)


class Define(NamedTuple):
    symbol: Symbol
    value: Term


class Require(NamedTuple):
    """Else the call goes elsewhere. None comes after a `Define` that allocates an output."""

    condition: Expr


Step = Define | Require | Kernel


class Output(NamedTuple):
    position: int
    name: str
    tensor: Tensor
    wanted: Condition
    is_gradient: bool


class Launches:
    """`has_exact_strides` is for a forward: `torch.compile` asserts that they are ATen's."""

    def __init__(
        self,
        outputs: Sequence[Output],
        arguments: Arguments,
        has_exact_strides: bool,
        is_transposed: bool,
    ) -> None:
        self.model = _transposed(arguments) if is_transposed else None
        self.arguments = arguments
        self.has_exact_strides = has_exact_strides
        self._allocations: dict[Buffer, tuple[int, Condition, Expr, Term, Expr]] = {}
        self._empty: list[Define] = []
        self._shares: list[Define] = []
        self._gradients: dict[object, Symbol] = {}
        stores = [store for output in outputs for store in self._stores(output)]
        stages = sequenced(stores)
        self.kernels: list[Kernel] = []
        for stage in stages:
            if isinstance(stage, Run):
                facts().require(not is_transposed)
                self.kernels.append(kernel_of(stage))
                continue
            own = list(stores_in([stage]))
            schedule = Schedule(own)
            groups = schedule.kernels(() if stages[1:] else facts().temporaries)
            kernels = [build_kernel(group, schedule.order) for group in groups]
            require_ties_hold(own, kernels)
            self.kernels += kernels
        _require_filled(self.kernels)

    def _stores(self, output: Output) -> list[Store]:
        tensor, known = output.tensor, facts()
        handle = Symbol(f"{output.name}#{output.position}o", Kind.OTHER)
        if tensor.is_empty:
            shape = op("empty_shape", on_host(firm_sizes(tensor.shape)))
            operands = CALL, output.position, output.wanted, shape, tensor.dtype
            self._empty.append(Define(handle, op("allocate", *operands, op("list"), 0)))
            return []
        targets = (
            at for at in self.arguments.shaped.values() if at.shape == tensor.shape
        )
        target = next(targets, None) if tensor.unsummed is not None else None
        source = tensor.unsummed if target and tensor.unsummed is not None else tensor
        sizes = firm_sizes(source.shape)
        shape = op("shape_of", target.handle) if target else on_host(sizes)
        wanted = op("and", output.wanted, tensor.is_present)
        if tensor.kind is Kind.REAL:
            is_fit = tensor.dtype in known.counts or op("is_floating", tensor.dtype)
            known.require(op("or", is_fit, op("not", wanted)), "it gives integers")
            known.dtypes[tensor.dtype] = None
        for edge in operands_of(tensor.dtype, "dtype") if output.is_gradient else ():
            known.require(op("or", op("is_present", edge), op("not", wanted)))
        if output.is_gradient and self.model and len(sizes) == len(self.model.sizes):
            source = replace(source, layout=op("order_of", self.model.handle))
        buffer = buffer_of(handle, tensor.kind, sizes, False, source.layout is None)
        if source.addends and not target:
            stores = [store for addend in source.addends for store in addend(buffer)]
        else:
            axes, points = known.loops_over(sizes, ())
            combiner = "sum" if target else None
            stores = [
                Store(buffer, buffer.offset(at), source.at(at), axes, combiner)
                for at in points
            ]
            if output.is_gradient:
                wanted = self._unless_shared(output, shape, wanted, stores, points)
        if target:
            gap = op("numel", shape) - op("numel", on_host(sizes))
            buffer.is_summed = op("not", op("is_zero", gap))
            known.labels.setdefault(buffer.is_summed, f"sums_{output.name}")
        if isinstance(wanted, Expr):
            known.labels.setdefault(wanted, f"wants_{output.name}")
        layout = self._layout(source, sizes)
        if target and layout is not op("list"):  # ATen's sums are contiguous.
            is_whole = op("is_same", shape, on_host(sizes))
            layout = op("where", is_whole, layout, op("dense_order", shape))
        self._allocations[buffer] = output.position, wanted, shape, tensor.dtype, layout
        return [store._replace(wanted=wanted) for store in stores]

    def _layout(self, tensor: Tensor, sizes: tuple[Size, ...]) -> Expr:
        layout, is_dense = tensor.layout, bool(component_dims(sizes))
        if self.has_exact_strides and layout is not None:
            reason, unknown = "only ATen knows its result's strides", op(
                "unknown_order"
            )
            if unknown in in_order([layout]):
                raise Unfusable(reason, facts().suspects[unknown])
            facts().require(
                op("is_ordered" if is_dense else "is_valid", layout), reason
            )
        return op("list") if is_dense or layout is None else layout

    def _unless_shared(
        self,
        output: Output,
        shape: Expr,
        wanted: Condition,
        stores: Sequence[Store],
        points: Sequence[tuple[Size, ...]],
    ) -> Condition:
        """As a built-in sum does, it passes a gradient on, or gives two inputs one tensor."""
        store, changes = stores[0], False
        value = store.value
        if parts := operands_of(value, "rounded"):
            value, changes = parts[0], op("not", op("is_same", parts[1], "float64"))
        values = tuple(item.value for item in stores)
        same = self._gradients.setdefault(
            (values, store.buffer.shape), store.buffer.handle
        )
        if isinstance(value, Load) and value.buffer in self.arguments.buffers:
            copies = tuple(
                Load(value.buffer, value.buffer.offset(at), True)
                for at in points
                if len(at) == len(value.buffer.shape)
            )
            if value.buffer.shape == store.buffer.shape and copies in (
                values,
                (value,),
            ):
                same = self.arguments.buffers[value.buffer].handle
        if same is store.buffer.handle:
            return wanted
        may_share = op("and", wanted, op("not", changes))
        shared = Symbol(f"shares_{store.buffer.handle.name}", Kind.BOOL)
        operands = CALL, output.position, may_share, shape, output.tensor.dtype, same
        self._shares.append(Define(shared, op("share", *operands)))
        return op("and", wanted, op("not", shared))

    def steps(self) -> list[Step]:
        known = facts()
        shaped = list(self.arguments.shaped.values())
        fits = [Require(_fits(argument)) for argument in shaped]
        loaded = [
            at.handle for at in self.arguments.buffers.values() if at.kind is Kind.REAL
        ]
        dtypes = dict.fromkeys(
            [*(op("dtype", handle) for handle in loaded), *known.dtypes]
        )
        rest: list[Step] = [
            *fits,
            *map(Require, known.guard),
            Define(PRECISION, op("widest", op("list", *dtypes))),
            *self._empty,
            *self._memory(),
            *self.kernels,
        ]
        return [*_bindings(shaped, rest), *rest]

    def _memory(self) -> Iterator[Define]:
        used = {buffer for kernel in self.kernels for buffer in kernel.buffers}
        stores = [store for kernel in self.kernels for store in kernel.stores]
        combiners = {
            at.buffer: at.combiner
            for at in sorted(stores, key=lambda store: bool(store.combiner))
        }
        for buffer, argument in self.arguments.buffers.items():
            if buffer.handle is not argument.handle and buffer in used:
                yield Define(buffer.handle, op("contiguous", CALL, argument.handle))
        # Their positions are negative.
        temporaries = {
            at: (
                ~number,
                True,
                on_host(at.shape),
                DTYPES.get(at.kind, PRECISION),
                op("list"),
            )
            for number, at in enumerate(facts().temporaries)
            if at in used
        }
        for buffer, operands in (self._allocations | temporaries).items():
            yield from (
                at for at in self._shares if at.symbol in in_order([operands[1]])
            )
            combiner = combiners.get(buffer, "sum")
            # What the memory must hold before anything is combined into it.
            start = (
                op("where", buffer.is_summed, 1 + (combiner == "max"), 0)
                if combiner
                else 0
            )
            yield Define(buffer.handle, op("allocate", CALL, *operands, start))


def _transposed(arguments: Arguments) -> Argument:
    """Takes an input of the highest rank to be channels-last, or a transposed matrix."""
    known = facts()
    tensors = [at for at in arguments.shaped.values() if at.kind is Kind.REAL]
    rank = max((len(at.sizes) for at in tensors), default=0)
    dim = 1 if rank > 3 else rank - 2
    full = (at for at in tensors if len(at.sizes) == rank and 1 not in at.sizes)
    model = min(full, key=lambda at: at.may_be_absent, default=None)
    if not model or rank < 2 or known.is_default or known.indices:
        raise Unfusable("it has no such tensor")
    # Whoever splits the last dimension, or fixes it, has it innermost.
    is_free = isinstance(model.sizes[-1], Symbol) and not has_leading(model.sizes)
    is_free &= all({*at.sizes} <= {1, *model.sizes} for at in tensors)  # No pairs.
    known.require(is_free and op("is_zero", op("stride", model.handle, dim - rank) - 1))
    known.transposed = rank, dim
    return model


def _fits(argument: Argument) -> Condition:
    handle, sizes = argument.handle, argument.sizes
    if not argument.may_broadcast:
        return op("has_shape", handle, on_host(sizes))
    ones = (
        op("has_size", handle, at - len(sizes), 1)
        for at, size in enumerate(sizes)
        if size == 1
    )
    is_absent = op("not", argument.is_present)
    return op(
        "and",
        op("expands_to", handle, on_host(sizes)),
        op("or", op("and", *ones), is_absent),
    )


def terms_in(step: Step) -> list[Term]:
    if isinstance(step, Kernel):
        return [*step.parameters, step.work]
    return [step.value if isinstance(step, Define) else step.condition]


def _bindings(shaped: Sequence[Argument], steps: Sequence[Step]) -> Iterator[Step]:
    """Reads each size from the arguments that have it."""
    needed = in_order(term for step in steps for term in terms_in(step))
    led = [item for item in shaped if has_leading(item.sizes)]
    if led:
        parts = (op("leading_of", item.handle, len(item.sizes) - 1) for item in led)
        yield Define(LEADING_SHAPE, op("broadcast", op("list", *parts)))
        counts = {LEADING: "numel", LEADING_RANK: "rank"}
        for symbol, name in counts.items():
            if symbol in needed or symbol is LEADING:
                yield Define(symbol, op(name, LEADING_SHAPE))
    seen: dict[Size, list[Expr]] = {}
    for item in shaped:
        for at, size in enumerate(item.sizes, -len(item.sizes)):
            seen.setdefault(size, []).append(op("size", item.handle, at))
    sizes = set(facts().knowledge.symbols.values())
    unbound = [item for item in needed if item in sizes]
    bound = [LEADING] * bool(led)
    if not led and not {LEADING, LEADING_RANK, LEADING_SHAPE}.isdisjoint(needed):
        raise Unfusable("no argument has its leading dimensions")
    while unbound:
        symbol, value = _solvable(unbound, seen)
        yield Define(symbol, value)
        unbound.remove(symbol)
        bound.append(symbol)
    # An empty tensor is left to ATen.
    is_filled = op("and", *(op("is_nonnegative", symbol - 1) for symbol in bound))
    if is_filled is not True:
        yield Require(is_filled)


def _solvable(
    unbound: Sequence[Expr], seen: dict[Size, list[Expr]]
) -> tuple[Symbol, Size]:
    for size in sorted(seen, key=lambda size: size not in unbound):
        match [item for item in in_order([size]) if item in unbound]:
            case [Symbol() as symbol] if line := coefficient(size, symbol):
                step, rest = line
                if step != 0 and symbol not in in_order([step, rest]):
                    multiple = op("largest", *seen[size]) - rest
                    return symbol, (
                        multiple if step == 1 else op("floor_divide", multiple, step)
                    )
    raise Unfusable("no argument tells one of its sizes")


def _require_filled(kernels: Sequence[Kernel]) -> None:
    """A temporary that is read too early would give wrong numbers with no error."""
    read: set[Buffer] = set()
    for kernel in kernels:
        written = {store.buffer for store in kernel.stores}
        facts().require(read.isdisjoint(written), "it reads what a later kernel writes")
        read |= {*kernel.buffers} - written
