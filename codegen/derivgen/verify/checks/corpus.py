"""What the deeper checks start from: the cases on which the basic ones have passed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from derivgen.verify.inputs.cases import Case, Kind, outline
from derivgen.verify.inputs.drawing import Drawer
from derivgen.verify.inputs.growing import Growth, growths_of
from derivgen.verify.inputs.variations import Base, distinct_bases
from derivgen.verify.tensors import Sampler
from derivgen.verify.trial import Trial


class Corpus:
    def __init__(
        self,
        drawer: Drawer,
        bases: Sequence[Base],
        trial_of: Callable[[Case], Trial | None],
    ) -> None:
        self.op = drawer.op
        self.drawer = drawer
        self.bases = bases
        self.cases: list[Case] = []
        self.num_new_cases = 0
        self.reached: dict[Growth, int] = {}  # The largest size that fitted the budget.
        self._trial_of = trial_of
        self._column, self._number = "", 0

    def begin(self, column: str, number: int) -> None:
        self._column, self._number, self.num_new_cases = column, number, 0
        self.reseed(0)

    def reseed(self, part: int) -> None:
        """So that where a budget ran out changes no later input."""
        self.drawer.sampler = Sampler(hash((self.op.seed, self._number, part)))

    @cached_property
    def thorough(self) -> list[Case]:
        """The main shapes, and each option."""
        return [
            case for case in self.cases if case.kind is Kind.THOROUGH and case.filled
        ]

    @cached_property
    def shapes(self) -> list[Base]:
        return distinct_bases(self.bases)

    @cached_property
    def growths(self) -> list[list[Growth]]:
        """For each of `shapes`."""
        return [growths_of(self.drawer, base) for base in self.shapes]

    def announce(self, case: Case, detail: str = "") -> None:
        inputs = outline(case.arguments)
        self.op.announce(f"the {self._column} check{detail}, on {inputs}")

    def known(self, case: Case) -> Trial:
        """For one of `cases`, with the op's own inputs."""
        self.announce(case)
        return Trial(self.op, case).inside

    def trial(self, case: Case | None) -> Trial | None:
        """For a new case. None if there is nothing to differentiate."""
        trial = case and self._trial_of(replace(case, kind=Kind.PLAIN))
        if not trial or not trial.tracked:
            return None
        with suppress(Exception):  # A check will tell of that.
            if not trial.outputs:
                return None
        self.num_new_cases += 1
        self.announce(trial.case)
        return trial
