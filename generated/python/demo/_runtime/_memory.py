"""Lets kernels reuse memory, and hidden values stay views, where no one could tell.

Every op is right with copies, and makes them unless a scope says otherwise. A scope is
open during one plain eager call or backward of an op, in the thread that runs it.
"""

import threading

import torch

from . import _internals, _ownership
from ._structure import flatten, map_tensors, tensors_in


class _Scope:
    def __init__(self, owner, lent):
        self.owner = owner
        self.lent = lent  # For the name of an op, its results that no caller sees.
        # By the address of their storage, which holding them keeps unique.
        self.offered = {}
        self.taken = {}

    def offer(self, tensor):
        self.offered[_internals.storage_address(tensor)] = tensor
        return tensor


class _State(threading.local):
    scope = None


_state = _State()


def reusable(value):
    """A tensor to overwrite: the memory of `value` if that is on offer, or else a copy."""
    scope = None if torch.compiler.is_dynamo_compiling() else _state.scope
    if scope and scope.offered and _ownership.is_dense(value):
        address = _internals.storage_address(value)
        if address in scope.offered:
            scope.taken[address] = scope.offered.pop(address)
            return value.data
    return map_tensors(lambda tensor: tensor.clone(), value)


def still_owned(tensors):
    """Those whose memory no kernel has taken."""
    taken = _state.scope.taken.values() if _state.scope else ()
    return [
        tensor
        for tensor in tensors
        if not any(_internals.is_alias(tensor, other) for other in taken)
    ]


def lent_results(name):
    return _state.scope.lent.get(name, ()) if _state.scope else ()


def lend(tensor, owner):
    """`tensor` with the version of `owner`, so that backward notices a write to that."""
    if owner.is_inference():
        return tensor.detach() if torch.is_inference_mode_enabled() else tensor.clone()
    if tensor.dtype != owner.dtype or not _ownership.is_plain(owner):
        return tensor.clone()
    _ownership.note_if_foreign(owner)
    alias = owner.detach()
    alias.data = tensor
    return alias


class Forward:
    """What the forward of one op may do without copies."""

    def __init__(self, operator, reused, lent):
        self.signature = operator.signature
        self.title = operator.title
        self.reused = reused
        self.lent = {name or operator.name: places for name, places in lent.items()}

    def around(self, call, *, is_dispatched=False, hides=True):
        """`call` in a scope. Unless it `hides` results, a compiled graph may be calling."""
        if not (self.reused or self.lent):
            return call
        positions = self.signature.tensors
        is_dynamo_compiling = torch.compiler.is_dynamo_compiling

        def scoped(*arguments):
            if is_dynamo_compiling() or _internals.is_rewriting():
                return call(*arguments)
            outer = _state.scope
            tensors = tensors_in(arguments, positions)
            if (outer and outer.owner is self) or not (
                all(map(_ownership.is_plain, tensors))
                and (hides or _makes_node(tensors))
            ):
                return call(*arguments)
            scope, arguments, given = _Scope(self, self.lent), list(arguments), {}
            for at in self.reused if _may_consume() else ():
                tensor = arguments[at]
                if not isinstance(tensor, torch.Tensor):
                    continue
                if not tensor.is_contiguous():
                    arguments[at] = scope.offer(tensor.contiguous())
                elif _ownership.can_be_given_up(tensor, tensors, is_dispatched):
                    given[_internals.storage_address(scope.offer(tensor))] = at
            _state.scope = scope
            try:
                return call(*arguments)
            finally:
                _state.scope = outer
                for address, at in given.items():
                    if address in scope.taken:
                        name = self.signature.names[at]
                        _ownership.give_up(arguments[at], self.title, name)

        return scoped

    def offer_casts(self, arguments, casts):
        """A copy that autocast made is the op's own."""
        scope = _state.scope
        for at in self.reused if scope and scope.owner is self else ():
            if isinstance(casts[at], torch.Tensor) and casts[at] is not arguments[at]:
                scope.offer(casts[at])


def _are_plain(values):
    """A subclass or a batch may have a kernel run several times on the other tensors."""
    return all(item is None or _ownership.is_plain(item) for item in flatten(values)[0])


def _makes_node(tensors):
    return torch.is_grad_enabled() and _internals.any_requires_grad(*tensors)


def _may_consume():
    """A hook or a checkpoint may come back to a tensor that it does not hold."""
    return (
        torch.is_grad_enabled()
        and not _internals.has_saved_tensor_hooks()
        and _internals.current_autograd_node() is None
    )


def around_backward(node, backward, positions=None):
    """`positions` are those of the outputs whose gradients `backward` takes, if not all."""
    if not (node.reused_gradients or node.reuses_saved):
        return backward
    reused = node.reused_gradients
    places = [positions.index(at) for at in reused] if positions else reused
    return _scoped_backward(backward, places, _ownership.owns_gradient)


def _scoped_backward(backward, places, owns):
    is_dynamo_compiling = torch.compiler.is_dynamo_compiling

    def scoped(ctx, *gradients):
        if (
            is_dynamo_compiling()
            or torch.is_grad_enabled()
            or _internals.is_rewriting()
            or _internals.current_autograd_node() is not ctx
            or not _are_plain(gradients)
        ):
            return backward(ctx, *gradients)
        owned = [at for at in places if owns(gradients, at, _scoped_backward)]
        outer, scope, gradients = _state.scope, _Scope(ctx, {}), list(gradients)
        for at in places:
            gradient = gradients[at]
            if gradient is not None and not gradient.is_contiguous():
                gradients[at] = scope.offer(gradient.contiguous())
            elif at in owned:
                scope.offer(gradient)
        _state.scope = scope
        try:
            return backward(ctx, *gradients)
        finally:
            _state.scope = outer

    return scoped


def note_owner(tensor):
    """For an input that backward may overwrite, before any kernel has seen it."""
    if not torch.compiler.is_dynamo_compiling() and _ownership.is_plain(tensor):
        _ownership.note_if_foreign(tensor)


def let_go(ctx, saved):
    """So that backward can free what was saved as it goes, unless the graph is retained."""
    if not torch.compiler.is_dynamo_compiling():
        if _internals.current_autograd_node() is ctx:
            ctx.maybe_clear_saved_tensors()
        if isinstance(saved, list):  # Its caller holds that.
            saved.clear()


def offer_saved(ctx, saved, inputs=(), hidden=()):
    """Once the node has let go of what it saved, whatever holds that shows in a count."""
    scope = None if torch.compiler.is_dynamo_compiling() else _state.scope
    if not scope or scope.owner is not ctx:
        return
    if not _are_plain(saved):
        scope.offered.clear()
    elif (inputs or hidden) and not _internals.retains_graph():
        ctx.maybe_clear_saved_tensors()
        for index in (*inputs, *hidden):
            if _ownership.owns_saved(saved, index, index in hidden):
                scope.offer(saved[index])
