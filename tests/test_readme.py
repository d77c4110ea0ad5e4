"""The README's examples are true, and no page links to what is not there."""

import re
import subprocess
import sys

import pytest
import yaml

from tests.support.libraries import ROOT

README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def block(language):
    return re.search(rf"(?s)```{language}\n(.*?)```", README)[1]


def test_the_entry_is_the_root_spec_s():
    (shown,) = yaml.safe_load(block("yaml"))["ops"]
    entries = yaml.safe_load((ROOT / "derivatives.yaml").read_text())["ops"]
    assert any(shown.items() <= entry.items() for entry in entries)


def test_the_decorated_function_is_the_entry():
    (entry,) = yaml.safe_load(block("yaml"))["ops"]
    assert block("python").endswith(f"    return {entry['forward']}\n")


def test_the_session(tmp_path):
    (tmp_path / "session.txt").write_text(block("pycon"))
    command = [sys.executable, "-m", "doctest", tmp_path / "session.txt"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text())
            anchors = [re.sub(r"[^\w -]", "", title.lower()) for title in titles]
            assert anchor in [item.replace(" ", "-") for item in anchors], anchor
