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

from . import _compiler, _internals
from ._tracking import has_tangent, is_differentiable

names = set()  # Of this package's ops.
kernel_modules = set()


def add_to_cache_key(module_spec):
    files = [module_spec.loader.get_data(module_spec.origin)]
    folder = Path(module_spec.origin).parent
    files += [path.read_bytes() for path in sorted(folder.rglob("_*.py"))]
    own = f"{zlib.crc32(b''.join(files)):08x}"
    _compiler.add_to_cache_key(
        module_spec.name, lambda: own + "".join(map(_digest_of, sorted(kernel_modules)))
    )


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


@functools.cache
def keep_calls_apart():
    _compiler.keep_calls_apart(names)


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
