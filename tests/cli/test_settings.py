import argparse
from importlib import import_module
from pathlib import Path

import pytest

from derivgen.cli.main import COMMANDS
from derivgen.cli.settings import SETTINGS, parse_with_settings
from tests.support.command_line import (
    derivgen,
    findings,
    in_empty_project,  # noqa: F401
    write,
)

WARNING = "- name: total(Tensor self) -> Tensor\n  self: grad.expand(self.sizes())\n"
QUIET = "ignore = ['non-symbolic-size']"


def configure(text, folder="."):
    write(f"[tool.derivgen]\n{text}\n", Path(folder, "pyproject.toml"))


def parse(command, *argv):
    parser = argparse.ArgumentParser()
    import_module(f"derivgen.cli.{command}").add_arguments(parser)
    return parse_with_settings(
        command, parser, ["op"] * (command == "derive") + [*argv]
    )


@pytest.mark.parametrize("key", SETTINGS)
def test_a_setting_does_what_its_flag_does(key):
    setting = SETTINGS[key]
    word = {"target": "python", "device": "meta", "seed": "7"}.get(key, "word")
    value = {str: f"'{word}'", bool: "true", int: word}[setting.type]
    flags = [setting.flag] * (key != "spec") + [word] * (setting.type is not bool)
    commands = [setting.command] if setting.command else COMMANDS

    def arguments(command, *argv):
        found = vars(parse(command, *argv))
        return {
            name: found[name] for name in found.keys() - {"for_spec", "settings_file"}
        }

    defaults = {command: arguments(command) for command in COMMANDS}
    configure(f"{key} = {value}")
    configured = {command: arguments(command) for command in COMMANDS}
    Path("pyproject.toml").unlink()
    changed = [name for name in COMMANDS if configured[name] != defaults[name]]
    assert changed
    assert set(changed) <= set(commands)
    if key == "spec":
        assert {item["spec"] for item in configured.values()} == {word}
    else:
        for command in changed:
            assert configured[command] == arguments(command, *flags)


def test_a_flag_replaces_its_setting():
    configure("namespace = 'one'\nop = ['a', 'b']\nkeep-going = false")
    arguments = parse("generate", "--namespace", "two", "--op", "c", "--keep-going")
    assert (arguments.namespace, arguments.op) == ("two", ["c"])
    assert arguments.keep_going


def test_paths_are_relative_to_the_settings(monkeypatch):
    configure("spec = 'specs/ops.yaml'\noutput = 'out'\nhelpers = 'helpers.yaml'")
    Path("deep/er").mkdir(parents=True)
    monkeypatch.chdir("deep/er")
    arguments = parse("generate")
    assert arguments.spec == "../../specs/ops.yaml"
    assert arguments.output == Path("../../out")
    assert arguments.helpers == ["../../helpers.yaml"]


def test_each_file_has_the_settings_of_its_own_project():
    configure("strict = true")
    configure(QUIET, "quiet")
    configure("", "plain")
    write("[project]\nname = 'other'", "inherits/pyproject.toml")
    for folder in "quiet", "plain", "inherits":
        write(WARNING, f"{folder}/d.yaml")
    found = findings("quiet/d.yaml", "plain/d.yaml", "inherits/d.yaml")
    assert [item["file"] for item in found] == ["plain/d.yaml", "inherits/d.yaml"]
    assert derivgen("lint", "quiet/d.yaml", "plain/d.yaml").status == 0
    assert derivgen("lint", "quiet/d.yaml", "inherits/d.yaml").status == 1


def test_standard_input_has_the_settings_of_its_name():
    configure(QUIET, "quiet")
    flags = "lint", "-", "--strict"
    assert derivgen(*flags, stdin=WARNING.encode()).status == 1
    named = *flags, "--stdin-filename", "quiet/d.yaml"
    assert derivgen(*named, stdin=WARNING.encode()).status == 0


def test_the_search_stops_at_the_repository():
    configure(QUIET)
    path = write(WARNING, "checkout/d.yaml")
    assert findings(path) == []
    write("gitdir: elsewhere", "checkout/.git")
    assert len(findings(path)) == 1


def test_settings_as_windows_saves_them():
    write(WARNING)
    write(f"\ufeff[tool.derivgen]\r\n{QUIET}\r\n".encode(), "pyproject.toml")
    assert findings() == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[tool.derivgen]\nkeep_going = true", "did you mean `keep-going`?"),
        ("[tool.derivgen.lint]\nstrict = true", "has no setting `lint`"),
        ("[tool.derivgen]\nstrict = 'yes'", "`strict` must be `true` or `false`"),
        ("[tool.derivgen]\nseed = true", "`seed` must be an integer"),
        ("[tool.derivgen]\nnamespace = ['a']", "`namespace` must be a string"),
        ("[tool.derivgen]\nop = [1]", "`op` must be a list of strings"),
        ("[tool.derivgen]\ntarget = 'c++'", "`target` takes python or cpp, not `c++`"),
        ("[tool.derivgen]\nspec = ops.yaml", "line 2"),
        ("[tool]\nderivgen = 1", "`tool.derivgen` must be a table"),
        ("[tool.derivgen]".encode("utf-16"), "must be saved as UTF-8"),
    ],
)
def test_a_wrong_setting_is_named(text, cause):
    write(WARNING)
    write(text, "pyproject.toml")
    status, _, stderr = derivgen("generate")
    assert status == 2
    assert stderr.startswith("derivgen: error: pyproject.toml: ")
    assert cause in stderr


def test_a_broken_file_that_is_not_for_derivgen_does_not_matter():
    write(WARNING)
    write("[project", "pyproject.toml")
    assert derivgen("lint").status == 0


def test_a_hook_lints_the_spec_once_beside_its_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ops.yaml", "other.yaml":
        (tmp_path / name).write_text("- name: f(Tensor x) -> Tensor\n  x: (\n")

    def files(*given):
        lines = derivgen("lint", "--also-spec", "--format=concise", *given).stdout
        return [line.partition(":")[0] for line in lines.splitlines()]

    assert derivgen("lint", "--also-spec").status == 0
    (tmp_path / "pyproject.toml").write_text('[tool.derivgen]\nspec = "ops.yaml"\n')
    assert files() == files("ops.yaml") == ["ops.yaml"]
    assert sorted(files("other.yaml")) == ["ops.yaml", "other.yaml"]
