"""Runs the rules over a spec's text."""

import json
import re
from textwrap import dedent

from derivgen.checks.runner import run_checks
from derivgen.frontend.resolve.resolver import resolve_spec
from derivgen.frontend.spec.reader import read_spec
from derivgen.limits import allow_deep_recursion


def resolve(text, *, helpers=None, table=None, declared=None, **options):
    allow_deep_recursion()
    spec = read_spec("spec.yaml", dedent(text).encode(), **options)
    files = (
        [read_spec("helpers.yaml", json.dumps(helpers).encode(), is_helper_file=True)]
        if helpers
        else []
    )
    return resolve_spec(spec, files, table, declared)


def lint(text, opted_in=(), **options):
    return run_checks(resolve(text, **options), opted_in)


def rules(text, opted_in=(), **options):
    return [finding.rule for finding in lint(text, opted_in, **options)]


def pytorch_form(schema, **keys):
    return json.dumps([{"name": schema, **keys}], indent=1)


def library_form(schema, helpers=(), **keys):
    spec = {"helpers": helpers, "ops": [{"name": schema, **keys}]}
    return json.dumps(spec, indent=1)


def marked(finding):
    """The text that the carets stand under."""
    source, start, end = finding.span
    return source.text[start:end]


def fixed(finding):
    text = finding.span.source.text
    for span, replacement in sorted(
        finding.fix.edits, key=lambda edit: -edit.span.start
    ):
        text = text[: span.start] + replacement + text[span.end :]
    return text


def marks(text, opted_in=(), **options):
    """Each finding's rule, with the text that it marks."""
    return [(item.rule, marked(item)) for item in lint(text, opted_in, **options)]


def lines(table):
    return dedent(table).strip().split("\n")


def rows(table):
    """A table of cases, with two or more spaces between its columns."""
    return [re.split(r" {2,}", line) for line in lines(table)]
