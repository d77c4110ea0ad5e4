"""Prints the conformance figures: `python -m tests.conformance`."""

import argparse
import re
import sys
import tempfile
from collections import Counter
from fnmatch import fnmatchcase

import torch

import derivgen
from tests.conformance.replay import STAGES
from tests.conformance.survey import Survey, entries, sample_calls, twin_names
from tests.support.libraries import PYTORCH_SPEC, TARGETS, load_twins


def reasons_left_out(target):
    with tempfile.TemporaryDirectory() as folder:
        warnings = derivgen.generate(
            PYTORCH_SPEC, folder, namespace="twin", targets=target, keep_going=True
        )
    reasons = {
        item.op: item.message.partition(": ")[2]
        for item in warnings
        if item.rule == "cannot-generate"
    }
    return Counter(
        "a C++ helper is not defined" if re.match("the helper", text) else text
        for text in reasons.values()
    )


def report(target, outcomes, num_shown):
    matches = [outcome for outcome in outcomes.values() if outcome.is_match]
    differing = {name: item for name, item in outcomes.items() if item.differences}
    for name, outcome in differing.items():
        print(f"{name}: {len(outcome.differences)} differences")
        for difference in outcome.differences[:num_shown]:
            print(f"    {difference[:400]}")
    num_uncalled = sum(not outcome.num_calls for outcome in outcomes.values())
    num_rest = len(outcomes) - len(matches) - len(differing) - num_uncalled
    rows = [
        ("are rebuilt", len(outcomes)),
        ("match", len(matches)),
        *(
            (f"  with {stage}", sum(item.agreements[stage] > 0 for item in matches))
            for stage in STAGES[2:]
        ),
        ("  with complex inputs", sum(item.has_complex for item in matches)),
        ("differ", len(differing)),
        ("have equal values, and no gradient to compare", num_rest),
        ("have no recorded call", num_uncalled),
        ("calls", sum(item.num_calls for item in outcomes.values())),
        ("comparisons", sum(item.agreements.total() for item in outcomes.values())),
    ]
    print(f"{target}, torch {torch.__version__}, {len(entries())} entries")
    for label, number in rows:
        print(f"{number:8} {label}")
    return bool(differing)


def main():
    parser = argparse.ArgumentParser("python -m tests.conformance", description=__doc__)
    parser.add_argument("--target", choices=TARGETS, action="append")
    parser.add_argument(
        "--op", metavar="GLOB", action="append", help="only these entries"
    )
    parser.add_argument(
        "--show", type=int, default=2, help="differences to print for each"
    )
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    chosen = [
        name
        for name in entries()
        if any(fnmatchcase(name, pattern) for pattern in arguments.op or ["*"])
    ]
    survey = Survey(sample_calls(chosen if arguments.op else None))
    has_differences = False
    for target in arguments.target or TARGETS:
        library = load_twins(target)
        names = [name for name in twin_names(library) if name in chosen]
        has_differences |= report(target, survey.run(library, names), arguments.show)
        for reason, number in (
            () if arguments.op else reasons_left_out(target).most_common()
        ):
            print(f"{number:8} left out: {reason}")
    return int(has_differences)


if __name__ == "__main__":
    sys.exit(main())
