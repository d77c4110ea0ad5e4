"""Runs an op on a case: forward, backward and with tangents."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from derivgen.verify.dispatch_modes import Watcher
from derivgen.verify.inputs.cases import Case, Key, placed, shown
from derivgen.verify.layouts import arranged
from derivgen.verify.op import Arguments, CheckedOp, Function, Map
from derivgen.verify.rounding import SINGLE, Rounding, noise
from derivgen.verify.tensors import (
    WEIGHTS,
    Sampler,
    epsilon,
    fits_float32,
    is_inexact,
    largest,
    widened,
)

_HUGE = 1e6
AnyWatcher = TypeVar("AnyWatcher", bound=Watcher)


def seed_device(device: torch.device, seed: int) -> None:
    # `torch.manual_seed` takes far longer than a small op.
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        with torch.accelerator.device_index(device.index):
            torch.get_device_module(device).manual_seed(seed)


def outputs_of(op: CheckedOp, result: Any) -> dict[Key, Tensor]:
    is_several = isinstance(result, tuple) and len(op.output_names) != 1
    outputs = {}
    for position, value in enumerate(result if is_several else [result]):
        name = op.output_name(position) if is_several or op.output_names else "output"
        if isinstance(value, Tensor):
            outputs[Key(name)] = value
            continue
        for index, item in enumerate(tree_leaves(value)):
            if isinstance(item, Tensor):
                outputs[Key(name, index)] = item
    return outputs


def inside_domain(op: CheckedOp, arguments: Arguments) -> Arguments:
    return op.domain(arguments) if op.domain else arguments


def call(
    op: CheckedOp,
    case: Case,
    tensors: Mapping[Key, Tensor],
    function: Function | None = None,
) -> dict[Key, Tensor]:
    """Calls the op on these very tensors. A random op draws the same numbers each time."""
    op.pulse()
    arguments = inside_domain(op, placed(case.arguments, tensors))
    seed_device(op.device, case.seed)
    result = (function or op.function)(arguments)
    # A backward pass that draws again must not get the forward's numbers by accident.
    seed_device(op.device, case.seed + 1)
    return outputs_of(op, result)


def pull_back(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    create_graph: bool = False,
) -> list[Tensor]:
    """The gradient of each input, with zeros for one that gets none."""
    pairs = [
        pair for pair in zip(outputs, weights, strict=True) if pair[0].requires_grad
    ]
    gradients: Sequence[Tensor | None] = [None] * len(inputs)
    if pairs:
        roots, incoming = zip(*pairs, strict=True)
        gradients = torch.autograd.grad(
            roots,
            inputs,
            incoming,
            retain_graph=True,
            create_graph=create_graph,
            allow_unused=True,
        )
    return [
        torch.zeros_like(input) if gradient is None else gradient.to_dense()
        for input, gradient in zip(inputs, gradients, strict=True)
    ]


def as_leaves(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.detach().requires_grad_() for tensor in tensors]


def gradients_of(
    function: Map, inputs: Sequence[Tensor], weights: Sequence[Tensor]
) -> list[Tensor]:
    leaves = as_leaves(inputs)
    return pull_back(function(leaves), leaves, [weight.clone() for weight in weights])


def backward_map(function: Map, num_inputs: int) -> Map:
    """From the inputs and then the incoming gradients, to the inputs' gradients."""

    def backward(tensors: Sequence[Tensor]) -> list[Tensor]:
        inputs, weights = tensors[:num_inputs], tensors[num_inputs:]
        if not inputs[0].requires_grad:
            return gradients_of(function, inputs, weights)
        copies = [weight.clone() for weight in weights]
        return pull_back(function(inputs), inputs, copies, create_graph=True)

    return backward


