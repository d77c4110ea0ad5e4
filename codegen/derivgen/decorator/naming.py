"""Turns the sizes of one call into `shapes`: which are fixed, and which share a name.

Two sizes share a name only if the formulas need them equal, and never since they happen to be.
"""

from collections.abc import Collection, Iterator, Mapping
from itertools import count, product

from derivgen.decorator.shapes import Call, Shapes, Sizes, small_dims
from derivgen.ir.spec import LEADING, DeclaredCall
from derivgen.kernel import ir
from derivgen.kernel.facts import MAX_UNROLLED, Unfixed
from derivgen.kernel.inference import Formulas, Inference, infer

_Place = tuple[str, int]  # A tensor, and one of its dimensions.
_Declared = dict[str, list[int | str]]


class _Trial:
    """The call, with numbers at `fixed` and a name of its own at every other place."""

    def __init__(
        self,
        formulas: Formulas,
        sizes: Sizes,
        values: Mapping[str, int],
        fixed: Collection[_Place],
    ) -> None:
        self.formulas, self.sizes, self.values = formulas, sizes, values
        self.fixed = frozenset(fixed)
        self.numbers = {
            (name, dim): size
            for name, own in sizes.items()
            for dim, size in enumerate(own)
        }
        self.symbols = {
            place: ir.Symbol(f"size_{number}", ir.Kind.INTEGER)
            for number, place in enumerate(self.numbers)
            if place not in fixed
        }
        names = {place: symbol.name for place, symbol in self.symbols.items()}
        self.found = self.inferred(self.declared(names))
        solved = self.found.knowledge.solved if self.found else {}
        self.solutions = {at: solved.get(own, own) for at, own in self.symbols.items()}

    def declared(self, names: Mapping[_Place, int | str]) -> _Declared:
        return {
            name: [names.get((name, dim), size) for dim, size in enumerate(own)]
            for name, own in self.sizes.items()
        }

    def inferred(self, declared: _Declared) -> Inference | None:
        sizes = {name: tuple(own) for name, own in declared.items()}
        return infer(self.formulas, DeclaredCall(None, sizes, dict(self.values)))  # type: ignore[arg-type]

    def fixing(self, places: Collection[_Place]) -> "_Trial":
        return _Trial(self.formulas, self.sizes, self.values, {*self.fixed, *places})

    def related(self, terms: Collection[ir.Term]) -> set[_Place]:
        """The named places whose sizes have to do with any of `terms`."""
        atoms = {at for at in ir.in_order(terms) if isinstance(at, ir.Symbol)}
        return {
            place
            for place, size in self.solutions.items()
            if self.symbols[place] in atoms or not atoms.isdisjoint(ir.in_order([size]))
        }

    def broken(self) -> Iterator[ir.Term]:
        """What lowering assumed of the sizes, and this call does not satisfy."""
        if found := self.found:
            actual: dict[ir.Expr, int]
            actual = {symbol: self.numbers[at] for at, symbol in self.symbols.items()}
            gaps = (self.symbols[at] - size for at, size in self.solutions.items())
            for test in *(ir.op("is_zero", gap) for gap in gaps), *found.facts.guard:
                if found.evaluated(test, actual) is False:
                    yield test
            for mismatch in found.mismatches(found.forward).values():
                yield from mismatch.sizes

    @property
    def batch(self) -> set[_Place]:
        """The places that are as large as the first dimension of the first tensor."""
        first = next(iter(self.numbers), None)
        return self.related([self.solutions[first]] if first in self.solutions else [])

    def are_steady(self, places: Collection[_Place]) -> bool:
        """Whether each is short or a weight's, and so unlikely to change with every call."""
        batch, numbers = self.batch, {self.numbers[at] for at in places}
        weights = {self.numbers[at] for at in places if (at[0], 0) not in batch}
        is_short = max(numbers - weights, default=0) <= MAX_UNROLLED
        return bool(places) and is_short and batch.isdisjoint(places)

    def num_unknown_lengths(self) -> int:
        reasons = self.found.forward.opaque.values() if self.found else ()
        return sum("depends on a size" in str(at) for at in reasons)


