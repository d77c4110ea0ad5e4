"""Orders the loops of each store, and divides the stores among kernels.

An expression is computed in the outermost loop that binds its axes. That is free of repeats
only if the loops around it are just those axes. Where they are not and it is costly, or where
it reduces over the loop that threads share, it goes through memory to a later kernel.

What a kernel does in each case:

- A reduction's axes lie innermost: it takes several passes over a row while it is in the
  cache. A costly value is *staged* in scratch memory for the later passes.
- They lie between, as an image's channels do: it runs the vector along the innermost axis,
  and stages what the passes load. If the results are reduced in turn, it stores them first.
- They lie outermost, as for a bias's gradient: it adds into memory. Each thread has its own
  totals, which are then added in a fixed order.
- A costly value would be computed again for each turn of an outer loop: it is split, and
  passes it on in a temporary.
- A size is small and fixed: it unrolls it. The vector runs along the next axis, and whole
  vectors are shuffled into components.
- A join has pieces of equal size: it splits the axis, so that each piece has its own store.
  Otherwise the loads have masks.
- `cumsum`, `cumprod` or `logcumsumexp` runs along a row: it fills a row of scratch memory,
  scans it, and reads it at any index.
- Pairs of long vectors are reduced: it holds one number for each pair in such a row, so
  that the work on those numbers has whole vectors.
- A store goes by an index: it checks the index, and adds into memory as above.
- The entry has `shapes`: it has a twin for channels-last inputs, or for a transposed
  matrix, which the guard tries first. Channels in groups are reduced for each channel, and
  then for each group.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import combinations
from typing import Any

from derivgen.kernel.buffers import temporary
from derivgen.kernel.facts import Unfusable, facts
from derivgen.kernel.ir import (
    COSTLY,
    LEADING,
    TRANSCENDENTAL,
    Axis,
    Buffer,
    Expr,
    Kind,
    Load,
    Op,
    Reduce,
    Scan,
    Size,
    Store,
    Term,
    axes_of,
    by_order,
    coefficient,
    from_terms,
    in_order,
    op,
    operands_of,
    rewrites,
    terms_of,
)

Nest = tuple[Axis, ...]
_MAX_EXPRESSIONS = 6000


def expressions_of(stores: Iterable[Store]) -> list[Expr]:
    roots = (term for store in stores for term in (store.offset, store.value))
    return in_order(roots, lambda item: item.is_uniform)


def axis_order(stores: Sequence[Store]) -> dict[Axis, int]:
    """Outermost first: as memory has them, and else with a reduction's own axes inside."""
    expressions = expressions_of(stores)
    offsets = [item.offset for item in expressions if isinstance(item, Load)]
    offsets += [store.offset for store in stores]
    chains = sorted(map(_by_step, dict.fromkeys(offsets)), key=len, reverse=True)
    pairs = [pair for chain in chains for pair in combinations(chain, 2)]
    for item in reversed(expressions):
        if isinstance(item, Reduce):
            free = sorted(item.axes, key=by_order)
            pairs += [(outer, inner) for outer in free for inner in item.bound]
    axes = [item for item in expressions if isinstance(item, Axis)]
    inside: dict[Axis, set[Axis]] = {
        axis: set()
        for nest in (axes, *(store.nest for store in stores))
        for axis in nest
    }
    rows = [
        (axis, other) for axis in inside if axis.extent is LEADING for other in inside
    ]
    for outer, inner in dict.fromkeys(rows + pairs):
        if outer is not inner and outer not in inside[inner]:
            for axis, held in inside.items():
                if axis is outer or outer in held:
                    held |= {inner, *inside[inner]}
    ordered = sorted(inside, key=lambda axis: -len(inside[axis]))
    return {axis: place for place, axis in enumerate(ordered)}


def _by_step(offset: Size) -> list[Axis]:
    """The axes of an access, by their typical steps. One that an index hides comes first."""

    def step(axis: Axis) -> float:
        # One that only wraps around still has a step of its own.
        own = {key: at for key, at in terms_of(offset).items() if axis in key}
        line = coefficient(from_terms(own), axis) if own else None
        return -abs(facts().hint(line[0])) if line else float("-inf")

    return sorted(sorted(axes_of(offset), key=by_order), key=step)


