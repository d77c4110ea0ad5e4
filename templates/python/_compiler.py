"""What torch.compile is told. The C++ run time runs this file too, so it imports only torch."""

import torch
from torch._prims_common import suggest_memory_format


def hiding_inner_numbers(function):
    """What was read from a tensor's values need not show in the results."""

    def fake(*positional, **keywords):
        mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
        shapes = mode and mode.shape_env
        pending = shapes.pending_fresh_unbacked_symbols if shapes else []
        start = len(pending)
        result = function(*positional, **keywords)
        if symbols := pending[start:]:
            getattr(shapes, "ignorable_fresh_unbacked_symbols", []).extend(symbols)
            mode.epoch += 1  # Or an input would remember them.
        return result

    return fake


def _run_within(mode, op, /, *positional, **keywords):
    """Left alone, fake tensors run a C++ kernel with their mode shut off.

    The calls in it then reach ATen's meta kernels, which crash on symbolic sizes and
    cannot say that a result depends on data.
    """
    keys = torch.DispatchKeySet(torch.DispatchKey.Meta)
    with mode:
        return hiding_inner_numbers(op.redispatch)(keys, *positional, **keywords)


def _is_unsampling(op):
    name = op.name()
    is_one = name.endswith("_backward") and "upsample" in name
    return is_one and op.namespace == "aten" and op not in torch._decomp.meta_table


def _unsample(mode, op, grad_output, output_size, input_size, *others):
    """PyTorch compiles interpolation without these kernels, so they take no symbolic size."""
    sizes = *grad_output.shape, *output_size, *input_size
    if not any(isinstance(size, torch.SymInt) for size in sizes):
        return NotImplemented
    shape, layout = [2] * grad_output.ndim, suggest_memory_format(grad_output)
    small = torch.empty(shape, device="meta", memory_format=layout)
    layout = suggest_memory_format(op(small, shape[2:], shape, *others))
    with mode:
        return grad_output.new_empty(input_size).to(memory_format=layout)


def add_fake_rules(cpp_ops=()):
    rules = torch._subclasses.fake_impls.op_implementations_checks
    rules.append((_is_unsampling, _unsample))
    if cpp_ops:
        rules.insert(0, (lambda op: op.name() in cpp_ops, _run_within))


def keep_calls_apart(names):
    """The compiler merges equal calls of any op that is not on its list of random ones.

    It does not read an op's tags, and any of the user's kernels may draw numbers.
    """
    from torch._functorch.compile_utils import rand_ops

    class AnyOfOurs:
        def __eq__(self, op):
            return getattr(op, "_qualified_op_name", None) in names

    rand_ops.append(AnyOfOurs())


def add_to_cache_key(owner, digest):
    """Compiled graphs are cached under their ops' names, which outlive a formula.

    A value given to `cache_key_tag` would hold in one thread only, and only until the
    user gives another. So `digest()` is added whenever the setting is read.
    """
    settings = type(torch.compiler.config)
    earlier = vars(settings).get("cache_key_tag")

    def read(config):
        tag = earlier.fget(config) if earlier else config.__getattr__("cache_key_tag")
        words = [word for word in tag.split() if not word.startswith(f"{owner}:")]
        return " ".join([*words, f"{owner}:{digest()}"])

    settings.cache_key_tag = property(read)
