"""What keeps torch.compile, torch.export and make_fx from changing a result."""

import functools
import importlib
import inspect
import os
import sys
import sysconfig
import zlib
from pathlib import Path

import torch

from . import _internals
from ._tracking import has_tangent, is_differentiable

names = set()  # Of this package's ops.
kernel_modules = set()


def add_to_cache_key(module_spec):
    """Compiled graphs are cached under their ops' names, which outlive a formula.

    A value given to `cache_key_tag` would hold in one thread only, and only until the
    user gives another. So the digest is added whenever the setting is read.
    """
    files = [module_spec.loader.get_data(module_spec.origin)]
    folder = Path(module_spec.origin).parent
    files += [path.read_bytes() for path in sorted(folder.rglob("_*.py"))]
    digest, prefix = zlib.crc32(b"".join(files)), f"{module_spec.name}:"
    settings = type(torch.compiler.config)
    earlier = vars(settings).get("cache_key_tag")

    def read(config):
        tag = earlier.fget(config) if earlier else config.__getattr__("cache_key_tag")
        words = [word for word in tag.split() if not word.startswith(prefix)]
        kernels = "".join(map(_digest_of, sorted(kernel_modules)))
        return " ".join([*words, f"{prefix}{digest:08x}{kernels}"])

    settings.cache_key_tag = property(read)


@functools.cache
def _digest_of(name):
    """The calls in a `differentiable` kernel are part of the cached graph.

    So this covers its module, and those that it imports, other than installed ones.
    """
    try:
        modules = [importlib.import_module(name)]
    except ImportError:  # Calling the kernel says so.
        return ""
    installed = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
    digest = 0
    for module in modules:
        path = getattr(module, "__file__", None) or ""
        is_installed = path.startswith(installed)
        if os.path.isfile(path) and not (is_installed and module is not modules[0]):
            digest = zlib.crc32(Path(path).read_bytes(), digest)
            for other in map(inspect.getmodule, list(vars(module).values())):
                if other and other not in modules and not is_installed:
                    modules.append(other)
    return f":{digest:08x}"


class _AnyOfOurs:
    def __eq__(self, op):
        return getattr(op, "_qualified_op_name", None) in names


@functools.cache
def keep_calls_apart():
    """The compiler merges equal calls of any op that is not on its list of random ones.

    It does not read an op's tags, and any of the user's kernels may draw numbers.
    """
    from torch._functorch.compile_utils import rand_ops

    rand_ops.append(_AnyOfOurs())


def may_differentiate_later():
    """Whether a graph is being recorded for anything but torch.compile's own use."""
    return _internals.is_tracing() and not (
        _internals.is_functionalizing() and _internals.is_in_torch_compile()
    )


def is_for_onnx():
    """ONNX knows only ATen's ops, and has no derivatives to lose."""
    onnx = sys.modules.get("torch.onnx")
    return onnx and _internals.is_functionalizing() and onnx.is_in_onnx_export()


def define_inlined(library):
    """An op that stands in a graph beside the calls that replaced one of the spec's."""
    library.define(
        "_derivgen_inlined(Tensor[] inputs, Tensor[] outputs, str title) -> ()"
    )
    op = getattr(torch.ops, library.ns)._derivgen_inlined.default

    torch.fx.node.has_side_effect(op)  # Or it is removed as dead code.

    def autograd(inputs, outputs, title):
        _forbid_derivatives(inputs, outputs, title)
        with _internals.BelowAutograd():
            op(inputs, outputs, title)

    library.impl(op, _internals.skip_dynamo(autograd), "Autograd")
    library.impl(op, lambda *_: None, "CompositeExplicitAutograd")
    library.impl(op, _below_vmap(op), "FuncTorchBatched")


def _below_vmap(op):
    def kernel(inputs, outputs, title):
        level = _internals.current_vmap()[0]
        with _internals.below_vmap():
            inputs, outputs = (
                [_internals.unwrap_batched(tensor, level)[0] for tensor in tensors]
                for tensors in (inputs, outputs)
            )
            op(inputs, outputs, title)

    return kernel


def _forbid_derivatives(inputs, outputs, title):
    """Raises in backward where that is sure to be noticed, and otherwise now."""

    def refuse(*_):
        raise NotImplementedError(
            f"this graph holds the forward of {title} and not its formulas, because it "
            "returns a view or was traced under autocast; differentiate the program as "
            "torch.export returns it, or use torch.compile"
        )

    if any(map(has_tangent, inputs)):
        refuse()
    tracked = [tensor for tensor in inputs if tensor.requires_grad]
    if tracked and torch.is_grad_enabled():
        edge_of = torch.autograd.graph.get_gradient_edge
        sources = {edge_of(tensor).node for tensor in tracked}
        for output in filter(is_differentiable, outputs):
            # The compiler would make a view again outside its graph, without the hook.
            if _internals.is_functionalizing() or not _reaches(output.grad_fn, sources):
                refuse()
            output.register_hook(refuse)


def _reaches(root, sources):
    seen, stack = set(), [root]
    while stack and not sources <= seen:
        node = stack.pop()
        if node is not None and node not in seen:
            seen.add(node)
            stack += [following for following, _ in node.next_functions]
    return sources <= seen
