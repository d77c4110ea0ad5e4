"""Makes an op of any callable, from one call's arguments."""

import inspect
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import torch

from derivgen.ir import types
from derivgen.verify.inputs.cases import inexact_of, placed, tensors_of
from derivgen.verify.op import Arguments, CheckedOp, Function, Parameter
from derivgen.verify.trial import copies_of


def _owner(function: Callable[..., Any]) -> type[torch.autograd.Function] | None:
    """The class, if `function` is its `apply`."""
    owner = getattr(function, "__self__", None)
    is_apply = isinstance(owner, type) and issubclass(owner, torch.autograd.Function)
    return owner if is_apply else None


def _argument_names(function: Callable[..., Any], count: int) -> list[str]:
    names: list[str] = []
    with suppress(TypeError, ValueError):  # A built-in has no signature.
        owner = _owner(function)
        parameters = inspect.signature(owner.forward if owner else function).parameters
        names = [
            name for name, item in parameters.items() if item.kind < item.VAR_POSITIONAL
        ]
        if owner and owner.setup_context is torch.autograd.Function.setup_context:
            del names[:1]  # `ctx`
    return [names[at] if at < len(names) else f"args[{at}]" for at in range(count)]


def _declared_writes(function: Function, arguments: Arguments) -> set[str]:
    """The arguments that are overwritten and returned, as an in-place op's are."""
    copies = copies_of(tensors_of(arguments))
    with suppress(Exception), torch.random.fork_rng([]):  # The checks will tell of it.
        result = function(placed(arguments, copies))
        outputs = result if isinstance(result, tuple | list) else [result]
        return {
            key.name
            for key, tensor in copies.items()
            if tensor._version and any(tensor is output for output in outputs)
        }
    return set()


def op_of(
    function: Callable[..., Any],
    values: Sequence[Any],
    reference: Callable[..., Any] | None,
    seed: int,
    ignored: Collection[str],
    is_quick: bool,
) -> CheckedOp:
    arguments = dict(zip(_argument_names(function, len(values)), values, strict=True))
    tensors, inexact = tensors_of(arguments), inexact_of(arguments)
    if not inexact:
        raise ValueError("there is no floating or complex tensor among the arguments")
    tracked = {key.name for key, tensor in inexact.items() if tensor.requires_grad}
    tracked = tracked or {key.name for key in inexact}

    def by_position(given: Callable[..., Any]) -> Function:
        return lambda named: given(*named.values())

    mutated = _declared_writes(by_position(function), arguments)
    plain = {key: item.detach().contiguous() for key, item in tensors.items()}
    return CheckedOp(
        name=getattr(_owner(function) or function, "__name__", type(function).__name__),
        function=by_position(function),
        parameters=[
            Parameter(
                name,
                types.UNKNOWN,
                is_differentiable=name in tracked,
                is_mutated=name in mutated,
            )
            for name in arguments
        ],
        device=next(iter(inexact.values())).device,
        seed=seed,
        samples=[placed(arguments, plain)],
        reference=by_position(reference) if reference else None,
        ignored=ignored,
        is_generated=False,
        is_quick=is_quick,
    )