class Schedule:
    """With `local`, it is for one turn of a loop, and that gives the turn's own memory."""

    def __init__(
        self,
        stores: Sequence[Store],
        local: Callable[[str, Kind, tuple[Size, ...]], Buffer] | None = None,
    ) -> None:
        self._local = local
        self.temporaries: dict[Buffer, Nest] = (
            {}
        )  # Those that it made, with their axes.
        if len(expressions_of(stores)) > _MAX_EXPRESSIONS:
            raise Unfusable("it is too large for a kernel")
        self.order = axis_order(stores)
        self.stores: list[Store] = []  # Each comes after those that fill what it loads.
        self._placed: dict[tuple[Expr, Nest], Term] = {}
        self._in_memory: dict[tuple[Expr, Nest], Load] = {}
        self._is_costly: dict[Expr, bool] = {}
        # The innermost axes, if they are one that was split, as channels are into groups.
        self._split: Nest = tuple(self.order)[-2:]
        if tuple(at.extent for at in self._split) in facts().knowledge.splits.values():
            stores = _rewritten(stores, self._in_two_steps)
        else:
            self._split = ()
        if facts().backend.has_scratch:
            self._of_pairs: set[Expr] = set()
            stores = _rewritten(stores, self._with_rows)
        self._columns = set() if local else self._nested_columns(stores)
        loads = (at for at in expressions_of(stores) if isinstance(at, Load))
        offsets = [at.offset for at in loads] + [at.offset for at in stores]
        self._in_offsets = set(in_order(offsets))
        buffers = [store.buffer for store in stores]
        for store in stores:
            total = (operands_of(store.value, "rounded") or [store.value])[0]
            is_whole = buffers.count(store.buffer) == 1 and axes_of(total) == {
                *store.nest
            }
            is_sum = type(total) is Reduce and total.combiner == "sum"
            is_whole = bool(store.combiner) if local else is_whole
            if is_whole and is_sum and self._joins(total, stores):
                store.buffer.is_summed = True
                self._add_total(store, total)
            else:
                self._add(store)

    def _in_two_steps(self, item: Expr, operands: list[Term]) -> Term:
        """Reduces for each channel first, so that a vector can run across the groups."""
        (group, member), made = self._split, item.over(operands)
        if type(made) is Reduce and member in made.bound and group in made.axes:
            rest = tuple(axis for axis in made.bound if axis is not member)
            body = Reduce(made.combiner, rest, made.body) if rest else made.body
            return Reduce(made.combiner, (member,), body)
        return made

    def _with_rows(self, item: Expr, operands: list[Term]) -> Term:
        """For pairs of long vectors. What is one number for a pair is held for a row of pairs.

        Then it is worked out once, and the work on those numbers has a vector of its own.
        """

        def row(value: Term) -> Term:
            axis = self._sorted(value.axes)[-1]
            return op("item", Scan("copy", (axis,), value), axis)

        for place, part in enumerate(item.operands):
            if part in self._of_pairs and part.axes < item.axes and self._costs(part):
                operands[place] = row(operands[place])
        if self._is_of_a_pair(item):
            self._of_pairs.add(item)
            return row(item.over(operands))
        alike = (part for part in item.parts if part.axes == item.axes)
        if item.kind is Kind.REAL and not self._of_pairs.isdisjoint(alike):
            self._of_pairs.add(item)
        return item.over(operands)

    def _is_of_a_pair(self, item: Expr) -> bool:
        """Whether it reduces innermost, and each side's vector is read for many of the other."""
        if type(item) is not Reduce or item.bound != tuple(self.order)[-1:]:
            return False
        loads = [at.axes for at in in_order([item.body]) if isinstance(at, Load)]
        sides = {axes & item.axes for axes in loads if item.bound[0] in axes} - {
            frozenset()
        }
        return len(sides) > 1 and item.axes not in sides

    def _nested_columns(self, stores: Sequence[Store]) -> set[Expr]:
        """Reductions down the columns of an input that two passes along the row would repeat."""
        last = set(tuple(self.order)[-1:])

        def nearest(term: Term) -> list[Reduce]:
            found = in_order([term], lambda item: isinstance(item, Reduce))
            return [item for item in found if type(item) is Reduce]

        def is_column(item: Reduce) -> bool:
            loads = (at for at in in_order([item]) if type(at) is Load)
            whole = item.axes.union(item.bound)
            return last <= item.axes and any(at.axes == whole for at in loads)

        passes = [at.body for at in expressions_of(stores) if type(at) is Reduce]
        repeated: set[Expr] = set()
        for later in map(nearest, [*passes, *(store.value for store in stores)]):
            for earlier in (item for item in later if last <= {*item.bound}):
                shared = {*nearest(earlier.body)} & {*later}
                repeated |= {item for item in shared if is_column(item)}
        return repeated

    def _is_for_a_group(self, term: Expr, axes: Collection[Axis]) -> bool:
        """Whether it would keep the loops over `_split` apart. Then each channel gets a copy."""
        is_inside = len({*axes} - term.axes) > 1 and {*self._split} <= {*axes}
        return is_inside and [at in term.axes for at in self._split] == [True, False]

    def _sorted(self, axes: Iterable[Axis]) -> Nest:
        return tuple(sorted(axes, key=self.order.__getitem__))

    def _nest(self, axes: Collection[Axis], value: Term) -> Nest:
        """The axes that more reductions depend on go further out, so that those run once."""
        found = in_order([value], lambda item: isinstance(item, Reduce))
        inner = [
            at.axes
            for at in found
            if isinstance(at, Reduce)
            and at not in self._columns
            and not (self._is_total(at) or self._is_for_a_group(at, axes))
        ]

        def depth(axis: Axis) -> tuple[bool, int]:
            return axis.extent is not LEADING, -sum(axis in free for free in {*inner})

        return tuple(sorted(self._sorted(axes), key=depth))

    def _joins(self, total: Reduce, stores: Sequence[Store]) -> bool:
        """Whether an output is added up in memory, if only to share another's pass."""
        nest = self._sorted([*total.axes, *total.bound])
        is_shared = any(set(store.nest) == set(nest) for store in stores)
        return self._is_total(total) or (is_shared and nest[-1] in total.axes)

    def _is_total(self, reduction: Reduce) -> bool:
        """Whether it is better added up in memory, in the order in which its terms lie."""
        if isinstance(reduction, Scan):
            return False
        first = min(map(self.order.__getitem__, reduction.bound))
        is_inside = [self.order[axis] > first for axis in reduction.axes]
        if all(is_inside) or (self._split and reduction.axes >= {*self._split}):
            return True
        return any(is_inside) and any(
            isinstance(item, Reduce) and not item.axes.isdisjoint(reduction.bound)
            for item in in_order([reduction.body])
        )

    def _add(self, store: Store) -> None:
        nest = self._nest(store.nest, store.value)
        offset, value = (
            self._place(term, nest) for term in (store.offset, store.value)
        )
        self.stores.append(store._replace(offset=offset, value=value, nest=nest))

    def _add_total(self, store: Store, total: Reduce) -> None:
        """The innermost axes that it reduces over still add up in registers."""
        nest = self._nest([*total.axes, *total.bound], total.body)
        value, depth = self._place(total.body, nest), len(nest)
        while depth and nest[depth - 1] in total.bound:
            depth -= 1
        if nest[depth:]:
            value = Reduce(total.combiner, nest[depth:], value)
        self.stores.append(
            store._replace(value=value, nest=nest[:depth], combiner=total.combiner)
        )

    def _place(self, term: Term, nest: Nest) -> Any:
        if not isinstance(term, Expr) or term.is_uniform or isinstance(term, Axis):
            return term
        is_number = term.kind is Kind.REAL and not isinstance(term, Scan)
        if is_number and self._is_for_a_group(term, nest):
            return self._from_memory(term, self._split[1])
        depth = max((nest.index(axis) + 1 for axis in term.axes), default=0)
        key = term, nest[:depth]
        if key not in self._placed:
            is_total = isinstance(term, Reduce) and self._is_total(term)
            is_total |= term in self._columns
            is_repeated = depth > len(term.axes) and (
                self._costs(term) or self._is_scattered(term) or self._is_label(term)
            )
            is_misplaced = _is_misplaced_scan(term, nest)
            if is_misplaced and _is_misplaced_scan(term, self._nest(term.axes, term)):
                culprits = facts().suspects.get(term.parts[0], ())
                raise Unfusable("it runs along a single row", culprits)
            if is_total or is_repeated or is_misplaced:
                self._placed[key] = self._from_memory(term)
            elif isinstance(term, Reduce):
                self._placed[key] = self._reduced(term, nest[:depth])
            else:
                operands = [self._place(item, nest[:depth]) for item in term.operands]
                self._placed[key] = term.over(operands)
        return self._placed[key]

    def _reduced(self, term: Any, nest: Nest) -> Term:
        own = self._nest(term.bound, term.body)
        return type(term)(term.combiner, own, self._place(term.body, nest + own))

    def _costs(self, term: Expr) -> bool:
        if term not in self._is_costly:
            if isinstance(term, Reduce):
                is_stored = self._is_total(term) or term in self._columns
                self._is_costly[term] = not is_stored
            else:
                is_slow = isinstance(term, Op) and term.name in COSTLY
                self._is_costly[term] = bool(term.axes) and (
                    is_slow or any(map(self._costs, term.parts))
                )
        return self._is_costly[term]

    def _is_scattered(self, term: Expr) -> bool:
        """A component of `[M, 3]` that every row reads is transposed once."""
        if not isinstance(term, Load) or len(term.axes) != 1 or term.mask is not True:
            return False
        (axis,) = term.axes
        step, _ = coefficient(term.offset, axis) or (0, 0)
        is_innermost = self.order[axis] == len(self.order) - 1
        return is_innermost and isinstance(step, int) and abs(step) > 1

    def _is_label(self, term: Expr) -> bool:
        """The indices of minima, which every row compares with its own, are checked once."""
        if not operands_of(term, "checked") or term.axes != {*tuple(self.order)[-1:]}:
            return False
        return term not in self._in_offsets

    def _from_memory(self, term: Expr, *others: Axis) -> Load:
        key = term, others
        if key not in self._in_memory:
            axes = self._sorted([*term.axes, *others])
            name = facts().labels.get(
                term, "totals" if isinstance(term, Reduce) else "part"
            )
            sizes = tuple(axis.extent for axis in axes)
            buffer = (self._local or temporary)(name, term.kind, sizes)
            self.temporaries[buffer] = axes
            store = Store(buffer, buffer.offset(axes), term, axes)
            if isinstance(term, Reduce) and self._is_total(term) and not others:
                self._add_total(store, term)
            elif term in self._columns and not others:
                self.stores.append(store._replace(value=self._reduced(term, axes)))
            else:
                self._add(store)
            self._in_memory[key] = Load(buffer, store.offset, True)
        return self._in_memory[key]

    def kernels(self, private: Iterable[Buffer] = ()) -> list[list[Store]]:
        """Stores share a kernel if they share their outermost loop, and none waits for another.

        No other schedule reads the temporaries in `private`.
        """
        own = {*private, *self.temporaries}
        stores = self._with_wanted(own)
        ready: dict[Buffer, int] = {}
        stages = []
        for store in stores:
            stages.append(
                max((ready.get(item, 0) for item in _loaded(store)), default=0)
            )
            ready[store.buffer] = max(ready.get(store.buffer, 0), stages[-1] + 1)
        groups: dict[tuple[int, Axis | None], list[Store]] = {}
        parts = [expressions_of([store]) for store in stores]
        reads = [{at for at in found if isinstance(at, Load)} for found in parts]
        maths = [{at for at in found if _is_maths(at)} for found in parts]
        for number, store in enumerate(stores):
            # An output can wait for a kernel that reads the same memory, or does its maths.
            later = (
                (len(maths[other] & maths[number]), stages[other])
                for other, peer in enumerate(stores)
                if store.buffer not in own and outermost(peer) is outermost(store)
                if other != number and stages[other] >= stages[number]
                if not reads[other].isdisjoint(reads[number])
            )
            _, stage = max(later, default=(0, stages[number]))
            groups.setdefault((stage, outermost(store)), []).append(store)
        return [groups[key] for key in sorted(groups, key=lambda key: key[0])]

    def _with_wanted(self, temporaries: set[Buffer]) -> list[Store]:
        """A temporary is filled if a store that loads from it is wanted."""
        wanted: dict[Buffer, Any] = dict.fromkeys(temporaries, False)
        stores = []
        for store in reversed(self.stores):
            stores.append(store._replace(wanted=wanted.get(store.buffer, store.wanted)))
            for buffer in filter(wanted.__contains__, _loaded(store)):
                wanted[buffer] = op("or", wanted[buffer], stores[-1].wanted)
        return [store for store in reversed(stores) if store.wanted is not False]


def _rewritten(
    stores: Sequence[Store], rule: Callable[[Expr, list[Term]], Term]
) -> list[Store]:
    new = rewrites((store.value for store in stores), rule)
    return [at._replace(value=new.get(at.value, at.value)) for at in stores]


def _is_misplaced_scan(term: Expr, nest: Nest) -> bool:
    """A row of totals is held by the loops of just its own axes, and by one at least."""
    rows = (scan.axes for scan in operands_of(term, "item")[:1])
    return any(not axes or axes != set(nest[: len(axes)]) for axes in rows)


def _is_maths(item: Expr) -> bool:
    return isinstance(item, Op) and item.name in TRANSCENDENTAL and bool(item.axes)


def _loaded(store: Store) -> list[Buffer]:
    return [item.buffer for item in expressions_of([store]) if isinstance(item, Load)]


def outermost(store: Store) -> Axis | None:
    """The axis that threads share. A total of everything has it in its reduction."""
    if not store.nest and store.combiner and isinstance(store.value, Reduce):
        return store.value.bound[0]
    return store.nest[0] if store.nest else None
