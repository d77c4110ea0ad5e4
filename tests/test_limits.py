"""Input past a limit gets a short refusal, in bounded memory."""

import subprocess
import sys

import pytest

from derivgen import limits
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
}
MEASURED = """
import resource, sys
from derivgen.cli.main import main
# A run that has gone wrong is stopped, and fails the test.
resource.setrlimit(resource.RLIMIT_AS, (200_000_000, 200_000_000))
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize("case", CASES)
def test_past_a_limit(tmp_path, case):
    (path := tmp_path / "spec.yaml").write_text(CASES[case]())
    command = [sys.executable, "-c", MEASURED, "lint", path]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 1, run.stderr
    assert "error[limit-exceeded]" in run.stdout
    assert max(map(len, run.stdout.split("\n\n"))) < 1000
    assert run.stdout.count("error[") <= 10


@pytest.mark.parametrize("wrap", ["({})", "-{}", "{}.t()", "neg({})", "{} * 2"])
def test_the_deepest_formula_is_read_and_one_deeper_is_not(wrap):
    text = "grad"
    for _ in range((limits.MAX_FORMULA_DEPTH - 1) // (2 if ".t" in wrap else 1)):
        text = wrap.format(text)
    assert read(formula(text)).diagnostics == ()
    (finding,) = read(formula(wrap.format(text))).diagnostics
    assert finding.rule == "limit-exceeded"


def test_the_largest_file_is_read():
    data = HEAD.encode().ljust(limits.MAX_FILE_SIZE)
    assert len(read(data).ops) == 1
    assert read(data + b" ").diagnostics[0].rule == "limit-exceeded"
