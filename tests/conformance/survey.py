"""Compares every twin of PyTorch's derivatives.yaml with its built-in op."""

import functools
import warnings
from collections import Counter
from dataclasses import dataclass, field

import torch

import derivgen
from derivgen.verify.inputs.opinfo import record_calls
from tests.conformance.replay import GRADIENTS, TANGENTS, Replay
from tests.support.libraries import PYTORCH_SPEC


@dataclass
class Outcome:
    """Of one entry."""

    num_calls: int = 0
    # How many comparisons agreed, by stage. Gradients count only if a node ran.
    agreements: Counter = field(default_factory=Counter)
    has_complex: bool = False
    differences: list[str] = field(default_factory=list)

    @property
    def is_match(self):
        return self.agreements[GRADIENTS] > 0 and not self.differences


@functools.cache
def entries():
    return {op.name: op for op in derivgen.load(PYTORCH_SPEC).ops}


def twin_names(library):
    def is_generated(name):
        name, _, overload = name.partition(".")
        return hasattr(getattr(library.ops, name, None), overload or "default")

    return list(filter(is_generated, entries()))


def builtin(name):
    name, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, name), overload or "default")


def sample_calls(names=None):
    return record_calls(names or list(entries()), only_own=bool(names))


class Survey:
    """Asks the built-in ops about each call once, for any number of back ends."""

    def __init__(self, calls, finite_only=False):
        self.calls = calls
        self.finite_only = finite_only
        self.replays = {}

    def compare(self, name, functions):
        """Each of `functions` claims to be the op `name`."""
        outcome = Outcome()
        # PyTorch makes some tangents from decompositions, which are not in its file.
        has_tangents = any(item.tangents for item in entries()[name].derivatives)
        with (
            warnings.catch_warnings(action="ignore"),
            torch.random.fork_rng(devices=[]),
        ):
            if name not in self.replays:
                calls = self.calls.get(name, ())
                self.replays[name] = [
                    Replay(builtin(name), call, self.finite_only) for call in calls
                ]
            for replay in self.replays[name]:
                outcome.num_calls += 1
                for probe, expected in replay.expected.items():
                    if probe.stage == TANGENTS and not has_tangents:
                        continue
                    found = (replay.difference(item, probe) for item in functions)
                    if difference := next(filter(None, found), None):
                        call = _describe(replay.leaves)
                        outcome.differences.append(f"{probe} of ({call}): {difference}")
                    elif expected.nodes or not probe.inputs or probe.stage == TANGENTS:
                        outcome.agreements[probe.stage] += 1
                        outcome.has_complex |= any(
                            replay.leaves[at].is_complex() for at in probe.inputs
                        )
        return outcome

    def run(self, library, names):
        # In Python the public function has a path of its own, round the dispatcher.
        return {
            name: self.compare(name, {library.function(name), library.overload(name)})
            for name in names
        }


def _describe(leaves):
    return ", ".join(
        f"{leaf.dtype}{list(leaf.shape)}" if torch.is_tensor(leaf) else repr(leaf)
        for leaf in leaves
    ).replace("torch.", "")
