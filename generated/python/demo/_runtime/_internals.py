"""The private PyTorch APIs that the nodes use.

The public ones give wrong nested derivatives with no error, so there is no way round
them. They can change in any release, which is why an unknown one is checked.
"""

import contextlib
import contextvars
import functools

import torch

from ._releases import private

_forward_ad = torch.autograd.forward_ad
_Key = private("_C.DispatchKey")
_KeySet = private("_C.DispatchKeySet")
_CreationMeta = private("_C._autograd.CreationMeta")
_Mode = private("_C._TorchDispatchModeKey")
_Function = private("autograd.function._SingleLevelFunction")

parse_schema = private("_C.parse_schema")
any_requires_grad = private("_C._any_requires_grad")
is_transforming = private("_C._are_functorch_transforms_active")
retains_graph = private("_C._autograd._get_current_graph_task_keep_graph")
unwrap_if_dead = private("_C._functorch.unwrap_if_dead")
unwrap_batched = private("_C._functorch._unwrap_batched")
add_batch_dim = private("_C._functorch._add_batch_dim")
remove_batch_dim = private("_C._functorch._remove_batch_dim")
single_level = private("_functorch.utils.enable_single_level_autograd_function")
BelowAutograd = private("_C._AutoDispatchBelowAutograd")
WithoutAutocast = private("_C._DisableAutocast")
storage_address = private("_C._storage_address")
num_storage_users = private("_C._storage_Use_Count")
num_users = private("Tensor._use_count")
base_of = private("Tensor._base").__get__
swap_tensors = private("_C._swap_tensor_impl")
make_subclass = private("Tensor._make_subclass")
has_storage = private("_C._has_storage")
current_autograd_node = private("_C._current_autograd_node")
WithoutSubclasses = private("_C.DisableTorchFunctionSubclass")
is_view = private("Tensor._is_view")
own_device_type = private("_C._get_privateuse1_backend_name")
# It is quick, but overlooks MPS and MAIA.
is_common_autocast_enabled = private("_C._is_any_autocast_enabled")

_is_compiling = torch.compiler.is_compiling
_is_dynamo_compiling = torch.compiler.is_dynamo_compiling
_ExcludeDispatchKeyGuard = private("_C._ExcludeDispatchKeyGuard")
_ForceDispatchKeyGuard = private("_C._ForceDispatchKeyGuard")
_creation_meta = private("_C._autograd._get_creation_meta")
_set_creation_meta = private("_C._autograd._set_creation_meta")
_find_schema = private("_C._dispatch_find_schema_or_throw")
_dispatch_has_kernel = private("_C._dispatch_has_kernel")
_has_kernel_for_key = private("_C._dispatch_has_kernel_for_dispatch_key")
_dispatch_keyset_full_after = private("_C._dispatch_keyset_full_after")
_excluded_keys = private("_C._dispatch_tls_local_exclude_set")
_included_keys = private("_C._dispatch_tls_local_include_set")
_FrameAction = private("_C._dynamo.eval_frame._FrameAction")
_FrameExecStrategy = private("_C._dynamo.eval_frame._FrameExecStrategy")
_set_code_exec_strategy = private("_C._dynamo.eval_frame.set_code_exec_strategy")
_TensorGuards = private("_C._dynamo.guards.TensorGuards")
_CVmapInterpreterPtr = private("_C._functorch.CVmapInterpreterPtr")
_unwrap_for_grad = private("_C._functorch._unwrap_for_grad")
_vmap_decrement_nesting = private("_C._functorch._vmap_decrement_nesting")
_vmap_increment_nesting = private("_C._functorch._vmap_increment_nesting")
_wrap_for_grad = private("_C._functorch._wrap_for_grad")
is_legacy_batchedtensor = private("_C._functorch.is_legacy_batchedtensor")
_peek_interpreter_stack = private("_C._functorch.peek_interpreter_stack")
_pop_dynamic_layer_stack = private("_C._functorch.pop_dynamic_layer_stack")
_push_dynamic_layer_stack = private("_C._functorch.push_dynamic_layer_stack")
_get_dispatch_mode = private("_C._get_dispatch_mode")
_is_alias_of = private("_C._is_alias_of")
_is_fwd_grad_enabled = private("_C._is_fwd_grad_enabled")
has_function_mode = private("_C._is_torch_function_mode_enabled")
_is_jit_tracing = private("_C._is_tracing")
num_dispatch_modes = private("_C._len_torch_dispatch_stack")
_parse_dispatch_key = private("_C._parse_dispatch_key")
_will_engine_execute_node = private("_C._will_engine_execute_node")
_from_functional_tensor = private("_from_functional_tensor")
_functionalize_commit_update = private("_functionalize_commit_update")
_functionalize_replace = private("_functionalize_replace")
_functionalize_sync = private("_functionalize_sync")
_compile_context = private("_guards.CompileContext.try_get")
_is_functional_tensor = private("_is_functional_tensor")
_find_registration = private("_library.simple_registry.singleton.find")
_top_hooks = private("_C._autograd._top_saved_tensors_default_hooks")
_unpack_dual = private("_unpack_dual")
runs_every_node = private("autograd.Variable._execution_engine.is_checkpoint_valid")
_set_fwd_grad_enabled = private("autograd.forward_ad._set_fwd_grad_enabled")
_is_wrapped = private("_C._functorch.is_functorch_wrapped_tensor")
_unwrapped = private("_C._functorch.get_unwrapped")
_interpreter_stack = private("_C._functorch.get_interpreter_stack")
private("autograd.forward_ad._current_level")

