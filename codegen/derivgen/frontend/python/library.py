"""The functions that formulas have, by the objects that Python has for them."""

import builtins
import functools
import math
import operator
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
import torch.utils.checkpoint

_BUILTINS = """abs all any bool callable complex divmod enumerate float int isinstance len list map max
    min pow range reversed round sorted str sum tuple zip"""
_PREFIXES = ("linalg_", "special_", "fft_", "_")
# They have no effects, and an op's forward would see other answers than its caller does.
QUERIES = (
    torch.is_grad_enabled,
    torch.is_inference_mode_enabled,
    torch.is_autocast_enabled,
    torch.get_autocast_dtype,
    torch.get_default_dtype,
    torch.cuda.is_available,
    torch.compiler.is_compiling,
    torch._jit_internal.is_scripting,
    torch.jit._trace.is_tracing,
)


def _modules() -> dict[str, Any]:
    return {
        "torch": torch,
        "F": torch.nn.functional,
        "torch.linalg": torch.linalg,
        "torch.special": torch.special,
        "torch.fft": torch.fft,
        "torch.nn.utils.rnn": torch.nn.utils.rnn,
        "math": math,
        "np": sys.modules.get("numpy", math),
    }


def path_of(value: object) -> str | None:
    """How a formula spells a function or a class of Python's, PyTorch's or NumPy's."""
    if isinstance(value, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
        return f"torch.ops.{value}"
    name = getattr(value, "__name__", None)
    if not callable(value) or not isinstance(name, str):
        return None
    if name in _BUILTINS.split() and getattr(builtins, name) is value:
        return name
    if isinstance(value, FunctionType) and not is_library(value):
        return None  # Even if it has been put in the place of one of theirs.
    own = [name, name.replace("_", ""), *map(name.removeprefix, _PREFIXES)]
    modules = _modules()
    for spelling in own:
        for path, module in modules.items():
            if vars(module).get(spelling) is value and spelling[0] != "_":
                return f"{path}.{spelling}"
    found = (
        key
        for key, other in vars(torch.nn.functional).items()
        if other is value and key[0] != "_"
    )
    return next((f"F.{key}" for key in found), None)


def is_library(function: FunctionType) -> bool:
    """Whether its source is none of the user's."""
    module = str(function.__globals__.get("__name__"))
    return module.partition(".")[0] in ("torch", "numpy", "derivgen")


# The reader takes these in the place of functions whose own source it cannot read.


def reduce(function: Any, items: Any, *initial: Any) -> Any:
    values = [*initial, *items]
    total = values[0]
    for item in values[1:]:
        total = function(total, item)
    return total


def checkpoint(function: Any, *args: Any, use_reentrant: Any = None) -> Any:
    return function(*args)


STAND_INS: dict[Callable[..., Any], Callable[..., Any]] = {
    functools.reduce: reduce,
    torch.utils.checkpoint.checkpoint: checkpoint,
    operator.add: lambda left, right: left + right,
    operator.sub: lambda left, right: left - right,
    operator.mul: lambda left, right: left * right,
    operator.truediv: lambda left, right: left / right,
    operator.matmul: lambda left, right: left @ right,
    operator.neg: lambda value: -value,
}
