"""vmap for an op that is a formula, with no loop and no rule from the user.

Running the formula on batched tensors would let an outer transform differentiate the
formula itself, and ignore the spec. So the batches are handed to a second, private op.
Its kernel and its node are the first op's, run under a vmap of their own.

That op's last argument has a row for each vmap, outermost first: the batch size, the
randomness, and for each tensor whether it has this batch dimension.
"""

from . import _internals
from ._autograd import Context, Node, fit_tangents
from ._formulas import metadata, stand_in
from ._structure import changed, flatten, flatten_like, pick, placed, regroup


def batching_rule(operator, batched, _, arguments):
    """For `operator`, which is `batched` itself if this vmap is around another."""
    signature = operator.signature
    level, size, randomness = _internals.current_vmap()
    tensors, lengths = flatten(pick(arguments, signature.tensors))
    flags = []
    with _internals.below_vmap():
        for position, tensor in enumerate(tensors):
            dim = None
            if tensor is not None:
                tensor, dim = _internals.unwrap_batched(tensor, level)
                tensors[position] = tensor.movedim(dim, 0) if dim else tensor
            flags.append(int(dim is not None))
        if not any(flags) and not operator.is_random:
            return operator.dispatch(*arguments)
        arguments = placed(arguments, signature.tensors, regroup(tensors, lengths))
        inner = arguments.pop() if operator is batched else []
        result = batched.dispatch(*arguments, [size, randomness, *flags, *inner])

    def wrap(tensor):
        return _internals.add_batch_dim(tensor, 0, level)

    outputs = signature.outputs_of(arguments, result)
    return signature.result_of(changed(outputs, signature.tensor_outputs, wrap))


def _rows(levels, num_tensors):
    width = 2 + num_tensors
    return [levels[start : start + width] for start in range(0, len(levels), width)]


def _mapped(rows, columns, tensors, function):
    """`function(tensors)` under every vmap. Its results have every batch dimension.

    `columns` gives the flag that holds for each tensor, or None if it is always batched.
    """
    if not rows:
        return function(tensors)
    size, randomness, *flags = rows[0]
    with _internals.new_vmap(size, randomness) as level:
        tensors = [
            (
                _internals.add_batch_dim(tensor, 0, level)
                if tensor is not None and (column is None or flags[column])
                else tensor
            )
            for tensor, column in zip(tensors, columns, strict=True)
        ]
        return [
            None if item is None else _internals.remove_batch_dim(item, level, size, 0)
            for item in _mapped(rows[1:], columns, tensors, function)
        ]


class _Batch:
    """One call of the private op, and the way back to one sample of it."""

    def __init__(self, signature, arguments, outputs=()):
        *self.arguments, levels = arguments
        self.outputs = outputs
        self.signature = signature
        self.tensors, self.lengths = flatten(pick(arguments, signature.tensors))
        self.rows = _rows(levels, len(self.tensors))
        self.columns = list(range(len(self.tensors)))

    def columns_of(self, positions):
        groups = regroup(self.columns, self.lengths)
        by_position = dict(zip(self.signature.tensors, groups, strict=True))
        return flatten(pick(by_position, positions))

    def run(self, function, extras=(), extra_columns=()):
        """Calls `function(arguments, outputs, extras)` as for one sample."""
        signature = self.signature
        positions = signature.tensor_outputs if self.outputs else ()
        produced, output_lengths = flatten(pick(self.outputs, positions))
        groups = self.tensors, produced, list(extras)
        tensors, group_lengths = flatten(groups)
        columns = [*self.columns, *[None] * len(produced), *extra_columns]

        def sample(tensors):
            inputs, produced, extras = regroup(tensors, group_lengths)
            return function(
                placed(
                    self.arguments, signature.tensors, regroup(inputs, self.lengths)
                ),
                placed(self.outputs, positions, regroup(produced, output_lengths)),
                extras,
            )

        def under_vmap(tensors):
            return _mapped(self.rows, columns, tensors, sample)

        return under_vmap, tensors


