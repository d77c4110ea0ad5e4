"""Input past a limit gets a short refusal, in bounded memory.

Each runs within 200 MB of address space. A file's limits are checked before any entry is
read, and a formula's once the entries have been checked.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from derivgen import limits, pipeline
from tests.support.command_line import ROOT, derivgen
from tests.support.reading import read

HEAD = "- name: f(Tensor x) -> Tensor\n"


def formula(text):
    return f"{HEAD}  x: '{text}'\n"


def doubling(first, template, num_levels):
    lines = [f"  - &a0 {first}"]
    lines += [
        f"  - &a{level + 1} {template.format(f'*a{level}')}"
        for level in range(num_levels)
    ]
    return f"{HEAD}  samples:\n" + "\n".join(lines)


def helper_chain(body, length):
    helpers = ["- {name: h0(Tensor x) -> Tensor, body: x * 2}"]
    helpers += [
        f"- {{name: h{level + 1}(Tensor x) -> Tensor, body: '{body.format(level)}'}}"
        for level in range(length)
    ]
    entry = f"{HEAD}  forward: x\n  x: h{length}(grad)\n"
    return "namespace: demo\nhelpers:\n" + "\n".join(helpers) + f"\nops:\n{entry}"


# The text is made on demand, since some of it is large.
CASES = {
    "file size": lambda: "#" * 50_000_000,
    "many values": lambda: "[" + "a," * 1_900_000 + "]",
    "many entries": lambda: "- a\n" * 900_000 + "- a: b: c",
    "flow depth": lambda: "[" * 1_000_000,
    "block depth": lambda: "- " * 1_000_000,
    "mapping depth": lambda: "{a: " * 100_000,
    "alias bomb": lambda: doubling("[1]", "[{0}, {0}]", 40),
    "merge bomb": lambda: doubling("{x: 1}", "{{<<: [{0}, {0}]}}", 20),
    "alias depth": lambda: doubling("[1]", "[{0}]", 5000),
    "alias text": lambda: doubling("a" * 100_000, "[{0}, {0}]", 10),
    "recursive alias": lambda: "- &entry\n  name: f() -> ()\n  <<: *entry\n",
    "schema length": lambda: f"- name: f({'int a, ' * 100_000}) -> ()\n",
    "formula length": lambda: formula("grad + " * 500_000),
    "parentheses": lambda: formula("(" * 40_000),
    "brackets": lambda: formula("[" * 40_000),
    "calls": lambda: formula("f(" * 20_000),
    "negations": lambda: formula("-" * 40_000),
    "conditions": lambda: formula("a ? b : " * 5000),
    "powers": lambda: formula("x ** " * 5000),
    "sum": lambda: formula("grad" + " + grad" * 5000),
    "methods": lambda: formula("grad" + ".t()" * 5000),
    "comparisons": lambda: formula("a::b<" * 9000 + "1"),
    "list": lambda: formula("[" + "[]," * 16_000 + "(" * 300),
    "helper doubling": lambda: helper_chain("h{0}(x) + h{0}(x.t())", 60),
    "helper depth": lambda: helper_chain("h{0}(x).t()", 2000),
    "helper nesting": lambda: helper_chain("h{0}(h{0}(x))", 40),
    "names in a key": lambda: f"{HEAD}  ? {'x, ' * 1_000_000}\n  : grad\n",
    "names in a value": lambda: f"{HEAD}  hidden: {'x, ' * 1_000_000}\n",
}
MEASURED = """
import resource, sys
from derivgen.cli.main import main
# A run that has gone wrong is stopped, and fails the test.
resource.setrlimit(resource.RLIMIT_AS, (200_000_000, 200_000_000))
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refusal_of(text, *arguments):
    """The findings that a command prints for the file `spec.yaml`."""
    Path("spec.yaml").write_text(text)
    command = [sys.executable, "-c", MEASURED, *arguments]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 1, run.stderr
    findings = (run.stdout + run.stderr).split("error[")[1:]
    assert max(map(len, findings)) < 1000
    assert not Path("generated").exists()
    return findings


@pytest.mark.parametrize("case", CASES)
def test_past_a_limit(case):
    findings = refusal_of(CASES[case](), "lint", "spec.yaml")
    assert any(item.startswith("limit-exceeded") for item in findings)
    assert len(findings) <= 10