class Run(NamedTuple):
    """One recorded forward pass, on memory of its own."""

    given: dict[Key, Tensor]  # What the op was handed.
    leaves: dict[Key, Tensor]  # Those that require grad.
    outputs: dict[Key, Tensor]

    def gradients(self, weights: Mapping[Key, Tensor]) -> dict[Key, Tensor]:
        """For these very `weights`. The other outputs get no incoming gradient."""
        outputs = [self.outputs[key] for key in weights]
        found = pull_back(outputs, list(self.leaves.values()), list(weights.values()))
        return dict(zip(self.leaves, found, strict=True))


def copies_of(tensors: Mapping[Key, Tensor]) -> dict[Key, Tensor]:
    return {key: tensor.detach().clone() for key, tensor in tensors.items()}


class Trial:
    """A case with its plain results, which every check compares against."""

    def __init__(
        self, op: CheckedOp, case: Case, weights: Mapping[Key, Tensor] | None = None
    ) -> None:
        self._given_weights = weights
        self.op = op
        self.case = case
        self.tensors = case.tensors
        self.mutated = {item.name for item in op.parameters if item.is_mutated}
        differentiable = op.differentiable
        self.tracked = [
            key
            for key, tensor in self.tensors.items()
            if key.name in differentiable
            and is_inexact(tensor)
            and key not in case.frozen
        ]
        self.inputs = [self.tensors[key] for key in self.tracked]

    @cached_property
    def _inside(self) -> Trial:
        op = replace(self.op, domain=None, takes_any_values=False)
        case = replace(self.case, arguments=inside_domain(self.op, self.case.arguments))
        tensors = {key: item.contiguous() for key, item in case.tensors.items()}
        return Trial(op, case.with_tensors(tensors))

    @property
    def inside(self) -> Trial:
        """With the inputs that the op itself gets, once its `domain` has been applied."""
        return self._inside if self.op.domain else self

    def sampler(self, purpose: int) -> Sampler:
        return Sampler(self.case.seed * 16 + purpose)

    def run(
        self, tracked: Collection[Key] | None = None, layouts: Mapping[Key, str] = {}
    ) -> Run:
        given, leaves = {}, {}
        for key, tensor in self.tensors.items():
            given[key] = arranged(tensor, layouts.get(key))
            if key not in (self.tracked if tracked is None else tracked):
                continue
            if key.name in self.mutated:  # A leaf may not be overwritten.
                leaves[key] = tensor.detach().requires_grad_()
                given[key].copy_(leaves[key])
            else:
                leaves[key] = given[key].requires_grad_()
        return Run(given, leaves, call(self.op, self.case, given))

    @cached_property
    def plain(self) -> Run:
        return self.run()

    @cached_property
    def outputs(self) -> dict[Key, Tensor]:
        """The values of the differentiable outputs."""
        found = self.plain.outputs.items()
        return copies_of({key: output for key, output in found if output.requires_grad})

    @cached_property
    def weights(self) -> dict[Key, Tensor]:
        """An incoming gradient for each differentiable output."""
        if given := self._given_weights:
            return {key: given[key].to(item) for key, item in self.outputs.items()}
        sampler = self.sampler(0)
        weights = {}
        for key, output in self.outputs.items():
            # The rounding of one huge output must not drown what the others say.
            damping = (_HUGE / widened(output).abs()).nan_to_num(1).clamp(1e-300, 1)
            weights[key] = self.weight_like(output, sampler)
            if not self.op.reference and epsilon([output]) < 1e-6:
                weights[key] *= damping.to(output.device, output.real.dtype)
        return weights

    def weight_like(self, model: Tensor, sampler: Sampler) -> Tensor:
        """An incoming gradient or a tangent, which prints exactly."""
        if self.case.has_unit_gradients:
            return torch.ones(model.shape, dtype=model.dtype, device=model.device)
        if self.op.reference:  # So that a kernel which rounds it changes nothing.
            return sampler.powers_of_two(model)
        weight = sampler.like(widened(model), WEIGHTS)
        parts = torch.view_as_real(weight) if weight.is_complex() else weight
        parts.round_(decimals=3)
        return weight.to(model.device, model.dtype)

    @cached_property
    def gradients(self) -> dict[Key, Tensor]:
        return self.plain.gradients(copies_of(self.weights))

    def backward_error(self) -> Exception | None:
        """What computing `gradients` raises, if it does."""
        try:
            self.gradients  # noqa: B018
        except Exception as error:
            return error
        return None

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """From the tracked inputs to the differentiable outputs."""
        tensors = self.tensors | dict(zip(self.tracked, inputs, strict=True))
        copies = {key: tensor.clone() for key, tensor in tensors.items()}
        outputs = call(self.op, self.case, copies)
        return [outputs[key] for key in self.outputs]

    def of(self, function: Function) -> Trial:
        """The same case, with another function in the op's place."""
        return Trial(
            replace(self.op, function=function), self.case, self._given_weights
        )

    def watched(self, kind: type[AnyWatcher]) -> AnyWatcher:
        """Forward and backward. What was seen before an exception still counts."""
        watcher = kind(self.op.device)
        with suppress(Exception):
            weights = copies_of(self.weights)
            with watcher:
                self.run().gradients(weights)
        return watcher

    @cached_property
    def epsilon(self) -> float:
        """The precision of the inputs and the outputs."""
        return epsilon([*self.inputs, *self.outputs.values()])

    def _rounding_of(self, function: Function) -> Rounding:
        watcher = Rounding(self.op.device)
        with suppress(Exception), watcher:
            call(self.op, self.case, copies_of(self.tensors), function)
        return watcher

    @cached_property
    def rounding(self) -> Rounding:
        """That of the forward, which gives a backward formula leave to round too."""
        op = self.op
        found = self._rounding_of(op.traced or op.function)
        # A compiled kernel shows float32 only in the digits that its outputs lack.
        if op.is_opaque and all(map(fits_float32, self.outputs.values())):
            found.cast = max(found.cast, SINGLE)
        if op.reference:  # A kernel may use float32, and less only if that says so.
            own = min(found.cast, SINGLE) if op.is_opaque else found.cast
            found.cast = max(own, self._rounding_of(op.reference).cast)
        found.cast *= found.cast > epsilon(self.inputs)
        return found

    @property
    def precision(self) -> float:
        """The coarsest, inside the op or outside."""
        return max(self.epsilon, self.rounding.cast)

    @cached_property
    def residue(self) -> float:
        """What may be left of a gradient whose terms cancel."""
        inside = self.rounding.cast and max(self.rounding.cast, 1e-5)
        # A saturated slope is off by that much, and may be multiplied by every input.
        sizes = (max(1, largest(item) / 2) for item in self.inputs if inside)
        inside *= 2 * math.prod(sizes)
        weight = max(map(largest, self.weights.values()))
        return max(4 * self.epsilon, 1e-9, inside) * weight

    @property
    def is_coarse_inside(self) -> bool:
        return bool(self.rounding.cast) or self.rounding.step > 1e3 * self.epsilon

    def noise(self, function: Map, operands: Sequence[Tensor]) -> dict[int, Tensor]:
        """Empty unless the op rounds more coarsely inside than its dtypes say."""
        reach = min(8 * max(self.rounding.cast, self.rounding.step), 0.06)
        return noise(function, operands, reach) if self.is_coarse_inside else {}

    def gradient_noise(
        self, function: Map, inputs: Sequence[Tensor], weights: Sequence[Tensor]
    ) -> dict[int, Tensor]:
        return self.noise(backward_map(function, len(inputs)), [*inputs, *weights])

    def weight_name(self, output: Key) -> str:
        return "grad" if len(self.outputs) == 1 else f"grad_{output}"

    def describe(self, weights: Mapping[Key, Tensor] | None = None) -> str:
        parts = [
            f"{name}={shown(value)}" for name, value in self.case.arguments.items()
        ]
        for key, weight in (self.weights if weights is None else weights).items():
            parts.append(f"{self.weight_name(key)}={shown(weight)}")
        text = ", ".join(parts)
        if self.op.domain:
            text += f"; `domain` makes them {self.inside.describe({})}"
        return text
