"""The functions that a C++ header declares, found without preprocessing it."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class CppFunction(NamedTuple):
    # Their names. An unnamed one has the last word of its type.
    parameters: tuple[str, ...]
    num_required: int
    is_variadic: bool
    num_returns: int | None  # None unless it returns a tensor or a tuple.

    def takes(self, num_arguments: int) -> bool:
        is_room = self.is_variadic or num_arguments <= len(self.parameters)
        return is_room and num_arguments >= self.num_required


# Overloads by unqualified name.
Declared = Mapping[str, Sequence[CppFunction]]

_TOKEN = r"""(?xm) //[^\n]* | /\*(?s:.*?)(?:\*/|\Z) | ^[ \t]*\#(?:\\\r?\n|[^\n])*
    | ("(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)' | \w+ | \.\.\. | :: | -> | \S)"""
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_NOT_FUNCTIONS = ("decltype", "noexcept", "alignas", "requires", "__attribute__")


def declared_functions(*texts: str) -> Declared:
    """The functions that headers declare or define at namespace scope."""
    declared: dict[str, list[CppFunction]] = {}
    for text in texts:
        tokens = list(filter(None, re.findall(_TOKEN, text)))
        start = position = 0  # Of the declaration, and within it.
        while position < len(tokens):
            token = tokens[position]
            head = tokens[start:position] if token in "({" else []
            is_scope = token == "{" and (
                "namespace" in head
                or head[-2:] in (["extern", '"C"'], ["extern", '"C++"'])
            )
            if token in _CLOSING and not is_scope:
                end = _end_of_group(tokens, position)
                # A return type comes before the name, unlike in a macro's call.
                if token == "(" and head[1:] and head[-1] not in _NOT_FUNCTIONS:
                    function = _function(head[:-1], tokens[position + 1 : end])
                    if head[-1].isidentifier():
                        declared.setdefault(head[-1], []).append(function)
                position = end
            position += 1
            if token in (";", "{", "}"):
                start = position
    return declared


def _end_of_group(tokens: list[str], start: int) -> int:
    opening, depth = tokens[start], 0
    for position in range(start, len(tokens)):
        depth += (tokens[position] == opening) - (tokens[position] == _CLOSING[opening])
        if not depth:
            return position
    return len(tokens)


def _num_returns(head: list[str]) -> int | None:
    if "tuple" in head and head.count("<") == 1 and head[-1] == ">":
        return head.count(",") + 1
    return 1 if head[-1] == "Tensor" else None


def _function(head: list[str], tokens: list[str]) -> CppFunction:
    parameters: list[list[str]] = [[]]
    depth = 0
    for token in tokens if tokens != ["void"] else ():
        depth += (token in ("(", "[", "{", "<")) - (token in (")", "]", "}", ">"))
        if token == "," and depth <= 0:
            parameters.append([])
        elif depth <= 0:
            parameters[-1].append(token)
    names = []
    num_required = 0
    for parts in parameters:
        if parts and "..." not in parts:
            declaration = parts[: parts.index("=")] if "=" in parts else parts
            names.append(next(filter(str.isidentifier, reversed(declaration)), ""))
            num_required += "=" not in parts
    return CppFunction(tuple(names), num_required, "..." in tokens, _num_returns(head))
