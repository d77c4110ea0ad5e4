import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.command_line import ROOT, derivgen
from tests.support.generating import (
    edit,
    many_ops,
    run,
    stamps_of,
    touched_since,
    tree_of,
)

SPEC = Path("derivatives.yaml")
NEW_FORMULA = "* 2  # of op1\n", "* 2.5\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SPEC.write_text(many_ops(3))


def generate(*arguments, status=0):
    result = derivgen("generate", *arguments)
    assert result.status == status, result.stderr
    return result


def test_it_writes_what_it_lists_and_says_so():
    listed = generate("--list-outputs", "--depfile", "deps.d").stdout.splitlines()
    assert os.listdir() == [SPEC.name]
    said = generate().stdout.splitlines()
    assert sorted(map(Path, listed)) == sorted(stamps_of("generated"))
    assert said == [f"wrote {path}" for path in listed if not path.endswith(".json")]
    assert {str(Path(path).parent) for path in listed} == {
        "generated/cpp/demo",
        "generated/cpp/demo/runtime",
        "generated/python/demo",
        "generated/python/demo/_runtime",
    }


def test_comments_and_layout_change_nothing():
    generate()
    stamps = stamps_of("generated")
    edit(SPEC, "ops:\n", "\n# A comment.\nops:\n\n")
    edit(SPEC, "* 2  # of op1", "\n      *2 /* another */")
    assert generate().stdout == ""
    assert touched_since(stamps, "generated") == []


@pytest.mark.slow
def test_one_changed_formula_of_a_large_spec_changes_one_file_of_nodes_and_its_loops():
    SPEC.write_text(many_ops(200))
    generate("--target", "cpp")
    sources = stamps_of("generated", "*.cpp")
    for number in (0, 77, 199):
        stamps = stamps_of("generated")
        edit(SPEC, f"* 2  # of op{number}\n", "* input.erf()\n")
        generate("--target", "cpp")
        *loops, path = sorted(touched_since(stamps, "generated"))
        assert path in sources
        stem = path.stem.replace("nodes", "loops")
        assert [item.name for item in loops] in (
            [f"{stem}.cpp", f"{stem}.h"],
            [f"{stem}.h"],
        )
        assert 0 < len(set(re.findall(r"\bOp\d+Backward0", path.read_text()))) < 100


def test_an_error_in_any_entry_writes_nothing():
    generate()
    edit(SPEC, *NEW_FORMULA)
    edit(SPEC, "* 2  # of op2", "* grads[0]")
    stamps = stamps_of(".")
    for flags in (["--depfile", "deps.d"], ["-o", "other"], ["--check"]):
        assert "error[mixed-grad-usage]" in generate(*flags, status=1).stderr
    assert touched_since(stamps, ".") == []
    assert not os.path.exists("other")


def test_an_error_for_one_target_writes_neither():
    helper = "helpers: {name: kernel(Tensor x) -> Tensor, python: 'lib:kernel'}\nops:"
    edit(SPEC, "ops:", helper)
    edit(SPEC, "* 2  # of op1", "* kernel(input)")
    assert "no kernel in C++" in generate(status=1).stderr
    assert not os.path.exists("generated")


def test_a_half_saved_spec_loses_no_output():
    generate()
    tree = tree_of("generated")
    for text in ("", "names", many_ops(3).removesuffix("2  # of op2\n")):
        SPEC.write_text(text)
        generate(status=1)
    assert tree_of("generated") == tree


def test_files_that_are_no_longer_made_go_and_the_users_stay():
    generate("-o", "fresh")
    SPEC.write_text(many_ops(200))
    generate()
    Path("generated/cpp/demo/mine.cpp").write_text("mine")
    SPEC.write_text(many_ops(3))
    assert "removed generated/cpp/demo/" in generate().stdout
    assert tree_of("generated") == tree_of("fresh") | {"cpp/demo/mine.cpp": b"mine"}


def test_a_file_of_the_users_is_not_overwritten():
    mine = Path("generated/python/demo/__init__.py")
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    assert f"did not write {mine}" in generate(status=2).stderr
    assert tree_of("generated") == {"python/demo/__init__.py": b"mine"}


