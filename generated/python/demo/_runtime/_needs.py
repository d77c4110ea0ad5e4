"""`needs_grad(input)` in `forward`.

A kernel cannot tell from its tensors, since torch.func unwraps them and a compiled graph
runs without autograd. So the op calls a private one with one more argument, a bit for
each position. Every level of autograd sets its own bits, and a trace records them.
"""

from functools import partial

import torch

from . import _internals
from ._autograd import Node
from ._signature import NEEDS

_LEVELS = "SymInt[] _vmap_levels"


def _private_schema(schema):
    name, _, rest = schema.partition("(")
    stem, dot, overload = name.partition(".")
    arguments, _, returns = rest.rpartition(") -> ")
    if arguments.endswith(_LEVELS):
        arguments = f"{arguments.removesuffix(_LEVELS)}int {NEEDS}, {_LEVELS}"
    else:
        arguments += f", int {NEEDS}=0"
    return f"_{stem}_needing{dot}{overload}({arguments}) -> {returns}"


def private_options(schema, *, nodes, **options):
    """The arguments of `Library.add` for the private op, from those for the public one."""
    position = len(_internals.parse_schema(schema).arguments)
    options |= {
        "schema": schema,
        "nodes": {key: _NodeWithNeeds(node, position) for key, node in nodes.items()},
    }
    changes = dict.fromkeys(("schema", "batched", "functional"), _private_schema)
    changes |= dict.fromkeys(("kernel", "fake"), lambda item: partial(_unpack, item))
    return {
        name: changes[name](value) if name in changes and value else value
        for name, value in options.items()
    }


def _unpack(kernel, *arguments):
    *arguments, bits = arguments
    return kernel(*arguments, [bool(bits >> at & 1) for at in range(len(arguments))])


def public_call(inner, public):
    """Skips the dispatcher whenever the private op can."""
    if not inner.direct:
        return public.dispatch
    inputs = inner.nodes["Default"].inputs

    def call(*arguments):
        if _internals.is_observed():
            return public.dispatch(*arguments)
        bits = 0
        for at in inputs if torch.is_grad_enabled() else ():
            bits |= getattr(arguments[at], "requires_grad", False) << at
        return inner.direct(*arguments, bits)

    return call


class _NodeWithNeeds(Node):
    """The spec's node, which knows nothing of the last argument."""

    def __init__(self, node, position):
        self.node = node
        self.position = position
        for name in vars(Node):
            if not name.startswith("_"):
                setattr(self, name, getattr(node, name))
        if node.condition:
            self.condition = lambda *arguments: node.condition(*arguments[:-1])

    def forward(self, ctx, *arguments):
        *arguments, bits = arguments
        kernel = ctx.kernel
        ctx.kernel = lambda *arguments: kernel(*arguments, bits)
        return self.node.forward(ctx, *arguments)

    def backward(self, *values):
        return (*self.node.backward(*values), None)

    def tangents(self, *values):
        return self.node.tangents(
            *values[: self.position], *values[self.position + 1 :]
        )
