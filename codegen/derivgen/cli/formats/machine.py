"""The formats for programs: JSON, GitHub annotations and SARIF."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from derivgen.checks.registry import RULES
from derivgen.cli.formats.terminal import printable
from derivgen.diagnostics import Diagnostic, Fix
from derivgen.source import Span
from derivgen.version import __version__

_SARIF_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


def _range(span: Span) -> dict[str, int]:
    """Lines and columns count from 1, and the end is just past the last character."""
    source = span.source
    line, column = source.position(span.start)
    end_line, end_column = source.position(max(span.start, span.end))
    return {
        "line": line,
        "column": column,
        "end_line": end_line,
        "end_column": end_column,
    }


def as_json(diagnostics: Sequence[Diagnostic]) -> str:
    items = [
        {
            "file": item.file,
            **_range(item.span),
            "severity": item.severity,
            "rule": item.rule,
            "op": item.op,
            "message": item.message,
            "help": item.help,
            "labels": [
                {"file": span.source.path, **_range(span), "message": message}
                for span, message in item.labels
            ],
            "fix": _json_fix(item.fix) if item.fix else None,
        }
        for item in diagnostics
    ]
    return json.dumps(items, indent=2) + "\n"


def _json_fix(fix: Fix) -> dict[str, Any]:
    edits = [{**_range(span), "replacement": text} for span, text in fix.edits]
    return {"is_safe": fix.is_safe, "edits": edits}


def as_github(diagnostics: Sequence[Diagnostic]) -> str:
    return "".join(map(_annotation, diagnostics))


def _annotation(diagnostic: Diagnostic) -> str:
    place = _range(diagnostic.span)
    properties: dict[str, object] = {
        "file": _from_here(diagnostic.file),
        "line": place["line"],
        "col": place["column"],
        "endLine": place["end_line"],
        "endColumn": place["end_column"],
        "title": f"derivgen: {diagnostic.rule}",
    }
    if place["line"] != place["end_line"]:
        # GitHub takes columns only within one line.
        del properties["col"], properties["endColumn"]
    listed = ",".join(
        f"{name}={_escape(str(value), ':,')}" for name, value in properties.items()
    )
    message = _escape(diagnostic.message + diagnostic.help_line)
    return f"::{diagnostic.severity} {listed}::{message}\n"


def _escape(text: str, separators: str = "") -> str:
    for character in "%\r\n" + separators:
        text = text.replace(character, f"%{ord(character):02X}")
    return printable(text)


def _from_here(path: str) -> str:
    """`path` as a code host knows it: relative, if it is under the working folder."""
    whole, here = Path(os.path.abspath(path)), Path.cwd()
    return (whole.relative_to(here) if whole.is_relative_to(here) else whole).as_posix()


def as_sarif(diagnostics: Sequence[Diagnostic]) -> str:
    names = list(dict.fromkeys(item.rule for item in diagnostics))
    driver = {
        "name": "derivgen",
        "version": __version__,
        "rules": [_sarif_rule(name) for name in names],
    }
    run = {
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "results": [_result(item, names.index(item.rule)) for item in diagnostics],
    }
    log = {"$schema": _SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}
    return json.dumps(log, indent=2) + "\n"


def _sarif_rule(name: str) -> dict[str, Any]:
    if name not in RULES:
        return {"id": name}
    rule = RULES[name]
    return {
        "id": name,
        "shortDescription": _message(rule.summary),
        "fullDescription": _message(" ".join(f"{rule.summary} {rule.reason}".split())),
        "help": {**_message(rule.doc), "markdown": _message(rule.doc)["text"]},
    }


def _result(diagnostic: Diagnostic, rule_index: int) -> dict[str, Any]:
    location = _location(diagnostic.span)
    if diagnostic.op:
        location["logicalLocations"] = [{"name": diagnostic.op, "kind": "function"}]
    result = {
        "ruleId": diagnostic.rule,
        "ruleIndex": rule_index,
        "level": diagnostic.severity,
        "message": _message(diagnostic.message + diagnostic.help_line),
        "locations": [location],
    }
    if diagnostic.labels:
        result["relatedLocations"] = [
            {"id": number, **_location(span), "message": _message(message)}
            for number, (span, message) in enumerate(diagnostic.labels)
        ]
    # SARIF cannot mark a fix as unsafe.
    if diagnostic.fix and diagnostic.fix.is_safe:
        change = {
            "artifactLocation": _artifact(diagnostic.file),
            "replacements": [
                {"deletedRegion": _region(span), "insertedContent": {"text": text}}
                for span, text in diagnostic.fix.edits
            ],
        }
        result["fixes"] = [{"artifactChanges": [change]}]
    return result


def _message(text: str) -> dict[str, str]:
    # SARIF reads `{0}` as a placeholder.
    return {"text": text.replace("{", "{{").replace("}", "}}")}


def _location(span: Span) -> dict[str, Any]:
    artifact = _artifact(span.source.path)
    return {"physicalLocation": {"artifactLocation": artifact, "region": _region(span)}}


def _artifact(path: str) -> dict[str, str]:
    path = _from_here(path)
    is_absolute = os.path.isabs(path)
    return {"uri": Path(path).as_uri() if is_absolute else quote(os.fsencode(path))}


def _region(span: Span) -> dict[str, int]:
    names = "startLine", "startColumn", "endLine", "endColumn"
    return dict(zip(names, _range(span).values(), strict=True))


WRITERS = {"json": as_json, "github": as_github, "sarif": as_sarif}
