"""Chooses which values share a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cache

from derivgen.ir.graph import in_order
from derivgen.ir.values import Value, Variable
from derivgen.kernel.groups import PASSED_ON, REDUCTIONS
from derivgen.kernel.spelling import Part, Term, row_key

# Past these a loop is slow to compile, and runs out of registers.
_MAX_MEMBERS = 250
_MAX_TENSORS = 20
_SCATTERS = ("scatter", "scatter_add")
_FREE_OF_COST = PASSED_ON | {
    "same",
    "given",
    "choose",
    "refuse",
    "absent",
    "cast",
    "promote",
}
_FREE_OF_COST |= {"total_gradient"}


class Frame(Enum):
    """Whether a value has the rows' dimensions."""

    FREE = auto()  # It takes the frame of what reads it.
    KEPT = auto()
    DROPPED = auto()
    ANY = auto()  # Asked of a value that is read only for its dtype.


def is_total(term: Term) -> bool:
    return term.instruction.startswith("total_")


def _leaves(part: Part, frame: Frame) -> Iterator[tuple[Value, Frame]]:
    """With the frame that each must have. `FREE` stands for that of the whole."""
    if not isinstance(part, Term):
        yield part, frame
        return
    name = part.instruction
    if frame is not Frame.ANY and name == "unsqueeze":
        frame = Frame.DROPPED
    elif frame is not Frame.ANY and (
        name in REDUCTIONS or name in ("squeeze", *_SCATTERS)
    ):
        frame = Frame.KEPT
    for place, operand in enumerate(part.operands):
        is_dtype = name == "cast" and place == 1
        if not (name == "rounded" and place == 1):
            yield from _leaves(operand, Frame.ANY if is_dtype else frame)


def subterms(part: Part) -> Iterator[Term]:
    if isinstance(part, Term):
        yield part
        for operand in part.operands:
            yield from subterms(operand)


def does_work(term: Term) -> bool:
    """False for views, casts and choices."""
    return any(item.instruction not in _FREE_OF_COST for item in subterms(term))


def _frame(part: Part, frames: Mapping[Value, Frame]) -> Frame:
    if not isinstance(part, Term):
        return frames.get(part, Frame.FREE)
    name = part.instruction
    if name in REDUCTIONS or name in ("unsqueeze", *_SCATTERS):
        return Frame.KEPT
    if name == "squeeze":
        return Frame.DROPPED
    operands = part.operands[:1] if name in ("cast", "rounded") else part.operands
    found = {_frame(operand, frames) for operand in operands}
    return next(
        (item for item in (Frame.KEPT, Frame.DROPPED) if item in found), Frame.FREE
    )


