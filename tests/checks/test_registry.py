import re
from pathlib import Path
from textwrap import dedent

import pytest

import derivgen
from derivgen.checks.registry import GROUPS, RULES
from scripts.build_rule_docs import PAGE_PATH, page

WITH_EXAMPLES = [name for name, rule in RULES.items() if rule.wrong]


def check(tmp_path, text):
    path = tmp_path / "spec.yaml"
    path.write_text(dedent(text))
    opt_in = [name for name, rule in RULES.items() if rule.is_opt_in]
    return [finding.rule for finding in derivgen.check(path, extend_select=opt_in)]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_a_wrong_example_has_its_own_mistake_only(tmp_path, name):
    found = set(check(tmp_path, RULES[name].wrong))
    # A misspelt key also leaves its argument without a formula, and so on.
    found -= {"missing-formula"} - {name}
    assert found == ({name} if RULES[name].is_found_by_lint else set())


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_a_right_example_is_clean(tmp_path, name):
    found = set(check(tmp_path, RULES[name].right))
    assert found <= {"missing-formula"} - {name}


def test_every_rule_of_lint_has_examples():
    bare = [name for name in RULES if name not in WITH_EXAMPLES]
    # Input past a limit is too long to show.
    assert [name for name in bare if RULES[name].is_found_by_lint] == ["limit-exceeded"]


def test_no_two_rules_share_a_name():
    assert len(RULES) == sum(map(len, GROUPS.values()))


def test_the_source_reports_exactly_the_registered_rules():
    files = Path(derivgen.__file__).parent.rglob("*.py")
    source = "".join(
        file.read_text() for file in files if file.parent.name != "catalog"
    )
    assert [name for name in RULES if f'"{name}"' not in source] == []
    reported = re.findall(
        r'(?:Diagnostic|Mistake|report|finding)\(\s*"([a-z-]+)",', source
    )
    assert len(set(reported)) > 25
    assert set(reported) - set(RULES) == set()


def test_the_page_of_rules_is_fresh():
    stored = PAGE_PATH.read_text(encoding="utf-8")
    assert stored == page(), "run `python scripts/build_rule_docs.py`"