def batched_kernel(operator):
    def kernel(*arguments):
        signature, positions = operator.signature, operator.signature.tensor_outputs
        outputs, lengths = [], []

        def sample(arguments, *_):
            outputs[:] = signature.outputs_of(arguments, operator.formula(*arguments))
            tensors, lengths[:] = flatten(pick(outputs, positions))
            return tensors

        under_vmap, tensors = _Batch(signature, arguments).run(sample)
        groups = regroup(under_vmap(tensors), lengths)
        return signature.result_of(placed(outputs, positions, groups))

    return kernel


class BatchedNode(Node):
    def __init__(self, operator, node):
        self.operator = operator
        self.node = node
        shared = "name inputs outputs constants asks_engine refuses_complex guarded"
        for name in shared.split():
            setattr(self, name, getattr(node, name))
        if node.condition:
            self.condition = lambda *arguments: node.condition(*arguments[:-1])

    def forward(self, ctx, *arguments):
        signature, node = self.operator.signature, self.node
        result = ctx.kernel(*arguments)
        values = [*arguments, *signature.outputs_of(arguments, result)]
        offset = len(arguments)
        read = [*node.arguments_read, *(offset + at for at in node.outputs_read)]
        positions = [
            *signature.tensors,
            *(offset + at for at in signature.tensor_outputs),
        ]
        unread = [at for at in positions if at not in read]
        values = changed(values, unread, lambda tensor: stand_in(metadata(tensor)))
        ctx.save_for_backward(*pick(values, positions))
        ctx.materialize_grads = False
        ctx.kept_positions = positions
        ctx.kept_values = placed(values, positions, [None] * len(positions))
        return result

    def backward(self, ctx, needs, saved, *gradients):
        signature, node = self.operator.signature, self.node
        values = placed(ctx.kept_values, ctx.kept_positions, saved)
        batch = _Batch(signature, values[: len(needs)], values[len(needs) :])
        incoming, lengths = flatten(gradients)
        columns, input_lengths = batch.columns_of(node.inputs)

        def sample(arguments, outputs, incoming):
            context = Context(lambda *_: signature.result_of(outputs), needs[:-1])
            node.forward(context, *arguments)
            gradients = regroup(incoming, lengths)
            results = node.backward(
                context, needs[:-1], context.saved_tensors, *gradients
            )
            results = flatten_like(pick(results, node.inputs), input_lengths)
            inputs = flatten(pick(arguments, node.inputs))[0]
            # The engine would sum a broadcast gradient over the batch instead.
            return [
                (
                    None
                    if item is None or tensor is None
                    else item.sum_to_size(tensor.shape)
                )
                for item, tensor in zip(results, inputs, strict=True)
            ]

        under_vmap, tensors = batch.run(sample, incoming, [None] * len(incoming))
        results = under_vmap(tensors)
        for position, column in enumerate(columns):
            shared = [dim for dim, row in enumerate(batch.rows) if not row[2 + column]]
            if shared and results[position] is not None:
                results[position] = results[position].sum(shared)
        groups = regroup(results, input_lengths)
        return tuple(placed([None] * len(needs), node.inputs, groups))

    def tangents(self, *values):
        signature, node = self.operator.signature, self.node
        start = len(signature.names) + 1
        end = start + signature.num_outputs
        batch = _Batch(signature, values[:start], values[start:end])
        incoming, lengths = flatten(values[end:])
        output_lengths = flatten(pick(batch.outputs, node.outputs))[1]

        def sample(arguments, outputs, incoming):
            results = node.tangents(*arguments, *outputs, *regroup(incoming, lengths))
            results = flatten_like(pick(results, node.outputs), output_lengths)
            return fit_tangents(results, flatten(pick(outputs, node.outputs))[0])

        columns = batch.columns_of(node.inputs)[0]
        results = _internals.call_below_transform(*batch.run(sample, incoming, columns))
        groups = regroup(results, output_lengths)
        return placed([None] * signature.num_outputs, node.outputs, groups)
