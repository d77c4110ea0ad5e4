"""The decorator, and the function that it returns."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, TypeVar, overload

if TYPE_CHECKING:
    from derivgen.decorator.functions import FunctionDispatcher

_Function = TypeVar("_Function", bound=Callable[..., Any])


@overload
def op(function: _Function, /, *, triton: bool = False) -> _Function: ...
@overload
def op(*, triton: bool = False) -> Callable[[_Function], _Function]: ...
def op(function: Any = None, /, *, triton: bool = False) -> Any:
    """Makes a function or a method an op, with derived derivatives and fused kernels.

    It reads the source at the first call, and compiles kernels for each new kind of call.
    `triton` asks for Triton kernels on a GPU too. The result's `spec()` gives the op as YAML.
    """
    from derivgen.decorator.functions import FunctionDispatcher  # It needs torch.

    if function is None:
        return functools.partial(op, triton=triton)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(op(function.__func__, triton=triton))
    if isinstance(function, MethodType):
        return MethodType(op(function.__func__, triton=triton), function.__self__)
    if getattr(function, "_is_derivgen_op", None) is function:
        function = vars(function)["__wrapped__"]
    if not isinstance(function, FunctionType):
        is_module = hasattr(function, "forward")
        raise TypeError(
            f"derivgen.op takes a Python function, not a `{type(function).__name__}`"
            + ": decorate its `forward`" * is_module
        )
    return _wrapped(FunctionDispatcher(function, triton))


def _wrapped(dispatcher: "FunctionDispatcher") -> Callable[..., Any]:
    function, wrapper = dispatcher.function, dispatcher.wrapper()
    if _found_by_name(function) is function:
        wrapper = _Alias(wrapper, dispatcher)
    functools.update_wrapper(wrapper, function)
    # The mark is the object itself, since `functools.wraps` hands attributes on to others.
    vars(wrapper).update(spec=dispatcher.spec, _is_derivgen_op=wrapper)
    return wrapper


def _found_by_name(function: Any) -> object:
    return getattr(sys.modules.get(function.__module__), function.__qualname__, None)


class _Alias:
    """For `fast = op(plain)`. `pickle` would look a function up by name, and find `plain`."""

    __qualname__: str

    def __init__(
        self, wrapper: Callable[..., Any], dispatcher: "FunctionDispatcher"
    ) -> None:
        self._call, self._dispatcher = wrapper, dispatcher

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._call(*arguments, **keywords)

    def __get__(self, owner: object, kind: type | None = None) -> Any:
        return self if owner is None else MethodType(self, owner)

    def __deepcopy__(self, memo: object) -> "_Alias":
        return self

    def __reduce__(self) -> Any:
        if _found_by_name(self) is self:
            return self.__qualname__
        return _wrapped, (self._dispatcher,)
