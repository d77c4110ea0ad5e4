"""Words a YAML error by its likely cause. libyaml says only what it expected."""

import re

import yaml

from derivgen.diagnostics import Diagnostic, quote
from derivgen.source import Source, Span

_QUOTE_IT = "put the value in quotes, or on its own line after `>`"
_IN_QUOTES = "while scanning a quoted scalar"
_KEY = re.compile(r"\s*(?:-\s+)*[\w, ]+:\s+(?=\S)")
_NO_SPACE = re.compile(r"\s*(?:-\s+)?\w+(:)[^ \t:]|\s*(-)\w+:")
# Not the `?` of a schema's `Tensor? bias`, nor one in a finished `a ? b : c`.
_QUESTION = re.compile(r"^(?!.*(?:name|doc):).*\?(?!.*: )")
_TRAILING_COMMENT = re.compile(r"\S[ \t]+#")


def describe(source: Source, error: yaml.YAMLError, base: int = 0) -> Diagnostic:
    """`error` came from the text that starts at offset `base` of `source`."""
    if isinstance(error, yaml.reader.ReaderError):
        # Its position counts bytes.
        before = source.text[base : base + error.position].encode()[: error.position]
        offset = base + len(before.decode(errors="ignore"))
        message = f"YAML does not allow the character U+{error.character:04X}"
        help: str | None = "remove it"
    else:
        assert isinstance(error, yaml.MarkedYAMLError) and error.problem_mark
        context = error.context or ""
        # These are noticed only lines later.
        is_late = context in ("while scanning a simple key", _IN_QUOTES)
        mark = error.context_mark if is_late else None
        offset = base + (mark or error.problem_mark).index
        offset, message, help = _cause(source, offset, context, error.problem or "")
    end = min(offset + 1, len(source.text))
    return Diagnostic("invalid-yaml", message, Span(source, offset, end), help=help)


def _cause(
    source: Source, offset: int, context: str, problem: str
) -> tuple[int, str, str | None]:
    offset = min(offset, len(source.text))
    number, column = source.position(offset)
    line, start = source.line_text(number), offset - column + 1
    indentation = line[: len(line) - len(line.lstrip())]
    key = _KEY.match(line)
    is_in_value = key is not None and key.end() < column
    if "\t" in indentation or line[column - 1 : column] == "\t":
        message = "a tab indents this line, and YAML allows only spaces"
        return start + line.index("\t"), message, "replace each tab with spaces"
    if odd := indentation.strip(" "):
        message = f"U+{ord(odd[0]):04X} indents this line, and YAML allows only spaces"
        return start + line.index(odd[0]), message, "replace it with a space"
    if line.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        return start, "the file has a merge conflict", "resolve it"
    if line.startswith("```"):
        return start, "this line is a Markdown fence, not YAML", "remove the fences"
    if context == _IN_QUOTES:
        return offset, "this quote is never closed", None
    if match := _NO_SPACE.match(line):
        return _no_space(match, start)
    above = source.line_text(number - 1) if number > 1 else ""
    is_ternary = any(_QUESTION.search(text) for text in (line[:column], above))
    if problem.startswith("mapping values") and (is_in_value or is_ternary):
        what = "the `:` of `a ? b : c`" if is_ternary else "this `:`"
        return offset, f"YAML takes {what} for the end of a key", _QUOTE_IT
    # A mapping's first key without its space is text, which runs on into the next line.
    if problem.startswith("mapping values") and (match := _NO_SPACE.match(above)):
        return _no_space(match, source.line_starts[number - 2])
    if "flow" in context:
        help = "inside `{}` or `[]`, put quotes around a formula with `,` or brackets"
        return offset, f"{context}, {problem}", help
    if "escape" in problem:
        return offset, f"{context}, {problem}", "use single quotes, or double the `\\`"
    if key and is_in_value and line[key.end()] in "\"'[{*&!|>@%`-?,":
        first = quote(line[key.end()])
        message = f"YAML gives the {first} that starts this value a meaning of its own"
        return start + key.end(), message, _QUOTE_IT
    if not key and _TRAILING_COMMENT.search(above):
        message = "the comment on the line above ends the value, so this line is stray"
        return offset, message, "move the comment, or open the formula with `|`"
    if context == "while scanning a simple key":
        help = "write `key: value`, or indent the line to continue the one above"
        return offset, "this line has no key", help
    if problem.startswith(("mapping values", "did not find expected", "block seq")):
        message = "this line's indentation fits nothing above it"
        help = "line up the keys of an entry, and check the line above"
        return start + len(indentation), message, help
    return offset, ", ".join(filter(None, (context, problem))), None


def _no_space(match: re.Match[str], line_start: int) -> tuple[int, str, str]:
    mark = match.lastindex or 0
    message = f"YAML needs a space after this `{match[mark]}`"
    after = match.string[match.end(mark)]
    help = f"replace U+{ord(after):04X} with one" if after.isspace() else "add one"
    return line_start + match.start(mark), message, help
