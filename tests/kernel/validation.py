"""Checks what every emitter takes for granted in a kernel."""

from derivgen.kernel.ir import (
    COMPARISONS,
    KINDS,
    Axis,
    Buffer,
    Counter,
    Expr,
    Kind,
    Load,
    Op,
    Reduce,
    Scan,
    Store,
    Term,
    axes_of,
    in_order,
    kind_of,
)
from derivgen.kernel.loops import Begin, Block, Kernel, Let, Loop, Stage, Update


class InvalidKernel(AssertionError):
    pass


def _expect(holds: bool, fault: str) -> None:
    if not holds:
        raise InvalidKernel(fault)


def validate(kernel: Kernel) -> None:
    written = {store.buffer for store in kernel.stores}
    _Validator(kernel, written).block(kernel.body, (), set(), has_vector=False)


class _Validator:
    def __init__(self, kernel: Kernel, written: set[Buffer]) -> None:
        self.shared = {loop.axis for loop in kernel.parallel}
        self.written, self.local = written, kernel.local_sizes

    def block(
        self, block: Block, nest: tuple[Axis, ...], known: set[object], has_vector: bool
    ) -> None:
        known = set(known)
        for statement in block:
            match statement:
                case Loop(Counter(), _, body):
                    self.block(body, nest, known, has_vector)
                case Loop(Axis() as axis, _, body, is_vector):
                    _expect(axis not in nest, "an axis is bound twice")
                    _expect(
                        not (is_vector and has_vector), "a vector runs along two axes"
                    )
                    self.block(body, (*nest, axis), known, has_vector or is_vector)
                case Begin(reduction):
                    _expect(
                        reduction.axes == set(nest),
                        "a reduction is repeated or misplaced",
                    )
                    known.add(("begun", reduction))
                case Update(reduction):
                    _expect(
                        ("begun", reduction) in known,
                        "a reduction is updated before it begins",
                    )
                    _expect(
                        set(nest) == {*reduction.axes, *reduction.bound},
                        "a reduction misses an axis",
                    )
                    self._term(reduction.body, nest, known)
                case Let(Reduce() as reduction):
                    _expect(
                        ("begun", reduction) in known,
                        "a reduction ends before it begins",
                    )
                    known.add(reduction)
                case Let(value) | Stage(value, _, False):
                    self._term(value, nest, known)
                    known.add(value)
                case Stage(value, _, True):
                    known.add(value)
                case Store():
                    self._store(statement, nest, known)

    def _store(self, store: Store, nest: tuple[Axis, ...], known: set[object]) -> None:
        for term in store.offset, store.value:
            self._term(term, nest, known)
        _expect(store.nest == nest, "a store is in the wrong loops")
        _expect(kind_of(store.value) is store.buffer.kind, "a store has the wrong kind")
        is_own = self.shared <= set(in_order([store.offset]))
        is_own |= store.buffer.handle in self.local
        _expect(bool(store.combiner) or is_own, "two threads store to one place")

    def _term(self, term: Term, nest: tuple[Axis, ...], known: set[object]) -> None:
        _expect(axes_of(term) <= set(nest), "an axis is not bound")
        for item in in_order([term], lambda at: at in known or at.is_uniform):
            if item not in known and not item.is_uniform:
                self._expression(item)

    def _expression(self, item: Expr) -> None:
        _expect(not isinstance(item, Reduce), "a reduction is read before it ends")
        if isinstance(item, Load):
            _expect(item.buffer not in self.written, "a kernel reads what it writes")
            _expect(kind_of(item.mask) is Kind.BOOL, "a mask is no truth value")
        elif isinstance(item, Op):
            kinds = list(map(kind_of, item.operands))
            if item.name == "where":
                _expect(
                    kinds == [Kind.BOOL, item.kind, item.kind], "`where` mixes kinds"
                )
            elif item.name == "item":
                _expect(isinstance(item.operands[0], Scan), "`item` takes a scan")
            elif item.name in COMPARISONS or (
                KINDS[item.name] is Kind.REAL and item.name != "real"
            ):
                _expect(
                    kinds[0] is Kind.REAL and Kind.INTEGER not in kinds,
                    f"`{item.name}` takes reals",
                )
