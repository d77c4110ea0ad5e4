"""The example's CI script and pre-commit hooks, and the page that shows the example."""

import re

import pytest

from tests.support.command_line import ROOT
from tests.support.generating import edit, run
from tests.support.projects import (
    DOUBLED,
    EXAMPLE,
    MISSPELT,
    commit_all,
    copy_example,
    copy_repository,
)


@pytest.fixture
def project(tmp_path):
    project = copy_example(tmp_path / "project")
    run("derivgen", "generate", cwd=project)
    return project


def test_the_ci_script_fails_on_stale_output_and_on_a_mistake(project):
    run("sh", "ci.sh", cwd=project)
    edit(project / "derivatives.yaml", *DOUBLED)
    assert "+++ generated/python/fastops/" in run("sh", "ci.sh", cwd=project, status=1)
    edit(project / "derivatives.yaml", *MISSPELT)
    assert "derivatives.yaml:6:" in run("sh", "ci.sh", cwd=project, status=1)


@pytest.mark.slow
def test_the_hooks_regenerate_and_stop_a_mistake(project, tmp_path):
    config = project / ".pre-commit-config.yaml"
    edit(config, "COMMIT", repr(copy_repository(tmp_path / "derivgen")))
    edit(config, "DERIVGEN_GIT_URL", (tmp_path / "derivgen").as_uri())
    commit_all(project)

    def run_hooks(status):
        run("git", "add", "--all", cwd=project)
        home = str(tmp_path / "cache")
        return run("pre-commit", cwd=project, status=status, PRE_COMMIT_HOME=home)

    edit(project / "derivatives.yaml", *DOUBLED)
    assert "files were modified by this hook" in run_hooks(1)
    assert run_hooks(0).count("Passed") == 2
    run("sh", "ci.sh", cwd=project)
    edit(project / "derivatives.yaml", *MISSPELT)
    said = run_hooks(1)
    assert said.count("Failed") == said.count("--> derivatives.yaml:6:") == 2
    (project / "derivatives.yaml").rename(project / "ops.yaml")
    (project / "pyproject.toml").write_text('[tool.derivgen]\nspec = "ops.yaml"\n')
    said = run_hooks(1)
    assert said.count("Failed") == said.count("--> ops.yaml:6:") == 2


def test_each_example_on_the_page_is_a_file_that_the_tests_run():
    page = (ROOT / "docs/integration.md").read_text()
    blocks = re.findall(r"(?s)`([^`\n]+)`:\n\n```\w+\n(.*?)```", page)
    assert len(blocks) == page.count("```") // 2 > 0
    for name, text in blocks:
        assert text == (EXAMPLE / name).read_text()
