"""The arithmetic of the Triton kernels, where Triton's own differs from ATen's.

A kernel holds a real value as float32, and an integer from memory as int64.
"""

import triton
import triton.language as tl

if triton.knobs.runtime.interpret:
    from ._triton_interpreter import (
        check,
        device_function,
        largest_along,
        libdevice,
        masked,
        narrowed,
        sum_along,
        widened,
    )
else:
    from triton.language.extra import libdevice

    device_function = triton.jit

    @triton.jit
    def masked(loaded, mask):
        return loaded

    @triton.jit
    def widened(x):
        return x.to(tl.float32)

    @triton.jit
    def narrowed(x, DTYPE: tl.constexpr):
        return x.to(DTYPE)

    @triton.jit
    def sum_along(x, AXIS: tl.constexpr):
        return tl.sum(x, AXIS, keep_dims=True)

    @triton.jit
    def _larger(first, second):
        return tl.maximum(first, second, propagate_nan=tl.PropagateNan.ALL)

    @triton.jit
    def largest_along(x, AXIS: tl.constexpr):
        return tl.reduce(x, AXIS, _larger, keep_dims=True)  # `tl.max` skips a NaN.

    @triton.jit
    def check(is_inside):
        tl.device_assert(is_inside, "index out of bounds")


@device_function
def real(x):
    """A literal, a parameter, an integer or a mask, as a tile. The product is compiled away."""
    return x * tl.full((1, 1), 1, tl.float32)


@device_function
def integer(x):
    return (x * tl.full((1, 1), 1, tl.int64)).to(tl.int64)


@device_function
def stored_as(x, DTYPE: tl.constexpr):
    if DTYPE.is_floating():
        result = narrowed(real(x), DTYPE)
    elif DTYPE.primitive_bitwidth == 1:
        result = integer(x) != 0
    else:
        result = integer(x).to(DTYPE)
    return result


@device_function
def rounded(x, DTYPE: tl.constexpr):
    """The nearest value that `DTYPE` has. None changes nothing."""
    result = real(x)
    if DTYPE is not None:
        result = widened(narrowed(result, DTYPE))
    return result


@device_function
def checked(index, size, mask):
    """As in ATen, a wrong index fails an assertion on the device. It becomes 0 meanwhile."""
    place = integer(index)
    is_inside = (place >= 0) & (place < size)
    check(is_inside | (integer(mask) == 0))
    return tl.where(is_inside, place, 0)


@device_function
def floor_divide(x, y):
    """By a positive number. Triton's `//` rounds towards zero."""
    return tl.where(x < 0, x - y + 1, x) // y


@device_function
def divide(x, y):
    """Triton's `/` is approximate, so that `floor(x / x)` could be 0."""
    x, y = tl.broadcast(real(x), real(y))
    return tl.div_rn(x, y)


@device_function
def maximum(x, y):
    return tl.maximum(real(x), real(y), propagate_nan=tl.PropagateNan.ALL)


@device_function
def minimum(x, y):
    return tl.minimum(real(x), real(y), propagate_nan=tl.PropagateNan.ALL)


@device_function
def sign(x):
    value = real(x)
    return tl.where(value > 0, 1.0, tl.where(value < 0, -1.0, 0.0))


@device_function
def sigmoid(x):
    return 1 / (1 + libdevice.exp(-1 * real(x)))


@device_function
def power(x, exponent):
    """For an exponent that is a number. ATen takes roots, which differ at -0 and -inf."""
    base, y = real(x), real(exponent)
    root = tl.sqrt_rn(base)
    general = tl.where(y == 0.5, root, libdevice.pow(base, y))
    return tl.where(y == -0.5, divide(1, root), general)
