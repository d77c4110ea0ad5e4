"""Lets a formula overwrite the tensors that it made and no longer needs.

`in_place(spare(a * b) * c + d)` is `a * b * c + d`. The generator has proved that nothing
else reads what it calls spare. Each step still asks whether the result would have that
tensor's shape, dtype and strides, and makes a new tensor if not.
"""

import functools
import math
import operator

import torch

from . import _devices, _internals, _ownership
from ._structure import flatten

# Below this many elements, asking takes longer than allocating.
MIN_NUMEL = 2**17
_is_dynamo_compiling = torch.compiler.is_dynamo_compiling
_aten = torch.ops.aten
_SCATTERS = ("index_add", "scatter_add")
_CONTIGUOUS = ("masked_fill", *_SCATTERS)  # As their results are, out of place.


def _is_unobserved():
    """Whether nothing records, replaces or traces the calls."""
    return not (
        torch.is_grad_enabled()
        or _internals.is_rewriting()
        or _internals.has_function_mode()
    )


def spare(tensor):
    is_plain = type(tensor) is torch.Tensor and not _is_dynamo_compiling()
    if is_plain and tensor.numel() >= MIN_NUMEL and _is_unobserved():
        return _Spare(tensor)
    return tensor


def in_place(value):
    return value.tensor if isinstance(value, _Spare) else value


def _is_writable(tensor):
    return (
        tensor.is_floating_point()
        and _ownership.is_dense(tensor)
        and _internals.num_storage_users(_internals.storage_address(tensor)) == 1
        # Autocast widens the operands of some functions, but not in place.
        and (tensor.itemsize >= 4 or not _devices.is_autocast_enabled())
    )


def _fits(tensor, other):
    """Whether element-wise work on both gives a tensor just like `tensor`."""
    if not isinstance(other, torch.Tensor):
        return type(other) in (int, float)
    if not (
        _ownership.is_plain(other)
        and other.device == tensor.device
        and other.ndim <= tensor.ndim
        and torch.result_type(tensor, other) == tensor.dtype
    ):
        return False
    if other.shape == tensor.shape and other.stride() == tensor.stride():
        return True
    strides = []
    for dim in range(-other.ndim, 0):
        if other.size(dim) not in (1, tensor.size(dim)):
            return False
        if other.size(dim) > 1 and other.stride(dim):
            strides.append((tensor.stride(dim), other.stride(dim)))
    in_order = [stride for _, stride in sorted(strides)]
    return in_order == sorted(in_order)


def _operators(plain, with_out):
    def apply(left, right):
        operands = in_place(left), in_place(right)
        for own, other in (left, operands[1]), (right, operands[0]):
            if isinstance(own, _Spare) and own.has_room_for(other):
                with_out(*operands, out=own.tensor)
                return own
        return spare(plain(*operands))

    return apply, lambda right, left: apply(left, right)


class _Spare:
    def __init__(self, tensor):
        self.tensor = tensor

    def has_room_for(self, *others):
        tensor = self.tensor
        return _is_writable(tensor) and all(_fits(tensor, item) for item in others)

    _add, __radd__ = _operators(operator.add, torch.add)
    _subtract, __rsub__ = _operators(operator.sub, torch.sub)
    __mul__, __rmul__ = _operators(operator.mul, torch.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv, torch.div)

    def __add__(self, other):
        for total, part in (self, other), (other, self):
            if isinstance(part, _Part) and part.goes_into(total):
                part.add_to(total.tensor)
                return total
        return self if self._took(other, 1) else self._add(other)

    def __sub__(self, other):
        return self if self._took(other, -1) else self._subtract(other)

    def _took(self, term, sign):
        """Whether `term` was a product, and has been added in one pass."""
        if type(term) is not _Product or not self.has_room_for(*term.factors):
            return False
        first, second = term.factors
        if isinstance(second, torch.Tensor):
            self.tensor.addcmul_(first, second, value=sign)
        else:
            self.tensor.add_(first, alpha=sign * second)
        return True

    def __neg__(self):
        return self._call("neg")

    def __getattr__(self, name):
        if name.startswith("_"):  # PyTorch asks for `__torch_function__`.
            raise AttributeError(name)
        return functools.partial(self._call, name)

    def _call(self, name, *arguments, **keywords):
        tensor = self.tensor
        others = [item for item in arguments if isinstance(item, torch.Tensor)]
        if name in _SCATTERS:
            has_room = self.has_room_for() and all(map(_ownership.is_plain, others))
        else:
            has_room = self.has_room_for(*others)
        if not has_room or (name in _CONTIGUOUS and not tensor.is_contiguous()):
            return spare(getattr(tensor, name)(*arguments, **keywords))
        getattr(tensor, f"{name}_")(*arguments, **keywords)
        return self


