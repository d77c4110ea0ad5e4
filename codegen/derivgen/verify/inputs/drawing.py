"""Finds inputs that the forward accepts, and on which it is finite."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, islice, product
from typing import Any

import torch
from torch import Tensor

from derivgen.verify import tensors
from derivgen.verify.checks.findings import is_refusal
from derivgen.verify.inputs.cases import (
    Case,
    Key,
    inexact_of,
    outline,
    placed,
    tensors_of,
)
from derivgen.verify.inputs.options import LIST_LENGTH, choices_for
from derivgen.verify.inputs.shapes import Shape, shape_groups
from derivgen.verify.op import Arguments, CheckedOp, Parameter
from derivgen.verify.results import FORWARD, first_line
from derivgen.verify.tensors import Domain, Sampler, is_finite, is_index, is_inexact
from derivgen.verify.trial import Trial, call, copies_of

NOT_FINITE = "its value is not finite"
_DOMAINS = (
    tensors.MIXED,
    tensors.UNIT,
    tensors.POSITIVE,
    tensors.ABOVE_ONE,
    tensors.SMALL,
    tensors.NEGATIVE,
)
_COMPLEX = {torch.float64: torch.complex128, torch.float32: torch.complex64}
MASK = re.compile(r"mask|cond|^is_|^keep|valid")
_INDEX = re.compile(r"ind(ex|ices)|idx|ids?$|label|offsets|lengths|positions")
# No shape will mend these.
_UNAVAILABLE = re.compile(r"^ImportError|Could not run|not compiled|is not defined")
_MAX_SETTINGS = 24
_MAX_READINGS = 64
_MAX_KINDS = 9
_MAX_ATTEMPTS = 500  # Of one search for shapes.
_MAX_FRUITLESS_ATTEMPTS = 1500  # Of all searches, while the forward has taken nothing.


def in_dtype(
    tensor: Tensor, dtype: torch.dtype | None, is_complex: bool | None = None
) -> Tensor:
    """`dtype` is real, and says only how precise. None keeps what a sample gave."""
    dtype = dtype or tensor.real.dtype
    if not (tensor.is_complex() if is_complex is None else is_complex):
        return tensor.real.to(dtype, copy=True)
    return tensor.to(_COMPLEX.get(dtype, torch.complex64))


def _likeliest(pools: Sequence[Sequence[Any]], count: int) -> list[tuple[Any, ...]]:
    """Choices of one item from each pool, which has its likeliest first."""
    ranks = islice(product(*(range(len(pool)) for pool in pools)), 4096)
    return [
        tuple(pool[at] for pool, at in zip(pools, rank, strict=True))
        for rank in sorted(ranks, key=sum)[:count]
    ]


class Drawer:
    """Draws the cases of one op, in one dtype."""

    def __init__(
        self, op: CheckedOp, dtype: torch.dtype | None, is_complex: bool = False
    ) -> None:
        self.op = op
        self.dtype = dtype
        self.is_complex = is_complex
        self.sampler = Sampler(op.seed)
        self.domains: dict[Key, Domain] | None = None  # The first ranges that served.
        self.has_accepted = False
        self.num_attempts = 0
        self.rejection = ""  # The first since this was cleared.

    def case(self, arguments: Arguments) -> Case:
        ordered = {item.name: arguments[item.name] for item in self.op.parameters}
        return Case(ordered, self.sampler.below(2**40))

    @property
    def _is_hopeless(self) -> bool:
        limit = 24 if _UNAVAILABLE.search(self.rejection) else _MAX_FRUITLESS_ATTEMPTS
        return not self.has_accepted and self.num_attempts > limit

    def _is_finite(self, case: Case) -> bool | None:
        """None if the forward rejects `case`."""
        self.op.announce(f"{FORWARD}, on {outline(case.arguments)}")
        try:
            outputs = call(self.op, case, copies_of(case.tensors))
            inexact = [item for item in outputs.values() if is_inexact(item)]
            has_finite_value = is_finite(inexact)
        except Exception as error:
            self.rejection = self.rejection or first_line(error)
            return None
        if has_finite_value:
            self.has_accepted = True
            return True
        self.rejection = self.rejection or NOT_FINITE
        return False

    def accepts(self, case: Case) -> bool:
        return bool(self._is_finite(case))

    def differentiates(self, case: Case) -> bool:
        self.op.announce(f"backward, on {outline(case.arguments)}")
        error = Trial(self.op, case).backward_error()
        return error is None or is_refusal(error)

    def has_gradients(self, case: Case, names: Collection[str]) -> bool:
        """Whether backward reaches these arguments. A forward may cast floats to indices."""
        self.op.announce(f"backward, on {outline(case.arguments)}")
        others = frozenset(key for key in case.tensors if key.name not in names)
        trial = Trial(self.op, replace(case, frozen=others))
        try:
            found = torch.autograd.grad(
                [trial.plain.outputs[key] for key in trial.weights],
                list(trial.plain.leaves.values()),
                list(trial.weights.values()),
                allow_unused=True,
            )
        except Exception:
            return False
        return all(item is not None for item in found)

    def _domain_choices(self, keys: Sequence[Key]) -> Iterator[dict[Key, Domain]]:
        if self.domains is not None:
            yield {key: self.domains.get(key, tensors.MIXED) for key in keys}
        yield from (dict.fromkeys(keys, domain) for domain in _DOMAINS)
        for _ in range(12):
            yield {key: _DOMAINS[self.sampler.below(len(_DOMAINS))] for key in keys}

    def redrawn(self, case: Case) -> Case | None:
        """`case` with new values, from whichever ranges keep the forward finite."""
        inexact = inexact_of(case.arguments)
        for attempt, domains in enumerate(self._domain_choices(list(inexact))):
            drawn = case.with_tensors(
                {
                    key: self.sampler.like(item, domains[key])
                    for key, item in inexact.items()
                }
            )
            outcome = self._is_finite(drawn)
            if outcome:
                self.domains = self.domains or domains
                return drawn
            # An exception is most often about shapes, which other values will not mend.
            if outcome is None and (self.domains or attempt):
                break
        return None

    def settled(self, case: Case) -> Case | None:
        return case if self.accepts(case) else self.redrawn(case)

    def readings(self, sample: Arguments) -> Iterator[tuple[Arguments, Sequence[str]]]:
        """A sample in this dtype and on the device, and the names that were made floating.

        Whole numbers for a derived argument may be values or indices. Values come first.
        """
        given = tensors_of(sample)
        unsure = sorted(
            {key.name for key, item in given.items() if is_index(item)}
            & self.op.derived
        )
        counts = range(len(unsure), -1, -1)
        groups = (group for count in counts for group in combinations(unsure, count))
        for floating in islice(groups, _MAX_READINGS):
            moved = {}
            for key, item in given.items():
                item = item.double() if key.name in floating else item
                item = in_dtype(item, self.dtype) if is_inexact(item) else item
                moved[key] = item.to(self.op.device)
            yield placed(sample, moved), floating

    def _tensor(self, shape: Shape, kind: str) -> Tensor:
        device = self.op.device
        if kind == "float":
            model = in_dtype(torch.zeros(shape), self.dtype, self.is_complex)
            return self.sampler.like(model, tensors.MIXED).to(device)
        # Both values occur, and both are valid as an index into any dimension tried.
        bits = self.sampler.uniform(shape).flatten().argsort().reshape(shape) % 2
        return bits.to(device, torch.bool if kind == "bool" else torch.int64)

    def _value(self, parameter: Parameter, shape: Shape, kind: str) -> Any:
        if not parameter.type.required.is_list:
            return self._tensor(shape, kind)
        return [
            self._tensor(shape, kind)
            for _ in range(LIST_LENGTH if kind == "float" else 1)
        ]

    def _kinds(self, parameter: Parameter) -> Sequence[str]:
        """The likeliest first."""
        if parameter.is_differentiable and not parameter.is_derived:
            return ["float"]
        if MASK.search(parameter.name):
            return ["bool", "float", "index"]
        return (
            ["index", "float", "bool"]
            if _INDEX.search(parameter.name)
            else ["float", "index", "bool"]
        )

    def _promoted(
        self, case: Case, free: Sequence[Parameter], kinds: Sequence[str]
    ) -> tuple[str, ...]:
        """With each derived argument floating that can be, so that its gradient is checked."""
        found = list(kinds)
        for at, item in enumerate(free):
            if item.is_derived and kinds[at] != "float":
                floating = {
                    key: in_dtype(tensor.double(), self.dtype)
                    for key, tensor in case.tensors.items()
                    if key.name == item.name
                }
                drawn = self.redrawn(case.with_tensors(floating))
                if drawn and self.has_gradients(drawn, [item.name]):
                    case, found[at] = drawn, "float"
        return tuple(found)

    def _settings(self, fixed: Arguments) -> list[dict[str, Any]]:
        """Values for the other arguments: defaults, and guesses where there is none."""
        pools = {}
        for item in self.op.parameters:
            if item.name not in fixed and not item.type.has_tensors:
                values = [
                    choice.value
                    for choice in choices_for(self.op, item)
                    if not choice.oddity
                ]
                pools[item.name] = values[:1] if item.has_default else values or [""]
        return [
            dict(zip(pools, values, strict=True))
            for values in _likeliest([*pools.values()], _MAX_SETTINGS)
        ]

    def _search(
        self,
        fixed: Arguments,
        free: Sequence[Parameter],
        kinds: Sequence[str],
        given: Mapping[str, Shape],
    ) -> Iterator[Case]:
        """One accepted case of each group of shapes."""
        settings = self._settings(fixed)
        known = [tuple(tensor.shape) for tensor in tensors_of(fixed).values()]
        num_attempts, has_found = 0, False
        names = [item.name for item in free if item.name not in given]
        for group in shape_groups(names, [*known, *given.values()]):
            for guessed, setting in product(group, settings):
                shapes = {**given, **dict(zip(names, guessed, strict=True))}
                num_attempts += 1
                self.num_attempts += 1
                if self._is_hopeless or num_attempts > _MAX_ATTEMPTS * (1 + has_found):
                    return
                values = {
                    item.name: self._value(item, shapes[item.name], kind)
                    for item, kind in zip(free, kinds, strict=True)
                }
                case = self.case({**fixed, **setting, **values})
                if found := (self.settled(case) if known else self.redrawn(case)):
                    settings = sorted(settings, key=lambda item: item is not setting)
                    has_found = True
                    yield found
                    break

    def complete(
        self,
        fixed: Arguments,
        limit: int | None = None,
        shapes: Mapping[str, Shape] = {},
    ) -> list[Case]:
        """Cases with the `fixed` arguments, and the rest drawn. Some may have `shapes`."""
        free = [
            item
            for item in self.op.parameters
            if item.type.has_tensors and item.name not in fixed
        ]
        fallback: list[Case] = []
        for kinds in _likeliest([*map(self._kinds, free)], _MAX_KINDS):
            search = self._search(fixed, free, kinds, shapes)
            first = next(search, None)
            if first and (promoted := self._promoted(first, free, kinds)) != kinds:
                search = self._search(fixed, free, promoted, shapes)
                first = next(search, None)
            if first:
                is_guess = any(self._kinds(item)[1:] for item in free)
                # A forward may take a mask of any dtype, where backward needs the right one.
                is_sound = not is_guess or self.differentiates(first)
                if is_sound or not fallback:
                    fallback = [first, *islice(search, limit and limit - 1)]
                if is_sound:
                    break
        optional = {
            item.name: None
            for item in free
            if item.type.is_optional and item.name not in shapes
        }
        return fallback or (
            self.complete({**fixed, **optional}, limit, shapes) if optional else []
        )
