import json

import pytest
import yaml
from jsonschema import Draft7Validator

from derivgen.checks.registry import RULES
from derivgen.frontend.spec import entry_reader, helpers, reader
from tests.support.command_line import ROOT, derivgen

SCHEMA = json.loads(derivgen("--json-schema").stdout)
NAME = "name: f(Tensor a) -> Tensor"


def errors(text):
    document = yaml.load(text, yaml.CSafeLoader)
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(document)]


def test_it_is_a_schema():
    Draft7Validator.check_schema(SCHEMA)


def test_it_knows_the_keys_that_the_reader_knows():
    definitions = SCHEMA["definitions"]
    assert set(SCHEMA["else"]["properties"]) == set(reader._KEYS)
    assert set(definitions["helper"]["properties"]) == set(helpers._KEYS)
    assert set(definitions["entry"]["properties"]) == {
        "name",
        "dispatch",
        *entry_reader._OPTIONS,
    }


def test_real_specs_are_valid(pytorch_derivatives):
    for path in ROOT / "derivatives.yaml", pytorch_derivatives:
        assert errors(path.read_bytes()) == []


def test_the_rules_right_examples_are_valid():
    examples = {name: rule.right for name, rule in RULES.items() if rule.right}
    assert len(examples) > 30
    assert [name for name, text in examples.items() if errors(text)] == []


@pytest.mark.parametrize(
    "text",
    [
        "just text",
        "namespace: my-lib",
        "op: []",
        "- a: grad",
        "- name: f",
        f"- {{{NAME}, a: }}",
        f"- {{{NAME}, a: [grad]}}",
        f"- {{{NAME}, let: {{b: [1]}}}}",
        f"- {{{NAME}, dispatch: {{CUDA: {{a: grad}}}}}}",
        f"helpers: [{{{NAME}}}]",
        f"helpers: [{{{NAME}, body: a, python: 'm:f'}}]",
        f"helpers: [{{{NAME}, python: m.f}}]",
        f"helpers: [{{{NAME}, body: a, bdoy: a}}]",
    ],
)
def test_what_it_rejects_lint_rejects(text):
    assert errors(text)
    assert derivgen("lint", "-", stdin=text.encode()).status == 1
