"""Whatever is done to a spec, the result is findings or output that parses."""

import json
import re
from pathlib import Path

import pytest

from derivgen.compile.toolchain import find_toolchain
from tests.support.command_line import ROOT, derivgen
from tests.support.generating import run
from tests.support.mutants import entries_of, library_specs, mutants

SEED = 0
NUM_MUTANTS = 250  # Of each form.


def lint_and_generate(text, output):
    """The rules that `text` breaks. `output` exists afterwards if it was generated."""
    Path("derivatives.yaml").write_bytes(text.encode())
    linted = derivgen("lint", "--format", "json")
    assert linted.status in (0, 1), text + linted.stderr
    findings = json.loads(linted.stdout)
    assert all(item["line"] <= len(text.splitlines()) + 1 for item in findings), text
    generated = derivgen("generate", "--namespace", "demo", "-o", output)
    errors = {item["rule"] for item in findings if item["severity"] == "error"}
    assert bool(errors) == bool(linted.status), text
    # Only `verify` reads the samples.
    assert bool(errors - {"invalid-sample"}) <= generated.status <= 1, (
        text + generated.stderr
    )
    assert ("error[" in generated.stderr) == bool(generated.status), text
    assert output.exists() == (generated.status == 0), text
    return {item["rule"] for item in findings}


def check_cpp(folders):
    """Type-checks all the nodes in one run, each folder's in a namespace of its own."""
    # The runtime's headers come first, from a folder that has all of them.
    runtime = max(folders, key=lambda folder: len(list(folder.rglob("*.h"))))
    lines = re.findall(r'#include ".*"', (runtime / "nodes.cpp").read_text())
    for number, folder in enumerate(folders):
        # Away from its own copy of the headers.
        (folder / "nodes.cpp").rename(source := folder.parents[1] / "nodes.cpp")
        lines += [
            "#undef DERIVGEN_NAMESPACE",
            f"#define DERIVGEN_NAMESPACE derivgen_demo::mutant{number}",
            "namespace DERIVGEN_NAMESPACE::fusion { using namespace ::derivgen_demo::fusion; }",
            f'#include "{source}"',
        ]
    Path("all.cpp").write_text("\n".join(lines))
    toolchain = find_toolchain()
    flags = [*toolchain.compile_flags(is_debug=True), "-I", runtime]
    run(*toolchain.compiler, *flags, "-fsyntax-only", "all.cpp")


@pytest.mark.slow
def test_mutants(tmp_path, monkeypatch, pytorch_derivatives):
    monkeypatch.chdir(tmp_path)
    forms = {
        "library": library_specs((ROOT / "derivatives.yaml").read_text()),
        "pytorch": entries_of(pytorch_derivatives.read_text(), ""),
    }
    for form, specs in forms.items():
        rules = set()
        for number, text in enumerate(mutants(specs, SEED, NUM_MUTANTS)):
            output = Path(form, str(number))
            rules |= lint_and_generate(text, output)
            if output.exists():
                Path("derivatives.yaml").rename(output / "derivatives.yaml")
                for name in ("__init__.py", "_nodes.py"):
                    path = output / "python/demo" / name
                    compile(path.read_bytes(), path, "exec")
        # Or the mutants would not be reaching every stage.
        assert len(rules) >= 10
        assert len(list(Path(form).iterdir())) >= NUM_MUTANTS / 10
    check_cpp(sorted(path.parent for path in Path().glob("*/*/cpp/demo/nodes.cpp")))
