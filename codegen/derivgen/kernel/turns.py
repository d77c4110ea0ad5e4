"""Builds the one kernel of a loop with state. Each turn is scheduled as a region would be."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from derivgen.kernel.buffers import dense_strides
from derivgen.kernel.dividing import Division, divided
from derivgen.kernel.facts import facts
from derivgen.kernel.ir import (
    Buffer,
    Expr,
    Kind,
    Load,
    Size,
    Store,
    Symbol,
    Term,
    rewritten,
)
from derivgen.kernel.loops import (
    MAX_LANES,
    ONCE,
    Block,
    Kernel,
    Let,
    Loop,
    build_kernel,
    unit_strides,
)
from derivgen.kernel.schedule import Schedule
from derivgen.kernel.sequencing import Run, Stage, Together, Turns
from derivgen.kernel.sweeps import Element, Held
from derivgen.kernel.ties import require_ties_hold


def kernel_of(run: Run) -> Kernel:
    known = facts()
    stage, divisions = divided(run)
    builder = _Builder(divisions)
    # A row of scratch memory would have to be as long as a block, which varies.
    backend, known.backend = known.backend, known.backend._replace(has_scratch=False)
    try:
        body = tuple(builder.statements([stage]))
    finally:
        known.backend = backend
    parallel: tuple[Loop, ...] = ()
    for division in reversed(divisions):
        lets = [Let(division.length)] if isinstance(division.length, Expr) else []
        body = (Loop(division.counter, division.counter.extent, (*lets, *body)),)
        parallel = body[0], *parallel
    return Kernel(
        body, parallel, known.labels, unit_strides(), builder.sizes, builder.bounds
    )


class _Builder:
    def __init__(self, divisions: Sequence[Division]) -> None:
        self.divisions = divisions
        self.bounds = {
            at.length: at.longest for at in divisions if isinstance(at.length, Expr)
        }
        self.sizes: dict[Symbol, Size] = {}  # Of each thread's own memories.
        self._buffer = cache(self._held)

    def local(self, name: str, kind: Kind, extents: Sequence[Size]) -> Buffer:
        sizes = tuple(self.bounds.get(size, size) for size in extents)  # type: ignore[arg-type]
        handle = Symbol(f"{name}#{len(self.sizes)}l", Kind.OTHER)
        count = math.prod(sizes) * (1 + (kind is Kind.INTEGER))
        self.sizes[handle] = (facts().floor(count, MAX_LANES) + 1) * MAX_LANES
        return Buffer(handle, kind, sizes, dense_strides(sizes))

    def _held(self, held: Held, is_written: bool) -> Buffer:
        """A turn writes another slot than it reads, so the two need not wait for each other."""
        if is_written:
            return replace(self._buffer(held, False))
        sizes = list(held.sizes)
        for division in (at for at in self.divisions if held in at.dims):
            sizes[division.dims[held]] = division.longest
        # Components lie apart, so that a vector has one of them for many rows.
        dims = sorted(
            range(len(sizes)),
            key=lambda at: at >= held.num_outer
            and not facts().is_unrolled(held.sizes[at]),
        )
        made = self.local(held.name, held.kind, [sizes[at] for at in dims])
        strides = tuple(made.strides[dims.index(at)] for at in range(len(dims)))
        return replace(made, shape=tuple(sizes), strides=strides)

    def _offset(self, held: Held, index: Sequence[Size]) -> Size:
        own = list(index)
        for division in (at for at in self.divisions if held in at.dims):
            own[division.dims[held]] -= division.first
        return self._buffer(held, False).offset(own)

    def _placed(self, store: Store) -> Store:
        def loaded(item: Expr, operands: list[Term]) -> Term:
            if not isinstance(item, Element):
                return item.over(operands)
            offset = self._offset(item.held, operands[1:])
            return Load(self._buffer(item.held, False), offset, operands[0])

        if isinstance(target := store.offset, Element):
            offset = self._offset(target.held, target.index)
            store = store._replace(
                buffer=self._buffer(target.held, True), offset=offset
            )
        offset, value = (
            rewritten(term, loaded) for term in (store.offset, store.value)
        )
        return store._replace(offset=offset, value=value)

    def statements(self, stages: Sequence[Stage]) -> Iterator[Loop]:
        for stage in stages:
            if isinstance(stage, Together):
                for block in self._blocks(stage.stores) if stage.stores else ():
                    loops = [item for item in block if isinstance(item, Loop)]
                    is_bare = len(loops) == len(block)
                    yield from (
                        loops if is_bare else [Loop(facts().counter(1, ONCE), 1, block)]
                    )
            elif isinstance(stage, Turns):
                body = tuple(self.statements(stage.body))
                yield Loop(
                    stage.counter,
                    stage.end,
                    body,
                    start=stage.first,
                    is_reversed=stage.is_reversed,
                )
            else:
                yield from self.statements(stage.body)

    def _blocks(self, given: Sequence[Store]) -> Iterator[Block]:
        stores = list(map(self._placed, given))
        schedule = Schedule(stores, self.local)
        groups = schedule.kernels()
        own = {store.buffer for store in stores}
        cleared = [
            _cleared(store, schedule.temporaries[store.buffer])
            for group in groups
            for store in group
            if store.combiner and store.buffer not in own
        ]
        kernels = [
            build_kernel(group, schedule.order, is_shared=False)
            for group in (*([store] for store in cleared), *groups)
        ]
        require_ties_hold(stores, kernels)
        return (kernel.body for kernel in kernels)


def _cleared(total: Store, axes: tuple[Term, ...]) -> Store:
    start = -math.inf if total.combiner == "max" else 0.0
    return Store(total.buffer, total.buffer.offset(axes), start, axes)
