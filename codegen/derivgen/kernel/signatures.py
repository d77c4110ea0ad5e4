"""The kinds of call that an op gets kernels for."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from derivgen.ir.spec import LEADING, DeclaredCall
from derivgen.kernel.ir import Expr, Kind, Symbol, in_order, operands_of

# What a tensor with no declared shape is taken to be, or to broadcast to. Each is tried if the
# one before it is not enough to say which dimensions the formulas mean.
_ELEMENTS, _ROWS = (LEADING,), (LEADING, "columns")
_RANKS = [tuple(f"size_{at}" for at in range(rank)) for rank in (2, 3, 1, 4)]
# The ranks and dimensions, besides the last one, that an argument such as `dim` gets.
_OTHER_DIMS = ((4, 1), (3, 1), (2, 0), (3, 0))
_LEADING_RANKS = (2, 1, 3)

Sizes = tuple[int | str, ...]
_NEXT: dict[Sizes, Sequence[Sizes]] = {_ELEMENTS: [_ROWS], _ROWS: _RANKS}


@dataclass(frozen=True)
class Signature:
    sizes: Mapping[str, Sizes] = field(default_factory=dict)
    values: Mapping[str, object] = field(default_factory=dict)
    default: Sizes = ()  # Of every tensor, if the entry has no `shapes`.
    # Where it differs from a typical call, so that a decision goes the other way.
    hints: Mapping[Expr, Any] = field(default_factory=dict)
    kinds: Mapping[object, Kind] = field(default_factory=dict)
    is_block: bool = False  # Of a product, whose result is never channels-last.

    def __str__(self) -> str:
        parts = [f"{name}: {_listed(sizes)}" for name, sizes in self.sizes.items()]
        parts += [f"tensors that broadcast to {_listed(self.default)}"] * bool(
            self.default
        )
        return ", ".join([*parts, *self.particulars])

    @property
    def particulars(self) -> tuple[str, ...]:
        """What tells it from others with the same sizes."""
        parts = [f"{name}: {json.dumps(at)}" for name, at in self.values.items()]
        for hint, value in self.hints.items():
            name = next(at.name for at in in_order([hint]) if isinstance(at, Symbol))
            is_optional = operands_of(hint, "is_present")
            text = ("null", "given")[value] if is_optional else json.dumps(value)
            parts.append(f"{name.partition('#')[0]}: {text}")
        kinds = (
            (key, kind) for key, kind in self.kinds.items() if isinstance(key, str)
        )
        return (*parts, *(f"{kind.value} {key}" for key, kind in kinds))

    def with_ranks(self) -> list[Signature]:
        """Those to try, if it leaves open a rank that the formulas need."""
        if self.default:
            return [replace(self, default=at) for at in _NEXT.get(self.default, [])]
        is_open = any(LEADING in sizes for sizes in self.sizes.values())
        return [self._with_leading(rank) for rank in _LEADING_RANKS if is_open]

    def _with_leading(self, rank: int) -> Signature:
        names = tuple(f"leading_{at}" for at in range(rank))
        sizes = {
            name: names + own[1:] if LEADING in own else own
            for name, own in self.sizes.items()
        }
        return replace(self, sizes=sizes)

    @property
    def has_higher_rank(self) -> bool:
        return self.default in _RANKS[:-1]

    def forked(self, hint: Expr, value: Any) -> Iterator[Signature]:
        """With another value for an argument. None stands for the usual dimensions."""
        if value is not None:
            yield replace(self, hints={**self.hints, hint: value})
        elif self.default and hint not in self.hints:
            yield replace(self, default=_ROWS, hints={**self.hints, hint: -1})
            for rank, dim in _OTHER_DIMS:
                hints = {**self.hints, hint: dim}
                yield replace(self, default=_RANKS[-1][:rank], hints=hints)


def _listed(sizes: Sizes) -> str:
    return f"[{', '.join(map(str, sizes))}]"


def signatures_of(calls: Sequence[DeclaredCall]) -> list[Signature]:
    return list(map(_declared, calls)) or [Signature(default=_ELEMENTS)]


def _declared(call: DeclaredCall) -> Signature:
    dtypes, kinds = call.block_dtypes, {"bool": Kind.BOOL, "int64": Kind.INTEGER}
    known: dict[object, Kind] = {at: kinds[own] for at, own in (dtypes or {}).items()}
    return Signature(call.sizes, call.values, kinds=known, is_block=dtypes is not None)