# The layers that `call_below_transform` has taken off the stack.
_num_lifted = contextvars.ContextVar("num_lifted", default=0)
_BACKENDS = "CPU CUDA XLA MPS IPU XPU HPU Lazy Meta MTIA MAIA Other NestedTensor"
_BACKENDS += " PrivateUse1 PrivateUse2 PrivateUse3"


def is_observed():
    """Whether something needs to see the op itself, and not the calls inside it."""
    return (
        _is_dynamo_compiling()
        or _forward_ad._current_level >= 0
        or has_function_mode()
        or is_transforming()
        or num_dispatch_modes()
        or is_common_autocast_enabled()
        or _is_jit_tracing()
    )


@functools.cache
def keys_of(functionality):
    """Each back end that this release has a key such as `AutogradCPU` for."""
    keys = {functionality + name: name for name in _BACKENDS.split()}
    return {key: keys[key] for key in keys if _parse_dispatch_key(key) is not None}


def is_tracing():
    """Whether `make_fx` is recording, as it does for compiling and for exporting."""
    return _get_dispatch_mode(_Mode.PROXY) is not None


def is_rewriting():
    """Whether a transform, a mode or a trace may see or replace the calls."""
    return (
        is_in_forward_mode()
        or is_transforming()
        or num_dispatch_modes()
        or _is_jit_tracing()
    )


def is_making_graph():
    return _is_compiling() or is_in_torch_compile() or is_tracing()


def has_saved_tensor_hooks():
    return _top_hooks(True) is not None


def is_functionalizing():
    return _get_dispatch_mode(_Mode.FUNCTIONAL) is not None


def is_in_torch_compile():
    return _compile_context() is not None


def may_record():
    return torch.is_grad_enabled() or is_transforming() or is_in_forward_mode()


def is_in_forward_mode():
    return _forward_ad._current_level >= 0


def num_tangent_levels():
    """`torch.func.jvp` nests within one level of forward mode."""
    count = transform_names().count("Jvp") + _num_lifted.get()
    return max(count, 1) if is_in_forward_mode() else 0


def transform_names():
    """Of those that are active, outermost first: `Vmap`, `Grad`, `Jvp` or `Functionalize`."""
    return [layer.key().name for layer in _interpreter_stack() or ()]


def without_transforms(tensor):
    while _is_wrapped(tensor):
        tensor = _unwrapped(tensor)
    return tensor


def has_plain_memory(tensor):
    return not (
        tensor.is_meta
        or tensor.is_conj()
        or tensor.is_neg()
        or tensor._is_zerotensor()
        or is_legacy_batchedtensor(tensor)
    )


def matcher(tensors, is_exact=False):
    """Dynamo's test of whether other tensors would be dispatched just as these are now.

    In one call it compares their types, dtypes, devices, ranks and `requires_grad`, and
    their dispatch keys together with this thread's, less those of the compiler's modes.
    If it `is_exact`, it compares their sizes and strides too.
    """
    sizes = strides = [[None] * tensor.dim() for tensor in tensors]
    if is_exact:
        sizes = [list(tensor.shape) for tensor in tensors]
        strides = [list(tensor.stride()) for tensor in tensors]
    return _TensorGuards(
        *tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides
    ).check


def with_storage(tensor):
    if not tensor._is_zerotensor():
        return tensor
    return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)


def is_alias(first, second):
    have_storage = has_storage(first) and has_storage(second)
    return first is second or (have_storage and _is_alias_of(first, second))


def check_write(tensor):
    """Raises, in autograd's own words, if it could not record a write to `tensor`."""
    subject = None
    if tensor._is_view():
        if _creation_meta(tensor) != _CreationMeta.DEFAULT:
            subject = "a view that cannot be modified inplace"
        elif tensor.requires_grad and tensor._base.is_leaf:
            subject = "a view of a leaf Variable that requires grad"
    if tensor.requires_grad and tensor.is_leaf:
        subject = "a leaf Variable that requires grad"
    if subject:
        raise RuntimeError(f"{subject} is being used in an in-place operation.")


def allow_writes(view):
    """Lifts the ban on writing to a view that a Function returned."""
    is_single = isinstance(view, torch.Tensor) and view._is_view()
    if is_single and _creation_meta(view) == _CreationMeta.IN_CUSTOM_FUNCTION:
        _set_creation_meta(view, _CreationMeta.DEFAULT)


def unpack_dual(tensor):
    return _unpack_dual(tensor, 0)


def view_primal(tensor):
    # Unpacking a view would give it its base's tangent, and it can have only one.
    with _set_fwd_grad_enabled(False):
        return torch.ops.aten._fw_primal.default(tensor, 0)