def into(function, *arguments, **keywords):
    """Calls one of ATen's functions, with a spare operand as its `out` if there is one."""
    plain = [in_place(item) for item in arguments]
    spares = [item for item in arguments if isinstance(item, _Spare)]
    tensors = [item for item in plain if isinstance(item, torch.Tensor)]
    name = function.overloadpacket.__name__
    for own in spares:
        if name == "where":  # Only its form for two tensors has an `out`.
            fits = own.has_room_for(*plain)
        else:
            fits = own.has_room_for() and all(
                _is_like(own.tensor, at) for at in tensors
            )
        # A softmax reads a row twice, and only these kernels are known to write it last.
        if "softmax" in name:
            fits = fits and own.tensor.is_cpu and own.tensor.is_contiguous()
        if fits and name == "where":
            branches = (torch.as_tensor(at, dtype=own.tensor.dtype) for at in plain[1:])
            torch.where(plain[0], *branches, out=own.tensor)
            return own
        if fits:
            with_out, keyword = _with_out(function.overloadpacket)
            with_out(*plain, **keywords, **{keyword: own.tensor})
            return own
    return spare(function(*plain, **keywords))


def _is_like(tensor, other):
    return (
        _ownership.is_plain(other)
        and (other.shape, other.dtype) == (tensor.shape, tensor.dtype)
        and _fits(tensor, other)
    )


@functools.cache
def _with_out(packet):
    names = (
        name for name in packet.overloads() if name.endswith(("out", "grad_input"))
    )
    overload = getattr(packet, next(names))
    return overload, _internals.schema_of(overload).arguments[-1].name


class _Product(_Spare):
    """As a term of a sum, it needs no memory of its own."""

    def __init__(self, *factors):
        self.factors = factors

    @functools.cached_property
    def tensor(self):
        return operator.mul(*self.factors)


def product(first, second):
    is_large = type(spare(first)) is _Spare or type(spare(second)) is _Spare
    # Beside a half, `alpha` would be rounded to a half.
    if is_large and (isinstance(second, torch.Tensor) or first.itemsize >= 4):
        return _Product(first, second)
    return first * second


class _Part(_Spare):
    """Zeros but for a few places. As a term of a sum, it needs no memory of its own."""

    def __init__(self, values, sizes, place, add=None):
        self.values = values  # A tensor or another part, until `tensor` is made.
        self.sizes = tuple(sizes)
        self.place, self.add = place, add
        self.like = values.like if isinstance(values, _Part) else values

    @functools.cached_property
    def tensor(self):
        whole = self.like.new_zeros(self.sizes)
        self.add_to(whole)
        return whole

    def goes_into(self, total):
        if self.values is None or not isinstance(total, _Spare):
            return False
        tensor, like = total.tensor, self.like
        return (
            (tensor.shape, tensor.dtype, tensor.device)
            == (self.sizes, like.dtype, like.device)
            and _is_writable(tensor)
            # Small terms that come one by one would be lost beside a large half.
            and (
                not self.is_scattered
                or (tensor.itemsize >= 4 and tensor.is_contiguous())
            )
        )

    @property
    def is_scattered(self):
        inner = isinstance(self.values, _Part) and self.values.is_scattered
        return bool(self.add or inner)

    def add_to(self, whole):
        values, self.values, self.like = self.values, None, None
        if self.add:
            self.add(whole, *self.place, values)
            return
        view = self.place(whole)
        if isinstance(values, _Part) and values.sizes == view.shape:
            values.add_to(view)
        else:
            view.add_(in_place(values))


def _can_wait(sizes, *tensors):
    return (
        not _is_dynamo_compiling()
        and all(type(item) is _Part or _ownership.is_plain(item) for item in tensors)
        and _is_unobserved()
        and math.prod(sizes) >= MIN_NUMEL
    )


def _of_view(view, backward):
    def gradient(values, sizes, *place):
        if not (isinstance(values, _Part) and values.values is not None):
            values = in_place(values)
        if not _can_wait(sizes, values):
            return backward(in_place(values), sizes, *place)
        return _Part(values, sizes, lambda whole: view(whole, *place))

    return gradient


def _of_indexing(add, add_in_place):
    def gradient(values, sizes, *place):
        values, indices = in_place(values), flatten(place[-1:])[0]
        if not _can_wait(sizes, values, *(at for at in indices if at is not None)):
            return add(values.new_zeros(sizes), *place, values)
        return _Part(values, sizes, place, add_in_place)

    return gradient


slice_backward = _of_view(_aten.slice.Tensor, _aten.slice_backward.default)
select_backward = _of_view(torch.select, _aten.select_backward.default)
gather_backward = _of_indexing(torch.scatter_add, torch.Tensor.scatter_add_)
index_select_backward = _of_indexing(torch.index_add, torch.Tensor.index_add_)
index_backward = _of_indexing(
    functools.partial(_aten.index_put.default, accumulate=True),
    functools.partial(_aten.index_put_.default, accumulate=True),
)


def shield(condition, first, second):
    """A `where` that only a higher derivative needs, since a later one has its mask."""
    tensor = first if isinstance(first, torch.Tensor) else second
    if _internals.may_record() or not (tensor.ndim and tensor.is_floating_point()):
        return torch.where(condition, first, second)
    return tensor
