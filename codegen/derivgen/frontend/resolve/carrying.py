"""What a loop's names and objects hold as a step begins, with a variable for all that changes.

A *place* is a name, a tensor that is written to, or a list. Its *form* is what it holds: a
value, a tuple or a list of forms, or `Lost`.
"""

from collections.abc import Iterator
from typing import NamedTuple

from derivgen.frontend.resolve.bindings import new_local
from derivgen.frontend.resolve.variables import HANDLE, Frame, Lost, State, Variables
from derivgen.ir import types
from derivgen.ir.builders import tuple_value
from derivgen.ir.conversions import join
from derivgen.ir.values import Literal, Value, Variable, name_of

Place = tuple[Frame, str] | Value
Form = Value | Lost | tuple["Form", ...] | list["Form"]
UNSET = Lost(
    "only a step of the loop gives this a value", "assign it before the loop too"
)
_UNTRACKED = Lost(
    "a loop can carry only tensors, numbers, and tuples and short lists of those",
    "give it one type and one length in every step",
)


class Slot(NamedTuple):
    """One value that a loop carries. `path` leads to it within the form of `place`."""

    place: Place
    path: tuple[int, ...]
    type: types.Type

    def within(self, form: Form) -> Value | None:
        for at in self.path:
            is_there = type(form) in (tuple, list) and at < len(form)  # type: ignore[arg-type]
            form = form[at] if is_there else UNSET  # type: ignore[index, assignment]
        return form if isinstance(form, Value) else None

    def holds(self, value: Value | None) -> bool:
        return value is not None and join(self.type, value.type) == self.type


def _table(state: State, place: Place) -> dict[Place, Value | Lost]:
    return state.names if isinstance(place, tuple) else state.contents  # type: ignore[return-value]


def form_at(variables: Variables, place: Place) -> Form:
    def form(held: Value | Lost) -> Form:
        if isinstance(held, Lost):
            return held
        if name_of(held) == "tuple":
            return tuple(map(form, held.operands))
        latest = variables.state.contents.get(held, held)
        if (
            held.type == HANDLE
            and isinstance(latest, Value)
            and name_of(latest) == "tuple"
        ):
            return list(map(form, latest.operands))
        return latest

    unchanged = UNSET if isinstance(place, tuple) else place
    found = _table(variables.state, place).get(place, unchanged)
    return form(found) if isinstance(place, tuple) or place.type == HANDLE else found


def put(variables: Variables, place: Place, form: Form) -> None:
    def held(part: Form) -> Value:
        if isinstance(part, Value):
            return variables.objects.get(part, part)
        if isinstance(part, Lost):
            stand_in = new_local("lost", types.TENSOR)
            variables.state.contents[stand_in] = part
            return stand_in
        whole = tuple_value(*map(held, part))
        return variables.new_list(whole) if isinstance(part, list) else whole

    if isinstance(place, Variable) and isinstance(form, Variable) and form != place:
        form = variables.version_of(place, form) if place.type != HANDLE else form
    is_whole = isinstance(form, Lost) or (
        isinstance(form, Value) and isinstance(place, Value)
    )
    _table(variables.state, place)[place] = form if is_whole else held(form)  # type: ignore[assignment]


def changed_places(before: State, after: State, earlier: set[Value]) -> Iterator[Place]:
    """`earlier` has the objects that were there before."""
    frames = {frame for frame, _ in before.names}
    for key, held in after.names.items():
        if key[0] in frames and before.names.get(key) != held:
            yield key
    for own, contents in after.contents.items():
        if own in earlier and before.contents.get(own, own) != contents:
            yield own


class Slots:
    def __init__(self) -> None:
        self.variables: dict[Slot, Variable] = {}

    def general(
        self, place: Place, name: str, before: Form, after: Form
    ) -> tuple[Form, bool]:
        """The form for the step after one that turned `before` into `after`.

        And whether it can stand for `before` too, so that the first step is like the rest.
        """
        fits = True

        def merged(old: Form, new: Form, path: tuple[int, ...]) -> Form:
            nonlocal fits
            if isinstance(new, Lost):
                fits &= isinstance(old, Lost) or isinstance(place, Value)
                return new
            if not isinstance(new, Value):
                is_alike = type(old) is type(new) and len(old) == len(new)
                fits &= is_alike or isinstance(old, Lost)
                olds: tuple[Form, ...] = old if is_alike else (UNSET,) * len(new)  # type: ignore[assignment]
                parts = zip(olds, new, strict=True)
                return type(new)(
                    merged(*pair, (*path, at)) for at, pair in enumerate(parts)
                )
            if isinstance(old, Value) and old == new:
                return old
            kind = new.type
            is_number = isinstance(old, Value) and {old.type, kind} <= {*types.NUMBERS}
            if is_number:
                assert isinstance(old, Value)
                kind = join(old.type, kind) or kind
            is_flag = isinstance(new, Literal) and not (
                is_number and kind != types.BOOL
            )
            if is_flag or not (kind == types.TENSOR or kind in types.NUMBERS):
                fits &= isinstance(old, Lost)
                return new if is_flag and not isinstance(old, Lost) else _UNTRACKED
            slot = Slot(place, path, kind)
            fits &= isinstance(old, Lost) or (
                isinstance(old, Value) and slot.holds(old)
            )
            return self.variables.setdefault(slot, new_local(name, kind))

        return merged(before, after, ()), fits

    def replaced(self, form: Form, values: dict[Value, Value | Lost]) -> Form:
        if isinstance(form, Value):
            return values.get(form, form)
        if isinstance(form, Lost):
            return form
        return type(form)(self.replaced(part, values) for part in form)
