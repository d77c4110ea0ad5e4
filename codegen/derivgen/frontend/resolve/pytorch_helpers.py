"""Stands in for the C++ helpers that PyTorch's derivatives.yaml calls."""

from __future__ import annotations

import re

from derivgen.frontend.resolve.mistakes import Mistake
from derivgen.frontend.resolve.model import ResolvedHelper
from derivgen.frontend.resolve.overloads import Arguments, Keyword, resolve_call
from derivgen.frontend.resolve.packaged import PackagedHelpers
from derivgen.frontend.resolve.scope import Scope
from derivgen.frontend.spec.model import Helper
from derivgen.ir.values import Call, Value, Variable, name_of

# The steps that the bodies share. PyTorch's own names with an underscore say what they are.
_PRIVATE = re.compile(r"_(?!.*(backward|jvp))")


class PyTorchHelpers:
    def __init__(self, resolved: dict[Helper, ResolvedHelper]) -> None:
        self.packaged = PackagedHelpers("pytorch_helpers", resolved)
        self._resolved = resolved

    def names(self) -> list[str]:
        return [name for name in self.packaged if not _PRIVATE.match(name)]

    def call(self, name: str, arguments: Arguments, scope: Scope) -> Value | None:
        """None unless the call fits: another release may mean something else by it."""
        if _PRIVATE.match(name) or name not in self.packaged:
            return None
        overloads = self.packaged[name]
        if "tangents" in overloads[0].schema.by_name:
            arguments = _with_tangents(arguments, scope)
        try:
            call = resolve_call(name, overloads, arguments)
        except Mistake:
            return None
        if isinstance(call, Call) and isinstance(call.callee, Helper):
            body = self._resolved[call.callee].body
            if body and name_of(body) == "fail":
                # It reads no argument, and some have no spelling outside C++.
                return body
        return call


def _with_tangents(arguments: Arguments, scope: Scope) -> Arguments:
    """In C++, `cat_jvp(tensors, dim)` finds the tangents on the tensors themselves."""
    tensors = arguments.positional[0] if arguments.positional else None
    if isinstance(tensors, Variable) and (
        tangents := scope.names.get(f"{tensors.name}_t")
    ):
        return arguments._replace(keywords=[Keyword("tangents", tangents)])
    return arguments
