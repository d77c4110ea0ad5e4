"""Names for a plan's variables that are valid, and the same, in both languages."""

import keyword
from collections.abc import Collection

from derivgen.ir.values import Role, Variable, of
from derivgen.plan.model import OperatorPlan

CPP_KEYWORDS = frozenset(
    [
        "alignas",
        "alignof",
        "and",
        "and_eq",
        "asm",
        "auto",
        "bitand",
        "bitor",
        "bool",
        "break",
        "case",
        "catch",
        "char",
        "char8_t",
        "char16_t",
        "char32_t",
        "class",
        "compl",
        "concept",
        "const",
        "consteval",
        "constexpr",
        "constinit",
        "const_cast",
        "continue",
        "co_await",
        "co_return",
        "co_yield",
        "decltype",
        "default",
        "delete",
        "do",
        "double",
        "dynamic_cast",
        "else",
        "enum",
        "explicit",
        "export",
        "extern",
        "false",
        "float",
        "for",
        "friend",
        "goto",
        "if",
        "inline",
        "int",
        "long",
        "mutable",
        "namespace",
        "new",
        "noexcept",
        "not",
        "not_eq",
        "nullptr",
        "operator",
        "or",
        "or_eq",
        "private",
        "protected",
        "public",
        "register",
        "reinterpret_cast",
        "requires",
        "return",
        "short",
        "signed",
        "sizeof",
        "static",
        "static_assert",
        "static_cast",
        "struct",
        "switch",
        "template",
        "this",
        "thread_local",
        "throw",
        "true",
        "try",
        "typedef",
        "typeid",
        "typename",
        "union",
        "unsigned",
        "using",
        "virtual",
        "void",
        "volatile",
        "wchar_t",
        "while",
        "xor",
        "xor_eq",
        "errno",
        "linux",
        "unix",
        "stdin",
        "stdout",
        "stderr",
        "assert",
        "int64_t",
        "size_t",
        "NULL",
        "EOF",
        "NAN",
        "INFINITY",
    ]
)
# What generated code says itself.
_RESERVED = frozenset(
    [
        "ctx",
        "needs",
        "saved",
        "torch",
        "math",
        "formulas",
        "library",
        "len",
        "list",
        "abs",
        "int",
        "range",
        "reversed",
        "complex",
        "isinstance",
        "arguments",
        "outputs",
        "gradients",
        "tangents",
        "results",
        "keep",
        "keep_output",
        "unpack",
        "fields",
    ]
).union(keyword.kwlist, CPP_KEYWORDS)


def _preferred(variable: Variable, has_one_output: bool) -> str:
    name, role = variable.stem, variable.role
    if role is Role.GRADIENT:
        is_unnamed = name.startswith("result") and (
            has_one_output or name[6:].isdigit()
        )
        name = f"grad_output{name[6:]}" if is_unnamed else f"grad_{name}"
    elif role is Role.TANGENT:
        name = f"{name}_tangent"
    elif role is Role.NEEDS:
        name = f"needs_{name}"
    return name


class Names:
    """For one operator. `module_names` are those that its code may refer to."""

    def __init__(self, operator: OperatorPlan, module_names: Collection[str]) -> None:
        self._module_names = module_names
        self._has_one_output = len(operator.outputs) == 1 or operator.shown == (0,)
        # An op with several outputs may leave some out without saying so in its schema.
        self.uncertain_outputs = {
            item.name for item in operator.outputs[len(operator.outputs) == 1 :]
        }
        self._names: dict[tuple[Role, str], str] = {}
        self._taken: set[str] = set()
        # The schema's names come first, so they are the ones that stay as written.
        for item in operator.schema.arguments:
            self.of(of(Role.ARGUMENT, item))
        for item in operator.outputs:
            self.of(of(Role.OUTPUT, item))

    def of(self, variable: Variable) -> str:
        key = variable.role, variable.name
        if key not in self._names:
            # Python mangles a leading `__` in a class, and C++ keeps capitals for macros.
            stem = _preferred(variable, self._has_one_output).lstrip("_") or "value"
            if stem[0].isdigit() or (stem.isupper() and len(stem) > 1):
                stem = f"value_{stem}"
            if stem in _RESERVED or stem in self._module_names:
                stem += "_"
            name, number = stem, 1
            while name in self._taken:
                number += 1
                name = f"{stem}{number}"
            self._names[key] = name
            self._taken.add(name)
        return self._names[key]

    def forget_locals(self) -> None:
        """Frees the names of one function's locals for the next function."""
        for key in [key for key in self._names if key[0] is Role.LOCAL]:
            self._taken.remove(self._names.pop(key))
