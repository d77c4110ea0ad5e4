"""Splits a formula into tokens."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import accumulate, compress

from derivgen.diagnostics import TextError, quote

# The kinds, the texts and the offsets. The kind of an operator or a keyword is its text.
Tokens = tuple[list[str], list[str], list[int]]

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
# The first two choices change nothing, but find most tokens in half the time.
_TOKEN = re.compile(
    rf"(?:[(),]|[a-z_][a-z_0-9]*+(?![\w:])|(?=\S)(?:{'|'.join(_KINDS.values())}))\s*+",
    re.DOTALL,
)
_KIND = re.compile(
    "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()), re.DOTALL
)
_KEYWORDS = frozenset({"and", "or", "not", "if", "else", "is", "for", "in"})
_DROPPED = frozenset({"comment", "stray"})
_NUMBER = re.compile(r"(0[xX][0-9a-fA-F]+|.*?)([uU]?[lL]{0,2}|[fF])", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'"}


@lru_cache(maxsize=4096)
def _kind_of(token: str) -> str:
    if token.isascii() and token.isidentifier():
        return token if token in _KEYWORDS else "name"
    match = _KIND.match(token)
    assert match and match.lastgroup
    return token if match.lastgroup == "operator" else match.lastgroup


def tokenize(text: str, keeps_lines: bool) -> Tokens:
    """The tokens of `text`, then one of kind `end`.

    `keeps_lines` says that YAML has not folded the text. In folded text a `#` comment
    would silently swallow the lines after it.
    """
    # Each token with the space after it. This runs no Python for most of them.
    parts = _TOKEN.findall(text)
    texts = [*map(str.rstrip, parts)]
    kinds = [*map(_kind_of, texts), "end"]
    starts = [*accumulate(map(len, parts), initial=len(text) - len(text.lstrip()))]
    texts.append("")
    if _DROPPED.isdisjoint(kinds):
        return kinds, texts, starts
    for kind, token, start in zip(kinds, texts, starts, strict=True):
        if kind == "comment":
            _check_comment(token, start, keeps_lines)
        elif kind == "stray" and token[0] in "\"'":
            raise TextError(UNCLOSED_STRING, start, start + 1)
        elif kind == "stray":
            message = f"unexpected character {quote(token)} (U+{ord(token):04X})"
            raise TextError(message, start, start + 1)
    kept = [kind != "comment" for kind in kinds]
    return [*compress(kinds, kept)], [*compress(texts, kept)], [*compress(starts, kept)]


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
