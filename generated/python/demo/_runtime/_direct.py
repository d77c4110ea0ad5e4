"""Calls an op without the dispatcher, which costs several times what a small op does.

Even a loop over the arguments shows in the time of a small op. So each op gets a function
that is written for its schema, as `dataclasses` writes an `__init__`.
"""

import textwrap
from functools import partial

import torch

from . import _devices, _formulas, _internals, _memory
from ._releases import name_missing_function
from ._structure import tensors_in

# For a type of a schema: the Python types that it takes as they are, or by one call.
_TYPES = {
    "float": ((int, float), "float({})"),
    "int": ((int,), "{}"),
    "bool": ((bool,), "{}"),
    "number": ((int, float, complex), "{}"),
    "str": ((str,), "{}"),
    "ScalarType": ((torch.dtype,), "{}"),
    "Device": ((torch.device,), "{}"),
    "Generator": ((torch.Generator,), "{}"),
    "List[int]": ((list, tuple, torch.Size), "list({})"),
    "List[bool]": ((list, tuple), "list({})"),
    "List[float]": ((list, tuple), "list(map(float, {}))"),
}
_SOURCE = """
def call({given}, otherwise=dispatch):
    if (
        is_dynamo_compiling()
        or forward_ad._current_level >= 0
        or has_function_mode()
        or num_dispatch_modes()
        or not ({has_plain_types})
    ):
        return otherwise({given})
    for matches, requires_grad, is_on_cpu in kinds:
        if matches({tensors}):
            break
    else:
        kind = learn([{tensors}])
        if not kind:
            return otherwise({given})
        requires_grad, is_on_cpu = kind
    if not (is_on_cpu or is_ready_for({tensors})):
        return otherwise({given})
    {conversions}
    try:
        if not (requires_grad and is_grad_enabled()):
            {call_without_node}
        result = (apply_on_cpu if is_on_cpu else apply_elsewhere)({given})
    except AttributeError as error:
        name_missing_function(title, error)
        raise
    if {has_complex_output}:
        refuse_complex(title)
    return result

def unchecked({given}):
    {call_in_full}

call.unchecked = unchecked
"""
_CONFORM_IF_SHARED = """result = formula({given})
try:
    if {is_fresh}:
        return result
except RuntimeError:  # It has no storage.
    pass
return conform(({given},), result, title)"""
_BACKWARD_SOURCE = """
def call(ctx, {gradients}):
    if {asks_engine} and not is_dynamo_compiling() and not runs_every_node():
        needs = wanted(ctx)
    else:
        needs = ctx.needs_input_grad
    try:
        if is_autocast_enabled():  # Forward ran without it.
            with WithoutAutocast():
                return formulas(ctx, needs, ctx.saved_tensors, {gradients})
        return formulas(ctx, needs, ctx.saved_tensors, {gradients})
    except AttributeError as error:
        name_missing_function(title, error)
        raise
"""
_MAX_NUM_KINDS = 8
_SMALL = 256  # In elements.