@pytest.mark.parametrize("case", ["file size", "flow depth", "names in a key"])
def test_keeping_going_does_not_pass_a_refused_file(case):
    flags = ["--keep-going", "--namespace", "demo"]
    (finding,) = refusal_of(CASES[case](), "generate", "spec.yaml", *flags)
    assert finding.startswith("limit-exceeded")


def test_a_helper_file_has_the_same_limits():
    Path("derivatives.yaml").write_text(formula("grad"))
    (finding,) = refusal_of(CASES["flow depth"](), "lint", "--helpers", "spec.yaml")
    assert finding.startswith("limit-exceeded")


def test_reading_stops_in_a_file_of_nothing_but_errors():
    findings = refusal_of("- a\n" * 140_000, "lint", "spec.yaml")
    assert len(findings) == limits.MAX_READING_ERRORS + 1
    assert findings[-1].startswith("limit-exceeded")


@pytest.mark.parametrize("length", [1, 3000])
def test_helpers_that_call_themselves(length):
    text = helper_chain("h{0}(x)", length).replace("x * 2", f"h{length}(x)")
    findings = refusal_of(text, "lint", "spec.yaml")
    assert findings[0].startswith("recursive-definition")
    assert len(findings) <= 10


def nested(wrap, depth, core="grad"):
    for _ in range(depth):
        core = wrap.format(core)
    return core


def generate_with(body, forward="deep(x, x)"):
    Path("derivatives.yaml").write_text(
        f"namespace: demo\nops:\n{HEAD}  forward: {forward}\n  x: grad\nhelpers:\n"
        f"- name: deep(Tensor y, Tensor x) -> Tensor\n  body: '{body}'\n"
    )
    return derivgen("generate")


def assert_compiles(result):
    assert result.status == 0, result.stderr
    compile(Path("generated/python/demo/_nodes.py").read_text(), "_nodes.py", "exec")


def test_the_deepest_expansion_becomes_python_that_compiles():
    body = nested("atan2({}, x)", limits.MAX_EXPANDED_DEPTH // 2 - 5, "y")
    assert_compiles(generate_with(body, "deep(deep(x, x), x)"))


@pytest.mark.parametrize(
    ("wrap", "depth"),
    [
        ("x.dim() > {level} ? -x : {inner}", limits.MAX_NESTED_CONDITIONS),
        ("x.dim() > {level} ? {inner} : -x", limits.MAX_NESTED_CONDITIONS),
        ("cat([{inner} for n in range(n + 1)])", limits.MAX_NESTED_COMPREHENSIONS),
    ],
)
@pytest.mark.slow
def test_blocks_nest_only_as_deep_as_python_allows(wrap, depth):
    def distinct(depth):
        """A condition that is asked again opens no block, nor does an invariant loop."""
        text = "y"
        for level in range(depth - 1):
            text = wrap.format(level=level, inner=text)
        return f"cat([{text} for n in range(x.dim())])"

    assert_compiles(generate_with(distinct(depth)))
    result = generate_with(distinct(depth * 2))
    assert result.status == 1
    assert "a formula may nest at most" in result.stderr


def test_the_docs_state_each_limit():
    cells = re.findall(
        r"(?m)^\|.*\| ([\d, and]+) \|$", (ROOT / "docs/spec.md").read_text()
    )
    values = {value for name, value in vars(limits).items() if name.startswith("MAX_")}
    assert {
        int(row.replace(",", "")) for cell in cells for row in cell.split(" and ")
    } == values


@pytest.mark.parametrize("wrap", ["({})", "-{}", "{}.t()", "neg({})", "{} * 2"])
def test_the_deepest_formula_is_read_and_one_deeper_is_not(wrap):
    text = nested(wrap, (limits.MAX_FORMULA_DEPTH - 1) // (2 if ".t" in wrap else 1))
    assert read(formula(text)).diagnostics == ()
    (finding,) = read(formula(wrap.format(text))).diagnostics
    assert finding.rule == "limit-exceeded"


def test_the_largest_file_is_read():
    data = HEAD.encode().ljust(limits.MAX_FILE_SIZE)
    assert len(read(data).ops) == 1
    assert read(data + b" ").diagnostics[0].rule == "limit-exceeded"


def test_pytorchs_own_helpers_do_not_count_towards_the_limit_of_a_spec():
    entry = (
        "- name: f{}(Tensor x, Scalar p) -> Tensor\n"
        "  x: norm_backward(grad, x, p, result)\n"
    )
    text = "".join(map(entry.format, range(2000)))
    prepared = pipeline.prepare(read(text), pipeline.Context(), namespace="many")
    assert prepared.diagnostics == []
