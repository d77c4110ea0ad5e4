"""Mistakes of every kind, made in PyTorch's own entries, are reported on the right entry."""

import random

import pytest

from derivgen.checks.registry import RULES
from derivgen.frontend.resolve.headers import declared_functions
from tests.checks.linting import lint
from tests.checks.seeding import KINDS, read_entries

NUM_PER_KIND = 20
NUM_BYSTANDERS = 5


@pytest.fixture(scope="module")
def entries(pytorch_derivatives):
    return read_entries(pytorch_derivatives)


@pytest.fixture(scope="module")
def outcomes(entries, pytorch_header):
    """For each kind, the mistakes that were found, and those that were missed."""
    declared = declared_functions(pytorch_header.read_text())
    return {
        name: seed(kind, entries, random.Random(name), declared)
        for name, kind in KINDS.items()
    }


def seed(kind, entries, generator, declared):
    seeded, bystanders = [], []
    for entry in generator.sample(entries, len(entries)):
        if len(seeded) < NUM_PER_KIND and (choices := list(kind.make(entry))):
            seeded.append((entry, generator.choice(choices)))
        elif len(bystanders) < NUM_BYSTANDERS:
            bystanders.append((entry, entry.text()))
    mixed = generator.sample(seeded + bystanders, len(seeded + bystanders))
    options = {"declared": declared if kind.needs_header else None}
    before = findings([(entry, entry.text()) for entry, _ in mixed], **options)
    after = findings(mixed, **options)
    for entry, _ in bystanders:
        assert after[entry] == before[entry]
    found, missed = [], []
    for entry, text in seeded:
        is_found = any(
            after[entry].count(rule) > before[entry].count(rule) for rule in kind.rules
        )
        (found if is_found else missed).append(text)
    return found, missed


def findings(texts, **options):
    """The rules reported with each entry's name, on that entry's lines."""
    owners = [entry for entry, text in texts for _ in text.split("\n")]
    found = {entry: [] for entry, _ in texts}
    for finding in lint("\n".join(text for _, text in texts), RULES, **options):
        owner = owners[finding.line - 1]
        if finding.op == owner.name:
            found[owner].append(finding.rule)
    return found


def test_at_least_95_in_100_are_found(outcomes):
    num_found = sum(len(found) for found, _ in outcomes.values())
    missed = [text for _, texts in outcomes.values() for text in texts]
    print(f"{num_found} of {num_found + len(missed)} found, in {len(outcomes)} kinds")
    assert num_found / (num_found + len(missed)) >= 0.95, "\n".join(missed)


@pytest.mark.parametrize("name", KINDS)
def test_most_of_each_kind_are_found(outcomes, name):
    found, missed = outcomes[name]
    assert len(found) >= 5 and len(found) >= 3 * len(missed), "\n".join(missed)


def test_an_unused_helper_is_found_among_pytorchs_entries(entries):
    # Only library form has helpers, so this takes entries that are valid in it.
    texts = [entry.text() for entry in entries if entry.inputs]
    valid = [text for text in texts[:100] if not lint(f"ops:\n{text}")]
    helper = "helpers: {name: spare(Tensor x) -> Tensor, body: x}"
    assert len(valid) >= NUM_PER_KIND
    for text in valid:
        found = [(item.rule, item.op) for item in lint(f"{helper}\nops:\n{text}")]
        assert found == [("unused-helper", "spare")]
