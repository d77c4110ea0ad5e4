"""From a few accepted cases to many: other values, zeros, options and complex numbers."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, product
from types import MappingProxyType
from typing import NamedTuple

import torch
from torch import Tensor

from derivgen.ir import types
from derivgen.verify.inputs.cases import (
    MAX_KEYS_ALONE,
    Case,
    Key,
    Kind,
    alone_and_together,
    inexact_of,
)
from derivgen.verify.inputs.drawing import Drawer, in_dtype
from derivgen.verify.inputs.options import Choice, choices_for, is_dimension
from derivgen.verify.op import Arguments, Parameter
from derivgen.verify.tensors import (
    MIXED,
    NEGATIVE,
    OVERFLOWING,
    POSITIVE,
    SMALL,
    WIDE,
    WIDER,
    Domain,
)

_NUM_THOROUGH = 3  # Of the drawn shapes. Every sample is.
_NUM_VARIED = 4  # Bases whose values are varied.
_NUM_SHAPES_PER_OPTION = 4
_NUM_COMBINATIONS = 24

Changes = dict[str, object]


class Base(NamedTuple):
    case: Case
    named: Arguments = MappingProxyType({})  # What a sample fixes, with its values.

    @property
    def size(self) -> int:
        return min((tensor.numel() for tensor in self.case.tensors.values()), default=0)

    @property
    def num_sizes(self) -> int:
        shapes = (tensor.shape for tensor in self.case.tensors.values())
        return len({size for shape in shapes for size in shape if size > 1})


def distinct_bases(bases: Sequence[Base]) -> list[Base]:
    """A few whose tensors differ in rank, since a kernel may have a path for each."""
    by_ranks: dict[tuple[int, ...], Base] = {}
    for base in bases:
        ranks = tuple(tensor.dim() for tensor in base.case.tensors.values())
        known = by_ranks.get(ranks)
        # Two dimensions of one size may be taken for a square, which grows too fast.
        is_better = not known or base.num_sizes > known.num_sizes
        if base.size and any(ranks) and is_better:
            by_ranks[ranks] = base
    if any(base.named for base in bases):
        return list(by_ranks.values())[:_NUM_VARIED]

    # Matrices are the cheapest to enlarge, and what broadcasts is summed in backward.
    def merit(ranks: tuple[int, ...]) -> tuple[float, bool]:
        return abs(max(ranks) - 2.1), sorted(set(ranks)) != [1, 2]

    alike = [ranks for ranks in by_ranks if len(set(ranks)) == 1]
    mixed = [ranks for ranks in by_ranks if len(set(ranks)) > 1]
    chosen = sorted(mixed, key=merit)[:2] + sorted(alike, key=merit)[:3]
    return [by_ranks[ranks] for ranks in chosen]


class Variations:
    def __init__(self, drawer: Drawer, bases: Sequence[Base]) -> None:
        self.drawer = drawer
        self.op = drawer.op
        self.sampler = drawer.sampler
        self.bases = bases
        self.has_samples = any(base.named for base in bases)
        filled = [base for base in bases if base.size] or bases
        if self.has_samples:  # Evenly spaced, since neighbouring samples are alike.
            self.varied = filled[:: -(-len(filled) // _NUM_VARIED)]
        else:
            self.varied = filled[:1]
        self.first = self.varied[0]

    def __iter__(self) -> Iterator[Case]:
        """Ordinary cases first, so that a plain mistake is reported as one."""
        yield from self.shapes()
        options = list(self.options())
        yield from (case for case in options if not case.oddity)
        yield from self.combinations()
        for base in self.varied:
            yield from self.ranges(base.case)
        for base in self.varied:
            yield from self.zeros(base.case)
        yield from self.zeros_with_options()
        if self.op.supports_complex:
            yield from self.complex(options)
        for base in self.varied:
            huge = self._changed(base.case, Kind.EXTREME, self._drawing(OVERFLOWING))
            yield from (replace(case, oddity=Kind.EXTREME.value) for case in huge)
        yield from (case for case in options if case.oddity)

    def shapes(self) -> Iterator[Case]:
        for position, (case, named) in enumerate(self.bases):
            is_thorough = position < (8 if named else _NUM_THOROUGH)
            kind = Kind.THOROUGH if is_thorough else Kind.PLAIN
            if not named:
                yield replace(case, kind=kind)
                continue
            # A sample's own values may be all ones, where no formula can go far wrong.
            drawn = self.drawer.redrawn(case)
            yield replace(drawn or case, kind=kind if drawn else Kind.THOROUGH)
            if drawn:
                is_special = any(
                    bool((item == 0).any() or (item == 1).any())
                    for item in inexact_of(case.arguments).values()
                )
                yield replace(case, kind=Kind.SPECIAL if is_special else Kind.PLAIN)

    def _others(self, base: Base, parameter: Parameter) -> list[object]:
        """The usual values of an argument, but for the one that `base` has."""
        present = base.case.arguments[parameter.name]
        usual = (item.value for item in self._choices(parameter) if not item.oddity)
        is_open = parameter.name not in base.named
        return [value for value in usual if is_open and not _is_same(present, value)]

    def _choices(self, parameter: Parameter) -> list[Choice]:
        if not parameter.type.has_tensors:
            return choices_for(self.op, parameter)
        return [Choice(None)] if parameter.type.is_optional else []

    def _with(self, case: Case, changes: Mapping[str, object] = {}) -> list[Case]:
        """`case` with `changes` and new values. Empty if the forward takes none."""
        found = self.drawer.redrawn(self.drawer.case({**case.arguments, **changes}))
        return [found] if found else []

    def options(self) -> Iterator[Case]:
        """Each argument's other values, one argument at a time."""
        for parameter in self.op.parameters:
            name = parameter.name
            open_bases = [base for base in self.bases if name not in base.named]
            is_shaping = parameter.type.base not in (types.FLOAT, types.SCALAR)
            for value, oddity in self._choices(parameter) if open_bases else ():
                changed = (
                    replace(case, oddity=oddity)
                    for base in open_bases
                    if not _is_same(base.case.arguments[name], value)
                    for case in self._with(base.case, {name: value})
                )
                count = _NUM_SHAPES_PER_OPTION if is_shaping and not oddity else 1
                cases = list(islice(changed, count))
                is_new = not _is_same(open_bases[0].case.arguments[name], value)
                if is_new and not (cases or self.has_samples or oddity):
                    # It may want other shapes.
                    cases = self.drawer.complete({name: value}, limit=1)
                kind = Kind.PLAIN if oddity else Kind.THOROUGH
                yield from [*(replace(at, kind=kind) for at in cases[:1]), *cases[1:]]
            if parameter.type.has_tensors and not self.has_samples:
                yield from self._lists(name)

    def _lists(self, name: str) -> Iterator[Case]:
        """A list of one tensor, and lists of tensors that differ in one size."""
        for base in self.bases[:2]:
            items = base.case.arguments[name]
            if not isinstance(items, list):
                return
            first = items[0]
            uneven = [
                [first.narrow(dim, 0, 1), *items[1:]]
                for dim in range(first.dim())
                if first.numel()
            ]
            for value in ([first], *uneven):
                yield from self._with(base.case, {name: value})

    def combinations(self) -> Iterator[Case]:
        """Several arguments changed at once: on the first shape, and then on any."""
        first = self._alternatives(self.bases[0])
        if math.prod(map(len, first)) <= _NUM_COMBINATIONS:
            picks = [(0, changes) for changes in product(*first)]
        else:
            picks = [self._pick(0) for _ in range(_NUM_COMBINATIONS)]
        others = (
            self.sampler.below(len(self.bases)) for _ in range(_NUM_COMBINATIONS // 2)
        )
        picks += map(self._pick, others)
        for index, parts in {repr(pick): pick for pick in picks}.values():
            changes = {name: value for part in parts for name, value in part.items()}
            # `options` makes each single change on the first few shapes.
            if len(changes) > (index < _NUM_SHAPES_PER_OPTION):
                yield from self._with(self.bases[index].case, changes)

    def _alternatives(self, base: Base) -> list[list[Changes]]:
        """For each argument that may vary: no change, and each change."""
        return [
            [{}, *({item.name: value} for value in self._others(base, item))]
            for item in self.op.parameters
            if item.name not in base.named
        ]

    def _pick(self, index: int) -> tuple[int, tuple[Changes, ...]]:
        pools = self._alternatives(self.bases[index])
        return index, tuple(pool[self.sampler.below(len(pool))] for pool in pools)

    def _drawing(self, domain: Domain) -> Callable[[Tensor], Tensor]:
        return lambda tensor: self.sampler.like(tensor, domain)

    def _changed(
        self,
        case: Case,
        kind: Kind,
        change: Callable[[Tensor], Tensor],
        is_alone_too: bool = True,
    ) -> Iterator[Case]:
        """With `change` made to each tensor and to all. If all is refused, to each anyway."""
        values = case.tensors
        for keys in reversed(alone_and_together(case.filled)):
            changed = self.drawer.case(
                case.with_tensors({key: change(values[key]) for key in keys}).arguments
            )
            if self.drawer.accepts(changed):
                yield replace(changed, kind=kind)
                if len(keys) > 1 and not is_alone_too:
                    return

    def ranges(self, case: Case) -> Iterator[Case]:
        for domain in (MIXED, NEGATIVE, POSITIVE, SMALL, WIDE, WIDER):
            yield from self._changed(case, Kind.PLAIN, self._drawing(domain), False)

    def zeros(self, case: Case) -> Iterator[Case]:
        case = self.drawer.redrawn(case) or case
        position = self.sampler.below(2**20)

        def one_zero(tensor: Tensor) -> Tensor:
            changed = tensor.clone(memory_format=torch.contiguous_format)
            changed.view(-1)[position % tensor.numel()] = 0
            return changed

        def some_zeros(tensor: Tensor) -> Tensor:
            return tensor.masked_fill(
                (self.sampler.uniform(tensor.shape) < 0.4).to(tensor.device), 0
            )

        yield from self._changed(case, Kind.SPECIAL, one_zero)
        yield from self._changed(case, Kind.SPECIAL, torch.zeros_like)
        yield from self._changed(case, Kind.SPECIAL, some_zeros, is_alone_too=False)
        yield from self._changed(
            case, Kind.SPECIAL, torch.ones_like, is_alone_too=False
        )

    def zeros_with_options(self) -> Iterator[Case]:
        """A flag, a word or a dimension may choose the branch that lacks a guard."""
        for item in self.op.parameters:
            chooses = item.type.base in (types.BOOL, types.STR, types.TENSOR)
            chooses |= is_dimension(item)
            for case in self._settings_of(item) if chooses else ():
                yield from self._changed(case, Kind.SPECIAL, torch.zeros_like, False)

    def _settings_of(self, parameter: Parameter) -> Iterator[Case]:
        """The first case, with a few other values of one argument."""
        for value in self._others(self.first, parameter)[:3]:
            yield from self._with(self.first.case, {parameter.name: value})

    def _with_complex(self, case: Case, keys: Collection[Key]) -> list[Case]:
        inexact, dtype = inexact_of(case.arguments).items(), self.drawer.dtype
        changed = {key: in_dtype(item, dtype, key in keys) for key, item in inexact}
        return self._with(case.with_tensors(changed))

    def complex(self, options: Sequence[Case]) -> Iterator[Case]:
        """Every tensor complex, each alone complex, and each alone real."""
        for base in self.varied:
            every = list(inexact_of(base.case.arguments))
            few = every[:MAX_KEYS_ALONE]
            mixes = [
                every,
                *([key] for key in few),
                *([other for other in every if other != key] for key in few),
            ]
            mixed = (
                self._with_complex(base.case, keys)
                for keys in dict.fromkeys(map(tuple, mixes))
            )
            for position, case in enumerate(chain.from_iterable(mixed)):
                yield case if position else replace(case, kind=Kind.THOROUGH)
                if not position:
                    yield from self.zeros(case)
                for name, type, *_ in self.op.parameters:
                    if type.required == types.SCALAR and name not in base.named:
                        yield from self._with(case, {name: 0.7 - 1.2j})
        others = [
            base.case
            for base in self.bases
            if not any(base is item for item in self.varied)
        ]
        others = others[:: -(-len(others) // 8) or 1] + [
            case for case in options if case.kind is Kind.THOROUGH
        ]
        for case in others:
            yield from self._with_complex(case, inexact_of(case.arguments))


def _is_same(present: object, value: object) -> bool:
    return type(present) is type(value) and present == value