class Partition:
    """`terms` has the values that a loop could compute, and `after` what each must wait for."""

    def __init__(
        self,
        roots: Sequence[Value],
        terms: Mapping[Value, Term],
        after: Callable[[Value], Sequence[Value]],
        weights: Mapping[Value, int],
    ) -> None:
        self.roots = roots
        self.terms = dict(terms)
        self._after = cache(after)
        self._term_leaves: dict[int, tuple[Term, list[tuple[Value, Frame]]]] = {}
        self._weights = weights
        self.frames: dict[Value, Frame] = {}
        self._leaves: dict[Value, list[tuple[Value, Frame]]] = {}
        self.groups: list[list[Value]] = []  # Members come after what they read.
        self.outputs: set[Value] = set()
        while not self._attempt():
            pass
        self.groups = [group for group in self.groups if self._pays(group)]

    def leaves(self, value: Value) -> list[Value]:
        return [leaf for leaf, _ in self._leaves[value]]

    def _leaves_of(self, term: Term) -> list[tuple[Value, Frame]]:
        if id(term) not in self._term_leaves:
            self._term_leaves[id(term)] = term, list(_leaves(term, Frame.FREE))
        return self._term_leaves[id(term)][1]

    def _parts(self, value: Value) -> Sequence[Value]:
        if value not in self.terms:
            return value.operands
        leaves = self._leaves_of(self.terms[value])
        return [*self._after(value), *(leaf for leaf, _ in leaves)]

    def _attempt(self) -> bool:
        """False if it found values to leave to ATen, and must start again."""
        self._find_frames(in_order(self.roots, self._parts))
        order = in_order(self.roots, self._parts)
        parts = {value: self._parts(value) for value in order}
        self.groups = [
            piece
            for group in self._grouped(order, parts)
            for piece in self._split(group)
        ]
        homes = {value: group for group in self.groups for value in group}
        self.outputs = {root for root in self.roots if root in homes}
        for value in order:
            home = homes.get(value)
            self.outputs.update(
                part for part in parts[value] if homes.get(part, home) is not home
            )
        # From the last, so that a chain of views goes in one attempt.
        views = set()
        for value in reversed(order):
            if value in self.outputs and self._is_view(self.terms[value], value, homes):
                views.add(value)
                self.outputs.update(part for part in parts[value] if part in homes)
        for value in views:
            del self.terms[value]
        return not views

    def _find_frames(self, order: Sequence[Value]) -> None:
        self.frames.clear()
        row_keys = {
            row_key(term.operands[1])
            for value in order
            for term in subterms(self.terms.get(value, value))
            if term.instruction in (*REDUCTIONS - {"sum_to"}, *_SCATTERS)
        }
        for value in order:
            term = self.terms.get(value)
            if term and self._is_idle_view(term, row_keys):
                del self.terms[value]
            elif term:
                term = self.terms[value] = self._with_one_frame(term)
                frame = _frame(term, self.frames)
                self._leaves[value] = [
                    (leaf, frame if asked is Frame.FREE else asked)
                    for leaf, asked in self._leaves_of(term)
                ]
                if not is_total(term):
                    self.frames[value] = frame

    def _is_idle_view(self, term: Term, row_keys: set[object]) -> bool:
        """A dimension that is added only to broadcast would make rows where none are needed."""
        if term.instruction not in ("squeeze", "unsqueeze"):
            return False
        operand, key = term.operands[0], row_key(term.operands[1])
        is_computed = isinstance(operand, Term) or operand in self.terms
        return key not in row_keys and not (
            is_computed and key == {-1} and not row_keys
        )

    def _with_one_frame(self, term: Term) -> Term:
        """A choice such as `x if rank == 0 else x.unsqueeze(-1)` is fused for one outcome."""
        if term.instruction != "choose" or _frame(term, self.frames) is not Frame.KEPT:
            return term
        operands = (
            Term("refuse") if _frame(item, self.frames) is Frame.DROPPED else item
            for item in term.operands
        )
        return Term("choose", tuple(operands))

    def _joined(self, value: Value) -> set[Value]:
        """The parts of `value` that can be in its loop."""
        leaves = self._leaves[value] if value in self.terms else ()
        is_near = {leaf: leaf in self.frames for leaf, _ in leaves}
        for leaf, asked in leaves:
            if asked is not Frame.ANY and self.frames.get(leaf) not in (
                Frame.FREE,
                asked,
            ):
                is_near[leaf] = False
        return {leaf for leaf in is_near if is_near[leaf]}

    def _grouped(
        self, order: Sequence[Value], parts: Mapping[Value, Sequence[Value]]
    ) -> list[list[Value]]:
        """A value joins the first loop that reads it, and that loop runs as early as it can."""
        joined = {value: self._joined(value) for value in order}
        depths = dict.fromkeys(order, 0)
        for value in reversed(order):
            for part in parts[value]:
                depth = depths[value] + (part not in joined[value])
                depths[part] = max(depths[part], depth)
        leaders = {value: value for value in order}

        def leader(value: Value) -> Value:
            while leaders[value] is not value:
                leaders[value] = leaders[leaders[value]]
                value = leaders[value]
            return value

        def unite(first: Value, second: Value) -> None:
            leaders[leader(first)] = leader(second)

        members = [value for value in order if value in self.terms]
        for value in members:
            for part in joined[value]:
                if depths[part] == depths[value]:
                    unite(part, value)
        stages = dict.fromkeys(order, 0)
        for value in sorted(order, key=lambda value: -depths[value]):
            own = leader(value) if value in self.terms else value
            for part in parts[value]:
                is_fused = part in self.terms
                stage = stages[leader(part) if is_fused else part]
                must_wait = is_fused and part not in joined[value]
                stages[own] = max(stages[own], stage + must_wait)
        stage_of = {value: stages[leader(value)] for value in members}
        readers: dict[tuple[Value, int], Value] = {}
        for value in members:
            for leaf, asked in [(value, Frame.FREE), *self._leaves[value]]:
                if leaf.type.is_tensor and (
                    asked is not Frame.ANY or leaf in self.terms
                ):
                    unite(value, readers.setdefault((leaf, stage_of[value]), value))
        groups: dict[Value, list[Value]] = {}
        for value in members:
            groups.setdefault(leader(value), []).append(value)
        return list(groups.values())

    def _split(self, group: list[Value]) -> list[list[Value]]:
        leaves = {leaf for value in group for leaf in self.leaves(value)}.difference(
            group
        )
        num_tensors = sum(leaf.type.is_tensor for leaf in leaves)
        if len(group) <= _MAX_MEMBERS and num_tensors <= _MAX_TENSORS:
            return [group]
        half = len(group) // 2
        return self._split(group[:half]) + self._split(group[half:])

    def _is_view(self, part: Part, owner: Value, homes: Mapping[Value, object]) -> bool:
        """Whether writing `part` out could copy what ATen only refers to."""
        if not isinstance(part, Term):
            is_member = homes.get(part) is homes[owner]
            return not is_member or self._is_view(self.terms[part], owner, homes)
        name = part.instruction
        if name in ("expand", "filled", "absent"):
            return True
        if name == "total_gradient" and self._is_incoming(part.operands[0]):
            return False
        operands = part.operands[1:] if name == "choose" else part.operands[:1]
        return name in _FREE_OF_COST and any(
            self._is_view(operand, owner, homes) for operand in operands
        )

    def _is_incoming(self, part: Part) -> bool:
        """A runtime passes such a gradient on as it is, unless it has to sum or cast it."""
        term = self.terms.get(part) if isinstance(part, Value) else None
        is_cast = term and term.instruction == "cast"
        return type(term.operands[0] if term and is_cast else part) is Variable

    def _pays(self, group: Sequence[Value]) -> bool:
        """One call gains nothing, and ATen's own kernel may be better."""
        weights = (
            self._weights.get(value, does_work(self.terms[value])) for value in group
        )
        return sum(weights) > 1
