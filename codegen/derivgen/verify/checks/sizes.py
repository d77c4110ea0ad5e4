"""Large and awkward sizes, where a kernel's last block is partial or an offset wraps."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from derivgen.verify import budget
from derivgen.verify.checks.consistency import check_strides
from derivgen.verify.checks.corpus import Corpus
from derivgen.verify.checks.determinism import (
    check_repeats,
    find_unwritten,
    hidden_cause,
)
from derivgen.verify.checks.fakes import check_fakes
from derivgen.verify.checks.findings import (
    Check,
    Finding,
    Skipped,
    domain_fails,
    failures_in,
    guarded,
    has_errors,
)
from derivgen.verify.checks.gradients import check_backward_runs, check_gradients
from derivgen.verify.checks.nans import check_nan, has_nan
from derivgen.verify.checks.references import check_reference
from derivgen.verify.checks.tangents import check_tangents
from derivgen.verify.dispatch_modes import Overflows
from derivgen.verify.inputs.cases import Case, Kind
from derivgen.verify.inputs.drawing import NOT_FINITE
from derivgen.verify.inputs.growing import (
    Growth,
    enlarged,
    num_elements,
    with_distinct_indices,
    with_last_index,
)
from derivgen.verify.layouts import FAR_LAYOUTS
from derivgen.verify.results import Failure
from derivgen.verify.tensors import is_finite
from derivgen.verify.trial import Trial

# A formula treats every size alike, so past its first shape it gets fewer than a kernel.
_MAX_SIZE_OF_FORMULA = 257
_MAX_SIZE_OF_OPTION = 1025
_MAX_SIZE_OF_EXTRAS = 257  # For strides and `fake`.
_NUM_OPTIONS = 6
_MAX_THREADED_SIZE = 20_000
_PRODUCTS = ("prod", "cumprod")
_NO_MEMORY = "memory ran out"


def _check_unwritten(trial: Trial) -> Iterator[Finding]:
    yield from filter(None, [find_unwritten(trial)])


def _check_new_nan(trial: Trial) -> Iterator[Finding]:
    """A long product underflows, and autograd then gives NaN too."""
    found = failures_in(check_nan(trial))
    if found and (not trial.op.traced or not has_nan(trial.of(trial.op.traced))):
        yield from found


def _overflow(trial: Trial) -> str:
    """A part of a long product may overflow, though the whole does not."""
    has_failed = not is_finite(trial.gradients.values())
    culprit = trial.watched(Overflows).first if has_failed else ""
    return culprit * (culprit in _PRODUCTS)


def _check_tangents(trial: Trial) -> Iterator[Finding]:
    found = list(check_tangents(trial))
    if not (has_errors(found) and domain_fails(check_tangents, trial)):
        yield from found


def _checks(trial: Trial, size: int) -> Iterator[tuple[Check, Trial]]:
    yield check_backward_runs, trial
    is_opaque = trial.op.is_opaque
    if is_opaque:
        yield _check_unwritten, trial.inside
        yield check_fakes, trial.inside
    yield _check_new_nan, trial.inside
    yield check_reference, trial
    yield check_gradients, trial
    if size <= _MAX_SIZE_OF_EXTRAS if is_opaque else 32 < size < 64:
        yield check_strides, trial.inside
    if is_opaque or 32 < size < 64:
        yield _check_tangents, trial
    if is_opaque and 64 < size < 128:
        yield check_repeats, trial.inside


@dataclass
class _Ladder:
    """One growth, from size to size."""

    corpus: Corpus
    growth: Growth
    siblings: Sequence[Growth]
    number: int

    def _case(self, size: int) -> Case | str:
        """Or why there is none."""
        drawer, growth = self.corpus.drawer, self.growth
        self.corpus.reseed(self.number << 20 | size)
        case = enlarged(drawer, growth, size, self.siblings)
        if num_elements(case) > budget.MAX_ELEMENTS:
            return "the inputs would be too large"
        drawer.rejection = ""
        # A kernel may crash on an index that is out of range. If one of PyTorch's
        # own ops takes it, it checks nothing, or the index is into something else.
        if self.corpus.op.has_plain_forward:
            pointing = with_last_index(growth, case, size)
            drawn = drawer.redrawn(pointing) if pointing is not case else None
            past = with_last_index(growth, case, size + 1)
            if drawn and not drawer.redrawn(past):
                return drawn
        drawer.rejection = ""
        if drawn := drawer.redrawn(case):
            return drawn
        if budget.is_out_of_memory(drawer.rejection):
            return _NO_MEMORY
        is_finite = drawer.rejection != NOT_FINITE
        return f"the forward raises {drawer.rejection}" if is_finite else NOT_FINITE

    def _findings(self, case: Case, size: int) -> list[Finding]:
        """Up to the first error."""
        found: list[Finding] = []
        trial = self.corpus.trial(case)
        if not trial:
            return found
        trial.case = replace(trial.case, kind=Kind.LARGE)
        for check, given in _checks(trial, size):
            for finding in guarded(check, given, "sizes"):
                if not isinstance(finding, Failure):
                    found += [finding] * (check is check_gradients)
                elif budget.is_out_of_memory(finding.evidence):
                    return [Skipped(_NO_MEMORY)]
                elif finding.is_warning or trial.op.waives(finding.rule, finding.place):
                    found.append(finding)
                elif check is check_gradients and (culprit := _overflow(trial)):
                    summary = f"{finding.summary}, since `{culprit}` overflows"
                    found.append(replace(finding, summary=summary, is_warning=True))
                else:
                    return [hidden_cause(trial) or finding]
            if check is check_backward_runs and found:
                break
        return found

    def _at(self, size: int) -> list[Finding] | str:
        with budget.limited_memory(self.corpus.op.device):
            case = self._case(size)
            found = case if isinstance(case, str) else self._findings(case, size)
        return _NO_MEMORY if found == [Skipped(_NO_MEMORY)] else found

    def _excuse(self, size: int) -> str:
        """What is new at the first size, if that alone explains a failure there."""
        growth = self.growth
        if size % 2 and not growth.size % 2:
            even = self._at(size + 1)
            if not isinstance(even, str) and not has_errors(even):
                self.growth = replace(growth, step=2)
                return "an odd size"
        return "a repeated index" * self._fails_for_repeats(size)

    def _fails_for_repeats(self, size: int) -> bool:
        growth, drawer = self.growth, self.corpus.drawer
        if growth.size == 1:  # Too short to repeat, so the grown one is made distinct.
            case = with_distinct_indices(growth, growth.resized(growth.case, size))
            drawn = drawer.redrawn(case) if growth.indices else None
            return bool(drawn and not has_errors(self._findings(drawn, 0)))
        tensors = growth.case.tensors
        repeated = {
            key: tensors[key].narrow(dim, 0, 1).expand_as(tensors[key]).contiguous()
            for key, dim, _ in growth.axes
            if dim is not None and key in growth.indices
        }
        drawn = drawer.redrawn(growth.case.with_tensors(repeated)) if repeated else None
        return bool(drawn and has_errors(self._findings(drawn, 0)))

    def climb(self, limit: int, deadline: float) -> Iterator[Finding]:
        corpus, first = self.corpus, self.growth
        size, seconds = first.size, []
        while size := next((at for at in self.growth.sizes() if size < at <= limit), 0):
            start = time.process_time()
            found = self._at(size) if start < deadline else "time ran out"
            if isinstance(found, str):
                yield Skipped(f"{first} from {size} on: {found}")
                return
            seconds.append(time.process_time() - start)
            is_first = size == first.sizes()[0] and corpus.op.samples
            excuse = self._excuse(size) if is_first and has_errors(found) else ""
            for finding in found:
                yield _placed(finding, f"when {first} has size {size}", excuse)
            if excuse and self.growth is first:
                return
            corpus.reached[first] = size
            if not budget.may_double(seconds):
                deadline = 0


def _placed(finding: Finding, when: str, excuse: str = "") -> Finding:
    if not isinstance(finding, Failure):
        return finding
    finding = replace(finding, summary=f"{finding.summary}, {when}")
    if not excuse:
        return finding
    return replace(
        finding,
        summary=f"{finding.summary}; no sample has {excuse}",
        help="if the op is not meant for that, make the forward refuse it",
        is_warning=True,
    )


def _options(corpus: Corpus) -> Iterator[tuple[Growth, Sequence[Growth]]]:
    """The growths of each shape again, for the cases that differ from it in an option."""
    for case in corpus.thorough:
        for growths in filter(None, corpus.growths):
            base = growths[0].case
            shapes = [
                {key: (item.shape, item.dtype) for key, item in each.tensors.items()}
                for each in (case, base)
            ]
            changed = {
                name
                for name, value in case.arguments.items()
                if not any(key.name == name for key in base.tensors)
                and value != base.arguments[name]
            }
            if shapes[0] == shapes[1] and changed:
                kept = [
                    replace(growth, case=case)
                    for growth in growths
                    if not any(axis.key.name in changed for axis in growth.axes)
                ]
                yield from ((growth, kept) for growth in kept)


def sweep_sizes(corpus: Corpus) -> Iterator[Finding]:
    op = corpus.op
    deadline = time.process_time() + budget.MAX_SECONDS_PER_OP
    if not any(corpus.growths):
        yield Skipped("the op runs on no larger input that was tried")
    ladders: list[tuple[Growth, Sequence[Growth], int]] = [
        (growth, growths, 2**17 if op.is_opaque or not at else _MAX_SIZE_OF_FORMULA)
        for at, growths in enumerate(filter(None, corpus.growths))
        for growth in growths
    ]
    if op.is_opaque:
        options = list(_options(corpus))[: 3 * _NUM_OPTIONS]
        ladders += [(*pair, _MAX_SIZE_OF_OPTION) for pair in options]
    for number, (growth, siblings, limit) in enumerate(ladders):
        # One slow dimension leaves time for the others.
        now = time.process_time()
        share = (deadline - now) * (1 if number == len(ladders) - 1 else 0.6)
        yield from _Ladder(corpus, growth, siblings, number).climb(limit, now + share)
    yield from _sweep_threads(corpus)


def _sweep_threads(corpus: Corpus) -> Iterator[Finding]:
    """A race needs threads, and an input large enough to be shared among them."""
    growths = next(filter(None, corpus.growths), []) if corpus.op.is_opaque else []
    for growth in growths:
        limit = min(corpus.reached.get(growth, 0), _MAX_THREADED_SIZE)
        for size in [at for at in growth.sizes() if at <= limit][-1:]:
            case = enlarged(corpus.drawer, growth, size, growths)
            if trial := corpus.trial(corpus.drawer.redrawn(case)):
                with budget.threads(2):
                    for item in failures_in(
                        guarded(check_repeats, trial.inside, "sizes")
                    ):
                        yield _placed(item, f"when {growth} has size {size}")


def sweep_offsets(corpus: Corpus) -> Iterator[Finding]:
    op = corpus.op
    check = partial(check_strides, layouts=FAR_LAYOUTS)
    for base in () if op.original else corpus.shapes:
        if not (trial := corpus.trial(corpus.drawer.redrawn(base.case) or base.case)):
            continue
        with budget.limited_memory(op.device):
            corpus.announce(base.case, " with offsets past 2^31")
            found = failures_in(guarded(check, trial.inside, "sizes"))
        for finding in found:
            if budget.is_out_of_memory(finding.evidence):
                yield Skipped(f"offsets past 2^31: {_NO_MEMORY}")
            else:
                yield replace(finding, help="compute offsets in 64-bit integers")
