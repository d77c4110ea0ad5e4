"""Every private PyTorch API that these nodes use.

The public ones give wrong nested derivatives with no error, so there is no way round
them. They can change in any release, which is why the version is checked.
"""

import contextlib
import os

import torch

_SUPPORTED = ("2.13", "2.14")
_release = ".".join(torch.__version__.split(".")[:2])
if _release not in _SUPPORTED and not os.environ.get("DERIVGEN_ALLOW_ANY_TORCH"):
    raise ImportError(
        f"these nodes support torch {' and '.join(_SUPPORTED)}, not {torch.__version__}"
        ". Generate them with a derivgen that supports it, or set "
        "DERIVGEN_ALLOW_ANY_TORCH=1 and run `derivgen verify`."
    )

_C = torch._C
_functorch = _C._functorch
_forward_ad = torch.autograd.forward_ad
_Key = _C.DispatchKey

parse_schema = _C.parse_schema
any_requires_grad = _C._any_requires_grad
is_any_autocast_enabled = _C._is_any_autocast_enabled
is_transforming = _C._are_functorch_transforms_active
retains_graph = _C._autograd._get_current_graph_task_keep_graph
unwrap_if_dead = _functorch.unwrap_if_dead
BelowAutograd = _C._AutoDispatchBelowAutograd
WithoutAutocast = _C._DisableAutocast

_is_compiling = torch.compiler.is_compiling
_is_dynamo_compiling = torch.compiler.is_dynamo_compiling
_num_dispatch_modes = _C._len_torch_dispatch_stack
_has_function_mode = _C._is_torch_function_mode_enabled
_is_jit_tracing = _C._is_tracing

_BACKENDS = "CPU CUDA XLA MPS IPU XPU HPU Lazy Meta Other NestedTensor"
AUTOGRAD_KEYS = [f"Autograd{name}" for name in _BACKENDS.split()]
AUTOGRAD_KEYS += [f"AutogradPrivateUse{number}" for number in (1, 2, 3)]
AUTOCAST_DEVICES = {"CPU": "cpu", "CUDA": "cuda", "XPU": "xpu", "MPS": "mps"}


def is_observed():
    """Whether something needs to see the op itself, and not the calls inside it."""
    return (
        _is_dynamo_compiling()
        or is_transforming()
        or _forward_ad._current_level >= 0
        or _num_dispatch_modes()
        or _has_function_mode()
        or is_any_autocast_enabled()
        or _is_jit_tracing()
    )


def is_in_forward_mode():
    return _forward_ad._current_level >= 0


def has_plain_memory(tensor):
    return not (
        tensor.is_meta
        or tensor.is_conj()
        or tensor.is_neg()
        or tensor._is_zerotensor()
        or _functorch.is_legacy_batchedtensor(tensor)
    )


def with_storage(tensor):
    if not tensor._is_zerotensor():
        return tensor
    return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)


def is_alias(first, second):
    has_storage = _C._has_storage(first) and _C._has_storage(second)
    return first is second or (has_storage and _C._is_alias_of(first, second))


def is_view(tensor):
    return tensor._is_view()


def check_write(tensor):
    """Raises, in autograd's own words, if it could not record a write to `tensor`."""
    subject = None
    if tensor._is_view():
        if _C._autograd._get_creation_meta(tensor) != _C._autograd.CreationMeta.DEFAULT:
            subject = "a view that cannot be modified inplace"
        elif tensor.requires_grad and tensor._base.is_leaf:
            subject = "a view of a leaf Variable that requires grad"
    if tensor.requires_grad and tensor.is_leaf:
        subject = "a leaf Variable that requires grad"
    if subject:
        raise RuntimeError(f"{subject} is being used in an in-place operation.")


def allow_writes(view):
    """Lifts the ban on writing to a view that a Function returned."""
    kinds = _C._autograd.CreationMeta
    is_single = isinstance(view, torch.Tensor) and view._is_view()
    if is_single and _C._autograd._get_creation_meta(view) == kinds.IN_CUSTOM_FUNCTION:
        _C._autograd._set_creation_meta(view, kinds.DEFAULT)


def unpack_dual(tensor):
    return torch._unpack_dual(tensor, 0)


def view_primal(tensor):
    # Unpacking a view would give it its base's tangent, and it can have only one.
    with _forward_ad._set_fwd_grad_enabled(False):
        return torch.ops.aten._fw_primal.default(tensor, 0)


def grad_modes():
    return torch.is_grad_enabled(), _C._is_fwd_grad_enabled()


@contextlib.contextmanager
def with_grad_modes(reverse, forward):
    with torch.set_grad_enabled(reverse), _forward_ad._set_fwd_grad_enabled(forward):
        yield


def schema_of(op):
    return op._schema


def is_defined(name, overload=""):
    try:
        _C._dispatch_find_schema_or_throw(name, overload)
    except RuntimeError:
        return False
    return True


def has_kernel(name, key):
    return _C._dispatch_has_kernel(name) and (
        _C._dispatch_has_kernel_for_dispatch_key(name, key)
    )


def keys_after(keys, key):
    return keys & _C._dispatch_keyset_full_after(getattr(_Key, key))


