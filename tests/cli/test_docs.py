"""Runs the examples of the pages about the commands, and holds their tables to the code."""

import argparse
import doctest
import inspect
import re
import shlex
from importlib import import_module

import pytest
import yaml

import derivgen
from derivgen.checks.selection import JUDGEMENTS
from derivgen.cli.main import COMMANDS
from derivgen.cli.settings import SETTINGS
from tests.support import command_line
from tests.support.command_line import ROOT, in_empty_project, write  # noqa: F401

PAGES = {
    name: (ROOT / "docs" / f"{name}.md").read_text()
    for name in ("commands", "lint", "api", "derive", "compiler", "decorator", "loops")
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


@pytest.mark.parametrize("page", PAGES)
def test_examples(page, monkeypatch):
    monkeypatch.syspath_prepend(".")
    assert len(blocks(page)) == PAGES[page].count("```") // 2
    for name, language, text in blocks(page):
        if name:
            write(text, name)
        elif language == "pycon":
            examples = doctest.DocTestParser().get_doctest(text, {}, page, None, 0)
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
            assert runner.run(examples).failed == 0
        else:
            command, _, expected = text.removeprefix("$ derivgen ").partition("\n")
            _, stdout, stderr = command_line.derivgen(*shlex.split(command))
            pattern = re.escape(expected).replace(re.escape("..."), "(?s:.*)")
            assert re.fullmatch(pattern, stdout + stderr), stdout + stderr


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
