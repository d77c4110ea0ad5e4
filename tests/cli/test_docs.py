"""Runs the examples of the pages about the commands, and holds their tables to the code."""

import argparse
import doctest
import inspect
import re
import shlex
import sys
from importlib import import_module
from pathlib import Path

import pytest
import yaml

import derivgen
from derivgen.checks.selection import JUDGEMENTS
from derivgen.cli.main import COMMANDS
from derivgen.cli.settings import SETTINGS
from tests.support import command_line
from tests.support.command_line import ROOT, in_empty_project, write  # noqa: F401
from tests.support.generating import run

PAGES = {
    name: (ROOT / "docs" / f"{name}.md").read_text()
    for name in (
        "guide",
        "commands",
        "lint",
        "api",
        "derive",
        "compiler",
        "decorator",
        "loops",
        "blocks",
    )
}


def blocks(page):
    """The file name that stands before each block, if any; its language; its text."""
    return re.findall(r"(?s)(?:`([^`\n]+)`:\n\n)?```(\w+)\n(.*?)```", PAGES[page])


def section(page, title):
    return re.search(rf"(?ms)^#+ {title}\n(.*?)(?=^#+ |\Z)", PAGES[page])[1]


def column(text, index=0):
    """What one column of the tables in `text` has in backticks."""
    cells = (
        line.split("|")[index + 1] for line in text.splitlines() if line[:1] == "|"
    )
    return [item for cell in cells for item in re.findall("`([^`]+)`", cell)]


def output_of(command):
    program, *argv = shlex.split(command)
    if program == "pip":
        return run(sys.executable, "-m", "pip", *argv)
    assert program == "derivgen"
    _, stdout, stderr = command_line.derivgen(*argv)
    return stdout + stderr


def run_examples(page):
    assert len(blocks(page)) == PAGES[page].count("```") // 2
    names = {}
    for name, language, text in blocks(page):
        if name:
            write(text, name)
        elif language == "pycon":
            examples = doctest.DocTestParser().get_doctest(text, names, page, None, 0)
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
            assert runner.run(examples, clear_globs=False).failed == 0
            names = examples.globs
        else:
            command, _, expected = text.removeprefix("$ ").partition("\n")
            output = output_of(command)
            pattern = re.escape(expected).replace(re.escape("..."), "(?s:.*)")
            assert re.fullmatch(pattern, output), output


@pytest.mark.parametrize("page", [page for page in PAGES if page != "guide"])
def test_examples(page, monkeypatch):
    monkeypatch.syspath_prepend(".")
    run_examples(page)


WITH_THE_WHEEL = """
import sys
sys.modules["derivgen"] = None
sys.path.insert(0, "site")
import fastnorm, torch
inputs = torch.randn(5, 32, requires_grad=True), torch.randn(32, requires_grad=True)
with torch.profiler.profile() as profile:
    actual = torch.autograd.grad(fastnorm.rms_norm(*inputs).sum(), inputs)
assert [event.name for event in profile.events()].count("derivgen::fused") == 2
output = torch.rms_norm(inputs[0], [32], inputs[1], 1e-6)
torch.testing.assert_close(actual, torch.autograd.grad(output.sum(), inputs))
"""


@pytest.mark.cpp
def test_the_guide_ends_in_a_wheel_whose_kernels_run(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    run_examples("guide")
    (wheel,) = Path().glob("*.whl")
    output_of(f"pip install --no-deps --no-index --target site {wheel}")
    run(sys.executable, "-c", WITH_THE_WHEEL, CXX="false")


@pytest.mark.parametrize("name", ["pyproject.toml", "setup.py"])
def test_the_guide_shows_the_example_s_files(name):
    text = (ROOT / "examples/wheel" / name).read_text()
    assert (name, text) in [(item[0], item[2]) for item in blocks("guide")]


def test_the_ci_steps():
    files = {name: text for name, _, text in blocks("lint")}
    workflow = yaml.safe_load(files[".github/workflows/derivgen.yaml"])
    lines = [step.get("run", "") for step in workflow["jobs"]["derivgen"]["steps"]]
    commands = [line.split()[1:] for line in lines if line.startswith("derivgen ")]

    def run_steps():
        outcomes = [command_line.derivgen(*argv) for argv in commands]
        return [(item.status, item.stdout.partition(" ")[0]) for item in outcomes]

    write(files["clip.yaml"])
    assert run_steps() == [(0, ""), (1, "::error")]
    command_line.derivgen("generate")
    assert run_steps() == [(0, ""), (0, "")]
    write(files["clip.yaml"] + "    let: {spare: input}\n")
    assert run_steps()[0] == (1, "::warning")


@pytest.mark.parametrize("command", COMMANDS)
def test_the_flags_on_the_page_are_those_that_exist(command):
    parser = argparse.ArgumentParser(add_help=False)
    import_module(f"derivgen.cli.{command}").add_arguments(parser)
    flags = {flag for action in parser._actions for flag in action.option_strings}
    for_all, for_specs = section("commands", "Shared flags").split("They also take")
    text = for_all + section("commands", command)
    text += for_specs * (command in ("generate", "build", "verify", "bench"))
    assert {item.split()[0] for item in column(text)} == flags


def test_every_setting_is_listed():
    assert sorted(column(section("commands", "Settings"), 1)) == sorted(SETTINGS)


def test_every_json_field_is_listed():
    write("")
    [found] = command_line.findings()
    assert column(section("commands", "JSON fields")) == list(found)


def test_the_errors_that_may_be_waived_are_listed():
    listed = section("lint", "Waivers").partition("whose meaning is clear")[2]
    assert set(re.findall("`([^`]+)`", listed)) == JUDGEMENTS


@pytest.mark.parametrize("name", derivgen.__all__)
def test_every_public_name_is_listed(name):
    item = getattr(derivgen, name)
    if inspect.isfunction(item):
        given = inspect.signature(item).parameters.values()
        bare = inspect.Signature([one.replace(annotation=one.empty) for one in given])
        assert f"### `{name}{bare}`" in PAGES["api"]
    else:
        assert f"{name}`" in section("api", "Types")
