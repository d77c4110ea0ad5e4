"""Small cases that ordinary draws miss: thresholds, ignored labels, more dimensions."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice, pairwise

import torch
from torch import Tensor

from derivgen.ir import types
from derivgen.verify import tensors
from derivgen.verify.dispatch_modes import Threshold, Thresholds
from derivgen.verify.inputs.cases import Case, Kind, outline
from derivgen.verify.inputs.options import choices_for, is_dimension
from derivgen.verify.inputs.variations import Variations
from derivgen.verify.op import Parameter
from derivgen.verify.tensors import Domain, is_index
from derivgen.verify.trial import Trial

_MAX_THRESHOLDS = 8
# A clamp this small is there to keep a division finite, and seldom meant to be crossed.
_GUARD = 1e-10
_SENTINEL = re.compile(r"ignor|pad|skip|mask|null|void|invalid|sentinel|missing")
_UNNAMED_WORD = "other"


class Edges(Variations):
    def __iter__(self) -> Iterator[Case]:
        if not self.has_samples:
            yield from self.ranks()
        yield from self.other_values()
        for case in self._settings():
            self.op.announce(f"backward, on {outline(case.arguments)}")
            watcher = Trial(self.op, case).inside.watched(Thresholds)
            yield from self.labels(case, list(watcher.labels))
            yield from self.thresholds(case, list(watcher.floats.values()))
        for base in self.varied:
            yield from self.two_zeros(base.case)
            yield from self.masked_rows(base.case)
        for domain in (Domain(1e-4, 1e-3, 0), Domain(60.0, 300.0, 0)):
            yield from self._either_sign(self.first.case, domain)

    def _settings(self) -> Iterator[Case]:
        """The first case, and the same with each flag or word changed."""
        yield self.first.case
        for item in self.op.parameters:
            if item.type.base in (types.BOOL, types.STR):
                yield from self._settings_of(item)

    def ranks(self) -> Iterator[Case]:
        """Four and five dimensions, which also get the channels-last layouts."""
        for shape in ((2, 3, 4, 2), (2, 3, 2, 4, 2)):
            grown = (self._with_rank(base.case, shape) for base in self.bases)
            for case in islice(chain.from_iterable(grown), 2):
                yield replace(case, kind=Kind.THOROUGH)

    def _with_rank(self, case: Case, shape: Sequence[int]) -> list[Case]:
        rank = max(tensor.dim() for tensor in case.tensors.values())
        if rank > len(shape) or not all(at.numel() for at in case.tensors.values()):
            return []
        leading = shape[: len(shape) - rank]
        changes = {
            key: tensor.expand(*leading, *tensor.shape).contiguous()
            for key, tensor in case.tensors.items()
            if tensor.dim() == rank and leading
        }
        return self._with(case.with_tensors(changes))

    def _other_values(self, parameter: Parameter) -> Iterator[object]:
        type = parameter.type.required
        if type.is_list and not type.has_tensors:
            yield []
        elif type == types.STR:
            yield _UNNAMED_WORD
        for name, value, is_bound in self.op.comparands:
            if name != parameter.name or not is_bound or not value:
                continue
            if type in (types.INT, types.SYMINT) and isinstance(value, int):
                yield from (
                    at for at in (value - 1, value, value + 1) if at * value > 0
                )
            elif type in (types.FLOAT, types.SCALAR) and isinstance(value, int | float):
                yield from (value * 0.9, float(value), value * 1.1)

    def other_values(self) -> Iterator[Case]:
        """An empty list, a string that no formula names, and both sides of a bound."""
        for parameter in self.op.parameters:
            name = parameter.name
            bases = [base for base in self.bases if name not in base.named]
            flags = [
                {item.name: True}
                for item in self.op.parameters
                if item.type == types.BOOL and bases and item.name not in bases[0].named
            ]
            for value in self._other_values(parameter):
                for others in [{}, *flags[:2]]:
                    changes = {name: value, **others}
                    cases = (self._with(base.case, changes) for base in bases)
                    yield from islice(chain.from_iterable(cases), 2)

    def labels(self, case: Case, tested: Sequence[int]) -> Iterator[Case]:
        """A label that the op ignores, planted among the others."""
        settings: list[tuple[Case, int]] = [(case, value) for value in tested[:4]]
        for parameter in self.op.parameters:
            name, value = parameter.name, case.arguments[parameter.name]
            # Any other number may be no valid index, and a kernel need not check that.
            if type(value) is not int or is_dimension(parameter):
                continue
            if value in tested or value < 0 or _SENTINEL.search(name):
                choices = (
                    [] if name in self.first.named else choices_for(self.op, parameter)
                )
                values = [value, *(at.value for at in choices if not at.oddity)]
                settings += [
                    (case.with_arguments({name: at}), at)
                    for at in dict.fromkeys(values)
                    if at is not None
                ]
        for setting, value in settings:
            for key, tensor in setting.tensors.items():
                limits = is_index(tensor) and torch.iinfo(tensor.dtype)
                if not (limits and limits.min <= value <= limits.max):
                    continue
                for count in sorted({1, tensor.numel() - 1, tensor.numel()} - {0, -1}):
                    planted = tensor.clone(memory_format=torch.contiguous_format)
                    planted.view(-1)[-count:] = value
                    yield from self._with(setting.with_tensors({key: planted}))

    def _either_sign(
        self, case: Case, domain: Domain, oddity: str = ""
    ) -> Iterator[Case]:
        for signed in (domain, domain._replace(sign=1)):
            found = list(self._changed(case, Kind.EDGE, self._drawing(signed)))
            yield from (replace(item, oddity=oddity) for item in found)
            if found:
                return

    def thresholds(self, case: Case, found: Sequence[Threshold]) -> Iterator[Case]:
        """Both sides of each constant that a tensor is compared or clamped with."""
        marks = sorted({0.0, 1.0, *(abs(item.value) for item in found)})
        by_size = {abs(item.value): item for item in found}
        for size, (value, operand) in islice(by_size.items(), _MAX_THRESHOLDS):
            oddity = f"values as small as the guard {value:g}" * (size <= _GUARD)
            # Right beside it, in case the input itself is what is compared.
            gaps = [(size * 0.98, size), (size, size * 1.02)]
            gaps += [
                (low, high)
                for low, high in pairwise(marks)
                if size in (low, high) and high < low * 1.02
            ]
            for low, high in gaps:
                margin = (high - low) / 5
                domain = Domain(low + margin, high - margin, 0)
                yield from self._either_sign(case, domain, oddity)
            # And scaled, in case that is its norm, its square or its inverse.
            ratio = size / operand if 0 < operand < math.inf else size
            scales = {ratio**power * by for power in (1, 0.5, -1) for by in (0.4, 2.5)}
            for scale in sorted(scales):
                if not 0.3 < scale < 20 and scale < 1e4:  # Other draws have the rest.
                    low, high, _ = tensors.MIXED
                    domain = Domain(low * scale, high * scale, 0)
                    yield from self._either_sign(case, domain, oddity)

    def masked_rows(self, case: Case) -> Iterator[Case]:
        """A row that a mask leaves out whole, whichever value means that."""
        for key, mask in case.tensors.items():
            is_mask = mask.dtype == torch.bool and mask.numel()
            for value in (True, False) if is_mask else ():
                changed = mask.clone()
                changed[(-1,) * (mask.dim() - 1)] = value
                yield from self._with(case.with_tensors({key: changed}))

    def two_zeros(self, case: Case) -> Iterator[Case]:
        """In one row, where a product's gradient has a case of its own."""
        case = self.drawer.redrawn(case) or case

        def with_zeros(dim: int, tensor: Tensor) -> Tensor:
            changed = tensor.clone()
            index: list[int | slice] = [0] * tensor.dim()
            if tensor.dim() >= -dim:
                index[dim] = slice(0, 2)
            changed[tuple(index)] = 0
            return changed

        rank = max(tensor.dim() for tensor in case.tensors.values())
        for dim in range(-1, -rank - 1, -1):
            change = partial(with_zeros, dim)
            yield from self._changed(case, Kind.SPECIAL, change)
