"""PyTorch's schema syntax: `add.Tensor(Tensor self, *, Scalar alpha=1) -> Tensor`."""

import re
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache

from derivgen.diagnostics import TextError, quote
from derivgen.ir.types import Type, list_of, optional, tuple_of
from derivgen.limits import MAX_SCHEMA_LENGTH


@dataclass(slots=True, unsafe_hash=True, repr=False)
class Argument:
    """An argument, or a return, whose name may be empty."""

    name: str
    type: Type
    alias: str | None = None  # The `a!` of `Tensor(a!)`, or the `!` of `Tensor!`.
    default: str | None = None  # As written: `[0, 1]`.
    is_keyword_only: bool = False
    start: int = field(default=0, compare=False)  # Of its name, in the schema's text.

    @property
    def is_mutated(self) -> bool:
        return self.alias is not None and "!" in self.alias

    @property
    def alias_set(self) -> str | None:
        """The `a` of `Tensor(a!)` and of `Tensor(a -> *)`."""
        return self.alias and re.split(r"[!\s-]", self.alias)[0]

    def __str__(self) -> str:
        base, text = self.type.base.name, str(self.type)
        if self.alias:
            mark = "!" if self.alias == "!" else f"({self.alias})"
            text = f"{base}{mark}{text.removeprefix(base)}"
        if self.name:
            text += f" {self.name}"
        return text if self.default is None else f"{text}={self.default}"


@dataclass(unsafe_hash=True, repr=False)
class Schema:
    """An op's or a helper's name, arguments and returns."""

    name: str
    overload: str
    arguments: tuple[Argument, ...]
    returns: tuple[Argument, ...]
    namespace: str = ""

    def __post_init__(self) -> None:
        self.full_name = f"{self.name}.{self.overload}" if self.overload else self.name
        self.by_name = {argument.name: argument for argument in self.arguments}

    @property
    def called_name(self) -> str:
        """As a formula spells it: with its namespace, and with no overload."""
        return f"{self.namespace}::{self.name}" if self.namespace else self.name

    @cached_property
    def positions(self) -> dict[str, int]:
        return {argument.name: at for at, argument in enumerate(self.arguments)}

    @cached_property
    def return_type(self) -> Type:
        types = [result.type for result in self.returns]
        return types[0] if len(types) == 1 else tuple_of(*types)

    @cached_property
    def is_mutating(self) -> bool:
        return any(argument.is_mutated for argument in self.arguments)

    def aliased_by(self, result: Argument) -> Argument | None:
        """The argument that `result` is, or is a view of."""
        for argument in self.arguments if result.alias_set else ():
            if argument.alias_set == result.alias_set:
                return argument
        return None

    def __str__(self) -> str:
        parts = [str(argument) for argument in self.arguments]
        num_positional = sum(not item.is_keyword_only for item in self.arguments)
        if num_positional < len(parts):
            parts.insert(num_positional, "*")
        returns = ", ".join(map(str, self.returns))
        if len(self.returns) != 1:
            returns = f"({returns})"
        return f"{self.full_name}({', '.join(parts)}) -> {returns}"