def grad_modes():
    return torch.is_grad_enabled(), _is_fwd_grad_enabled()


@contextlib.contextmanager
def with_grad_modes(reverse, forward):
    with torch.set_grad_enabled(reverse), _set_fwd_grad_enabled(forward):
        yield


def schema_of(op):
    return op._schema


def is_defined(name, overload=""):
    try:
        _find_schema(name, overload)
    except RuntimeError:
        return False
    return True


def has_kernel(name, key):
    return _dispatch_has_kernel(name) and (_has_kernel_for_key(name, key))


@functools.cache
def _all_after(key):
    return _dispatch_keyset_full_after(_parse_dispatch_key(key))


@functools.cache
def backend_keys(backend):
    return _KeySet(getattr(_Key, backend))


def keys_after(keys, key):
    return keys & _all_after(key)


def below_writes():
    """Keeps the calls inside a kernel from bumping versions a second time."""
    return _ExcludeDispatchKeyGuard(_KeySet(_Key.ADInplaceOrView))


def skip_dynamo(function):
    """Keeps Dynamo out of a kernel, without the seconds that importing it takes."""
    skip = _FrameAction.SKIP
    _set_code_exec_strategy(function.__code__, _FrameExecStrategy(skip, skip))
    return function


def constant_for_dynamo(function):
    """As `torch.compiler.assume_constant_result`, which imports Dynamo."""
    function._dynamo_marked_constant = True
    return function


def replace_values(target, value):
    """A write, under functionalization, that leaves no copy in the graph."""
    if not (_is_functional_tensor(target) and _is_functional_tensor(value)):
        target.copy_(value)
        return
    _functionalize_replace(target, _from_functional_tensor(value))
    _functionalize_commit_update(target)
    _functionalize_sync(target)


def make_function(name, forward, backward, jvp=None, **attributes):
    """The `apply` of a Function that works at one level of `torch.func`, like a node."""
    methods = {"forward": forward, "backward": backward, "jvp": jvp}
    function = type(
        name.rpartition("Backward")[0],
        (_Function,),
        {key: staticmethod(method) for key, method in methods.items() if method},
    )
    function._compiled_autograd_key = lambda ctx: (ctx._autograd_function_id,)
    node = function._backward_cls
    node.__name__ = node.__qualname__ = name
    node.apply = backward
    for key, value in attributes.items():
        setattr(node, key, value)
    return function.apply


def wanted(ctx):
    """`ctx.needs_input_grad`, less what `backward(inputs=...)` did not ask for."""
    needs = ctx.needs_input_grad
    # When another node runs this one, the engine knows nothing of its edges.
    if _is_compiling() or sum(needs) < 2 or current_autograd_node() is not ctx:
        return needs
    nodes = (node for node, _ in ctx.next_functions if node is not None)
    return [is_needed and _will_execute(next(nodes)) for is_needed in needs]


def _will_execute(node):
    try:
        return _will_engine_execute_node(node)
    except RuntimeError:  # It refuses for just the leaves that `autograd.grad` wants.
        return True


_RANDOMNESS = ("error", "same", "different")


def current_vmap():
    """The level, the batch size and the randomness, as a number, of the innermost vmap."""
    interpreter = _peek_interpreter_stack()  # `layer` does not keep it alive.
    layer = _CVmapInterpreterPtr(interpreter)
    randomness = _RANDOMNESS.index(layer.randomness().name.lower())
    return layer.level(), layer.batchSize(), randomness


def below_vmap():
    keys = _KeySet(_Key.FuncTorchBatched).add(_Key.FuncTorchVmapMode)
    return _ExcludeDispatchKeyGuard(keys)


_VMAP_KEYS = (
    _Key.FuncTorchDynamicLayerFrontMode,
    _Key.FuncTorchDynamicLayerBackMode,
    _Key.FuncTorchBatched,
    _Key.FuncTorchVmapMode,
)


def _enabling(keys):
    excluded = _excluded_keys()
    for key in keys:
        excluded = excluded.remove(key)
    return _ForceDispatchKeyGuard(_included_keys(), excluded)


@contextlib.contextmanager
def new_vmap(size, randomness):
    # Inside a dispatch mode or a subclass, as when tracing, these are shut off.
    with _enabling(_VMAP_KEYS):
        level = _vmap_increment_nesting(size, _RANDOMNESS[randomness])
        try:
            yield level
        finally:
            _vmap_decrement_nesting()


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
    level = _peek_interpreter_stack().level()

    def each(change, items):
        return [None if item is None else change(item, level) for item in items]

    tensors = each(_unwrap_for_grad, tensors)
    with _enabling(_TRANSFORM_KEYS):
        layer = _pop_dynamic_layer_stack()
        token = _num_lifted.set(_num_lifted.get() + 1)
        try:
            results = function(tensors)
        finally:
            _num_lifted.reset(token)
            _push_dynamic_layer_stack(layer)
    return each(_wrap_for_grad, results)


def register_fake(library, name, function):
    # The public call reads its caller's source, which takes milliseconds an op.
    entry = _find_registration(name)
    handle = entry.fake_impl.register(function, __file__, library, allow_override=True)
    library._registration_handles.append(handle)