def test_specs_share_a_folder():
    Path("other.yaml").write_text(many_ops(1).replace("demo", "other"))
    generate()
    generate("other.yaml")
    generate("--check")
    generate("other.yaml", "--check")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["missing.yaml"], "missing.yaml: No such file"),
        (["-o", SPEC], "Not a directory"),
        (["--depfile", SPEC], "the depfile would overwrite derivatives.yaml"),
        (["--templates", "missing"], "missing is not a folder of templates"),
        (["--check", "--list-outputs"], "not allowed with"),
    ],
)
def test_a_wrong_call_is_named_and_writes_nothing(flags, message):
    assert message in generate(*flags, status=2).stderr
    assert tree_of(".") == {SPEC.name: many_ops(3).encode()}


def test_check_prints_the_diff_that_makes_the_output_fresh():
    generate()
    assert generate("--check").stdout == ""
    edit(SPEC, *NEW_FORMULA)
    Path("generated/python/demo/__init__.py").unlink()
    stamps = stamps_of(".")
    result = generate("--check", "--depfile", "deps.d", status=1)
    assert touched_since(stamps, ".") == []
    assert "4 files stale" in result.stderr
    assert "pin one version" not in result.stderr
    Path("stale.diff").write_text(result.stdout)
    run("git", "apply", "-p0", "stale.diff")
    generate("--check")


def test_check_makes_no_folder():
    generate("--check", status=1)
    assert os.listdir() == [SPEC.name]


@pytest.mark.parametrize("tool", ["derivgen", "black"])
def test_check_says_that_another_version_wrote_the_output(tool):
    generate()
    manifest = Path("generated/python/demo/.derivgen.json")
    fields = json.loads(manifest.read_text())
    current, fields["written_by"][tool] = fields["written_by"][tool], "0.0.1"
    manifest.write_text(json.dumps(fields))
    generate("--check")  # Another version that gives the same text is no fault.
    edit(manifest.with_name("_nodes.py"), "# Generated", "#Generated")
    note = f"written with {tool} 0.0.1 and this run has {tool} {current}"
    assert note in generate("--check", status=1).stderr
    findings = json.loads(generate("--check", "--format", "json", status=1).stdout)
    assert findings[0]["file"] == "generated/python/demo/_nodes.py"
    assert findings[0]["rule"] == "stale-output"
    assert note in findings[0]["message"]
    generate()
    assert json.loads(manifest.read_text())["written_by"][tool] == current


@pytest.mark.parametrize("form", ["library", "pytorch"])
@pytest.mark.slow
def test_the_bytes_are_the_same_anywhere(tmp_path, form, pytorch_derivatives):
    flags = []
    if form == "library":
        text = (ROOT / SPEC).read_text().replace("doc: Rounds", "doc: ≈ Rounds İi")
    else:
        text = pytorch_derivatives.read_text()
        flags = ["--namespace", "twin", "--keep-going", "--op", "[a-m]*"]
    # With the last two off, the C locale really means ASCII.
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    places = [
        (SPEC.name, "\n", tmp_path, {"LC_ALL": "C.UTF-8"}),
        ("a b/other.yml", "\r\n", tmp_path / "a b", ascii_only),
        ("c/é.yaml", "\r", tmp_path.parent, {"TZ": "Asia/Tokyo", "COLUMNS": "20"}),
    ]
    trees = []
    for seed, (name, line_end, cwd, variables) in enumerate(places):
        (spec := tmp_path / name).parent.mkdir(exist_ok=True)
        spec.write_text(text, encoding="utf-8", newline=line_end)
        output = tmp_path / f"output{seed}"
        command = ["derivgen", "generate", os.path.relpath(spec, cwd), "-o", output]
        run(*command, *flags, cwd=cwd, PYTHONHASHSEED=str(seed), **variables)
        trees.append(tree_of(output))
    assert trees[0] == trees[1] == trees[2]
    assert not any(bytes(ROOT) in data for data in trees[0].values())