def below_writes():
    """Keeps the calls inside a kernel from bumping versions a second time."""
    return _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_Key.ADInplaceOrView))


def skip_dynamo(function):
    """Keeps Dynamo out of a kernel, without the seconds that importing it takes."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(
        function.__code__, frames._FrameExecStrategy(skip, skip)
    )
    return function


def constant_for_dynamo(function):
    """As `torch.compiler.assume_constant_result`, which imports Dynamo."""
    function._dynamo_marked_constant = True
    return function


def replace_values(target, value):
    """A write, under functionalization, that leaves no copy in the graph."""
    if not (torch._is_functional_tensor(target) and torch._is_functional_tensor(value)):
        target.copy_(value)
        return
    torch._functionalize_replace(target, torch._from_functional_tensor(value))
    torch._functionalize_commit_update(target)
    torch._functionalize_sync(target)


def make_function(name, forward, backward, jvp=None, **attributes):
    """The `apply` of a Function that works at one level of `torch.func`, like a node."""
    methods = {"forward": forward, "backward": backward, "jvp": jvp}
    function = type(
        name.rpartition("Backward")[0],
        (torch.autograd.function._SingleLevelFunction,),
        {key: staticmethod(method) for key, method in methods.items() if method},
    )
    function._compiled_autograd_key = lambda ctx: (ctx._autograd_function_id,)
    node = function._backward_cls
    node.__name__ = node.__qualname__ = name
    node.apply = backward
    for key, value in attributes.items():
        setattr(node, key, value)
    return function.apply


single_level = torch._functorch.utils.enable_single_level_autograd_function


def wanted(ctx):
    """`ctx.needs_input_grad`, less what `backward(inputs=...)` did not ask for."""
    needs = ctx.needs_input_grad
    # When another node runs this one, the engine knows nothing of its edges.
    if _is_compiling() or sum(needs) < 2 or _C._current_autograd_node() is not ctx:
        return needs
    nodes = (node for node, _ in ctx.next_functions if node is not None)
    return [is_needed and _will_execute(next(nodes)) for is_needed in needs]


def _will_execute(node):
    try:
        return _C._will_engine_execute_node(node)
    except RuntimeError:  # It refuses for just the leaves that `autograd.grad` wants.
        return True


_RANDOMNESS = ("error", "same", "different")


def current_vmap():
    """The level, the batch size and the randomness, as a number, of the innermost vmap."""
    interpreter = _functorch.peek_interpreter_stack()  # `layer` does not keep it alive.
    layer = _functorch.CVmapInterpreterPtr(interpreter)
    randomness = _RANDOMNESS.index(layer.randomness().name.lower())
    return layer.level(), layer.batchSize(), randomness


def below_vmap():
    keys = _C.DispatchKeySet(_Key.FuncTorchBatched).add(_Key.FuncTorchVmapMode)
    return _C._ExcludeDispatchKeyGuard(keys)


_VMAP_KEYS = (
    _Key.FuncTorchDynamicLayerFrontMode,
    _Key.FuncTorchDynamicLayerBackMode,
    _Key.FuncTorchBatched,
    _Key.FuncTorchVmapMode,
)


def _enabling(keys):
    excluded = _C._dispatch_tls_local_exclude_set()
    for key in keys:
        excluded = excluded.remove(key)
    return _C._ForceDispatchKeyGuard(_C._dispatch_tls_local_include_set(), excluded)


@contextlib.contextmanager
def new_vmap(size, randomness):
    # Inside a dispatch mode or a subclass, as when tracing, these are shut off.
    with _enabling(_VMAP_KEYS):
        level = _functorch._vmap_increment_nesting(size, _RANDOMNESS[randomness])
        try:
            yield level
        finally:
            _functorch._vmap_decrement_nesting()


unwrap_batched = _functorch._unwrap_batched
add_batch_dim = _functorch._add_batch_dim
remove_batch_dim = _functorch._remove_batch_dim

# A transform shuts these off while it handles an op.
_TRANSFORM_KEYS = (
    _Key.Conjugate,
    _Key.Negative,
    _Key.ZeroTensor,
    _Key.Functionalize,
    _Key.PythonTLSSnapshot,
    *_VMAP_KEYS,
    _Key.FuncTorchGradWrapper,
    _Key.ADInplaceOrView,
)


def call_below_transform(function, tensors):
    """Calls `function(tensors)` as the code around the innermost transform would.

    An autograd kernel runs in the middle of its transform, where no vmap can begin.
    """
    if not is_transforming():
        return function(tensors)
    level = _functorch.peek_interpreter_stack().level()

    def each(change, items):
        return [None if item is None else change(item, level) for item in items]

    tensors = each(_functorch._unwrap_for_grad, tensors)
    with _enabling(_TRANSFORM_KEYS):
        layer = _functorch.pop_dynamic_layer_stack()
        try:
            results = function(tensors)
        finally:
            _functorch.push_dynamic_layer_stack(layer)
    return each(_functorch._wrap_for_grad, results)


def register_fake(library, name, function):
    # The public call reads its caller's source, which takes milliseconds an op.
    entry = torch._library.simple_registry.singleton.find(name)
    handle = entry.fake_impl.register(function, __file__, library, allow_override=True)
    library._registration_handles.append(handle)
