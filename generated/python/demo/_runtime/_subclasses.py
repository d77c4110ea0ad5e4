"""DTensor and jagged tensors, which take only the ops that they have a rule for."""

import torch

from ._structure import tensors_in


def _is_jagged(tensor):
    return getattr(tensor, "is_nested", False)


def are_among(operator, arguments):
    return any(
        type(tensor) is not torch.Tensor
        and (hasattr(tensor, "placements") or _is_jagged(tensor))
        for tensor in tensors_in(arguments, operator.signature.tensors)
    )


def call(operator, arguments, call_whole):
    """Hands them the calls in `forward`, unless the user has given DTensor a rule."""
    can_inline = operator.is_made_of_ops
    is_jagged = any(map(_is_jagged, tensors_in(arguments, operator.signature.tensors)))
    ways = [] if can_inline and (is_jagged or operator.lacks_rule) else [call_whole]
    for way in ways + [lambda: operator.run_inlined(arguments)] * can_inline:
        try:
            return way()
        except RuntimeError as error:
            if "sharding strategy" not in str(error):
                raise
            operator.lacks_rule = way is call_whole
    op = f"{operator.namespace}.{operator.name}.{operator.overload or 'default'}"
    raise NotImplementedError(
        f"DTensor has no sharding strategy for {operator.title} or for a kernel in it; add one with "
        f"torch.distributed.tensor.experimental.register_sharding(torch.ops.{op})"
    )
