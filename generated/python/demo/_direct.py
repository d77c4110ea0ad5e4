"""Calls an op without the dispatcher, which costs several times what a small op does."""

import torch

from . import _internals
from ._structure import tensors_in


class _NeedsDispatcher(Exception):
    pass


def _same(value):
    return value


_CONVERTERS = {
    "float": {int: float, float: float},
    "int": {int: int},
    "bool": {bool: bool},
    "number": {int: int, float: float, complex: complex},
    "str": {str: str},
    "ScalarType": {torch.dtype: _same},
    "List[int]": dict.fromkeys((list, tuple, torch.Size), list),
}


def direct_call(operator):
    """A function like the op, for plain arguments that nothing is watching.

    It hands any other call to `operator.dispatch`, or to its `otherwise` if given one.
    None if the op always needs the dispatcher.
    """
    signature, node = operator.signature, operator.nodes.get("Default")
    is_simple = not (signature.mutated or signature.views or signature.has_lists)
    if (
        not (is_simple and node and node.inputs)
        or len(operator.nodes) > 1
        or node.condition
    ):
        return None
    tables = [_converters(operator, node, at) for at in range(len(signature.names))]
    kernel = operator.kernel or operator.call_user_kernel
    apply = _apply(signature, node, kernel)
    is_observed, is_grad_enabled = _internals.is_observed, torch.is_grad_enabled
    any_requires_grad = _internals.any_requires_grad

    def call(*arguments, otherwise=operator.dispatch):
        if is_observed():
            return otherwise(*arguments)
        plain = []
        try:
            for table, argument in zip(tables, arguments):  # noqa: B905
                plain.append(table[type(argument)](argument))
        except (KeyError, _NeedsDispatcher):
            plain = None
        if plain is None:
            return otherwise(*arguments)
        if is_grad_enabled() and any_requires_grad(*plain):
            return apply(*plain)
        return kernel(*plain)

    return call


def _converters(operator, node, position):
    """By Python type, how to make an argument what the dispatcher would pass on."""
    name, table = operator.signature.types[position], {}
    if name.startswith("Optional["):
        name, table = name.removeprefix("Optional[")[:-1], {type(None): _same}
    if name != "Tensor":
        return table | _CONVERTERS.get(name, {})
    convert = _tensor_converter(
        position in node.constants, position in operator.contiguous, operator.is_opaque
    )
    return table | dict.fromkeys((torch.Tensor, torch.nn.Parameter), convert)


def _tensor_converter(is_constant, is_contiguous, is_opaque):
    if not (is_constant or is_contiguous or is_opaque):
        return _internals.unwrap_if_dead

    def convert(tensor):
        tensor = _internals.unwrap_if_dead(tensor)
        if is_opaque and not _internals.has_plain_memory(tensor):
            raise _NeedsDispatcher
        tensor = tensor.detach() if is_constant else tensor
        return tensor.contiguous() if is_contiguous else tensor

    return convert


def _apply(signature, node, kernel):
    formulas, asks_engine, wanted = node.backward, node.asks_engine, _internals.wanted
    is_any_autocast_enabled = _internals.is_any_autocast_enabled
    untracked = [at for at in signature.tensor_outputs if at not in node.outputs]

    def marking_forward(ctx, *arguments):
        outputs = node.forward(ctx, *arguments)
        ctx.mark_non_differentiable(*tensors_in(outputs, untracked))
        return outputs

    def backward(ctx, *gradients):
        needs = wanted(ctx) if asks_engine else ctx.needs_input_grad
        if is_any_autocast_enabled():  # Forward ran without it.
            with _internals.WithoutAutocast():
                return formulas(ctx, needs, ctx.saved_tensors, *gradients)
        return formulas(ctx, needs, ctx.saved_tensors, *gradients)

    forward = marking_forward if untracked else node.forward
    return _internals.make_function(
        node.name, forward, backward, kernel=staticmethod(kernel)
    )
