"""Finds the op for each call of one function.

A call has a *subject*: a spec, with the conditions under which it means what the function does. A
*kind* is a subject's op, generated for some `shapes`.
"""

import inspect
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import torch

from derivgen.decorator.kinds import Kind, kind_for
from derivgen.decorator.shapes import Call
from derivgen.decorator.subjects import Subject

_MISSED = object()
_MAX_ATTEMPTS, _MAX_KINDS, _MAX_REMEMBERED = 16, 64, 1024
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_lock = threading.RLock()
# Even a loop over the arguments would show in the time of a small op.
_ATTEMPT = """
def attempt{parameters}:
    try:
        if not ({conditions}):
            return _dg_missed
        _dg_inputs = ({inputs})
        _dg_key = ({key})
        _dg_call = _dg_calls.get(_dg_key)
    except _dg_Exception:
        return _dg_missed
    _dg_call = _dg_call or _dg_choose(_dg_key, _dg_inputs)
    if _dg_call is not _dg_function:
        try:
            _dg_result = _dg_call(*_dg_inputs)
            return {result}
        except _dg_Refusal:  # As for an `assert`. The function raises the user's own error.
            pass
    return _dg_function({arguments})
"""
_KEY = "_dg_type({0}), {0}.shape, {0}.dtype, {0}.layout, "
_STARS: dict[object, str] = {
    inspect.Parameter.VAR_POSITIONAL: "*{0}",
    inspect.Parameter.KEYWORD_ONLY: "{0}={0}",
    inspect.Parameter.VAR_KEYWORD: "**{0}",
}


class Dispatcher:
    def __init__(self, function: FunctionType, triton: bool) -> None:
        self.function, self.triton = function, triton
        # One for each recent subject. It gives the result, or `_MISSED` if it does not apply.
        self.attempts: tuple[Callable[..., Any], ...] = ()
        self.kinds: dict[Kind, str] = {}  # Each with the text of its subject.

    def subject(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Subject | None:
        raise NotImplementedError

    def wrapper(self) -> Callable[..., Any]:
        """A true function, which is what `torch.fx`, Dynamo and `pickle` expect."""
        function = self.function

        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            # A graph gets the function's own calls, which its compiler can fuse with
            # their neighbours, and which an exported program can run without derivgen.
            if torch.compiler.is_compiling():
                return function(*arguments, **keywords)
            for attempt in self.attempts:
                if (result := attempt(*arguments, **keywords)) is not _MISSED:
                    return result
            return self._call_anew(arguments, keywords)

        # Dynamo keeps its graphs with the code object, and allows each only a few.
        wrapper.__code__ = wrapper.__code__.replace(co_name=function.__name__)
        return wrapper

    def _call_anew(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        given = *arguments, *keywords.values()
        is_traced = any(isinstance(item, torch.fx.Proxy) for item in given)
        attempt = not is_traced and _untraced(self._add_attempt)(arguments, keywords)
        # Even this one misses if a tensor has no plain shape.
        if attempt and (result := attempt(*arguments, **keywords)) is not _MISSED:
            return result
        return self.function(*arguments, **keywords)

    def _add_attempt(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Callable[..., Any] | None:
        with _lock:
            if not (subject := self.subject(arguments, keywords)):
                return None
            self.attempts = (self._attempt(subject), *self.attempts)[:_MAX_ATTEMPTS]
            return self.attempts[0]

    def _attempt(self, subject: Subject) -> Callable[..., Any]:
        function, calls = self.function, dict[object, Callable[..., Any]]()

        def choose(key: object, inputs: Sequence[Any]) -> Callable[..., Any]:
            if len(calls) >= _MAX_REMEMBERED:
                calls.clear()
            return calls.setdefault(key, _untraced(self._op_for)(subject, inputs))

        signature = inspect.signature(function, follow_wrapped=False)
        parameters = [
            item.replace(annotation=item.empty, default=item.empty)
            for item in signature.parameters.values()
        ]
        conditions = ["_dg_function.__defaults__ is _dg_defaults", *subject.conditions]
        source = _ATTEMPT.format(
            parameters=inspect.Signature(parameters),
            arguments=", ".join(
                _STARS.get(item.kind, "{0}").format(item.name) for item in parameters
            ),
            conditions=" and ".join(f"({item})" for item in conditions),
            inputs="".join(f"{item.source}, " for item in subject.inputs),
            key="".join(
                _key(f"_dg_inputs[{at}]", item.type)
                for at, item in enumerate(subject.inputs)
            ),
            result=subject.result,
        )
        scope = {
            **subject.objects,
            "_dg_Exception": Exception,
            "_dg_Refusal": NotImplementedError,
            "_dg_calls": calls,
            "_dg_choose": choose,
            "_dg_defaults": function.__defaults__,
            "_dg_function": function,
            "_dg_missed": _MISSED,
            "_dg_type": type,
        }
        exec(compile(source, f"<call of {function.__qualname__}>", "exec"), scope)
        attempt = scope["attempt"]
        assert isinstance(attempt, FunctionType)
        attempt.__defaults__ = function.__defaults__
        attempt.__kwdefaults__ = function.__kwdefaults__
        attempt.__qualname__ = function.__qualname__  # For a call that does not bind.
        return attempt

    def _op_for(self, subject: Subject, inputs: Sequence[Any]) -> Callable[..., Any]:
        """Or the function itself, where an op would do less than it does."""
        pairs = list(zip(subject.inputs, inputs, strict=True))
        tensors = {item.name: value for item, value in pairs if item.type == "Tensor"}
        listed = (
            at for item, value in pairs if item.type == "Tensor[]" for at in value
        )
        is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        if is_traced or not all(map(_is_plain, [*tensors.values(), *listed])):
            return self.function
        sizes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        values = {item.name: value for item, value in pairs if item.type == "SymInt"}
        owned = [
            item.name
            for item, value in pairs
            if item.name in sizes
            and (type(value) is torch.nn.Parameter or item.source.startswith("self."))
        ]
        call = Call(sizes, values, owned)
        with _lock:
            is_full = len(self.kinds) >= _MAX_KINDS
            kind = kind_for(subject, call, self.triton, may_generate=not is_full)
            if kind is None:
                message = (
                    f"`{self.function.__qualname__}` has had {_MAX_KINDS} kinds of call, so "
                    "further ones run as plain Python: pass a number that varies as a float"
                )
                warnings.warn(message, RuntimeWarning, stacklevel=1)
                return self.function
            self.kinds[kind] = subject.text
            return kind.function


def _key(name: str, type: str) -> str:
    if type == "Tensor[]":
        return f"*[({_KEY.format('_dg_item')}) for _dg_item in {name}], "
    return {"Tensor": _KEY, "SymInt": "{0}, "}.get(type, "").format(name)


def _is_plain(tensor: torch.Tensor) -> bool:
    """A subclass may give any function another meaning."""
    is_special = tensor.is_complex() or tensor.is_quantized
    is_dense = tensor.layout is torch.strided
    return type(tensor) in _PLAIN_TYPES and is_dense and not is_special


def _untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo may give up on the caller, and still try each function that it calls."""
    is_imported = "torch._dynamo" in sys.modules
    return torch.compiler.disable(function) if is_imported else function  # type: ignore[no-untyped-call]
