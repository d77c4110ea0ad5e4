"""Works out what ATen would have made of each step of a group, and whether a kernel can."""

import functools
import math
from typing import NamedTuple

import torch

from ._triton_shapes import (
    Strided,
    Unsuited,
    broadcast,
    reduced,
    require,
    result_strides,
    strides_in,
)

# What a value varies with. ROW has size 1 where ELEMENT has a row, and OUTER lacks those
# dimensions.
UNIFORM, OUTER, ROW, ELEMENT = range(4)
REALS = (torch.float32, torch.float16, torch.bfloat16)
_DTYPES = (*REALS, torch.int64, torch.int32, torch.bool)
_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float32}
_SMALLEST = torch.finfo(torch.float32).tiny


class Tensor(NamedTuple):
    """All that a plan knows of a tensor."""

    shape: tuple
    strides: tuple
    dtype: torch.dtype


class Facts(NamedTuple):
    """What is known of one step."""

    shape: tuple = ()
    strides: tuple = ()
    dtype: torch.dtype | None = None
    size: float | None = None  # Set if it is a number and not a tensor.
    reads: frozenset = (
        frozenset()
    )  # The arguments and the indexing steps that it needs.
    is_reduced: bool = False  # It depends on a whole row.
    is_count: bool = False  # An integer that the kernel holds as a real.


def _fits(facts, dtype):
    """ATen raises for some numbers that a dtype cannot hold."""
    if facts.size is None or not math.isfinite(facts.size) or dtype == torch.bool:
        return True
    return facts.size <= (torch.finfo if dtype in REALS else torch.iinfo)(dtype).max


def _common_dtype(operands):
    """Tensors of rank 0, and then numbers, count only if they are of a higher kind."""

    def kind(dtype):
        return 2 if dtype in REALS else int(dtype != torch.bool)

    def priority(item):
        return kind(item.dtype), item.size is None, bool(item.shape)

    require(all(item.dtype for item in operands))
    best = max(map(priority, operands))
    dtypes = (item.dtype for item in operands if priority(item) == best)
    return functools.reduce(torch.promote_types, dtypes)


def dims_of(given, rank):
    """Counted from the start. None or an empty list stands for all."""
    listed = (given,) if type(given) is int else given or tuple(range(rank))
    require(type(listed) is tuple and rank and all(-rank <= at < rank for at in listed))
    dims = {at % rank for at in listed}
    require(len(dims) == len(listed))
    return dims