def direct_call(operator):
    """A function like the op, for plain arguments that nothing is watching.

    It hands any other call to `operator.dispatch`, or to its `otherwise` if given one.
    Its `unchecked` runs the kernel, for a caller that has made the same tests.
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
    # The call makes the arguments contiguous by itself.
    formula = operator.given_kernel or operator.call_user_kernel
    kernel = operator.finishing(formula) if operator.kernel else formula
    if operator.delegate:  # Its results are never views.
        formula = operator.with_dtypes(operator.delegate.direct.unchecked)
        kernel = operator.conforming(formula) if operator.may_alias else formula
    kinds = []
    names = {
        "title": operator.title,
        "dispatch": operator.dispatch,
        "formula": formula,
        "conform": signature.conform,
        "kinds": kinds,
        "learn": partial(_learn, operator, kinds),
        "apply_on_cpu": _apply(operator, kernel, _internals.is_common_autocast_enabled),
        "apply_elsewhere": _apply(operator, kernel, _devices.is_autocast_enabled),
        # The parts of `is_observed` that the matcher misses.
        "is_dynamo_compiling": torch.compiler.is_dynamo_compiling,
        "forward_ad": torch.autograd.forward_ad,
        "has_function_mode": _internals.has_function_mode,
        "num_dispatch_modes": _internals.num_dispatch_modes,
        "is_grad_enabled": torch.is_grad_enabled,
        "is_ready_for": _devices.is_ready_for,
        "Tensor": torch.Tensor,
        "storage_address": _internals.storage_address,
        "num_storage_users": _internals.num_storage_users,
        "refuse_complex": _formulas.refuse_complex,
        "name_missing_function": name_missing_function,
    }
    for at, name in enumerate(signature.types):
        is_optional = name != _required(name)
        types = _TYPES.get(_required(name), ((),))[0]
        names[f"types{at}"] = (*types, *[type(None)] * is_optional)
        if is_optional and at in signature.tensors:
            names[f"absent{at}"] = torch.empty((), dtype=torch.bool, device="cpu")
    return _compiled(_source(operator, node), names)


def _compiled(source, names):
    """The function `call` of `source`, with `names` as its closure."""
    body, scope = textwrap.indent(source, "    "), {}
    source = f"def make({', '.join(names)}):{body}    return call"
    exec(
        compile(source, f"<direct call of {names['title']}>", "exec"), globals(), scope
    )
    return scope["make"](**names)


def _learn(operator, kinds, tensors):
    """Whether any requires grad and whether all are on the CPU, if they are plain.

    Asking each tensor takes as long as a small op, so `kinds` keeps the answers.
    """
    is_opaque = operator.is_opaque or operator.delegate
    if _internals.is_observed() or not all(
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and _internals.unwrap_if_dead(tensor) is tensor
        and (_internals.has_plain_memory(tensor) or not is_opaque)
        for tensor in tensors
    ):
        return None
    node = operator.nodes["Default"]
    by_position = dict(zip(operator.signature.tensors, tensors, strict=True))
    requires_grad = any(
        tensor.requires_grad
        for at, tensor in by_position.items()
        if at not in node.constants
    )
    if requires_grad and node.refuses_complex:
        tracked = [at for at in by_position if at in (*node.inputs, *node.constants)]
        if any(by_position[at].is_complex() for at in tracked):
            return None
    kind = requires_grad, all(tensor.is_cpu for tensor in tensors)
    # The matcher reads strides, and refuses a tensor that is given twice.
    is_strided = all(
        item.layout is torch.strided and not item.is_nested for item in tensors
    )
    if is_strided and len(set(map(id, tensors))) == len(tensors):
        kinds[:] = (_internals.matcher(tensors), *kind), *kinds[: _MAX_NUM_KINDS - 1]
    return kind


def _required(name):
    return name[len("Optional[") : -1] if name.startswith("Optional[") else name


def _is_fresh(signature):
    """A quick test that nothing else holds a result, or its memory."""
    count, tests = signature.num_returns, []
    taken = [f"given{at}" for at in signature.tensors]
    if count > 1:
        tests.append(f"type(result) is tuple and len(result) == {count}")
    for at in signature.tensor_outputs:
        name = f"output{at}"
        tests.append(f"type({name} := result{f'[{at}]' * (count > 1)}) is Tensor")
        tests += [f"{name} is not {other}" for other in taken]
        tests.append(f"num_storage_users(storage_address({name})) == 1")
        taken.append(name)
    return " and ".join(tests) or False


def _source(operator, node):
    signature = operator.signature
    given = ", ".join(f"given{at}" for at in range(len(signature.names)))
    tensors, type_tests, conversions = [], [], []
    for at, type_name in enumerate(signature.types):
        name, is_optional = f"given{at}", type_name != _required(type_name)
        value = _TYPES.get(_required(type_name), ((), "{}"))[1].format(name)
        if at in signature.tensors:
            tensors.append(f"absent{at} if {name} is None else " * is_optional + name)
            value += ".detach()" * (at in node.constants)
            value += ".contiguous()" * (at in operator.contiguous)
        else:
            type_tests.append(f"type({name}) in types{at}")
        if value != name:
            test = f"if {name} is not None: " * is_optional
            conversions.append(f"{test}{name} = {value}")
    call = f"return formula({given})"
    if operator.may_alias:
        call = _CONFORM_IF_SHARED.format(given=given, is_fresh=_is_fresh(signature))
    outputs = [
        f"result[{at}]" if signature.num_returns > 1 else "result"
        for at in node.outputs
        if node.refuses_complex and at not in node.guarded
    ]
    complex_tests = [f"{item} is not None and {item}.is_complex()" for item in outputs]
    return _SOURCE.format(
        given=given,
        tensors=", ".join(tensors),
        has_plain_types=" and ".join(type_tests) or True,
        conversions="\n    ".join(conversions),
        call_without_node=call.replace("\n", "\n" + " " * 12),
        call_in_full=call.replace("\n", "\n" + " " * 4),
        has_complex_output=" or ".join(complex_tests) or False,
    )


def _wanted_if_large(ctx):
    """Asking about a leaf takes longer than a kernel does for a small one's gradient."""
    for edge in ctx.kept__edges:
        if edge and edge[0].numel() > _SMALL:
            return _internals.wanted(ctx)
    return ctx.needs_input_grad


def _apply(operator, kernel, is_autocast_enabled):
    node = operator.nodes["Default"]
    untracked = [
        at for at in operator.signature.tensor_outputs if at not in node.outputs
    ]

    def marking_forward(ctx, *arguments):
        outputs = node.forward(ctx, *arguments)
        ctx.mark_non_differentiable(*tensors_in(outputs, untracked))
        return outputs

    gradients = (f"gradient{at}" for at in range(operator.signature.num_outputs))
    backward = _compiled(
        _BACKWARD_SOURCE.format(
            gradients=", ".join(gradients), asks_engine=node.asks_engine
        ),
        {
            "title": operator.title,
            "formulas": node.backward,
            "is_dynamo_compiling": torch.compiler.is_dynamo_compiling,
            "runs_every_node": _internals.runs_every_node,
            "wanted": (
                _wanted_if_large if node.asks_only_if_large else _internals.wanted
            ),
            "is_autocast_enabled": is_autocast_enabled,
            "WithoutAutocast": _internals.WithoutAutocast,
            "name_missing_function": name_missing_function,
        },
    )
    forward = marking_forward if untracked else node.forward
    backward = _memory.around_backward(node, backward)
    return _internals.make_function(
        node.name, forward, backward, kernel=staticmethod(kernel)
    )
