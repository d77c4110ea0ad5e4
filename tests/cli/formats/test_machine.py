import json
from pathlib import Path

import pytest

from derivgen import __version__
from derivgen.checks.registry import RULES
from derivgen.cli.formats.machine import as_github, as_sarif
from derivgen.diagnostics import Diagnostic, Edit, Fix
from derivgen.source import Source, Span
from tests.support.command_line import (
    derivgen,
    findings,
    in_empty_project,  # noqa: F401
    write,
)

PATH = "my specs/é.yaml"
SPEC = """
    - name: total.all(Tensor self) -> Tensor
      self: grad /* 🙂 */ * self.size(0)
    - name: total.all(Tensor self) -> Tensor
      self: grad
"""


def test_json():
    write(SPEC, PATH)

    def place(line, column, length):
        end = {"end_line": line, "end_column": column + length}
        return {"line": line, "column": column, **end}

    size, duplicate = findings(PATH)
    assert size == {
        "file": PATH,
        **place(2, 29, 4),
        "severity": "warning",
        "rule": "non-symbolic-size",
        "op": "total.all",
        "message": "`size` gives plain integers, which fix a traced shape",
        "help": "write `sym_size`",
        "labels": [],
        "fix": {
            "is_safe": True,
            "edits": [{**place(2, 29, 4), "replacement": "sym_size"}],
        },
    }
    label = {"file": PATH, **place(1, 9, 9), "message": "the first is here"}
    assert (duplicate["labels"], duplicate["fix"]) == ([label], None)


def test_a_finding_outside_any_entry_has_no_op():
    write("")
    assert [item["op"] for item in findings()] == [None]


@pytest.mark.parametrize("command", [["lint"], ["generate", "--target", "python"]])
def test_no_findings_are_still_a_document(command):
    write("namespace: clean\nops: {name: f(Tensor a) -> Tensor, a: grad}")

    def printed(format):
        return derivgen(*command, "--format", format).stdout

    assert json.loads(printed("json")) == []
    assert json.loads(printed("sarif"))["runs"][0]["results"] == []
    assert printed("github") == ""


def test_github():
    write(SPEC, PATH)
    outcome = derivgen("lint", "--format", "github", Path(PATH).absolute())
    assert outcome.status == 1
    assert outcome.stdout.splitlines()[0] == (
        f"::warning file={PATH},line=2,col=29,endLine=2,endColumn=33,"
        "title=derivgen%3A non-symbolic-size"
        "::`size` gives plain integers, which fix a traced shape%0Ahelp: write `sym_size`"
    )


def test_github_escapes():
    span = Span(Source("a:b,c%\n.yaml", "one\ntwo"), 1, 6)
    assert as_github([Diagnostic("rule", "5%0A\r\n::error a,b", span)]) == (
        "::error file=a%3Ab%2Cc%25%0A.yaml,line=1,endLine=2,title=derivgen%3A rule"
        "::5%250A%0D%0A::error a,b\n"
    )


def test_sarif():
    """Every property that derivgen writes, in a log that the OASIS 2.1.0 schema accepts."""
    write(SPEC, PATH)
    artifact = {"uri": "my%20specs/%C3%A9.yaml"}

    def region(line, column, length):
        end = {"endLine": line, "endColumn": column + length}
        return {"startLine": line, "startColumn": column, **end}

    def location(*place):
        physical = {"artifactLocation": artifact, "region": region(*place)}
        return {"physicalLocation": physical}

    def rule(name):
        summary, doc = RULES[name].summary, RULES[name].doc
        doc = doc.replace("{", "{{").replace("}", "}}")
        whole = " ".join([*summary.split(), *RULES[name].reason.split()])
        return {
            "id": name,
            "shortDescription": {"text": summary},
            "fullDescription": {"text": whole},
            "help": {"text": doc, "markdown": doc},
        }

    size, duplicate = (
        {"text": f"{item['message']}\nhelp: {item['help']}"} for item in findings(PATH)
    )
    op = {"logicalLocations": [{"name": "total.all", "kind": "function"}]}
    edit = {"deletedRegion": region(2, 29, 4), "insertedContent": {"text": "sym_size"}}
    change = {"artifactLocation": artifact, "replacements": [edit]}
    first = {"id": 0, **location(1, 9, 9), "message": {"text": "the first is here"}}
    results = [
        {
            "ruleId": "non-symbolic-size",
            "ruleIndex": 0,
            "level": "warning",
            "message": size,
            "locations": [location(2, 29, 4) | op],
            "fixes": [{"artifactChanges": [change]}],
        },
        {
            "ruleId": "duplicate-entry",
            "ruleIndex": 1,
            "level": "error",
            "message": duplicate,
            "locations": [location(3, 9, 9) | op],
            "relatedLocations": [first],
        },
    ]
    rules = [rule("non-symbolic-size"), rule("duplicate-entry")]
    driver = {"name": "derivgen", "version": __version__, "rules": rules}
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints"}
    assert json.loads(derivgen("lint", "--format", "sarif", PATH).stdout) == {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [run | {"results": results}],
    }


def sarif_result(path="f", message="message", is_safe=True):
    span = Span(Source(path, "text"), 0, 1)
    fix = Fix((Edit(span, ""),), is_safe)
    log = json.loads(as_sarif([Diagnostic("unused-let", message, span, fix=fix)]))
    return log["runs"][0]["results"][0]


def test_sarif_braces_are_no_placeholders():
    assert sarif_result(message="`sum({0})`")["message"] == {"text": "`sum({{0}})`"}


def test_sarif_offers_no_unsafe_fix():
    assert "fixes" not in sarif_result(is_safe=False)


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        ("./a/../b#1.yaml", "b%231.yaml"),
        ("c:d.yaml", "c%3Ad.yaml"),
        ("<stdin>", "%3Cstdin%3E"),
        ("/else where/e.yaml", "file:///else%20where/e.yaml"),
    ],
)
def test_sarif_paths_are_uris(path, uri):
    [location] = sarif_result(path)["locations"]
    assert location["physicalLocation"]["artifactLocation"] == {"uri": uri}