class Inference:
    """Each rule is the method of its name. It raises `Unsuited` if the kernel cannot do it."""

    def __init__(self, steps, arguments):
        self.steps = steps
        self.arguments = arguments
        self.facts = {}
        self.settings = {}  # The constant that a step's code takes, if it takes one.
        self.row_rank = None  # How many of the last dimensions make a row.
        self.row = None  # Their sizes, if a row is reduced.

    def infer(self, index):
        if index not in self.facts:
            rule, _, *operands = self.steps[index]
            facts = getattr(self, f"_{rule}")(index, *operands)
            require(facts.dtype in (*_DTYPES, None))
            self.facts[index] = facts
        return self.facts[index]

    def _value(self, index):
        facts = self.infer(index)
        require(facts.dtype and (facts.reads or self.steps[index][0] != "argument"))
        return facts

    def _argument(self, index):
        given, reads = self.arguments[index], frozenset([index])
        require((type(given) is Tensor) == (self.steps[index][1] != UNIFORM))
        if type(given) is Tensor:
            require(all(given.shape))
            return Facts(*given, reads=reads)
        if type(given) is torch.dtype:
            return Facts(dtype=given)
        if type(given) is tuple:
            require(all(size > 0 for size in given))
            return Facts(given, result_strides(given))
        return self._constant(index, given)._replace(reads=reads)

    def _constant(self, _, value):
        require(type(value) in _NUMBER_DTYPES)
        facts = Facts(dtype=_NUMBER_DTYPES[type(value)], size=abs(value))
        require(_fits(facts, facts.dtype) and not 0 < facts.size < _SMALLEST)
        return facts

    def _refuse(self, _):
        raise Unsuited

    def _flag(self, index):
        require(type(self.arguments[index]) is bool)
        return self.arguments[index]

    def _choose(self, _, flag, then, otherwise):
        return self._value(then if self._flag(flag) else otherwise)

    def _only_if(self, _, value, flag):
        require(self._flag(flag))
        return self._value(value)

    def _unless(self, _, value, flag):
        require(not self._flag(flag))
        return self._value(value)

    def _joined(self, operands, dtype):
        shape = broadcast(*(item.shape for item in operands))
        # ATen copies an operand to promote it.
        strided = [
            (
                Strided(item.shape, result_strides(item.shape, [item]))
                if dtype in REALS and item.dtype != dtype
                else item
            )
            for item in operands
        ]
        require(all(_fits(item, dtype) for item in operands))
        sizes = [item.size for item in operands]
        return Facts(
            shape,
            result_strides(shape, strided),
            dtype,
            None if None in sizes else max(sizes),
            frozenset().union(*(item.reads for item in operands)),
            any(item.is_reduced for item in operands),
        )

    def _element_wise(self, *places):
        operands = list(map(self._value, places))
        return self._joined(operands, _common_dtype(operands))

    def _exact(self, facts, places):
        """An integer must not be worked out from a real."""
        has_count = any(self.facts[place].is_count for place in places)
        require(facts.dtype in REALS or not has_count)
        return facts

    def _selecting(self, _, *places):
        return self._exact(self._element_wise(*places), places)

    def _multiplicative(self, index, *places):
        facts = self._selecting(index, *places)
        require(facts.dtype != torch.int32)  # It would wrap round sooner.
        return facts

    def _additive(self, index, *places):
        facts = self._multiplicative(index, *places)
        require(facts.dtype != torch.bool)
        return facts

    def _real(self, _, *places):
        facts = self._element_wise(*places)
        return facts if facts.dtype in REALS else facts._replace(dtype=torch.float32)

    def _real_only(self, _, *places):
        facts = self._element_wise(*places)
        require(facts.dtype in REALS)
        return facts

    def _comparing(self, _, *places):
        return self._element_wise(*places)._replace(dtype=torch.bool)

    _logical = _comparing

    def _bitwise(self, _, *places):
        facts = self._element_wise(*places)
        require(facts.dtype == torch.bool)
        return facts

    def _where(self, _, *places):
        mask, *branches = map(self._value, places)
        require(mask.dtype == torch.bool)
        dtype = _common_dtype(branches)
        facts = self._joined([mask._replace(dtype=dtype), *branches], dtype)
        return self._exact(facts, places)

    def _promote(self, _, *places):
        dtypes = [self.infer(place).dtype for place in places]
        require(all(dtypes))
        return Facts(dtype=torch.promote_types(*dtypes))

    def _rounded(self, index, value, other):
        """To its own dtype or to the one that it is compared in, whichever is narrower."""
        facts = self._value(value)
        dtype = _common_dtype([facts, self.infer(other)])
        if facts.size is None and facts.dtype in REALS[1:] and dtype == torch.float32:
            dtype = facts.dtype
        self.settings[index] = dtype if dtype in REALS[1:] else None
        return facts

    def _cast(self, index, value, target):
        facts, dtype = self._value(value), self.infer(target).dtype
        is_whole = facts.dtype not in REALS or facts.size == 0
        require(dtype and _fits(facts, dtype))
        require(dtype in (*REALS, torch.bool) or is_whole)
        is_same = dtype == facts.dtype and facts.size is None and not facts.is_count
        self.settings[index] = None if is_same else dtype
        strides = facts.strides if is_same else result_strides(facts.shape, [facts])
        return facts._replace(strides=strides, dtype=dtype, size=None, is_count=False)

    def _filled(self, index, value, like):
        target = self.infer(like)
        require(not self._value(value).shape)
        strides = result_strides(target.shape, [target])
        facts = self._cast(index, value, like)
        return facts._replace(shape=target.shape, strides=strides)

    def _expand(self, _, value, target):
        facts, shape = self._value(value), self.infer(target).shape
        require(broadcast(facts.shape, shape) == shape)
        return facts._replace(shape=shape, strides=strides_in(facts, shape))

    def _reshaped(self, facts, shape):
        return facts._replace(shape=shape, strides=result_strides(shape))

    def _contiguous(self, _, value):
        facts = self._value(value)
        return self._reshaped(facts, facts.shape)

    def _use_rows(self, dims, rank):
        """Every step of a call must mean the same last dimensions by a row."""
        found = dims_of(dims, rank)
        self.row_rank = self.row_rank or len(found)
        require(found == set(range(rank - self.row_rank, rank)))

    def _unsqueeze(self, _, value, dims):
        facts, given = self._value(value), self.arguments[dims]
        num_added = len(given) if type(given) is tuple else 1
        require(num_added and given is not None)
        self._use_rows(given, len(facts.shape) + num_added)
        return self._reshaped(facts, facts.shape + (1,) * num_added)

    def _squeeze(self, _, value, dims):
        facts = self._value(value)
        self._use_rows(self.arguments[dims], len(facts.shape))
        require(facts.shape == reduced(facts.shape, self.row_rank))
        return self._reshaped(facts, facts.shape[: -self.row_rank])

    def _take_row(self, facts, dims):
        self._use_rows(dims, len(facts.shape))
        self.row = self.row or facts.shape[-self.row_rank :]
        require(self.row == facts.shape[-self.row_rank :])
        return facts._replace(is_reduced=True)

    def _reduced(self, facts, dims):
        facts = self._take_row(facts, dims)
        return self._reshaped(facts, reduced(facts.shape, self.row_rank))

    def _summed(self, facts, dims):
        facts = self._reduced(facts, dims)
        if facts.dtype in REALS:
            return facts
        require(facts.dtype == torch.bool)
        return facts._replace(dtype=torch.int64, is_count=True)

    def _sum(self, _, value, dims):
        return self._summed(self._value(value), self.arguments[dims])

    def _mean(self, _, value, dims):
        require(self._value(value).dtype in REALS)
        return self._reduced(self._value(value), self.arguments[dims])

    _extreme = _mean

    def _first(self, _, value, dim):
        """float32 holds each column of a row that a kernel takes."""
        facts = self._reduced(self._value(value), self.arguments[dim])
        return facts._replace(dtype=torch.int64, is_count=True)

    def _sum_to(self, index, value, target):
        """A sum along the row, or else nothing at all."""
        facts, shape = self._value(value), self.infer(target).shape
        require(len(shape) == len(facts.shape) > 0 and facts.dtype in REALS)
        changed = [at for at, size in enumerate(facts.shape) if size != shape[at]]
        row_rank = self.row_rank or len(shape) - min(changed, default=len(shape) - 1)
        dims = tuple(range(-row_rank, 0))
        self.settings[index] = bool(changed)
        self._use_rows(dims, len(shape))
        require(shape == reduced(facts.shape, row_rank))
        return self._summed(facts, dims) if changed else facts

    def _indexed(self, index, value, dim, *others):
        """With one index for each row."""
        operands = list(map(self._value, (value, *others)))
        facts = self._take_row(operands[0], self.arguments[dim])
        require(operands[1].dtype == torch.int64 and self.row_rank == 1)
        require(operands[1].shape == reduced(facts.shape, 1))
        reads = facts.reads.union([index], *(item.reads for item in operands))
        return facts._replace(reads=reads)

    def _gather(self, index, *places):
        facts = self._indexed(index, *places)
        return self._reshaped(facts, reduced(facts.shape, 1))

    def _scatter(self, index, *places):
        facts, source = self._indexed(index, *places), self.facts[places[3]]
        require(facts.dtype in REALS and _fits(source, facts.dtype))
        is_alike = (source.shape, source.dtype) == (
            reduced(facts.shape, 1),
            facts.dtype,
        )
        require(is_alike or source.size is not None)
        return self._reshaped(facts, facts.shape)
