"""Puts a region into a graph of `torch.compile` as one op, so that its kernels run there too.

That is for a backward, and for a forward under autocast. A graph holds any other forward whole.
The guard runs while the graph is traced, so ATen's calls are traced instead if it does not hold.
"""

import ast
import functools

import torch

from . import _internals
from ._launching import described, is_traced, settings_of
from ._plans import Memory, require

_SCHEMA = "(str region, str form, Tensor[] tensors, SymInt[] sizes) -> Tensor[]"
_TENSOR, _SIZE = "tensor", "size"
_libraries = []  # An op lasts as long as its library.


def _form(item, sizes):
    """A description as literals. Its integers go to `sizes`."""
    if isinstance(item, tuple):
        return tuple(_form(part, sizes) for part in item)
    if type(item) in (int, torch.SymInt):
        sizes.append(item)
        return _SIZE
    return str(item) if type(item) is torch.dtype else item


def _filled(form, sizes):
    if type(form) is tuple:
        return tuple([_filled(part, sizes) for part in form])
    if type(form) is str and form.startswith("torch."):
        return getattr(torch, form.removeprefix("torch."))
    return next(sizes) if form == _SIZE else form


_parsed = functools.lru_cache(1024)(ast.literal_eval)


def _call_of(form, tensors, sizes):
    """The settings, the description of each argument, and the tensors in their places."""
    settings, *descriptions = _filled(_parsed(form), iter(sizes))
    given = iter(tensors)
    arguments = [next(given) if at == _TENSOR else None for at in descriptions]
    pairs = zip(descriptions, arguments, strict=True)
    descriptions = [
        own if at is None else (at.shape, at.stride(), at.dtype) for own, at in pairs
    ]
    return settings, descriptions, arguments


def _new(call):
    """The outputs that are neither an argument nor an earlier output."""
    return dict.fromkeys(output for output in call.outputs if type(output) is Memory)


class _Traces:
    def __init__(self, name, back_end, regions):
        self.back_end = back_end
        self.regions = {region.name: region for region in regions}
        # The name is a digest of the guards, so another package's op would do the same.
        if not _internals.is_defined(f"derivgen::{name}"):
            _libraries.append(library := torch.library.Library("derivgen", "FRAGMENT"))
            library.define(name + _SCHEMA, tags=torch.Tag.needs_exact_strides)
            run = _internals.skip_dynamo(lambda *given: self._run(*given))
            library.impl(name, run, "CompositeExplicitAutograd")
            _internals.register_fake(library, f"derivgen::{name}", self._fake)
        self.op = getattr(torch.ops.derivgen, name).default

    def _planned(self, name, form, tensors, sizes):
        settings, descriptions, arguments = _call_of(form, tensors, sizes)
        region = self.regions[name]
        call = region.planned(self.back_end, settings, descriptions, launches=False)
        require(call)
        return call, arguments

    def _fake(self, name, form, tensors, sizes):
        call, _ = self._planned(name, form, tensors, sizes)
        return [
            tensors[0].new_empty_strided(at.sizes, at.strides, dtype=at.dtype)
            for at in _new(call)
        ]

    def _run(self, name, form, tensors, sizes):
        settings, descriptions, arguments = _call_of(form, tensors, sizes)
        device, dtype = tensors[0].device, torch.get_default_dtype()
        plans = self.regions[name].plans
        has_run, *outputs = plans(
            self.back_end, device, dtype, *settings, *descriptions
        ).run(*arguments)
        if not has_run:
            raise RuntimeError(
                f"the kernel {name} is in a compiled graph, and cannot run"
            )
        new = {id(output): output for output in outputs if output is not None}
        for tensor in tensors:
            new.pop(id(tensor), None)
        return list(new.values())

    def __call__(self, region, arguments):
        is_compiling = _internals.is_in_torch_compile() and _internals.is_tracing()
        require(is_compiling and not torch.compiler.is_exporting())
        require(
            not _internals.is_transforming() and not _internals.is_in_forward_mode()
        )
        tensors = [item for item in arguments if isinstance(item, torch.Tensor)]
        require(tensors and all(map(_is_plain, tensors)))
        device, sizes = tensors[0].device, []
        require(
            device.type in self.back_end.device_types and self.back_end in region.guards
        )
        require(all(tensor.device == device for tensor in tensors))
        require(
            not (torch.is_grad_enabled() and _internals.any_requires_grad(*tensors))
        )
        descriptions = (
            _TENSOR if isinstance(item, torch.Tensor) else described(item, device, 0)
            for item in arguments
        )
        form = repr(_form((settings_of(device), *descriptions), sizes))
        call, given = self._planned(region.name, form, tensors, sizes)
        require(region.attempt(self.back_end, self.back_end.load, call))
        known = dict(zip(call.arguments, given, strict=True))
        results = self.op(region.name, form, tensors, sizes)
        known |= zip(_new(call), results, strict=True)
        return True, *map(known.get, call.outputs)


def _is_plain(tensor):
    is_dense = tensor.layout is torch.strided and not tensor.is_nested
    return is_traced(tensor) and is_dense and _internals.has_plain_memory(tensor)


def serve_traces(digest, back_end, regions):
    traces = _Traces(f"regions_{digest}", back_end, regions)
    for region in regions:
        region.in_trace = traces
