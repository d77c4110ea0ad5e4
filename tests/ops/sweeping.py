"""What the sweeps share: every rule, body and Python function beside its derived op."""

import argparse
import fnmatch
import re
import warnings
import zlib
from collections.abc import Callable
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

import torch

from tests.ops import derived, forwards
from tests.ops.entries import covered_overloads, op_name, write_spec
from tests.ops.sampling import builtin, has_complex, has_elements
from tests.support.libraries import OUTPUT, TARGETS, load

# Most of these are defined in `ops/functional.yaml`. Their arguments are long enough to
# show a sum that runs in half precision, which OpInfo's are not.
_FORMULAS = Path(__file__).with_name("functional.txt").read_text(encoding="utf-8")
NAMES = [*derived.DERIVED, *_FORMULAS.splitlines()]


class Subject(NamedTuple):
    """`ours` and `theirs` take a call, which has the arguments by name."""

    name: str
    ours: Callable
    theirs: Callable
    calls: list
    held: Callable = lambda call: ()  # The tensors of a call that have no gradient.
    as_assumed: Callable = lambda function: function  # For finite differences.


def _of_record(name, library, limit):
    calls = derived.calls_for(name, limit)
    calls = list(filterfalse(has_complex, calls)) or calls
    return Subject(
        name,
        derived.meaningful(library.function(op_name(name)), name),
        derived.meaningful(builtin(name), name),
        list(filter(has_elements, derived.unrefused(name, calls))),
        lambda call: derived.held_in(name, call),
        lambda function: derived.as_assumed(function, name),
    )


def of_formula(function, sizes=((4, 6), (600, 6), (6, 600))):
    assert isinstance(function, forwards.Derived), function
    calls = [function.own(forwards.draw_arguments(*size)) for size in sizes]
    held = [
        name
        for name in function.names
        if name in ("mask", "labels")
        or re.search(rf"{name}\S*\.detach", function.formula)
    ]
    return Subject(
        function.formula,
        function,
        function.reference,
        calls,
        lambda call: [call[name] for name in held],
    )


def subjects(names, target, limit):
    """One library holds those that are records, and another those that are formulas."""
    library = f"sweep_{zlib.crc32(repr(names).encode()):x}"
    records = [name for name in names if name in covered_overloads()]
    formulas = tuple(name for name in names if name not in records)
    if records:
        spec = write_spec(OUTPUT / f"{library}.yaml", map(derived.entry_for, records))
        for name in records:
            yield _of_record(name, load(spec, library, target), limit)
    if formulas:
        found = forwards.derive(formulas, f"{library}_formulas", target)
        yield from map(of_formula, found.values())


def is_own_name(name):
    """Whether it is an overload of the name that its record has, or is a formula."""
    record = covered_overloads().get(name)
    return not record or name.partition(".")[0] == record["names"][0].partition(".")[0]


def _may_fuse(name):
    return is_own_name(name) and "loop" in covered_overloads().get(name, ["loop"])


def main(faults, description, is_swept=lambda name: True):
    """`faults` takes a subject, and gives a line for each. Exits with 1 if there is any.

    With no glob, `is_swept` chooses the names.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("globs", nargs="*", help="of overloads and of formulas")
    parser.add_argument("--target", choices=TARGETS, default="python")
    parser.add_argument("--samples", type=int, default=6, help="for each overload")
    options = parser.parse_args()
    names = [
        name
        for name in NAMES
        if any(fnmatch.fnmatchcase(name, glob) for glob in options.globs)
        or (
            not options.globs
            and is_swept(name)
            and (options.target == "python" or _may_fuse(name))
        )
    ]
    if not names:
        parser.error("no name matches")
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    num_failed = 0
    for subject in subjects(names, options.target, options.samples):
        found = list(faults(subject))
        num_failed += bool(found)
        for line in found:
            print(f"{subject.name}: {line}", flush=True)
    print(f"{len(names) - num_failed} of {len(names)} hold")
    raise SystemExit(bool(num_failed))
