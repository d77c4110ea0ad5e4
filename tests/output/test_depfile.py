"""Depfiles, as the real Make and ninja read them."""

import os
import subprocess
from pathlib import Path

import pytest

from derivgen.compile.toolchain import find_toolchain
from derivgen.output.depfile import depfile_text
from derivgen.output.files import OutputError

NAMES = ["a b", "é", "#x", "c:d", "$(shell touch oops)", 'it\'s "so"', "{{ x }}"]


def set_up(folder, name):
    spec, helpers = Path(f"{name}.yaml"), Path(f"{name}-helpers.yaml")
    outputs = [Path(f"{name}.cpp"), Path(f"{name}.h")]
    for time, path in enumerate((spec, helpers, *outputs), 1000):
        (folder / path).touch()
        os.utime(folder / path, (time, time))
    (folder / "deps.d").write_text(depfile_text(outputs, [spec, helpers]))
    return spec, helpers, outputs


@pytest.mark.parametrize("name", [*NAMES, "50%", "label=linux", "[x]"])
def test_make_follows_it(tmp_path, name):
    spec, helpers, outputs = set_up(tmp_path, name)
    # The pattern gives the depfile's outputs a recipe, without spelling their names.
    (tmp_path / "Makefile").write_text(
        "include deps.d\n%.cpp:\n\t@echo generating\nlabel: label$(strip =)linux.cpp\n"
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
    _, helpers, outputs = set_up(tmp_path, name)
    escapes = str.maketrans({"$": "$$", " ": "$ ", ":": "$:"})
    targets = " ".join(str(path).translate(escapes) for path in outputs)
    (tmp_path / "build.ninja").write_text(
        "rule generate\n  command = true\n  depfile = deps.d\n  generator = 1\n"
        f"build {targets}: generate\n"
    )

    def generates():
        command = [find_toolchain().ninja, "-n"]
        return "no work" not in subprocess.check_output(
            command, cwd=tmp_path, text=True
        )

    assert not generates()
    (tmp_path / helpers).touch()
    assert generates()


@pytest.mark.parametrize("name", ["a;touch oops", "a\nb: c", "a\tb", "a|b", "a\\"])
def test_a_name_that_make_cannot_spell_is_refused(name):
    with pytest.raises(OutputError, match="a depfile cannot name"):
        depfile_text([Path("out.cpp")], [Path(name)])
