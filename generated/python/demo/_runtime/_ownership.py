"""Whether anything else can reach a tensor's memory, and what is left once it is given up.

A tensor may be held as a C++ tensor, through its storage or as a Python object, and each
has a count of its own. What the counts are with no other holder depends on the releases
of Python and PyTorch, so that is measured.
"""

import contextlib
import functools
import sys

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from . import _internals


def is_plain(tensor):
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and _internals.has_storage(tensor)
        and _internals.has_plain_memory(tensor)
    )


def is_dense(tensor):
    return is_plain(tensor) and (
        tensor.is_contiguous() or torch.ops.aten.is_non_overlapping_and_dense(tensor)
    )


def _counts(tensor):
    return sys.getrefcount(tensor), _internals.num_users(tensor)


def _base_counts(view):
    base = _internals.base_of(view)
    return _counts(base)


def _item_counts(items, index):
    tensor = items[index]
    return _counts(tensor)


def _storage_counts(tensor):
    # Only while its Python object has a name does that count in every release.
    storage = tensor.untyped_storage()
    num_users = _internals.num_storage_users(_internals.storage_address(tensor))
    return sys.getrefcount(storage), num_users - _internals.is_view(tensor)


@functools.cache
def _alone():
    """The counts of an item of a list, of its base, and of its storage."""
    with torch.inference_mode(False):
        items = [torch.empty(1, device="cpu").view(1)]
    return _item_counts(items, 0), _base_counts(items[0]), _storage_counts(items[0])


def _owns_memory(tensor):
    return (
        is_plain(tensor)
        and not tensor.is_inference()
        and (not _internals.is_view(tensor) or _base_counts(tensor) == _alone()[1])
        and _storage_counts(tensor) == _alone()[2]
        and not hasattr(tensor.untyped_storage(), "_derivgen_is_foreign")
    )


def _may_be_foreign(tensor):
    """No count shows that memory belongs to, say, a NumPy array or another process."""
    return not tensor.untyped_storage().resizable()


def note_if_foreign(tensor):
    """By backward, the op's own NumPy kernel may have made any saved tensor look so."""
    if _may_be_foreign(tensor):
        tensor.untyped_storage()._derivgen_is_foreign = True


def owns_saved(saved, index, is_hidden):
    return (
        saved[index] is not None
        and _item_counts(saved, index) == _alone()[0]
        and (is_hidden or not saved[index].is_leaf)
        and _owns_memory(saved[index])
    )


def owns_gradient(gradients, index, wrap):
    """`wrap` made the function that has `gradients` from the engine."""
    if gradients[index] is None:
        return False
    return (
        _item_counts(gradients, index) == _gradient_alone(wrap)
        and _owns_memory(gradients[index])
        and not _may_be_foreign(gradients[index])
    )


@functools.cache
def _gradient_alone(wrap):
    found = []

    def measure(gradients, index, _):
        found.append(_item_counts(gradients, index))

    backward = wrap(lambda ctx, gradient: gradient, [0], measure)
    probe = _internals.make_function("Probe", lambda ctx, input: -input, backward)
    with torch.inference_mode(False), torch.enable_grad():
        input = torch.zeros((), device="cpu", requires_grad=True)
        torch.autograd.grad(-probe(input), input)
    return found[0]


def can_be_given_up(tensor, arguments, is_dispatched):
    """Whether only Python names lead to `tensor`, its base and their memory."""
    whole = _internals.base_of(tensor) if _internals.is_view(tensor) else tensor
    return (
        not (tensor.is_leaf or whole.is_leaf)
        and not (
            tensor.retains_grad or whole.retains_grad
        )  # Or `give_up` fails to swap.
        and type(whole) is torch.Tensor
        and whole.nbytes == tensor.nbytes
        and tensor.numel() > 1  # One element broadcasts with what `give_up` leaves.
        and _internals.num_users(tensor) == 1 + is_dispatched
        and (whole is tensor or _internals.num_users(whole) == _alone()[1][1])
        and sum(_internals.is_alias(tensor, other) for other in arguments) == 1
        and _storage_counts(tensor) == _alone()[2]
        and not _may_be_foreign(tensor)
    )


_Tensor = torch.Tensor
_OF_SHAPE = _Tensor.shape.__get__, _Tensor.ndim.__get__
_OF_SHAPE += _Tensor.size, _Tensor.dim, _Tensor.numel, _Tensor.__len__
_HARMLESS = tuple(
    getattr(_Tensor, name).__get__
    for name in ("dtype", "device", "requires_grad", "is_leaf", "grad", "grad_fn")
)


class Consumed(torch.Tensor):
    """It still has a shape, a dtype and a place in the graph, but no values."""

    def __repr__(self):
        return f"<{self.story}>"

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if function in _OF_SHAPE:
            return function(arguments[0].outline, *arguments[1:], **keywords)
        if function not in _HARMLESS and function is not torch.autograd.grad:
            cls.__torch_dispatch__(function, types, arguments, keywords)
        arguments, keywords = tree_map_only(
            cls, lambda item: vars(item).get("remains", item), (arguments, keywords)
        )
        with _internals.WithoutSubclasses():
            return function(*arguments, **keywords)

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), keywords=None):
        items = tree_leaves((arguments, keywords))
        stories = [item.story for item in items if isinstance(item, cls)]
        raise RuntimeError(
            f"this is {stories[0] if stories else 'a tensor that an op consumed'}; "
            "use it before that call, or pass the op a clone"
        )


def give_up(tensor, title, name):
    base = _internals.base_of(tensor)
    for item in [tensor] if base is None else [tensor, base]:
        outline = torch.empty(item.shape, dtype=item.dtype, device="meta")
        other = _internals.make_subclass(Consumed, outline)
        for each in item, other:
            each.outline = outline
            each.story = f"a tensor that {title} consumed as `{name}`"
        # A hook may have saved it, and a shape that broadcasts would give zeros there.
        item.data = item.new_empty([0] * item.ndim)
        item.__class__ = Consumed
        # Some readers, such as `torch.tensor`, ask no `__torch_function__`. Only a tensor that
        # was made as a `Consumed` is dispatched to it, so the name is moved to one of those.
        with contextlib.suppress(RuntimeError):  # A profiler has a weak reference.
            _internals.swap_tensors(item, other)
            item.remains = other