_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_HEAD = re.compile(rf"\s*(?:({_NAME})::)?({_NAME})(?:\.({_NAME}))?\s*\(\s*")
_DEFAULT = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\[[^\]]*\]|\{[^}]*\}|[^\s,()]+"""
_ARGUMENT = re.compile(
    rf"""(?P<base>{_NAME}(?:(?:::|\.){_NAME})*(?:<[\w:<>, ]*>)?)
    (?:\s*\((?P<alias>[a-z0-9_|*]*!?(?:\s*->\s*[a-z0-9_|*]+)?)\)|(?P<write>!))?
    (?P<suffix>(?:\?|\[[0-9]{{0,4}}\]){{0,4}})
    \s*(?P<name>{_NAME})?
    (?:\s*=\s*(?P<default>{_DEFAULT}))?\s*(?P<comma>,\s*)?""",
    re.VERBOSE,
)
_EXAMPLE = "a schema reads `scale(Tensor input, float factor=1.0) -> Tensor`"


@cache
def _type(base: str, suffix: str) -> Type:
    result = Type(base)
    for mark, size in re.findall(r"(\?)|\[(\d*)\]", suffix):
        result = optional(result) if mark else list_of(result, int(size or 0) or None)
    return result


@lru_cache(maxsize=4096)  # ATen's table has the same texts as PyTorch's entries.
def parse_schema(text: str) -> Schema:
    """Raises `TextError` at the first mistake."""
    if len(text) > MAX_SCHEMA_LENGTH:
        message = f"a schema may have at most {MAX_SCHEMA_LENGTH:,} characters"
        raise TextError(message, 0, 1, rule="limit-exceeded")
    return _SchemaParser(text).schema()


class _SchemaParser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0

    def take(self, match: re.Match[str], is_keyword_only: bool = False) -> Argument:
        base, alias, write, suffix, name, default, _ = match.groups("")
        # `Type` has its own use for these.
        if base in ("list", "optional", "tuple"):
            raise _python_type(match)
        self.position, start = match.end(), match.start("name" if name else 0)
        type, mark = _type(base, suffix), alias or write or None
        return Argument(name, type, mark, default or None, is_keyword_only, start)

    def accept(self, token: str) -> bool:
        if not self.text.startswith(token, self.position):
            return False
        rest = self.text[self.position + len(token) :]
        self.position = len(self.text) - len(rest.lstrip())
        return True

    def unexpected(self, expected: str) -> TextError:
        rest = self.text[self.position :].strip()
        found = quote(rest) if rest else "the end of the schema"
        message = f"expected {expected}, found {found}"
        return _error(message, self.position, self.position + 1)

    # schema: [NAME "::"] NAME ["." NAME] "(" arguments ")" "->" returns
    def schema(self) -> Schema:
        head = _HEAD.match(self.text)
        if not head:
            raise self.unexpected("a name and its arguments in parentheses")
        self.position = head.end()
        arguments = self.arguments()
        self.close()
        if not self.accept("->"):
            raise self.unexpected("`->` and the returns")
        returns = self.returns()
        if self.position < len(self.text):
            raise self.unexpected("the end of the schema")
        _check_distinct(returns)
        _check_distinct(arguments)
        return Schema(head[2], head[3] or "", arguments, returns, head[1] or "")

    # arguments: (("*" | TYPE NAME ["=" DEFAULT]) ",")*
    def arguments(self) -> tuple[Argument, ...]:
        arguments = []
        is_keyword_only = False
        while True:
            if match := _ARGUMENT.match(self.text, self.position):
                if not match["name"]:
                    raise _unnamed(match)
                arguments.append(self.take(match, is_keyword_only))
                if match["comma"]:
                    continue
            elif not is_keyword_only and self.accept("*"):
                is_keyword_only = True
                if self.accept(","):
                    continue
            elif not self.text.startswith(")", self.position):
                raise self.unexpected("a type")
            return tuple(arguments)

    # returns: TYPE [NAME] | "(" (TYPE [NAME] ",")* ")"
    def returns(self) -> tuple[Argument, ...]:
        is_tuple = self.accept("(")
        returns = []
        while not (is_tuple and self.accept(")")):
            match = _ARGUMENT.match(self.text, self.position)
            if not match:
                raise self.unexpected("a type")
            if match["default"]:
                raise _error("a return cannot have a default", *match.span("default"))
            if match["comma"] and not is_tuple:
                raise _error("several returns need parentheses", *match.span("comma"))
            returns.append(self.take(match))
            if not match["comma"]:
                if is_tuple:
                    self.close()
                break
        return tuple(returns)

    def close(self) -> None:
        if not self.accept(")"):
            raise self.unexpected("`,` or `)`")


def _check_distinct(items: tuple[Argument, ...]) -> None:
    firsts: dict[str, Argument] = {}
    for item in items:
        if item.name and firsts.setdefault(item.name, item) is not item:
            message = f"{quote(item.name)} is declared twice"
            end = item.start + len(item.name)
            raise TextError(message, item.start, end, rule="invalid-schema")


def _unnamed(match: re.Match[str]) -> TextError:
    word = match["base"]
    if word.lower() in ("list", "optional", "tuple"):
        return _python_type(match)
    if match.string.startswith(":", match.end()):
        message = f"a schema puts the type before the name, as in `Tensor {word[:60]}`"
    elif word[0].islower() and word not in ("int", "float", "bool", "str"):
        message = f"this signature has no types: {quote(word)} needs one"
    else:
        message = f"{quote(word)} needs both a type and a name"
    return _error(message, *match.span("base"))


def _python_type(match: re.Match[str]) -> TextError:
    message = f"a schema has no type `{match['base']}`: write `int[]` or `Tensor?`"
    return _error(message, *match.span("base"))


def _error(message: str, start: int, end: int) -> TextError:
    return TextError(message, start, end, help=_EXAMPLE, rule="invalid-schema")
