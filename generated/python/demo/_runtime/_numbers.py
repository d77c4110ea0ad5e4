"""A traced graph holds the numbers that `fake` gave, whatever the kernel then returns."""

import torch

from . import _internals, _memory
from ._structure import changed


def _on_meta(tensor):
    return torch.empty_strided(
        tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta"
    )


def with_numbers_checked(operator, kernel, fake):
    """`kernel` and `fake`. Once that has been traced, the kernel raises if they disagree."""
    signature = operator.signature
    numbers = set(range(signature.num_returns)) - set(signature.tensor_outputs)
    if not (numbers and fake):
        return kernel, fake
    is_traced = False

    def noting(*arguments):
        nonlocal is_traced
        is_traced = is_traced or _internals.is_making_graph()
        return fake(*arguments)

    def checked(*arguments):
        result = kernel(*arguments)
        # An eager node keeps the kernel's own.
        if is_traced and (seen := numbers - {*_memory.lent_results(operator.name)}):
            promised = fake(*changed(arguments, signature.tensors, _on_meta))
            actual = signature.outputs_of(arguments, result)
            expected = signature.outputs_of(arguments, promised)
            for at in seen:
                if _listed(actual[at]) != _listed(expected[at]):
                    raise RuntimeError(
                        f"{operator.title} returned {actual[at]} where its `fake` gives "
                        f"{expected[at]}, and a compiled graph uses that; make `fake` "
                        "compute the number, or return it in a tensor"
                    )
        return result

    return checked, noting


def _listed(value):
    return list(value) if isinstance(value, tuple) else value
