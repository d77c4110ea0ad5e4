"""Values to try for the arguments that are not tensors."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from derivgen.ir import types
from derivgen.verify.op import CheckedOp, Parameter

LIST_LENGTH = 3  # Of tensors too, since a list of numbers may have one for each.
_DIMENSION = re.compile(r"(^|_)(dims?|ax[ie]s)\d*($|_)")
_DIMENSION_LISTS = (
    [0],
    [-1],
    [1],
    [0, 1],
    [1, 0],
    [-1, 0],
    [0, 2],
    [2, 0, 1],
    [1, 2, 0],
)
_SIZE_LISTS = (
    [2, 3],
    [3, 2],
    [6],
    [2],
    [1, 2],
    [2, 1, 3],
    [4, 6],
    [2, 3, 4],
    [1, 1, 2, 0],
)
_NUMBERS = {types.INT: int, types.SYMINT: int, types.FLOAT: float, types.SCALAR: float}
_WORDS = {
    "reduction": ("mean", "sum", "none"),
    "approximate": ("none", "tanh"),
    "rounding_mode": ("trunc", "floor"),
}


class Choice(NamedTuple):
    value: Any
    oddity: str = ""  # Set for one that the op may never have been meant for.


def is_dimension(parameter: Parameter) -> bool:
    return bool(_DIMENSION.search(parameter.name))


def choices_for(op: CheckedOp, parameter: Parameter) -> list[Choice]:
    """The usual value first: the default, if there is one."""
    values = [parameter.default] if parameter.has_default else []
    values += _values(op, parameter, parameter.type.required)
    if convert := _NUMBERS.get(parameter.type.required):
        tested = (
            item.value
            for item in op.comparands
            if item.name == parameter.name and not item.is_bound
        )
        values += [convert(value) for value in tested if isinstance(value, int | float)]
    if parameter.type.is_optional:
        values.append(None)
    choices = [Choice(value) for value in _distinct(values)]
    odd = (item for item in _odd_choices(parameter) if item.value not in values)
    return [*choices, *odd]


def _odd_choices(parameter: Parameter) -> Iterator[Choice]:
    type, name = parameter.type.required, parameter.name
    if type in (types.FLOAT, types.SCALAR):
        sign = "positive" if _is_negative(parameter) else "negative"
        yield Choice(1.3 if _is_negative(parameter) else -1.3, f"a {sign} `{name}`")
    elif type in (types.INT, types.SYMINT) and "reduction" not in name:
        yield Choice(0, f"a `{name}` of 0")
        yield Choice(-1, f"a negative `{name}`")


def _is_negative(parameter: Parameter) -> bool:
    return isinstance(parameter.default, int | float) and parameter.default < 0


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())


def _values(op: CheckedOp, parameter: Parameter, type: types.Type) -> Sequence[Any]:
    if type.is_list:
        return _lists(op, parameter, type)
    if type == types.BOOL:
        return [False, True]
    if type in (types.FLOAT, types.SCALAR):
        # No two arguments get the same number, or one could stand in for the other.
        rank = [item.name for item in op.parameters if not item.type.has_tensors].index(
            parameter.name
        )
        sign = -1 if _is_negative(parameter) else 1
        return [
            round(sign * value, 2) for value in (2.3 + 0.4 * rank, 0.35 + 0.07 * rank)
        ]
    if type in (types.INT, types.SYMINT):
        if is_dimension(parameter):
            return [0, 1, -1, -2, 2]
        return [1, 2, 0] if "reduction" in parameter.name else [2, 1, 3]
    if type == types.STR:
        # Whatever the name, since a helper may have its own for the argument.
        words = (item.value for item in op.comparands if isinstance(item.value, str))
        return [*_WORDS.get(parameter.name, ()), *words]
    if parameter.has_default or parameter.type.is_optional:
        return []
    usual = {
        types.DTYPE: torch.float64,
        types.DEVICE: op.device,
        types.LAYOUT: torch.strided,
        types.MEMORY_FORMAT: torch.contiguous_format,
        types.GENERATOR: torch.default_generator,
    }
    return [usual[type]] if type in usual else []


def _lists(op: CheckedOp, parameter: Parameter, type: types.Type) -> Sequence[Any]:
    if type.item in (types.INT, types.SYMINT):
        if is_dimension(parameter):
            return _DIMENSION_LISTS
        if not type.size:
            return _SIZE_LISTS
    items = _values(op, parameter, type.item.required)
    size = type.size or LIST_LENGTH
    uneven = [items[at % len(items)] for at in range(size)] if items else []
    return [*([item] * size for item in items), uneven]
