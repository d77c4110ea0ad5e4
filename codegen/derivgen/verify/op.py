"""What is checked: a callable, and what is known of its arguments."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from derivgen.frontend.spec.types import Type
from derivgen.verify.results import Comparand, Place

Arguments = Mapping[str, Any]
Function = Callable[[Arguments], Any]


class Parameter(NamedTuple):
    name: str
    type: Type
    has_default: bool = False
    default: Any = None
    is_differentiable: bool = False
    is_mutated: bool = False


@dataclass(frozen=True)
class CheckedOp:
    name: str
    function: Function
    parameters: Sequence[Parameter]
    device: torch.device
    seed: int = 0
    output_names: Sequence[str] = ()  # Without them, outputs go by their positions.
    samples: Sequence[Arguments] = ()
    has_recorded_samples: bool = False  # From PyTorch's tests, and so not the user's.
    reference: Function | None = None
    supports_complex: bool = False
    comparands: Sequence[Comparand] = ()
    waivers: Container[tuple[str, Place]] = frozenset()
    # A generated node promises to raise NotImplementedError for what it cannot do.
    is_generated: bool = True
    # For a twin, ATen's own op. The kernel is then not the user's, and not in doubt.
    original: Function | None = None
    # Called before each step with what a crash in it should be blamed on.
    announce: Callable[[str], None] = lambda step: None

    @property
    def differentiable(self) -> list[str]:
        return [item.name for item in self.parameters if item.is_differentiable]

    def output_name(self, position: int) -> str:
        names = self.output_names
        return names[position] if position < len(names) else f"output{position}"

    def waives(self, rule: str, place: Place) -> bool:
        if rule == "wrong-complex-gradient" and self.waives("wrong-gradient", place):
            return True
        return (rule, place) in self.waivers
