"""Splits a formula into tokens."""

import re
from typing import NamedTuple

from derivgen.diagnostics import TextError, quote

UNCLOSED_STRING = "this string is never closed"

_KINDS = {
    "name": r"(?:::(?=(?:std|at|c10|torch)::))?[^\W\d]\w*(?:::[^\W\d]\w*)*",
    "number": r"0[xX]\w*|(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\w*",
    "comment": r"/\*.*?(?:\*/|\Z)|#[^\n]*",
    "operator": r"\.\.\.|\*\*|//|->|&&|\|\||<<|>>|[<>=!]=|[-+*/%@&|^~!<>=?:;.,()\[\]{}]",
    "string": r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""",
    # An open quote takes the rest, or each later quote would search to the end again.
    "stray": r"""["'].*|\S""",
}
_CHOICES = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items())
_TOKEN = re.compile(rf"(?=\S)(?:{_CHOICES})", re.DOTALL)
_KEYWORDS = frozenset({"and", "or", "not", "if", "else", "is", "for", "in"})
_NUMBER = re.compile(r"(0[xX][0-9a-fA-F]+|.*?)([uU]?[lL]{0,2}|[fF])", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'"}


class Token(NamedTuple):
    kind: str  # That of an operator or a keyword is its text.
    text: str
    start: int


def tokenize(text: str, keeps_lines: bool) -> list[Token]:
    """The tokens of `text`, then one of kind `end`.

    `keeps_lines` says that YAML has not folded the text. In folded text a `#` comment
    would silently swallow the lines after it.
    """
    tokens = []
    for match in _TOKEN.finditer(text):
        kind, token, start = str(match.lastgroup), match[0], match.start()
        if kind == "operator" or token in _KEYWORDS:
            tokens.append(Token(token, token, start))
        elif kind == "comment":
            _check_comment(token, start, keeps_lines)
        elif kind != "stray":
            tokens.append(Token(kind, token, start))
        elif token[0] in "\"'":
            raise TextError(UNCLOSED_STRING, start, start + 1)
        else:
            message = f"unexpected character {quote(token)} (U+{ord(token):04X})"
            raise TextError(message, start, start + 1)
    return [*tokens, Token("end", "", len(text))]


def _check_comment(comment: str, start: int, keeps_lines: bool) -> None:
    if comment[0] == "/" and not comment[2:].endswith("*/"):
        raise TextError("this comment is never closed", start, start + 2)
    if comment[0] == "#" and not keeps_lines:
        raise TextError(
            "YAML takes this `#` for a part of the formula, not for a comment",
            start,
            start + 1,
            help="write `/* ... */`, or open the formula with `|`",
        )


def number_of(text: str, start: int) -> int | float | complex:
    match = _NUMBER.fullmatch(text)
    assert match
    digits = match[1]
    try:
        if digits[-1] in "jJ":
            return complex(digits)
        if digits[:2] not in ("0x", "0X") and any(mark in digits for mark in ".eE"):
            return float(digits)
        value = int(digits, 0)  # Refuses `010`, which is octal in C++.
    except ValueError:
        message = f"{quote(text)} is not a number"
        raise TextError(message, start, start + len(text)) from None
    if value >= 2**63:
        message = f"{quote(text)} does not fit in 64 bits"
        raise TextError(message, start, start + len(text), help="write it as a float")
    return value


def string_of(text: str, start: int) -> str:
    def unescape(match: re.Match[str]) -> str:
        if match[1] not in _ESCAPES:
            offset = start + 1 + match.start()
            raise TextError(f"unknown escape {quote(match[0])}", offset, offset + 2)
        return _ESCAPES[match[1]]

    return re.sub(r"(?s)\\(.)", unescape, text[1:-1])
