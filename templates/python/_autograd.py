"""Puts a node into the graph from a dispatcher kernel, wherever the op is called."""

from functools import partial

import torch

from . import _devices, _formulas, _internals, _memory, _tracing
from ._releases import name_missing_function
from ._structure import (
    changed,
    flatten,
    flatten_like,
    pick,
    placed,
    regroup,
    tensors_in,
)
from ._tracking import has_tangent, is_differentiable, is_differentiated


class Node:
    """The derivatives of one op. Positions are those of its schema.

    A subclass has these static methods:

    - `forward(ctx, *arguments)` calls `ctx.kernel` and keeps what backward needs.
    - `backward(ctx, needs, saved, *gradients)` gives a gradient for each argument.
    - `tangents(*arguments, *outputs, *tangents)` gives a tangent for each output.
    """

    name = ""
    inputs = ()  # The tracked arguments. With none, no node is ever made.
    outputs = ()  # The tracked outputs.
    constants = ()  # The arguments that are `non_differentiable`.
    condition = None
    asks_engine = False
    asks_only_if_large = False
    tangents_read_original = False
    refuses_complex = False
    guarded = ()  # Hidden outputs that take no gradient, and so may be complex.
    arguments_read = ()
    outputs_read = ()
    reused_gradients = ()  # The outputs whose gradients backward may overwrite.
    reuses_saved = False


class Context:
    """Stands in for autograd's `ctx`, which knows nothing of lists."""

    def __init__(self, kernel, needs_input_grad):
        self.kernel = kernel
        self.needs_input_grad = needs_input_grad
        self.saved_tensors = ()

    def save_for_backward(self, *values):
        self.saved_tensors = values


def fit_tangents(tangents, outputs):
    return [
        (
            None
            if own is None
            else _formulas.fitted_tangent(own, _formulas.metadata(output))
        )
        for own, output in zip(tangents, outputs, strict=True)
    ]


def _untracked(tensor):
    is_tracked = tensor.requires_grad or has_tangent(tensor)
    return tensor.detach() if is_tracked else tensor


def _dense(output):
    """A tangent is laid out as its output is, so it could not be written to an expanded one."""
    if output.layout is not torch.strided or output.is_nested:
        return output
    is_dense = torch.ops.aten.is_non_overlapping_and_dense(output)
    return output if is_dense else output.clone()


class _Call:
    """One call of an op, from its autograd kernel until its tangents are set."""

    def __init__(self, arguments, redispatch, needs_grad):
        self.arguments = self.originals = arguments
        self.redispatch = redispatch
        self.needs_grad = needs_grad
        self.modes = _internals.grad_modes()
        self.outputs = None


