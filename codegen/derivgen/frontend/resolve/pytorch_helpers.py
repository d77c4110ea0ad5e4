"""Stands in for the C++ helpers that PyTorch's derivatives.yaml calls."""

import re

from derivgen.frontend.resolve.helpers import PackagedHelpers, record_helpers
from derivgen.frontend.resolve.scope import Scope
from derivgen.ir.mistakes import Mistake
from derivgen.ir.overloads import Arguments, Keyword, resolve_call
from derivgen.ir.resolved import ResolvedHelper
from derivgen.ir.spec import Helper
from derivgen.ir.values import Call, Role, Value, Variable, name_of

# The steps that the bodies share. PyTorch's own names with an underscore say what they are.
_PRIVATE = re.compile(r"_(?!.*(backward|jvp))")
# Parameters that the C++ lacks, and the other half of which argument fills each. There
# `cat_jvp(tensors, dim)` finds the tangents on the tensors themselves.
_IMPLIED = {"tangents": (Role.ARGUMENT, "_t"), "primal": (Role.TANGENT, "_p")}


class PyTorchHelpers:
    def __init__(self, resolved: dict[Helper, ResolvedHelper]) -> None:
        self.packaged = PackagedHelpers("pytorch_helpers", resolved, record_helpers())
        self._resolved = resolved

    def names(self) -> list[str]:
        return [name for name in self.packaged if not _PRIVATE.match(name)]

    def call(self, name: str, arguments: Arguments, scope: Scope) -> Value | None:
        """None unless the call fits: another release may mean something else by it."""
        if _PRIVATE.match(name) or name not in self.packaged:
            return None
        overloads = self.packaged[name]
        for keyword in _IMPLIED.keys() & overloads[0].schema.by_name.keys():
            arguments = _with_implied(keyword, arguments, scope)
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


def _with_implied(keyword: str, arguments: Arguments, scope: Scope) -> Arguments:
    role, suffix = _IMPLIED[keyword]
    for given in arguments.positional:
        if isinstance(given, Variable) and given.role is role:
            value = scope.names.get(given.name + suffix)
            if value:
                return arguments._replace(keywords=[Keyword(keyword, value)])
    return arguments
