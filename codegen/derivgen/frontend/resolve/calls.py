"""Finds what a function's or a method's name refers to."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from inspect import CO_VARARGS
from typing import NamedTuple

from derivgen.diagnostics import count, quote, suggest
from derivgen.frontend.resolve.functions import (
    BUILTINS,
    FUNCTIONS,
    NUMBER_FUNCTIONS,
    cpp_function,
    unqualified,
)
from derivgen.frontend.resolve.headers import Declared
from derivgen.frontend.resolve.members import ATTRIBUTES, METHODS
from derivgen.frontend.resolve.scope import Scope
from derivgen.frontend.resolve.spellings import HINTS, adapted, aten_name
from derivgen.ir import syntax, types
from derivgen.ir.conversions import as_required, has_opaque, is_opaque
from derivgen.ir.mistakes import Mistake
from derivgen.ir.overloads import Arguments, resolve_call
from derivgen.ir.spec import Helper, Op
from derivgen.ir.values import Call, Value, element, unknown
from derivgen.ops.signatures import AtenFunction, AtenTable, Flag, cpp_names

Function = syntax.Name | syntax.Attribute
# PyTorch's generator supplies these itself, so no header of helpers has them.
_UNDECLARED = (
    *("TensorGeometry", "fmap"),
    *("to_args_scalartypes", "to_args_sizes", "to_args_sizes_symint"),
)
_TAKES_OPAQUE = ("not_implemented", "not_implemented_list")


class Callables(NamedTuple):
    """All that a formula can call."""

    table: AtenTable
    helpers: Mapping[str, Sequence[Helper]]
    ops: Mapping[str, Sequence[Op]]
    is_library_form: bool
    # The C++ functions that `--header` declares. None if any may exist.
    declared: Declared | None = None
    # A value for the call of a C++ helper, if the package has a body for it.
    supplied: Callable[[str, Arguments, Scope], Value | None] | None = None

    def defines(self, name: str) -> bool:
        """Whether the spec has a helper or an op of that name."""
        return name in self.helpers or name in self.ops

    def function(self, function: syntax.Name, arguments: Arguments) -> Value:
        name = function.name
        if callees := self.helpers.get(name) or self.ops.get(name):
            return resolve_call(name, callees, arguments)
        short = unqualified(name)
        builtin = FUNCTIONS.get(short) or BUILTINS.get(name)
        if builtin := builtin or cpp_function(short, function):
            return apply(name, builtin, None, arguments)
        values = arguments.values
        math_name = short.removeprefix("math.")
        is_aten = name.startswith(("at::", "torch::", "torch.", "F."))
        if math_name in NUMBER_FUNCTIONS and not is_aten:
            numbers = [as_required(value) for value in values]
            if all(number.type in types.NUMBERS for number in numbers):
                positional = numbers[: len(arguments.positional)]
                on_numbers = Arguments(positional, arguments.keywords)
                return apply(name, NUMBER_FUNCTIONS[math_name], None, on_numbers)
            if has_opaque(values):
                return unknown(f"the overload of `{name}` cannot be told", *values)
            if short != math_name:
                help = f"for a tensor, write `torch.{math_name}`"
                raise Mistake("wrong-type", f"`{name}` takes numbers", help=help)
        overload = None
        if "." in name:
            short, overload = aten_name(name, arguments)
        may_be_aten = (is_aten or short == name) and "::" not in short
        overloads = self.table.overloads(short.removesuffix("_symint"))
        if overload is not None:
            overloads = [item for item in overloads if item.schema.overload == overload]
        if may_be_aten and overloads:
            try:
                return self._call_aten(name, short, overloads, arguments)
            except Mistake:
                # C++ also overloads ATen's names with helpers of its own.
                is_declared = self.declared is not None and name in self.declared
                if is_aten or self.is_library_form or not is_declared:
                    raise
        if self.is_library_form or (is_aten and may_be_aten and not self._is_cpp(name)):
            raise self._unknown_function(function, is_aten)
        # A header of helpers does not declare those of another namespace.
        is_foreign = function.template or "::" in name or name in _UNDECLARED
        if self.declared is not None and not is_foreign:
            self._check_declared(function, self.declared, len(values))
        return unknown(f"the helper `{name}` is not defined", *values)

    def _is_cpp(self, name: str) -> bool:
        """Whether `at::NAME` exists in C++, though it is no op."""
        short = name.partition("::")[2]
        stem = short.removesuffix("_out").removesuffix("_outf").removesuffix("_symint")
        return short in cpp_names() or bool(self.table.overloads(stem))

    def _call_aten(
        self,
        spelling: str,
        name: str,
        overloads: Sequence[AtenFunction],
        arguments: Arguments,
    ) -> Value:
        # Its first overload fits most calls, and has no Python binding.
        if name == "to":
            overloads = [*overloads[1:], overloads[0]]
        call = resolve_call(spelling, overloads, adapted(name, arguments))
        if self.is_library_form and isinstance(call, Call):
            _check_flags(call)
        return call

    def _check_declared(
        self, function: syntax.Name, declared: Declared, num_arguments: int
    ) -> None:
        name = function.name
        if name not in declared:
            raise self._unknown_function(function, is_aten=False)
        if not any(overload.takes(num_arguments) for overload in declared[name]):
            signatures = " and ".join(
                f"`{name}({', '.join(overload.parameters)})`"
                for overload in declared[name]
            )
            message = f"`{name}` cannot take {count(num_arguments, 'argument')}"
            raise Mistake(
                "wrong-arguments", message, help=f"the header declares {signatures}"
            )

    def _unknown_function(self, function: syntax.Name, is_aten: bool) -> Mistake:
        name = function.name
        short = name.rpartition("::")[2].rpartition(".")[2]

        def help() -> str | None:
            known = self.table.names()
            if not is_aten:
                known += [*self.helpers, *self.ops, *FUNCTIONS, *(self.declared or ())]
            fallback = "declare it under `helpers`" if self.is_library_form else None
            return HINTS.get(short) or suggest(short, known) or fallback

        message = f"there is no function {quote(name)}"
        return Mistake(
            "unknown-function", message, function, help, rests_on_table=is_aten
        )

    def method(self, function: syntax.Attribute, arguments: Arguments) -> Value:
        owner, name = arguments.receiver, function.name
        assert owner
        if is_opaque(owner.type):
            if owner.type == types.UNKNOWN and not self.is_library_form:
                self._check_method_exists(function)
            return unknown(
                f"the owner of `{name}` has no known type", *arguments.values
            )
        if name in METHODS["optional"] and (
            owner.type.is_optional or owner.type.is_tensor
        ):
            return apply(name, METHODS["optional"][name], owner, arguments)
        owner = as_required(owner)
        members = METHODS.get(owner.type.required.name, {})
        if name in members:
            return apply(name, members[name], owner, arguments)
        if owner.type.is_tensor:
            overloads = self.table.overloads(name.removesuffix("_symint"))
            if name == "stft" and self.is_library_form:  # As `torch.stft` is.
                overloads = [item for item in overloads if item.schema.overload]
            if methods := [item for item in overloads if Flag.METHOD in item.flags]:
                return self._call_aten(name, name, methods, arguments)
            if not self.is_library_form and f"Tensor::{name}" in cpp_names():
                return unknown(f"only C++ has the method `{name}`", *arguments.values)
        message = f"`{owner.type}` has no method {quote(name)}"
        help = partial(self._method_help, owner.type.required, name)
        raise _unknown_member(function, message, help)

    def _method_help(self, owner: types.Type, name: str) -> str | None:
        if name in ATTRIBUTES.get(owner.name, ()):
            return f"it is an attribute: write `.{name}` with no parentheses"
        if owner.is_tensor and self.table.overloads(name):
            return f"it is a function: write `at::{name}(...)`"
        known = self.table.names(Flag.METHOD) if owner.is_tensor else []
        return HINTS.get(name) or suggest(name, [*known, *METHODS.get(owner.name, ())])

    def _check_method_exists(self, function: syntax.Attribute) -> None:
        """What a C++ helper returns is nearly always a tensor, so a near miss is a typo."""
        name, owner = function.name, function.owner
        # A function of another namespace may return anything.
        source = owner.function if isinstance(owner, syntax.Call) else None
        if "::" in unqualified(getattr(source, "name", "")):
            return
        if self.table.overloads(name.removesuffix("_symint")):
            return
        known = _method_names(self.table)
        if name not in known and f"Tensor::{name}" not in cpp_names():
            # A slip seldom changes both ends, and comparing with every name is slow.
            near = [
                item for item in known if item[0] == name[0] or item[-3:] == name[-3:]
            ]
            if help := suggest(name, near):
                message = f"no known type has a method {quote(name)}"
                raise _unknown_member(function, message, help)


@lru_cache(maxsize=1)
def _method_names(table: AtenTable) -> frozenset[str]:
    return frozenset(table.names(Flag.METHOD)).union(*METHODS.values())


def _check_flags(call: Call) -> None:
    """Refuses `x.sum(0, 1)`, where C++ would take the second dimension for `keepdim`."""
    for parameter, operand in call.bound():
        if (
            parameter.name == "keepdim"
            and operand.origin
            and syntax.integer_of(operand.origin) is not None
        ):
            help = "write `True` or `False`, or put several dimensions in a list"
            message = "this number would be taken for `keepdim`"
            raise Mistake("wrong-type", message, operand.origin, help)


def attribute(owner: Value, node: syntax.Attribute) -> Value:
    name = node.name
    if is_opaque(owner.type):
        return unknown(f"the owner of `{name}` has no known type", owner)
    owner = as_required(owner)
    members = ATTRIBUTES.get(owner.type.required.name, {})
    if name in members:
        return members[name](owner)
    fields = []
    if isinstance(owner, Call) and owner.type.is_tuple:
        fields = [item.name for item in owner.schema.returns]
    if name in fields:
        return element(owner, fields.index(name))
    help = HINTS.get(name) or suggest(name, [*members, *fields])
    if owner.type.is_tuple and not fields:
        help = "take an item by its position, or give a `let` a name for each: `a, b:`"
    if name in METHODS.get(owner.type.required.name, ()) or not help:
        help = f"if it is a method, write `.{name}()`"
    raise _unknown_member(node, f"`{owner.type}` has no attribute {quote(name)}", help)


def _unknown_member(
    node: syntax.Attribute, message: str, help: str | Callable[[], str | None] | None
) -> Mistake:
    name = syntax.Name(node.end - len(node.name), node.end, node.name)
    return Mistake("unknown-method", message, name, help, rests_on_table=True)


def apply(
    name: str, function: Callable[..., Value], owner: Value | None, arguments: Arguments
) -> Value:
    """Calls one of the resolver's own functions, which have no schema to bind to."""
    code = function.__code__
    values = [owner, *arguments.positional] if owner else [*arguments.positional]
    for keyword in arguments.keywords:
        if code.co_varnames[len(values) : code.co_argcount][:1] != (keyword.name,):
            message = f"`{name}` has no parameter `{keyword.name}`"
            raise Mistake("wrong-arguments", message, keyword.node)
        values.append(keyword.value)
    most = code.co_argcount
    least = most - len(function.__defaults__ or ())
    if len(values) < least or (len(values) > most and not code.co_flags & CO_VARARGS):
        expected = (least if len(values) < least else most) - bool(owner)
        given = len(values) - bool(owner)
        message = f"`{name}` takes {count(expected, 'argument')}, not {given}"
        raise Mistake("wrong-arguments", message)
    if name not in _TAKES_OPAQUE and has_opaque(values):
        return unknown(f"an argument of `{name}` has no known type", *values)
    return function(*values)
