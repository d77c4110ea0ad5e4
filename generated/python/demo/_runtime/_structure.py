"""Lists of tensors, flattened for autograd and put back together for formulas."""

import torch

LISTS = (list, tuple)  # Dynamo cannot trace `list | tuple` in torch 2.8.


def flatten(values):
    """The items of `values` with its lists opened, and the length of each list."""
    items, lengths = [], []
    for value in values:
        is_list = isinstance(value, LISTS)
        items += value if is_list else [value]
        lengths.append(len(value) if is_list else None)
    return items, lengths


def regroup(items, lengths):
    values, start = [], 0
    for length in lengths:
        end = start + (1 if length is None else length)
        values.append(items[start] if length is None else list(items[start:end]))
        start = end
    return values


def flatten_like(values, lengths):
    """As `flatten`, where None stands for a whole list of None."""
    items = []
    for value, length in zip(values, lengths, strict=True):
        if length is None:
            items.append(value)
        elif value is None:
            items += [None] * length
        elif len(value) == length:
            items += value
        else:
            message = f"a formula gave {len(value)} tensors for a list of {length}"
            raise RuntimeError(message)
    return items


def pick(values, positions):
    return [values[position] for position in positions]


def placed(values, positions, replacements):
    """`values` with those at `positions` replaced."""
    values = list(values)
    for position, replacement in zip(positions, replacements, strict=True):
        values[position] = replacement
    return values


def tensors_in(values, positions):
    return [item for item in flatten(pick(values, positions))[0] if item is not None]


def map_tensors(change, value):
    """`change` applied to a tensor, to each in a list, and not to None."""
    if isinstance(value, LISTS):
        return [None if item is None else change(item) for item in value]
    return None if value is None else change(value)


def changed(values, positions, change):
    values = list(values)
    for position in positions:
        values[position] = map_tensors(change, values[position])
    return values


def as_tensors(value):
    """A `Tensor[]` argument, for which one tensor will do."""
    return [value] if isinstance(value, torch.Tensor) else value
