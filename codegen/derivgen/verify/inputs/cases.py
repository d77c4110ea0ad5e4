"""One set of inputs, and how it reads in a message."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, NamedTuple

import torch
from torch import Tensor

from derivgen.verify.op import Arguments
from derivgen.verify.results import Place
from derivgen.verify.tensors import Mismatch, is_inexact

# Of a long list of tensors, only the first few are varied one by one.
MAX_KEYS_ALONE = 6
_MAX_SHOWN_ELEMENTS = 32


class Key(NamedTuple):
    """A tensor among the arguments or the outputs."""

    name: str
    position: int | None = None  # In a list of tensors.

    @property
    def place(self) -> Place:
        """That of its gradient."""
        return Place("gradient", self.name)

    def __str__(self) -> str:
        return self.name if self.position is None else f"{self.name}[{self.position}]"


Tensors = Mapping[Key, Tensor]


class Kind(Enum):
    """What a case is for, which decides the checks that run on it."""

    THOROUGH = "a main shape or an option, also run with other strides and subsets"
    PLAIN = "another shape, or other values"
    SPECIAL = "exact zeros or ones"
    EDGE = "values beside a threshold, or of an unusual magnitude"
    LARGE = "one dimension enlarged"
    EXTREME = "values at which exp() overflows"


@dataclass(frozen=True)
class Case:
    arguments: Arguments
    seed: int  # For the incoming gradients, the directions and the op's own randomness.
    kind: Kind = Kind.PLAIN
    frozen: frozenset[Key] = frozenset()  # Differentiable, but not requiring grad here.
    has_unit_gradients: bool = False
    # Set if the op may never have been meant for this case, as in "a negative `eps`".
    oddity: str = ""

    @property
    def tensors(self) -> dict[Key, Tensor]:
        return tensors_of(self.arguments)

    @property
    def filled(self) -> list[Key]:
        """The floating and complex tensors that have elements."""
        return [key for key, item in inexact_of(self.arguments).items() if item.numel()]

    @property
    def is_complex(self) -> bool:
        return any(tensor.is_complex() for tensor in self.tensors.values()) or any(
            isinstance(value, complex) for value in self.arguments.values()
        )

    def with_arguments(self, changes: Arguments) -> Case:
        return replace(self, arguments={**self.arguments, **changes})

    def with_tensors(self, tensors: Mapping[Key, Tensor]) -> Case:
        return replace(self, arguments=placed(self.arguments, tensors))


def tensors_of(arguments: Arguments) -> dict[Key, Tensor]:
    tensors = {}
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            tensors[Key(name)] = value
        elif isinstance(value, list | tuple):
            for position, item in enumerate(value):
                if isinstance(item, Tensor):
                    tensors[Key(name, position)] = item
    return tensors


def inexact_of(arguments: Arguments) -> dict[Key, Tensor]:
    return {
        key: item for key, item in tensors_of(arguments).items() if is_inexact(item)
    }


def placed(arguments: Arguments, tensors: Mapping[Key, Any]) -> dict[str, Any]:
    result = dict(arguments)
    for (name, position), tensor in tensors.items():
        if position is None:
            result[name] = tensor
        else:
            items = [*result[name][:position], tensor, *result[name][position + 1 :]]
            result[name] = tuple(items) if isinstance(result[name], tuple) else items
    return result


def alone_and_together(keys: Sequence[Key]) -> list[list[Key]]:
    return [[key] for key in keys[:MAX_KEYS_ALONE]] + [list(keys)] * (len(keys) > 1)


def shown_number(number: complex) -> str:
    if isinstance(number, bool):
        return str(number)
    if isinstance(number, complex):
        return f"{number.real + 0:.7g}{number.imag + 0:+.7g}j"
    return f"{number + 0:.7g}"  # Adding 0 turns -0.0 into 0.


def _nested(values: Any) -> str:
    if isinstance(values, list):
        return f"[{', '.join(map(_nested, values))}]"
    return shown_number(values)


def shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(shown, value))}]"
    if not isinstance(value, Tensor):
        return repr(value)
    if not value.numel():
        return f"empty({list(value.shape)})"
    is_usual = value.dtype in (torch.float64, torch.complex128, torch.int64, torch.bool)
    dtype = "" if is_usual else f", {value.dtype}"
    if value.numel() <= _MAX_SHOWN_ELEMENTS:
        return f"tensor({_nested(value.tolist())}{dtype})"
    start = _nested(value.flatten()[:6].tolist())[:-1]
    return f"tensor({start}, ...], shape {list(value.shape)}{dtype})"


def shown_element(name: object, tensor: Tensor, flat_position: int) -> str:
    """`input[1, 0]`"""
    indices = torch.unravel_index(torch.tensor(flat_position), tensor.shape)
    subscript = ", ".join(str(int(index)) for index in indices)
    return f"{name}[{subscript}]" if tensor.dim() else str(name)


def shown_mismatch(name: object, actual: Tensor, at: Mismatch, source: str) -> str:
    where = shown_element(name, actual, at.position)
    found = actual.flatten()[at.position]
    expected = f"{shown_number(at.expected)} ({at.source or source})"
    return f"at {where}: expected {expected}, actual {shown_number(found.item())}"


def shown_first(name: object, mask: Tensor) -> str:
    return shown_element(name, mask, int(mask.byte().argmax()))


def outline(value: Any) -> str:
    """Without the values, which take too long to print for every case."""
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={outline(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(outline, value))}]"
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return repr(value)
