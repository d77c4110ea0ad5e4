"""The packages of `loading.py`, compiled for a GPU. It needs a process without the interpreter."""

import functools

import triton

from benchmarks.without_gpu import compile_only
from tests.emit.triton.loading import Ops, package_of
from tests.support.libraries import OUTPUT, open_library


@functools.cache
def compiling_ops(name, target):
    """The ops that `with_kernels` has generated, and a list that gets each kernel which they would launch."""
    triton.knobs.cache.dir = str(OUTPUT / "triton")
    ops = Ops(open_library("python", *package_of(name)))
    return ops, compile_only(ops.module, target)