class AutogradKernel:
    """Works for every op, at every level of `torch.func`, and under tracing."""

    def __init__(self, operator, node):
        self.operator = operator
        self.node = node
        # After a write to a view, autograd takes the first edge for that view's.
        written = operator.signature.written.values()
        self.inputs = sorted(node.inputs, key=lambda position: position not in written)
        new, views = operator.signature.new_outputs, operator.signature.views
        self.fresh = [at for at in node.outputs if at in new and at not in views]
        self._apply = None

    def __call__(self, keys, arguments):
        if (position := self.operator.signature.needs_position) is not None:
            arguments = self._with_needs(arguments, position)

        def general(*arguments):
            return self._call(keys, arguments)

        direct = self.operator.direct
        call = partial(direct, otherwise=general) if direct else general
        memory = self.operator.memory
        return memory.around(call, is_dispatched=True, hides=False)(*arguments)

    def _with_needs(self, arguments, needs_position):
        """Adds the inputs that this level of autograd differentiates."""
        needs = arguments[needs_position]
        for position in self.inputs:
            needs |= is_differentiated(tensors_in(arguments, [position])) << position
        return placed(arguments, [needs_position], [needs])

    def _refuse_complex(self, values, positions):
        tensors = tensors_in(values, positions) if self.node.refuses_complex else ()
        if any(
            isinstance(item, torch.Tensor) and item.is_complex() for item in tensors
        ):
            _formulas.refuse_complex(self.operator.title)

    def _call(self, keys, arguments):
        if _internals.is_tracing():
            _tracing.keep_calls_apart()
        operator, node = self.operator, self.node
        signature = operator.signature
        given = arguments
        # Only ATen's own ops take a number for a tensor.
        numbers = [
            at
            for at in signature.tensors
            if isinstance(given[at], (int, float, complex))
        ]
        arguments = changed(arguments, numbers, _as_tensor)
        constants = [at for at in node.constants if at not in signature.mutated]
        arguments = changed(arguments, constants, _untracked)
        arguments = changed(arguments, operator.contiguous, torch.Tensor.contiguous)

        def redispatch(arguments, records_writes=True):
            arguments = placed(arguments, numbers, pick(given, numbers))
            result = operator.below_autograd(keys, arguments, records_writes, numbers)
            if not has_tangents:
                return result
            with _internals.BelowAutograd():
                outputs = signature.outputs_of(arguments, result)
                return signature.result_of(changed(outputs, self.fresh, _dense))

        tensors = tensors_in(arguments, self.inputs)
        needs_grad = torch.is_grad_enabled() and _internals.any_requires_grad(*tensors)
        has_tangents = any(map(has_tangent, tensors))
        is_tracked = needs_grad or has_tangents
        if is_tracked and node.condition:
            is_tracked = node.condition(*arguments)
        if signature.mutated:
            self._check_writes(arguments, is_tracked and needs_grad)
        if not is_tracked:
            outputs = signature.outputs_of(arguments, redispatch(arguments))
            return self._result(outputs)
        self._refuse_complex(arguments, [*node.inputs, *node.constants])
        if signature.views and _internals.is_transforming():
            message = f"{operator.title} returns a view, which torch.func cannot track"
            raise NotImplementedError(f"{message} in Python; use the C++ back end")
        if signature.mutated:
            arguments = signature.without_overlap(arguments)
        call = _Call(arguments, redispatch, needs_grad)
        if has_tangents and node.tangents_read_original:
            call.originals = changed(arguments, signature.written.values(), torch.clone)
        if self._apply is None:
            methods = self._forward(), self._backward(), self._jvp()
            self._apply = _internals.make_function(node.name, *methods)
        try:
            with _internals.single_level():
                tracked = self._apply(call, *flatten(pick(arguments, self.inputs))[0])
            lengths = flatten(pick(call.outputs, node.outputs))[1]
            outputs = placed(call.outputs, node.outputs, regroup(tracked, lengths))
        except AttributeError as error:
            name_missing_function(operator.title, error)
            raise
        finally:
            vars(call).clear()  # The node holds `call`, and must not hold its tensors.
        if operator.allows_view_writes:
            for position in signature.views:
                _internals.allow_writes(outputs[position])
        return self._result(outputs)

    def _result(self, outputs):
        signature = self.operator.signature
        # A view inherits its base's history, even if it is not differentiable.
        views = [at for at in signature.views if at not in self.node.outputs]
        return signature.result_of(changed(outputs, views, _untracked))

    def _check_writes(self, arguments, needs_grad):
        """Refuses a write before it is made."""
        signature = self.operator.signature
        tracked = [signature.written.get(position) for position in self.node.outputs]
        for position in signature.mutated:
            for tensor in tensors_in(arguments, [position]):
                has_history = torch.is_grad_enabled() and tensor.requires_grad
                if needs_grad or has_history:
                    _internals.check_write(tensor)
                if position not in tracked and (has_history or has_tangent(tensor)):
                    raise NotImplementedError(
                        f"{self.operator.title} overwrites `{signature.names[position]}`, "
                        "which is being differentiated, and has no formula for that"
                    )

    def _forward(self):
        node, signature = self.node, self.operator.signature
        dirty = [
            signature.written[at] for at in node.outputs if at in signature.written
        ]
        buffers = [at for at in signature.mutated if at not in dirty]
        unguarded = [at for at in node.outputs if at not in node.guarded]

        def forward(ctx, call, *tensors):
            def kernel(*arguments):
                # The levels of `torch.func` below this one still have to record.
                with _internals.with_grad_modes(*call.modes):
                    return call.redispatch(arguments, records_writes=False)

            arguments = call.arguments
            ctx.set_materialize_grads(False)
            ctx.call = call
            ctx.input_lengths = flatten(pick(arguments, self.inputs))[1]
            if call.needs_grad:
                ctx.autocast = _devices.autocast_state()
                context = Context(kernel, self._needs(ctx.needs_input_grad, ctx))
                result = node.forward(context, *arguments)
                saved, ctx.saved_lengths = flatten(context.saved_tensors)
                ctx.save_for_backward(*saved)
                for name, value in vars(context).items():
                    if name.startswith("kept_"):
                        setattr(ctx, name, value)
            else:
                result = kernel(*arguments)
            if signature.mutated:
                ctx.mark_dirty(*tensors_in(arguments, dirty))
                torch.autograd.graph.increment_version(tensors_in(arguments, buffers))
            call.outputs = signature.outputs_of(arguments, result)
            self._refuse_complex(call.outputs, unguarded)
            tracked, ctx.output_lengths = flatten(pick(call.outputs, node.outputs))
            return tuple(tracked)

        return forward

    def _needs(self, flags, ctx):
        groups = regroup(flags[1:], ctx.input_lengths)
        needs = [any(group) if isinstance(group, list) else group for group in groups]
        return placed([False] * len(self.operator.signature.names), self.inputs, needs)

    def _backward(self):
        node, num_outputs = self.node, self.operator.signature.num_outputs

        def backward(ctx, *incoming):
            flags = _internals.wanted(ctx) if node.asks_engine else ctx.needs_input_grad
            groups = regroup(incoming, ctx.output_lengths)
            gradients = placed([None] * num_outputs, node.outputs, groups)
            saved = regroup(ctx.saved_tensors, ctx.saved_lengths)
            arguments = ctx, self._needs(flags, ctx), saved, *gradients
            try:
                results = _devices.call_under(ctx.autocast, node.backward, arguments)
            except AttributeError as error:
                name_missing_function(self.operator.title, error)
                raise
            items = [None, *flatten_like(pick(results, self.inputs), ctx.input_lengths)]
            return tuple([item if flags[at] else None for at, item in enumerate(items)])

        return _memory.around_backward(node, backward, node.outputs)

    def _jvp(self):
        node, signature = self.node, self.operator.signature

        def primal(tensor):
            return _internals.unpack_dual(tensor)[0] if has_tangent(tensor) else tensor

        def jvp(ctx, _, *incoming):
            call = ctx.call
            outputs = flatten(pick(call.outputs, node.outputs))[0]
            if not any(map(is_differentiable, outputs)):
                return (None,) * len(outputs)
            groups = regroup(incoming, ctx.input_lengths)
            tangents = placed(call.arguments, self.inputs, groups)
            # Autograd turns forward mode off here, which would cut nested tangents.
            with _internals.with_grad_modes(*call.modes):
                # A formula may save a tangent that is overwritten below.
                if torch.is_grad_enabled():
                    written = set(signature.written.values()) & set(self.inputs)
                    tangents = changed(tangents, written, torch.clone)
                results = node.tangents(
                    *changed(call.originals, signature.tensors, primal),
                    *changed(
                        changed(call.outputs, signature.views, _internals.view_primal),
                        signature.written,
                        primal,
                    ),
                    *pick(tangents, node.inputs),
                )
                results = changed(results, self.fresh, partial(_apart, list(incoming)))
                results = flatten_like(pick(results, node.outputs), ctx.output_lengths)
                results = fit_tangents(results, outputs)
                inputs = flatten(pick(call.arguments, self.inputs))[0]
                for position, output in enumerate(outputs if signature.written else ()):
                    for tensor, old in zip(inputs, incoming, strict=True):
                        if tensor is output and old is not None:
                            results[position] = _overwrite(
                                old, results[position], output
                            )
                return tuple(
                    _acceptable(tangent, output, incoming if signature.views else ())
                    for tangent, output in zip(results, outputs, strict=True)
                )

        return jvp


def _apart(taken, tangent):
    """A write to an output goes to its tangent too, which must then be no other tensor's."""

    def base(tensor):
        return _internals.base_of(tensor) if _internals.is_view(tensor) else tensor

    is_shared = any(
        other is not None and base(other) is base(tangent) for other in taken
    )
    taken.append(tangent.clone() if is_shared else tangent)
    return taken[-1]


def _acceptable(tangent, output, viewed):
    """A Function must give each output a tangent, and a view's must be a view."""
    if tangent is None and is_differentiable(output):
        return torch.zeros_like(output)
    if tangent is not None and any(tangent is other for other in viewed):
        return torch.ops.aten.alias.default(tangent)
    return tangent


def _overwrite(old, new, output):
    """The tangent of an in-place op's input is changed in place too."""
    if (
        old.shape != output.shape
    ):  # As after `t_`. A tangent is laid out as its primal is.
        old.as_strided_(output.shape, output.stride(), output.storage_offset())
    if new is None:
        return old.zero_()
    torch.autograd.graph.increment_version(old)
    return old if new is old else old.copy_(new)


def _as_tensor(number):
    dtypes = {float: torch.float64, complex: torch.complex128}
    return torch.tensor(number, dtype=dtypes.get(type(number)))
