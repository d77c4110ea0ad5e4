"""Specializes an op: lowers its forward and its derivatives under each signature."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple, TypeVar

from derivgen.ir.spec import DeclaredCall
from derivgen.ir.values import Value
from derivgen.kernel.arguments import Form
from derivgen.kernel.calls import kept_in_some_calls, sizes_passed_on
from derivgen.kernel.facts import (
    Facts,
    Knowledge,
    NeedsRank,
    Restart,
    Unfusable,
    knowing,
)
from derivgen.kernel.ir import Kind
from derivgen.kernel.lowering import Lowering, Scope, form_of
from derivgen.kernel.shapes import full
from derivgen.kernel.signatures import Signature, signatures_of
from derivgen.kernel.tensors import Tensor

_MAX_ATTEMPTS = 200
# For each call in `shapes`, or for an entry that has none. Each costs time to compile.
MAX_SIGNATURES = 16
_Result = TypeVar("_Result")


class Subject(NamedTuple):
    """The functions of one op, each with the values that it gives."""

    functions: Mapping[str, tuple[Scope, Sequence[Value]]]  # Forward comes first.
    outputs: Mapping[str, Value]  # What forward computes for each, by name.


class Specialization:
    """Which values a kernel can compute under one signature, and every tensor's shape."""

    def __init__(self, subject: Subject, signature: Signature) -> None:
        self.signature = signature
        self.knowledge = Knowledge(dict(signature.hints), kinds=dict(signature.kinds))
        self.outputs: dict[str, Form | None] = {}
        self.lowerings: dict[str, Lowering] = {}
        _, self.facts = self.attempt(lambda: self._lower(subject), self.knowledge)

    def attempt(
        self, work: Callable[[], _Result], knowledge: Knowledge | None = None
    ) -> tuple[_Result, Facts]:
        """Does `work` again until it learns nothing more. Loops' shapes are its own."""
        if knowledge is None:
            knowledge = copy(self.knowledge)
            knowledge.splits, knowledge.unrolled = {}, set(knowledge.unrolled)
            knowledge.solved = dict(knowledge.solved)
        for _ in range(_MAX_ATTEMPTS):
            facts = Facts(knowledge, len(self.signature.default))
            try:
                with knowing(facts):
                    return work(), facts
            except Restart:
                continue
        raise Unfusable("its sizes have too many relations")

    def _lower(self, subject: Subject) -> None:
        self.outputs.clear()
        for title, (scope, roots) in subject.functions.items():
            lowering = Lowering(scope, self.signature, self.outputs)
            self.lowerings[title] = lowering
            _visit(lowering, roots)
            for name, value in subject.outputs.items() if title == "forward" else ():
                self.outputs |= _forms(lowering, name, value)

    def forks(self) -> Iterator[Signature]:
        """Those under which it would have decided otherwise."""
        kinds = self.signature.kinds
        for key in sorted(self.facts.may_be_indices - {*kinds}, key=str):
            yield replace(self.signature, kinds={**kinds, key: Kind.INTEGER})
        for hint, value in dict.fromkeys(self.facts.forks):
            if not any(
                hint in item.arguments.given for item in self.lowerings.values()
            ):
                yield from self.signature.forked(hint, value)


def _visit(lowering: Lowering, roots: Sequence[Value]) -> None:
    """Lowers each tensor that ATen's calls, or the caller, are handed."""
    pending, seen = list(reversed(roots)), set[Value]()
    while pending:
        value, num_opaque = pending.pop(), len(lowering.opaque)
        if value in seen or not value.operands:
            continue
        seen.add(value)
        is_tensor = value.type.is_tensor and value in lowering.scope.values
        if is_tensor:
            lowering.or_none(value)
        if not is_tensor or value in lowering.opaque:
            pending += reversed(value.operands)
        pending += list(lowering.opaque)[num_opaque:]


def _forms(lowering: Lowering, name: str, value: Value) -> dict[str, Form | None]:
    """Of an output. A hidden one may be empty in some calls, or hold only sizes."""
    value = kept_in_some_calls(value) or value
    if passed_on := sizes_passed_on(value):
        sizes = lowering.or_none(passed_on)
        kind = getattr(lowering.or_none(value.operands[0]), "kind", Kind.REAL)
        form = None if sizes is None else Form(tuple(map(full, sizes)), kind)
        return {f"{name}[1:]": form}
    tensor = lowering.or_none(value) if value.type.is_tensor else None
    if value in lowering.forms:
        return {name: lowering.forms[value]}
    return {name: form_of(tensor) if isinstance(tensor, Tensor) else None}


def specialize(
    subject: Subject, signature: Signature, limit: int
) -> list[Specialization]:
    """One for `signature`, and more where the formulas depend on what it leaves open."""
    found: list[Specialization] = []
    pending, tried, outcomes = [signature], list[Signature](), list[object]()
    while pending and len(found) < limit and len(tried) < 4 * limit:
        if (current := pending.pop(0)) in tried:
            continue
        tried.append(current)
        try:
            made = Specialization(subject, current)
        except NeedsRank:
            pending[:0] = current.with_ranks()
            continue
        except Unfusable:
            continue
        outcome = current.default, current.sizes, current.kinds, {*made.facts.guard}
        guessed = current.kinds.keys() - signature.kinds.keys()
        if outcome not in outcomes and guessed <= {*made.facts.indices}:
            outcomes.append(outcome)
            found.append(made)
            pending += made.forks()
            # Labels are more usual than the probabilities that may stand in for them.
            pending.sort(key=lambda item: not item.kinds)
    if not signature.default:  # The first decides what is left to ATen.
        found.sort(key=lambda at: sum(len(own.opaque) for own in at.lowerings.values()))
        found = [at for at in found if not _misreads(at, found[0])]
    return found


def _misreads(one: Specialization, best: Specialization) -> bool:
    """Whether it takes labels for probabilities, which forward then cannot lower."""
    if "forward" not in one.lowerings or one.signature.kinds == best.signature.kinds:
        return False
    own, least = (at.lowerings["forward"].opaque.keys() for at in (one, best))
    return own > least


def specializations(
    subject: Subject, calls: Sequence[DeclaredCall], limit: int = MAX_SIGNATURES
) -> list[Specialization]:
    signatures = signatures_of(calls)
    return [
        item
        for signature in signatures
        for item in specialize(subject, signature, limit)
    ]