@pytest.mark.parametrize("command", ["lint", "generate"])
def test_nothing_that_a_spec_names_is_imported_or_run(command):
    Path("trap.py").write_text("open('sprung', 'w')")
    SPEC.write_text("""
        namespace: trap
        helpers:
          - name: kernel(Tensor input) -> Tensor
            python: trap:kernel
            cpp: trap::kernel
            include: trap.h
            fake: empty_like(input)
        ops:
          - name: first(Tensor input) -> Tensor
            doc: !!python/object/apply:trap.doc ""
            forward: kernel(input)
            input: kernel(grad)
            samples: trap:samples
            reference: trap:reference
        """)
    code = f"""if True:
        import sys
        from derivgen.cli.main import main
        events = []
        sys.addaudithook(lambda event, arguments: events.append((event, arguments[:1])))
        assert main([{command!r}]) == 0
        for event, arguments in events:
            assert not event.startswith(("subprocess.", "os.system", "os.exec")), event
            if event in ("import", "open"):
                assert not str(arguments[0]).startswith(("trap", "torch")), arguments
        assert not {{"trap", "torch"}} & sys.modules.keys()
        """
    run(sys.executable, "-c", code)
    assert not os.path.exists("sprung")


def own_template(name):
    path = Path("templates/python", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(ROOT / path, path))


@pytest.mark.parametrize("mistake", ["{% if %}", "{{ nothing }}", "{{ 1 / 0 }}"])
def test_a_mistake_in_a_template_is_named_with_its_line(mistake):
    path = own_template("__init__.py.jinja")
    path.write_text(f"# First.\n{mistake}\n")
    assert f"error: {path}:2: " in generate("--templates", "templates", status=2).stderr
    assert not os.path.exists("generated")


def test_the_runtime_lies_in_a_subfolder_and_its_templates_can_be_replaced():
    edit(own_template("_formulas.py"), "\nimport torch\n", "\nimport torch  # Mine.\n")
    generate("--templates", "templates", "--no-fuse")
    python, cpp = Path("generated/python/demo"), Path("generated/cpp/demo")
    assert "# Mine." in (python / "_runtime/_formulas.py").read_text()
    assert {path.name for path in python.glob("[!.]*")} == {
        *("__init__.py", "_nodes.py", "_runtime")
    }
    assert {path.name for path in cpp.glob("[!.]*")} == {
        *("CMakeLists.txt", "demo.h", "library.cpp", "nodes.cpp"),
        *("runtime", "runtime.cpp"),
    }


BUILD_FILES = {
    "make": (
        "Makefile",
        "{outputs} &: derivatives.yaml\n\t{command}\n-include deps.d\n",
    ),
    "ninja": (
        "build.ninja",
        "rule derivgen\n  command = {command}\n  depfile = deps.d\n  restat = 1\n"
        "build {outputs}: derivgen derivatives.yaml\n",
    ),
}


@pytest.mark.parametrize("tool", BUILD_FILES)
def test_a_build_tool_follows_every_input_through_the_depfile(tool):
    Path("helpers.yaml").write_text("- {name: two(Tensor x) -> Tensor, body: x * 2}")
    Path("templates").mkdir()
    Path("pyproject.toml").write_text(
        "[tool.derivgen]\nhelpers = 'helpers.yaml'\ntemplates = 'templates'\n"
        "target = 'python'\n"
    )
    edit(SPEC, "input.cos() * 2  # of op1", "two(input.cos())")
    outputs = generate("--list-outputs").stdout.split()
    name, text = BUILD_FILES[tool]
    command = "derivgen generate --depfile deps.d"
    Path(name).write_text(text.format(outputs=" ".join(outputs), command=command))

    def is_mended():
        generate("--check", status=1)
        # Make leaves a file that did not change older than its inputs, which would
        # make the next step pass whatever the depfile says.
        run(tool, *outputs)
        for path in outputs if tool == "make" else ():
            os.utime(path)
        assert command not in run(tool, "-n", *outputs)
        return derivgen("generate", "--check").status == 0

    assert is_mended()
    edit("helpers.yaml", "x * 2", "x * 2.25")
    assert is_mended()
    template = own_template("_nodes.py.jinja")
    edit(template, "# Generated", "# Made")
    assert is_mended()
    edit("pyproject.toml", "target", "op = 'op1'\ntarget")
    assert is_mended()
    template.unlink()
    assert is_mended()
    os.remove(outputs[1])
    assert is_mended()
