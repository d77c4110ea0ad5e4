"""What the checks know of an op without running it. It is plain data, with no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from derivgen.ir.spec import ConcreteCall
from derivgen.verify.results import Place


class Comparand(NamedTuple):
    """A constant that a formula tests a name against, as in `p == 2`."""

    name: str
    value: object
    is_bound: bool = False  # As in `p < 2`.


@dataclass(frozen=True, kw_only=True)
class Facts:
    name: str
    output_names: Sequence[str] = ()  # Without them, outputs go by their positions.
    # With no `samples`: for each call in `shapes`, some to make them of, the best first.
    declared: Sequence[Sequence[ConcreteCall]] = ()
    is_derived_from_reference: bool = False
    has_autocast: bool = False
    kernels: Sequence[str] = ()  # The helpers that it calls and that are no formulas.
    has_plain_forward: bool = False  # It runs only PyTorch's own ops.
    is_users_op: bool = False  # The user's library defines it, and not the spec.
    supports_complex: bool = False
    comparands: Sequence[Comparand] = ()
    waivers: frozenset[tuple[str, Place]] = frozenset()
