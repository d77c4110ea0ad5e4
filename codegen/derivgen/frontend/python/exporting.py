"""The spec of a function for all its calls so far, with the function's own parameters."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

from derivgen.diagnostics import Diagnostic, has_errors
from derivgen.errors import SpecError
from derivgen.frontend.files import load_spec
from derivgen.frontend.python.drafts import Draft, Shapes, spec_of
from derivgen.frontend.python.known import NUMBERS, Input, constant
from derivgen.frontend.python.reading import ABSENT, Reading, type_of
from derivgen.frontend.python.results import typed
from derivgen.limits import MAX_DECLARED_CALLS
from derivgen.pipeline import analyze

Calls = Sequence[tuple[Reading, Shapes]]
# For a parameter that has only ever been None, with the word that an annotation would have.
_GUESSES = {
    "Tensor": "Tensor",
    "float": "float",
    "SymInt": "int",
    "ScalarType": "dtype",
    "str": "str",
    "bool": "bool",
}
_MAX_GUESSES = 40


def spec_text(namespace: str, calls: Calls) -> str:
    """One entry, unless the calls have found different code. Raises `SpecError`."""
    entries: list[str] = []
    for group in _grouped(calls, 0):
        try:
            entries.append(_entry(group, 0, len(entries)))
        except SpecError:
            for part in _grouped(group, -1):
                entries.append(_entry(part, -1, len(entries)))
    return spec_of(namespace, entries)


def _grouped(calls: Calls, choice: int) -> list[Calls]:
    groups: dict[object, list[tuple[Reading, Shapes]]] = {}
    for call in calls:
        draft = call[0].shipped.drafts[choice]
        key = isinstance(draft, Draft) and (
            draft.forward,
            *((item.name, item.type.endswith("[]")) for item in draft.inputs),
        )
        groups.setdefault(key, []).append(call)
    found: list[Calls] = []
    for group in groups.values():
        # A number in one call and a tensor in another make two ops.
        kinds: dict[object, list[tuple[Reading, Shapes]]] = {}
        for call in group:
            kinds.setdefault(
                _types(group, choice) is None and _types([call], choice), []
            ).append(call)
        found += kinds.values()
    return found


def _types(calls: Calls, choice: int) -> tuple[str, ...] | None:
    """For each argument, one that takes all of its values."""
    drafts = [reading.shipped.drafts[choice] for reading, _ in calls]
    columns = zip(
        *(draft.inputs for draft in drafts if isinstance(draft, Draft)), strict=True
    )
    found = []
    for column in columns:
        kinds = {item.type for item in column}
        parameter = calls[0][0].shipped.parameters.get(column[0].source)
        if parameter and parameter.default is not parameter.empty:
            default = type_of(parameter.default)
            if default == ABSENT or (default in NUMBERS and kinds & {*NUMBERS}):
                kinds.add(default)
        present = kinds - {ABSENT}
        present = {"Scalar"} if present == {"float", "SymInt"} else present
        if len(present) > 1:
            return None
        found.append("".join(present) + ABSENT * (ABSENT in kinds))
    return (*found,)


def _candidates(calls: Calls, draft: Draft, choice: int) -> Iterator[Draft]:
    options = []
    for item, type in zip(draft.inputs, _types(calls, choice) or (), strict=True):
        parameter = calls[0][0].shipped.parameters.get(item.source)
        words = re.findall(r"\w+", str(parameter.annotation) if parameter else "")
        guesses = sorted(_GUESSES, key=lambda guess: _GUESSES[guess] not in words)
        types = [f"{guess}?" for guess in guesses] if type == ABSENT else [type]
        options.append([item._replace(type=type) for type in types])
    # Those with the fewest second guesses come first.
    ranks = sorted(
        islice(product(*(range(len(items)) for items in options)), 10_000), key=sum
    )
    for rank in ranks[:_MAX_GUESSES]:
        yield replace(
            draft,
            inputs=(*(items[at] for items, at in zip(options, rank, strict=True)),),
        )


def _entry(calls: Calls, choice: int, number: int) -> str:
    draft = calls[0][0].shipped.drafts[choice]
    if not isinstance(draft, Draft):
        raise SpecError(draft)
    draft = replace(draft, name=f"{draft.name}_{number + 1}" if number else draft.name)
    first_errors: list[Diagnostic] = []
    for candidate in _candidates(calls, draft, choice):
        try:
            found = typed(candidate)
        except SpecError as error:
            first_errors = first_errors or error.diagnostics
            continue
        text = found.draft.entry(
            _arguments(calls[0][0], candidate), found.returns, _shapes(calls, candidate)
        )
        spec = load_spec("function.yaml", spec_of("function", [text]).encode())
        if not has_errors(errors := analyze(spec).diagnostics):
            return text
        first_errors = first_errors or found.draft.located(errors)
    raise SpecError(first_errors)


def _arguments(reading: Reading, draft: Draft) -> str:
    """The function's parameters, then what it reads from objects."""

    def has_own_default(item: Input) -> bool:
        return (
            item.source not in reading.shipped.parameters
            and item.name in draft.defaults
        )

    parts, has_default, has_star = [], False, False
    for item in sorted(draft.inputs, key=has_own_default):
        parameter = reading.shipped.parameters.get(item.source)
        default = draft.defaults.get(item.name, ...)
        if parameter:
            default = ... if parameter.default is parameter.empty else parameter.default
        text = _default(default, item.type)
        is_keyword = parameter and parameter.kind is parameter.KEYWORD_ONLY
        if not has_star and (is_keyword or (has_default and not text)):
            parts.append("*")
            has_star = True
        has_default |= bool(text)
        parts.append(draft.declared(item) + text)
    return ", ".join(parts)


def _default(value: object, type: str) -> str:
    """Empty for one that a schema cannot spell."""
    kind = type_of(value)
    is_number = kind in ("float", "SymInt") and type.startswith(("float", "Scalar"))
    if not (is_number or kind in (ABSENT, type.removesuffix("?"))) or "Tensor" in str(
        kind
    ):
        return ""
    if isinstance(value, list | tuple):
        return f"={[*value]}"
    text = ast.unparse(constant(value)).removeprefix("torch@.")
    return "" if "math@" in text else "=" + text.replace("'", '"')


def _shapes(calls: Calls, draft: Draft) -> Shapes:
    names = {item.source: item for item in draft.inputs}
    found = []
    for reading, shapes in calls:
        sources = {item.name: item.source for item in reading.inputs}
        values = {
            names[name].name: value
            for name, value in reading.shipped.values.items()
            if type_of(value) != "ScalarType"
        }
        for call in shapes:
            own = {
                names[sources[key]].name: item
                for key, item in call.items()
                if sources[key] in names
            }
            if any(
                item.name in own and item.type.startswith("Tensor")
                for item in draft.inputs
            ):
                found += [own | values] * (own | values not in found)
    return found[:MAX_DECLARED_CALLS]
