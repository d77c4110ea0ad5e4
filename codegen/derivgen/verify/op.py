"""What is checked: a callable, and what is known of its arguments."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from derivgen.ir.types import Type
from derivgen.verify.facts import Facts
from derivgen.verify.results import Checkpoint, Place

Arguments = Mapping[str, Any]
Function = Callable[[Arguments], Any]
# A function of tensors alone: the op, its reference, or the backward pass of either.
Map = Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]

# To waive the second is to waive the first.
_WIDER_RULES = {
    "wrong-complex-gradient": "wrong-gradient",
    "intermediate-overflow": "nan-gradient",
}


class Parameter(NamedTuple):
    name: str
    type: Type
    has_default: bool = False
    default: Any = None
    is_differentiable: bool = False
    is_mutated: bool = False
    # Its gradient is `auto`, which an index or a mask gets too.
    is_derived: bool = False


@dataclass(frozen=True)
class CheckedOp(Facts):
    function: Function
    parameters: Sequence[Parameter]
    device: torch.device
    seed: int = 0
    samples: Sequence[Arguments] = ()
    has_recorded_samples: bool = False  # From PyTorch's tests, and so not the user's.
    reference: Function | None = None
    # The forward with no node, if autograd of it is the true derivative.
    traced: Function | None = None
    # Takes any drawn arguments to ones that the op is meant for. `call` applies it.
    domain: Callable[[Arguments], Arguments] | None = None
    takes_any_values: bool = True  # False inside a domain.
    dtypes: Sequence[torch.dtype] = ()  # Empty if it does not say.
    namespace: str = ""
    may_fuse: bool = False  # Its node may run formulas as loops or Triton kernels.
    is_quick: bool = False
    ignored: Container[str] = ()  # The rules that are waived at every place.
    # A generated node promises to raise NotImplementedError for what it cannot do.
    is_generated: bool = True
    # For a twin, ATen's own op. The kernel is then not the user's, and not in doubt.
    original: Function | None = None
    # Called before each step with what a crash in it should be blamed on.
    announce: Callable[[str], None] = lambda step: None
    # Called before each call of the op, and before each deeper check.
    pulse: Callable[[], None] = lambda: None
    checkpoint: Callable[[Checkpoint], None] = lambda checkpoint: None

    @property
    def is_opaque(self) -> bool:
        """Whether it runs code of the user's, which may treat sizes and dtypes apart."""
        return bool(self.kernels) or not self.has_plain_forward

    @property
    def differentiable(self) -> list[str]:
        return [item.name for item in self.parameters if item.is_differentiable]

    @property
    def derived(self) -> set[str]:
        return {item.name for item in self.parameters if item.is_derived}

    @property
    def is_all_derived(self) -> bool:
        return self.derived.issuperset(self.differentiable)

    def output_name(self, position: int) -> str:
        names = self.output_names
        return names[position] if position < len(names) else f"output{position}"

    def waives(self, rule: str, place: Place) -> bool:
        if rule in _WIDER_RULES and self.waives(_WIDER_RULES[rule], place):
            return True
        return rule in self.ignored or (rule, place) in self.waivers
