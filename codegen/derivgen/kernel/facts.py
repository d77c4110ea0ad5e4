"""What lowering knows of a call, and the guard that makes it true.

Lowering never guesses in silence. Whatever it cannot prove it either requires, or decides as
for a typical call. Both go into the guard, so a call that differs takes another path.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count, product
from typing import Any, NamedTuple

from derivgen.ir.values import Value
from derivgen.kernel.ir import (
    LEADING,
    LEADING_RANK,
    Axis,
    Buffer,
    Condition,
    Counter,
    Expr,
    Kind,
    Op,
    Polynomial,
    Size,
    Store,
    Symbol,
    Term,
    axes_of,
    by_order,
    coefficient,
    divided,
    from_terms,
    in_order,
    op,
    operands_of,
    substitute,
    terms_of,
)

ALWAYS_UNROLLED = 4
MAX_UNROLLED = 32
_TYPICAL_SIZE = 240


class Refusal(Exception):
    """Its message is for `explain`."""

    def __init__(
        self, reason: str = "it needs ranks", culprits: Sequence[Value] = ()
    ) -> None:
        super().__init__(reason)
        self.culprits = culprits  # If that shows only after these calls were lowered.


class Unfusable(Refusal):
    """No kernel computes this."""


class Mismatch(Unfusable):
    """Two sizes must be equal, and no values could make them so."""

    def __init__(
        self, first: Size, second: Size, is_new_relation: bool = False
    ) -> None:
        super().__init__("its sizes do not match")
        self.sizes = first, second
        self.is_new_relation = is_new_relation  # Some could, but the sizes are settled.


class Unfixed(Unfusable):
    """A kernel might compute this if `shapes` gave these sizes as numbers."""

    def __init__(self, reason: str, sizes: Sequence[Size]) -> None:
        super().__init__(reason)
        self.sizes = sizes


class NeedsRank(Refusal):
    """It takes a dimension that `...` stands for."""


class Restart(Exception):
    """Something was learnt that what is lowered already must know too."""


class Backend(NamedTuple):
    """What a kernel has where it runs."""

    has_scratch: bool  # Rows of memory for each thread, for staged values.
    state_block: int  # The elements of a loop's state that a thread or a program takes.
    has_autocast: bool  # Whether kernels give the dtypes of a GPU's autocast.


CPU = Backend(has_scratch=True, state_block=1024, has_autocast=False)
GPU = Backend(has_scratch=False, state_block=256, has_autocast=True)


@dataclass
class Knowledge:
    """What lasts from one attempt to the next."""

    # The values of arguments in a typical call. They choose what is compiled.
    hints: dict[Expr, Any] = field(default_factory=dict)
    # Sizes in terms of others, as `D = 2 * H`.
    solved: dict[Expr, Size] = field(default_factory=dict)
    # An extent whose loop is two, the outer first.
    splits: dict[Size, tuple[Size, Size]] = field(default_factory=dict)
    unrolled: set[int] = field(default_factory=set)
    # What the formulas show of tensors that were first taken for reals of the usual shape.
    shapes: dict[object, tuple[Size, ...]] = field(default_factory=dict)
    kinds: dict[object, Kind] = field(default_factory=dict)
    # Sizes, in the order in which they were named.
    symbols: dict[str, Symbol] = field(default_factory=dict)

    def symbol(self, name: str) -> Symbol:
        return self.symbols.setdefault(name, Symbol(name, Kind.INTEGER))


class Facts:
    def __init__(self, knowledge: Knowledge, default_rank: int = 0) -> None:
        self.knowledge = knowledge
        # Of the shape that every tensor is first taken to have, if the entry has no `shapes`.
        self.default_rank = default_rank
        self.is_default = default_rank > 0
        self.guard: dict[Expr, None] = {}
        # Hints under which a decision would have gone the other way.
        self.forks: list[tuple[Expr, Any]] = []
        self.labels: dict[Expr, str] = {}
        self.typical_strides: dict[Expr, Size] = {}
        # The tensors that were used as indices, each with the sizes that it picks from.
        self.indices: dict[object, list[Size]] = {}
        self.is_settled = False  # Then sizes that are not equal yet are a `Mismatch`.
        # The dtypes of operands that may well hold no reals.
        self.may_be_masks: set[Term] = set()
        # Those of their sums, which a real holds exactly.
        self.counts: set[Term] = set()
        self.dtypes: dict[Term, None] = {}  # Those that it casts to.
        self.stores: list[Store] = []  # Those that fill lowering's own temporaries.
        self.may_be_indices: set[object] = set()  # Formulas ask if these are floating.
        self.temporaries: list[Buffer] = []
        self.stored: dict[object, Buffer] = {}  # Those among them that spare repeats.
        # A cast to another tensor's dtype only gives a composite or a gradient its type.
        self.casts_may_skip = False
        self.backend = CPU
        # The function's values that are being lowered, each for the one before it.
        self.readers: list[Value] = []
        # The calls behind each expression that a later step may find it cannot take.
        self.suspects: dict[Expr, list[Value]] = {}
        self.is_backward = False
        # The rank of the tensors that are taken to have another innermost dimension, and that.
        self.transposed: tuple[int, int] | None = None
        self.depth = 0  # In the bodies of composites.
        self._lowest: dict[Expr, int] = {LEADING: 1, LEADING_RANK: 0}
        self._nonnegative: list[Size] = []
        self._counters = count()

    def hint(self, term: Term) -> Any:
        if not isinstance(term, Expr):
            return term
        if term in self.knowledge.hints:
            return self.knowledge.hints[term]
        if term in self.typical_strides:
            return self.hint(self.typical_strides[term])
        if isinstance(term, Symbol) and term.kind is Kind.INTEGER:
            return 1 if term is LEADING_RANK else _TYPICAL_SIZE + term.order[1] % 7
        if isinstance(term, Op) and term.name in _TYPICAL:
            return _TYPICAL[term.name]
        if isinstance(term, Op) and term.name == "floor_divide":
            return self.hint(term.operands[0]) // (self.hint(term.operands[1]) or 1)
        if isinstance(term, Polynomial | Op) and term.is_uniform:
            value = term.over(map(self.hint, term.operands))
            if not isinstance(value, Expr):
                return value
        raise Unfusable("it depends on a value that only the call knows")

    def proves(self, condition: Condition) -> bool:
        match condition:
            case bool():
                return condition
            case Op(name="is_nonnegative", operands=[Expr() | int() as size]):
                return self.is_nonnegative(size)
            case Op(
                name="not", operands=[Op(name="is_zero" | "is_nonnegative") as inner]
            ):
                size = inner.operands[0]
                is_positive = inner.name == "is_zero" and self.is_nonnegative(size - 1)
                if is_positive or self.is_nonnegative(-size - 1):
                    return True
            case Op(name="and" | "or"):
                every = all if condition.name == "and" else any
                if every(map(self.proves, condition.parts)):
                    return True
        return condition in self.guard

    def simplified(self, condition: Condition) -> Condition:
        if self.proves(condition):
            return True
        return False if self.proves(op("not", condition)) else condition

    def is_nonnegative(self, size: Size) -> bool:
        if isinstance(size, int):
            return size >= 0
        for atom in _atoms(size):
            if (extent := _extent_of(atom)) is not None:
                if not (line := coefficient(size, atom)):
                    return False
                step, rest = line
                if self.is_nonnegative(step):
                    return self.is_nonnegative(rest)
                lowest = rest + step * (extent - 1)
                return self.is_nonnegative(-step) and self.is_nonnegative(lowest)
        return any(self._is_evident(size - known) for known in (0, *self._nonnegative))

    def _is_evident(self, size: Size) -> bool:
        raised = {}
        for atom in _atoms(size):
            if (lowest := self._lower_bound(atom)) is None:
                return False
            raised[atom] = atom + lowest
        shifted = substitute(size, raised)
        return all(factor > 0 for factor in terms_of(shifted).values())

    def _lower_bound(self, atom: Expr) -> int | None:
        is_size = isinstance(atom, Symbol) and atom.name in self.knowledge.symbols
        return self._lowest.get(atom, 1 if is_size else None)

    def require(self, condition: Condition, reason: str = "it would raise") -> None:
        condition = self.simplified(condition)
        if condition is False or not (condition is True or condition.is_uniform):
            raise Unfusable(reason)
        if condition is True:
            return
        for part in operands_of(condition, "and"):
            self.require(part, reason)
        for size in operands_of(condition, "is_zero"):
            self._solve(size)
        for size in operands_of(condition, "is_nonnegative"):
            self._nonnegative.append(size)
            match list(terms_of(size).items()):
                case [((atom,), 1), ((), number)]:
                    self._lowest[atom] = -number
        if not operands_of(condition, "and"):
            self.guard[condition] = None

    def require_equal(self, first: Size, second: Size) -> None:
        if first != second:
            condition = self.simplified(op("is_zero", first - second))
            if self.is_never_zero(first - second):
                raise Mismatch(first, second)
            if self.is_settled and condition is not True:
                sizes = {*self.knowledge.symbols.values()}
                if sizes.issuperset(_atoms(first - second)):
                    raise Mismatch(first, second, is_new_relation=True)
            self.require(condition)

    def is_never_zero(self, size: Size) -> bool:
        return self.proves(op("not", op("is_zero", size))) or self._has_no_root(size)

    def _has_no_root(self, size: Size) -> bool:
        """As for `2 * N - 3`."""
        *factors, (monomial, number) = terms_of(size).items()
        return len(factors) == 1 and not monomial and number % factors[0][1] != 0

    def _solve(self, size: Size) -> None:
        """Writes the size that was named last in terms of the others, if it can."""
        sizes = self.knowledge.symbols.values()
        if self.is_default or not set(_atoms(size)) <= set(sizes):
            return
        for symbol in reversed(sizes):
            step, rest = coefficient(size, symbol) or (0, 0)
            value, left = divided(-rest, step)
            if step != 0 and left == 0 and not self.is_nonnegative(-value):
                self._learn(symbol, value)

    def _learn(self, symbol: Expr, value: Size) -> None:
        solved = self.knowledge.solved
        solved |= {
            key: substitute(size, {symbol: value}) for key, size in solved.items()
        }
        solved[symbol] = value
        raise Restart

    def decide(self, condition: Condition) -> bool:
        """As in a typical call."""
        condition = self.simplified(condition)
        if isinstance(condition, bool):
            return condition
        holds = bool(self.hint(condition))
        self.forks += self._flipping(condition, holds)
        self.guard[condition if holds else op("not", condition)] = None
        for size in operands_of(condition, "is_nonnegative"):
            self._nonnegative.append(size if holds else -size - 1)
        return holds

    def _flipping(self, condition: Expr, holds: bool) -> Iterator[tuple[Expr, Any]]:
        hints = self.knowledge.hints
        parts = in_order([condition], hints.__contains__)
        numbers = [at for part in parts for at in part.operands if type(at) is float]
        choices: dict[Kind, Sequence[Any]] = {
            Kind.BOOL: (True, False),
            Kind.INTEGER: (0, 1, 2),  # As the values of `reduction` are.
            Kind.REAL: numbers,
        }
        for part in filter(hints.__contains__, parts):
            for value in choices.get(part.kind, ()):
                if bool(self.hint(substitute(condition, {part: value}))) != holds:
                    yield part, value
                    break

    def fix(self, size: Size) -> int:
        """For an integer that decides structure."""
        if isinstance(size, int):
            return size
        atoms = _atoms(size)
        if LEADING_RANK in in_order([size]):
            raise NeedsRank
        if not all(atom in self.knowledge.hints for atom in atoms):
            raise Unfusable("its structure depends on a size")
        value: int = self.hint(size)
        self.guard[op("is_zero", size - value)] = None
        return value

    def settled(self, size: Term) -> Term:
        """With the usual value of each integer argument in it, as a number of groups is."""
        given = [] if self.is_default else self.knowledge.hints.keys() & _atoms(size)
        return substitute(
            size, {at: self.fix(at) for at in sorted(given, key=by_order)}
        )

    def quotient(self, size: Size, divisor: Size) -> Size:
        """`size // divisor`. Of sizes, it takes the division to be exact if it may be."""
        if isinstance(size, int) and isinstance(divisor, int):
            self.require(divisor != 0)
            return size // divisor
        divisor = self.settled(divisor)
        self.require(op("is_nonnegative", divisor - 1))
        # As `N` does in `N * D // (N * groups)`, a size may cancel.
        for atom in _atoms(divisor):
            (top, left), (bottom, more) = divided(size, atom), divided(divisor, atom)
            if left == more == 0 and self.is_nonnegative(atom - 1):
                return self.quotient(top, bottom)
        whole, rest = divided(size, divisor)
        if isinstance(divisor, int):
            constant = terms_of(rest).get((), 0)
            whole, rest = (
                whole + constant // divisor,
                rest - constant + constant % divisor,
            )
        if self.is_nonnegative(rest) and self.is_nonnegative(divisor - 1 - rest):
            return whole
        for atom in _atoms(rest):
            step, _ = coefficient(rest, atom) or (0, 0)
            inner, left = divided(divisor, step)
            if isinstance(atom, Axis) and left == 0:
                self.split(atom, inner)
        if not self.is_default and isinstance(rest, Expr) and rest.is_uniform:
            self._make_multiple(rest, divisor)
        part: Size = op("floor_divide", rest, divisor)
        return whole + part

    def _make_multiple(self, size: Expr, divisor: Size) -> None:
        """The first size in `size` that is named becomes a multiple of `divisor`."""
        monomials = [item for item in terms_of(size) if item]
        named = [
            item for item in self.knowledge.symbols.values() if item in monomials[0]
        ]
        if len(monomials) == 1 and named and named[0] not in _atoms(divisor):
            factor, left = divided(divisor, terms_of(size)[monomials[0]])
            # In `C * H * W // groups`, the batch is not there and the channels come first.
            part = self.knowledge.symbol(f"{named[0].name}_part")
            self._learn(named[0], (factor if left == 0 else divisor) * part)

    def split(self, axis: Axis, inner: Size) -> None:
        """Starts again with two loops for the axis, if `inner` divides its extent."""
        outer, left = divided(axis.extent, inner)
        if left == 0 and 1 not in (outer, inner) and self.is_nonnegative(inner - 1):
            self.knowledge.splits[axis.extent] = outer, inner
            raise Restart

    def is_below(self, index: Size, bound: Size) -> Condition:
        """For a join. It reshapes the loops so that each piece has its own code, if it can."""
        condition = self.simplified(op("is_nonnegative", bound - 1 - index))
        for axis in () if isinstance(condition, bool) else _atoms(index):
            if isinstance(axis, Axis):
                self._unroll(axis.extent)
                step, rest = coefficient(index - bound, axis) or (0, 0)
                for monomial in terms_of(rest) if step == 1 else ():
                    if monomial and len(terms_of(rest)) == 1 and not axes_of(rest):
                        self.split(axis, from_terms({monomial: 1}))
                if isinstance(rest, int) and isinstance(axis.extent, int) and step == 1:
                    self.split(axis, abs(rest))
        return condition

    def _unroll(self, extent: Size) -> None:
        if isinstance(extent, int) and extent <= MAX_UNROLLED:
            self.knowledge.unrolled.add(extent)
            raise Restart

    def is_unrolled(self, extent: Size) -> bool:
        return isinstance(extent, int) and (
            extent <= ALWAYS_UNROLLED or extent in self.knowledge.unrolled
        )

    def counter(self, extent: Size, name: str) -> Counter:
        return Counter(extent, name, next(self._counters))

    def floor(self, size: Size, divisor: Size) -> Size:
        """As `quotient`, for a positive divisor, and it assumes nothing."""
        if isinstance(size, int) and isinstance(divisor, int):
            return size // divisor
        return size if divisor == 1 else op("floor_divide", size, divisor)

    def loops_over(
        self, sizes: Iterable[Size], taken: Iterable[Axis]
    ) -> tuple[tuple[Axis, ...], list[tuple[Size, ...]]]:
        """New axes, and the indices that cover `sizes` with them: several if any is unrolled."""
        axes: list[Axis] = []
        taken = set(taken)

        def indices(extent: Size) -> Sequence[Size]:
            if extent in self.knowledge.splits:
                outer, inner = self.knowledge.splits[extent]
                pairs = product(indices(outer), indices(inner))
                return [high * inner + low for high, low in pairs]
            if isinstance(extent, int) and self.is_unrolled(extent):
                self.require(extent > 0, "it has no elements")
                return range(extent)
            candidates = (Axis(extent, number) for number in count())
            axes.append(next(at for at in candidates if at not in (*taken, *axes)))
            return axes[-1:]

        every = list(product(*map(indices, sizes)))
        return tuple(axes), every


# The value of a host function in a typical call.
_TYPICAL = {
    **dict.fromkeys(("dtype", "promote", "floated", "widened"), "float32"),
    "default_dtype": "float32",
    "is_present": True,
    "is_autocast": False,
    "is_widening": False,
}


def _atoms(size: Size) -> list[Expr]:
    return list(dict.fromkeys(atom for monomial in terms_of(size) for atom in monomial))


def _extent_of(atom: Expr) -> Size | None:
    if isinstance(atom, Axis | Counter):
        return atom.extent
    checked = operands_of(atom, "checked")
    return checked[1] if checked else None


_CURRENT: ContextVar[Facts] = ContextVar("facts")


def facts() -> Facts:
    """Those of the lowering in progress. A record's `loop` is plain Python, and cannot pass them."""
    return _CURRENT.get()


@contextmanager
def knowing(current: Facts) -> Iterator[None]:
    token = _CURRENT.set(current)
    try:
        yield
    finally:
        _CURRENT.reset(token)