def shapes_for(formulas: Formulas, call: Call) -> Shapes:
    """With the value of each integer that a size depends on, as on a number of groups."""
    declared = _named_sizes(formulas, call)

    def outcome(values: Mapping[str, int]) -> object:
        found = _Trial(formulas, call.sizes, values, ()).inferred(declared)
        return found and [
            *map(found.shape, found.forward.known),
            len(found.forward.opaque),
        ]

    values = call.values
    usual = values and outcome(values)
    changed = (at for at in values if outcome({**values, at: values[at] + 1}) != usual)
    return {**declared, **{name: values[name] for name in changed}}


def _named_sizes(formulas: Formulas, call: Call) -> _Declared:
    sizes = call.sizes
    small = [(name, dim) for name, own in sizes.items() for dim in small_dims(own)]
    ones = [
        (name, dim)
        for name in call.without_batch
        for dim, size in enumerate(sizes[name])
        if size == 1
    ]
    trial = _Trial(formulas, sizes, call.values, ones)
    if general := _with_leading(_with_broadcasts(trial), 0):
        return general
    trial = trial.fixing({*small} - trial.batch) if small else trial
    trial = _with_requests(_with_broadcasts(_with_lengths(trial)))
    return _with_leading(trial, 1) or _merged(trial)


def _with_broadcasts(trial: _Trial) -> _Trial:
    """Fixes each size of 1 that is broadcast. Another may be a batch that happens to be 1."""
    while True:
        ones = {at for at in trial.symbols if trial.numbers[at] == 1}
        places = ones & trial.related(list(trial.broken()))
        if not places and trial.found and trial.found.forward.opaque:
            # What they meet may have no known shape.
            is_single = not ones.isdisjoint(trial.batch)
            places = {at for at in ones - trial.batch if at[1] or not is_single}
        if not places:
            return trial
        trial = trial.fixing(places)


def _with_lengths(trial: _Trial) -> _Trial:
    """Fixes the sizes that say how many tensors there are, as after `unbind`."""
    for place in reversed(list(trial.symbols)):
        is_free = place in trial.symbols and place not in trial.batch
        is_short = 0 < trial.numbers[place] <= MAX_UNROLLED
        if is_free and is_short and (before := trial.num_unknown_lengths()):
            other = trial.fixing([place])
            trial = other if other.num_unknown_lengths() < before else trial
    return trial


def _with_requests(trial: _Trial) -> _Trial:
    """Fixes the sizes that a call asks for, as a filter's, if the call then has a kernel."""
    while found := trial.found:
        for call, error in found.forward.opaque.items():
            places = trial.related(error.sizes) if type(error) is Unfixed else set()
            other = trial.fixing(places) if trial.are_steady(places) else trial
            if other.found and other.found.is_lowered(call):
                trial = _with_broadcasts(other)
                break
        else:
            break
    return trial


def _merged(trial: _Trial) -> _Declared:
    names: dict[ir.Size, str] = {}
    letters = (
        "".join(word)
        for length in count(1)
        for word in product("BNDMKHWCGEFLPQRSTUVXYZAIJO", repeat=length)
    )
    chosen: dict[_Place, int | str] = {}
    for place, size in trial.solutions.items():
        if not isinstance(size, int):
            chosen[place] = names[size] = names.get(size) or next(letters)
    return trial.declared(chosen)


def _with_leading(trial: _Trial, num_others: int) -> _Declared | None:
    """With `...` for all but the last dimensions, whose loops can then be one, at any rank."""
    merged = _merged(trial)
    longest = max(merged.values(), key=len)
    leading = longest[: len(longest) - num_others]
    if not leading or len({at for at in leading if type(at) is str}) < len(leading):
        return None
    declared: _Declared = {}
    for name, own in merged.items():
        is_led = own[: len(leading)] == leading
        rest = own[len(leading) :] if is_led else own
        if len(rest) > num_others or {*rest} & {*leading}:
            return None
        declared[name] = [LEADING, *rest] if is_led else own
    found = trial.inferred(declared)
    is_open = found and any(LEADING in own for own in found.signature.sizes.values())
    return declared if found and is_open and not found.forward.opaque else None
