"""What Triton's interpreter lacks: libdevice, assertions, and rounding to bfloat16."""

import math
from functools import partial
from types import SimpleNamespace

import numpy
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

_SAME_NAMES = (
    "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot fmod"
)
_FUNCTIONS = {
    **{name: getattr(numpy, name) for name in _SAME_NAMES.split()},
    "asin": numpy.arcsin,
    "acos": numpy.arccos,
    "atan": numpy.arctan,
    "atan2": numpy.arctan2,
    "pow": numpy.power,
    "nearbyint": numpy.rint,
    "trunc": numpy.trunc,
    "erf": numpy.vectorize(math.erf),
    "erfc": numpy.vectorize(math.erfc),
}


def device_function(function):
    """The interpreter takes milliseconds to enter one of its own."""
    return function


def range_of(*bounds):
    """With NumPy 2.4, Triton 3.6 cannot give `range` a tensor."""
    numbers = (at.handle.data.item() if type(at) is tl.tensor else at for at in bounds)
    return range(*numbers)


def _apply(function, *operands):
    assert all(item.dtype == tl.float32 for item in operands), "libdevice takes reals"
    data = function(*(item.handle.data.astype(numpy.float64) for item in operands))
    handle = TensorHandle(data.astype(numpy.float32), tl.float32)
    return tl.tensor(handle, tl.block_type(tl.float32, list(data.shape)))


libdevice = SimpleNamespace(
    **{name: partial(_apply, function) for name, function in _FUNCTIONS.items()}
)


def largest_along(x, axis):
    return _apply(partial(numpy.max, axis=axis, keepdims=True), x)


def sum_along(x, axis):
    """`tl.sum` runs only if the interpreter was on when Triton was first imported."""
    return _apply(partial(numpy.sum, axis=axis, keepdims=True, dtype=numpy.float32), x)


def scan_along(x, axis, combiner, is_reversed):
    function = {"sum": numpy.add, "prod": numpy.multiply}.get(combiner, numpy.logaddexp)
    order = partial(numpy.flip, axis=axis) if is_reversed else numpy.asarray
    return _apply(lambda data: order(function.accumulate(order(data), axis)), x)


def masked(loaded, mask):
    """A masked load gives zeros here, and anything on a GPU, so spoil them."""
    spoilt = math.nan if loaded.dtype.is_floating() else -12345
    return tl.where(mask, loaded, True if loaded.dtype == tl.int1 else spoilt)


def widened(x):
    if x.dtype != tl.bfloat16:
        return x.to(tl.float32)
    bits = x.to(tl.uint16, bitcast=True).to(tl.uint32) << 16
    return bits.to(tl.float32, bitcast=True)


def narrowed(x, dtype):
    if dtype != tl.bfloat16:
        return x.to(dtype)
    bits = x.to(tl.uint32, bitcast=True)
    nearest = tl.where(x != x, 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)
    return nearest.to(tl.uint16).to(tl.bfloat16, bitcast=True)


def check(is_inside):
    if not is_inside.handle.data.all():
        raise IndexError("index out of bounds")
