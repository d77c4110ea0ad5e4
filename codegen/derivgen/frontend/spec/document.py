"""Turns a file's bytes into YAML nodes that keep their places."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import yaml

from derivgen.diagnostics import Diagnostic
from derivgen.frontend.spec.loader import LimitError, compose
from derivgen.frontend.spec.yaml_errors import describe
from derivgen.limits import MAX_FILE_SIZE
from derivgen.source import Source, Span

# An outermost list item: its line, then all that are deeper, tabbed, blank or comments.
_ENTRY = r"(?m)^( *)-[ \t].*\n?(?:(?:\1 | *[\t#\xa0]| *\r?$).*\n?)*+"
# The item's `name`, with the lines that continue it.
_NAME = r"( *)- (name: +[\"']?(?:\w+::)?([\w.]{0,200}).*\n?(?:\1   (?!.*: ).*\n?)*+)"
# Reading past an error is a courtesy, which must not make a refusal slow or long.
_MAX_RECOVERED_SIZE = 400_000
_MAX_BROKEN_ENTRIES = 100


class Document(NamedTuple):
    source: Source
    root: yaml.Node | None = None  # None if the file is empty, or past reading.
    diagnostics: Sequence[Diagnostic] = ()
    # The offsets of entries that are not valid YAML. `root` has only their names.
    broken_entries: Collection[int] = ()


def read_document(path: str, data: bytes) -> Document:
    if len(data) > MAX_FILE_SIZE:
        message = f"a file may have at most {MAX_FILE_SIZE:,} bytes"
        return _refusal(Source(path, ""), "limit-exceeded", message, 0)
    # JSON allows the encodings that YAML does.
    encoding = json.detect_encoding(data)
    try:
        source = Source(path, data.decode(encoding), encoding)
    except UnicodeDecodeError as error:
        source = Source(path, data.decode(encoding, "replace"), encoding)
        offset = max(source.text.find("\N{REPLACEMENT CHARACTER}"), 0)
        message = f"the file is not valid {error.encoding.upper()}"
        return _refusal(source, "invalid-yaml", message, offset, "save it as UTF-8")
    try:
        try:
            roots = compose(source.text)
        except yaml.YAMLError as error:
            return _recover(source, error)
    except LimitError as error:
        return _refusal(source, "limit-exceeded", error.message, error.offset)
    if len(roots) > 1:
        message = "a second YAML document starts here, and a spec is only one"
        offset = roots[1].start_mark.index
        return _refusal(source, "invalid-yaml", message, offset, "remove the `---`")
    return Document(source, roots[0] if roots else None)


def _refusal(
    source: Source, rule: str, message: str, offset: int, help: str | None = None
) -> Document:
    span = Span(source, offset, min(offset + 1, len(source.text)))
    return Document(source, None, [Diagnostic(rule, message, span, help=help)])


def _recover(source: Source, first_error: yaml.YAMLError) -> Document:
    """Blanks each entry that is not valid YAML by itself, and reads the rest."""
    diagnostics, broken_entries, parts = [], [], []
    position = 0
    is_small = len(source.text) <= _MAX_RECOVERED_SIZE
    for start, entry, error in _invalid_entries(source.text) if is_small else ():
        name = re.match(_NAME, entry)
        op = name[3] or None if name else None
        diagnostics.append(replace(describe(source, error, start), op=op))
        # With its name left, formulas that call the entry are not reported too.
        kept = ""
        if name and not _error_in(name[0]):
            kept = name[0]
            broken_entries.append(start + name.start(2))
        blanks = re.sub(r"[^\r\n]", " ", entry[len(kept) :])
        parts += [source.text[position:start], kept, blanks]
        position = start + len(entry)
        if len(diagnostics) == _MAX_BROKEN_ENTRIES:
            return Document(source, None, diagnostics)
    if not diagnostics:
        return Document(source, None, [describe(source, first_error)])
    try:
        roots = compose("".join(parts) + source.text[position:])
    except yaml.YAMLError:  # Perhaps only for an anchor that was blanked.
        roots = []
    return Document(source, roots[0] if roots else None, diagnostics, broken_entries)


def _invalid_entries(text: str) -> Iterator[tuple[int, str, yaml.YAMLError]]:
    # Alone, an entry cannot see the anchors of others. Their aliases become plain text.
    anchors = set(re.findall(r"&([\w-]+)", text))

    def disarm(alias: re.Match[str]) -> str:
        return f"_{alias[1]}" if alias[1] in anchors else alias[0]

    for match in re.finditer(_ENTRY, re.sub(r"\*([\w-]+)", disarm, text)):
        if error := _error_in(match[0]):
            yield match.start(), text[match.start() : match.end()], error


def _error_in(text: str) -> yaml.YAMLError | None:
    try:
        compose(text)
    except yaml.YAMLError as error:
        return error
    except LimitError:  # Reading the whole file reports it, at the right place.
        pass
    return None
