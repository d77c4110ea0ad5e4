"""Calls an op without the dispatcher, which costs several times what a small op does.

Even a loop over the arguments shows in the time of a small op. So each op gets a function
that is written for its schema, as `dataclasses` writes an `__init__`.
"""

import textwrap

import torch

from . import _devices, _formulas, _internals
from ._releases import name_missing_function
from ._structure import tensors_in

# For a type of a schema: the Python types that it takes as they are, or by one call.
_TYPES = {
    "Tensor": ((torch.Tensor, torch.nn.Parameter), "unwrap_if_dead({})"),
    "float": ((int, float), "float({})"),
    "int": ((int,), "{}"),
    "bool": ((bool,), "{}"),
    "number": ((int, float, complex), "{}"),
    "str": ((str,), "{}"),
    "ScalarType": ((torch.dtype,), "{}"),
    "List[int]": ((list, tuple, torch.Size), "list({})"),
}
_SOURCE = """
def call({given}, otherwise=dispatch):
    if is_observed() or not ({has_plain_types}):
        return otherwise({given})
    {conversions}
    if {is_on_cpu}:
        apply = apply_on_cpu
    elif is_ready_for({tensors}):
        apply = apply_elsewhere
    else:
        return otherwise({given})
    try:
        if not (({requires_grad}) and is_grad_enabled()):
            return kernel({plain})
        if {has_complex_input}:
            refuse_complex(title)
        result = apply({plain})
    except AttributeError as error:
        name_missing_function(title, error)
        raise
    if {has_complex_output}:
        refuse_complex(title)
    return result
"""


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
    kernel = operator.kernel or operator.call_user_kernel
    names = {
        "title": operator.title,
        "dispatch": operator.dispatch,
        "kernel": kernel,
        "apply_on_cpu": _apply(operator, kernel, _internals.is_common_autocast_enabled),
        "apply_elsewhere": _apply(operator, kernel, _devices.is_autocast_enabled),
        "is_observed": _internals.is_observed,
        "is_grad_enabled": torch.is_grad_enabled,
        "is_ready_for": _devices.is_ready_for,
        "unwrap_if_dead": _internals.unwrap_if_dead,
        "has_plain_memory": _internals.has_plain_memory,
        "refuse_complex": _formulas.refuse_complex,
        "name_missing_function": name_missing_function,
    }
    for at, name in enumerate(signature.types):
        types = _TYPES.get(_required(name), ((),))[0]
        names[f"types{at}"] = (*types, *[type(None)] * (name != _required(name)))
    body = textwrap.indent(_source(operator, node), "    ")
    source, scope = f"def make({', '.join(names)}):{body}    return call", {}
    exec(
        compile(source, f"<direct call of {operator.title}>", "exec"), globals(), scope
    )
    return scope["make"](**names)


def _required(name):
    return name[len("Optional[") : -1] if name.startswith("Optional[") else name


def _source(operator, node):
    signature = operator.signature
    positions = range(len(signature.names))
    optional = [at for at in positions if signature.types[at].startswith("Optional[")]

    def each(template, chosen):
        return [
            f"plain{at} is not None and " * (at in optional)
            + template.format(f"plain{at}")
            for at in chosen
        ]

    conversions = []
    for at in positions:
        value = _TYPES.get(_required(signature.types[at]), (0, "{}"))[1]
        value = value.format(f"given{at}") + ".detach()" * (at in node.constants)
        value += ".contiguous()" * (at in operator.contiguous)
        absent = f"None if given{at} is None else " * (at in optional)
        conversions.append(f"plain{at} = {absent}{value}")
    given = ", ".join(f"given{at}" for at in positions)
    if operator.is_opaque:
        is_lazy = " or ".join(each("not has_plain_memory({})", signature.tensors))
        conversions.append(f"if {is_lazy}: return otherwise({given})")
    is_real = node.refuses_complex
    outputs = [
        f"result[{at}]" if signature.num_returns > 1 else "result"
        for at in node.outputs
        if is_real and at not in node.guarded
    ]
    inputs = [at for at in signature.tensors if at in (*node.inputs, *node.constants)]
    return _SOURCE.format(
        given=given,
        plain=", ".join(f"plain{at}" for at in positions),
        tensors=", ".join(f"plain{at}" for at in signature.tensors),
        has_plain_types=" and ".join(
            f"type(given{at}) in types{at}" for at in positions
        ),
        conversions="\n    ".join(conversions),
        is_on_cpu=f"not ({' or '.join(each('not {}.is_cpu', signature.tensors))})",
        requires_grad=" or ".join(each("{}.requires_grad", signature.tensors)),
        has_complex_input=" or ".join(each("{}.is_complex()", inputs * is_real))
        or False,
        has_complex_output=" or ".join(
            f"({item} is not None and {item}.is_complex())" for item in outputs
        )
        or False,
    )


def _apply(operator, kernel, is_autocast_enabled):
    node, title = operator.nodes["Default"], operator.title
    formulas, asks_engine, wanted = node.backward, node.asks_engine, _internals.wanted
    untracked = [
        at for at in operator.signature.tensor_outputs if at not in node.outputs
    ]

    def marking_forward(ctx, *arguments):
        outputs = node.forward(ctx, *arguments)
        ctx.mark_non_differentiable(*tensors_in(outputs, untracked))
        return outputs

    def backward(ctx, *gradients):
        needs = wanted(ctx) if asks_engine else ctx.needs_input_grad
        try:
            if is_autocast_enabled():  # Forward ran without it.
                with _internals.WithoutAutocast():
                    return formulas(ctx, needs, ctx.saved_tensors, *gradients)
            return formulas(ctx, needs, ctx.saved_tensors, *gradients)
        except AttributeError as error:
            name_missing_function(title, error)
            raise

    forward = marking_forward if untracked else node.forward
    return _internals.make_function(
        node.name, forward, backward, kernel=staticmethod(kernel)
    )
