"""vmap for a kernel that PyTorch's own loop refuses: one with lists, None, numbers or writes."""

import torch

from . import _internals
from ._structure import LISTS, changed, tensors_in


def is_needed(operator):
    signature = operator.signature
    is_plain = all(str(item.type) == "Tensor" for item in operator.schema.returns)
    is_refused = signature.has_lists or signature.mutated or not is_plain
    return is_refused and not signature.views


def looping_rule(operator, _, arguments):
    signature = operator.signature
    level, size, _ = _internals.current_vmap()

    def is_batched(tensor):
        return _internals.unwrap_batched(tensor, level)[1] is not None

    def sample(index):
        def select(tensor):
            tensor, dim = _internals.unwrap_batched(tensor, level)
            return tensor if dim is None else tensor.select(dim, index)

        result = operator.dispatch(*changed(arguments, signature.tensors, select))
        return signature.outputs_of(arguments, result)

    def joined(values):
        first = values[0]
        if all(isinstance(item, torch.Tensor) for item in values):
            return _internals.add_batch_dim(torch.stack(values), 0, level)
        if all(isinstance(item, LISTS) and len(item) == len(first) for item in values):
            return [joined(items) for items in zip(*values, strict=True)]
        if any(type(item) is not type(first) or item != first for item in values):
            raise RuntimeError(
                f"under vmap, {operator.title} must return the same numbers, and leave "
                "out the same tensors, for every sample"
            )
        return first

    with _internals.below_vmap():
        if not any(map(is_batched, tensors_in(arguments, signature.tensors))):
            return operator.dispatch(*arguments)
        if not all(map(is_batched, tensors_in(arguments, signature.mutated))):
            raise RuntimeError(
                f"under vmap, {operator.title} would overwrite one tensor for every "
                "sample; make that tensor from a batched one, as with `new_zeros`"
            )
        if size == 0:
            raise RuntimeError(f"vmap cannot run {operator.title} on an empty batch")
        columns = zip(*map(sample, range(size)), strict=True)
        written = signature.written
        outputs = [
            arguments[written[at]] if at in written else joined(column)
            for at, column in enumerate(columns)
        ]
        return signature.result_of(outputs)
