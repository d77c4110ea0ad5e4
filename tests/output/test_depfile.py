"""Depfiles, as the real Make and ninja read them."""

import os
import subprocess
import sys
from pathlib import Path

import ninja
import pytest

from derivgen.output.depfile import depfile_text
from derivgen.output.files import OutputError

NINJA = Path(ninja.BIN_DIR, "ninja")
NAMES = ["a b", "é", "#x", "c:d", "$(shell touch oops)", 'it\'s "so"', "{{ x }}"]
NAMES += ["50%", "label=linux", "a%b=c"]


def set_up(folder, name, is_for_ninja=False):
    spec, helpers = Path(f"{name}.yaml"), Path(f"{name}-helpers.yaml")
    outputs = [Path(f"{name}.cpp"), Path(f"{name}.h")]
    for time, path in enumerate((spec, helpers, *outputs), 1000):
        (folder / path).touch()
        os.utime(folder / path, (time, time))
    (folder / "deps.d").write_text(depfile_text(outputs, [spec, helpers], is_for_ninja))
    return spec, helpers, outputs


@pytest.mark.parametrize("name", [*NAMES, "[x]"])
def test_make_follows_it(tmp_path, name):
    spec, helpers, outputs = set_up(tmp_path, name)
    # The pattern gives the depfile's outputs a recipe, without spelling their names.
    (tmp_path / "Makefile").write_text(
        "include deps.d\n%.cpp:\n\t@echo generating\n"
        "label: label$(strip =)linux.cpp\na\\%b: a%b$(strip =)c.cpp\n"
    )

    def generates():
        # On the command line, a goal with `=` would be an assignment.
        command = ["make", "--no-builtin-rules", outputs[0].name.split("=")[0]]
        return "generating" in subprocess.check_output(command, cwd=tmp_path, text=True)

    assert not generates()
    (tmp_path / spec).touch()
    assert generates()
    os.utime(tmp_path / spec, (1000, 1000))
    (tmp_path / helpers).unlink()
    assert generates()
    assert not (tmp_path / "oops").exists()


@pytest.mark.parametrize("name", NAMES)
def test_ninja_follows_it(tmp_path, name):
    _, helpers, outputs = set_up(tmp_path, name, is_for_ninja=True)
    escapes = str.maketrans({"$": "$$", " ": "$ ", ":": "$:"})
    targets = " ".join(str(path).translate(escapes) for path in outputs)
    (tmp_path / "build.ninja").write_text(
        "rule generate\n  command = true\n  depfile = deps.d\n  generator = 1\n"
        f"build {targets}: generate\n"
    )

    def generates():
        command = [NINJA, "-n"]
        return "no work" not in subprocess.check_output(
            command, cwd=tmp_path, text=True
        )

    assert not generates()
    (tmp_path / helpers).touch()
    assert generates()


def test_generate_writes_for_ninja_when_ninja_runs_it(tmp_path):
    (folder := tmp_path / "label=50%").mkdir()
    spec = folder / "spec.yaml"
    spec.write_text("namespace: ns\nops: []\n")
    (tmp_path / "build.ninja").write_text(
        f"rule generate\n  command = {sys.executable} -m derivgen generate {spec} "
        f"--target python -o {folder.name} --depfile deps.d\n  depfile = deps.d\n"
        "  restat = 1\n  deps = gcc\n"
        f"build {folder.name}/python/ns/__init__.py: generate\n"
    )

    def generates():
        return "no work" not in subprocess.check_output(NINJA, cwd=tmp_path, text=True)

    assert [generates(), generates()] == [True, False]
    spec.touch()
    assert generates()


@pytest.mark.parametrize("name", ["a;touch oops", "a\nb: c", "a\tb", "a|b", "a\\"])
def test_a_name_that_make_cannot_spell_is_refused(name):
    with pytest.raises(OutputError, match="a depfile cannot name"):
        depfile_text([Path("out.cpp")], [Path(name)])
