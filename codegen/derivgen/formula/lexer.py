"""Splits a formula into tokens."""

from __future__ import annotations

import re

from derivgen.diagnostics import TextError, quote

# Kind, text and offset. The kind of an operator or a keyword is its text.
Token = tuple[str, str, int]

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<name>(?:::(?=(?:std|at|c10|torch)::))?[^\W\d]\w*(?:::[^\W\d]\w*)*)
    | (?P<number>0[xX][0-9a-fA-F]+|(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\w*)
    | (?P<comment>/\*.*?(?:\*/|\Z)|\#[^\n]*)
    | (?P<operator>\.\.\.|\*\*|//|->|&&|\|\||<<|>>|[<>=!]=|[-+*/%@&|^~!<>=?:;.,()\[\]{}])
    | (?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | (?P<stray>\S)
    | \Z
    )""",
    re.VERBOSE | re.DOTALL,
)
_KEYWORDS = frozenset({"and", "or", "not", "if", "else", "is", "for", "in"})


def tokenize(text: str, keeps_lines: bool) -> list[Token]:
    """The tokens of `text`, then one of kind `end`.

    `keeps_lines` says that YAML has not folded the text. In folded text a `#` comment
    would silently swallow the lines after it.
    """
    tokens: list[Token] = []
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup
        if kind is None:
            break
        token, start = match[kind], match.start(kind)
        if kind == "operator" or token in _KEYWORDS:
            tokens.append((token, token, start))
        elif kind == "comment":
            _check_comment(token, start, keeps_lines)
        elif kind == "stray":
            if token in "\"'":
                raise TextError("this string is never closed", start, start + 1)
            message = f"unexpected character {quote(token)} (U+{ord(token):04X})"
            raise TextError(message, start, start + 1)
        else:
            tokens.append((kind, token, start))
    tokens.append(("end", "", len(text)))
    return tokens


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
