"""Turns a file's bytes into YAML nodes that keep their places."""

from __future__ import annotations

import json

import yaml

from derivgen.diagnostics import Diagnostic
from derivgen.source import Source, Span, Text


class DocumentError(Exception):
    """The file is not YAML, so nothing more can be said of it."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic.message)
        self.diagnostic = diagnostic


def decode(path: str, data: bytes) -> Source:
    # JSON allows the encodings that YAML does.
    encoding = json.detect_encoding(data)
    try:
        return Source(path, data.decode(encoding), encoding)
    except UnicodeDecodeError as error:
        source = Source(path, data.decode(encoding, "replace"), encoding)
        offset = max(source.text.find("\N{REPLACEMENT CHARACTER}"), 0)
        raise DocumentError(
            Diagnostic(
                "invalid-yaml",
                f"the file is not valid {error.encoding.upper()}",
                Span(source, offset, offset + 1),
                help="save it as UTF-8",
            )
        ) from None


def compose(source: Source) -> yaml.Node | None:
    """The file's one document, or None if it is empty."""
    try:
        root: yaml.Node | None = yaml.compose(source.text, yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        offset = error.problem_mark.index if error.problem_mark else 0
        message = ", ".join(filter(None, (error.context, error.problem)))
        span = Span(source, offset, offset + 1)
        raise DocumentError(Diagnostic("invalid-yaml", message, span)) from None
    except yaml.reader.ReaderError as error:
        offset = len(source.text.encode()[: error.position].decode(errors="ignore"))
        span = Span(source, offset, offset + 1)
        raise DocumentError(Diagnostic("invalid-yaml", error.reason, span)) from None
    return root


def span_of(source: Source, node: yaml.Node) -> Span:
    return Span(source, node.start_mark.index, node.end_mark.index)


def text_of(source: Source, node: yaml.ScalarNode) -> Text:
    return Text(node.value, span_of(source, node), node.style or "")
