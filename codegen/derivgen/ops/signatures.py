"""ATen's signatures, so that formulas can be typed with no torch installed."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import yaml

from derivgen.diagnostics import TextError, quote
from derivgen.errors import UsageError
from derivgen.ir.schema import Schema, parse_schema

TABLE_PATH = Path(__file__).with_name("aten_signatures.txt")
CPP_NAMES_PATH = Path(__file__).with_name("cpp_names.txt")


class Flag:
    """The letters before a signature in the table."""

    FUNCTION = "f"  # C++ has `at::NAME`.
    METHOD = "m"  # C++ has `Tensor::NAME`.
    PYTHON_FUNCTION = "F"
    PYTHON_METHOD = "M"
    POINTWISE = "p"
    RANDOM = "r"
    COMPOSITE = "c"  # Made of other ops, so it may return its input undeclared.
    NO_DEFAULTS = "d"  # Some C++ parameters lack the schema's defaults.
    OWN = "o"  # Not ATen's. Each back end's run time has it, among its `formulas`.


_OWN_ROWS = [
    # Backward runs under forward's autocast, which would narrow the products in a rule.
    (Flag.OWN, "uncast_matmul(Tensor self, Tensor other) -> Tensor"),
    # Whether all of it is true. False wherever its values cannot be read, as in a trace.
    (Flag.OWN, "is_surely(Tensor mask) -> bool"),
    # In elements, for an op on these. It is 0 wherever an op has to run whole, as in a trace.
    (Flag.OWN, "block_size(Tensor[] tensors) -> int"),
    # Which of ATen's kernels these call depends on the device, and on PyTorch's settings.
    (
        Flag.OWN + Flag.RANDOM,
        "attention_forward(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, "
        "float dropout_p, bool is_causal, float? scale, bool enable_gqa) "
        "-> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    ),
    (
        Flag.OWN,
        "attention_backward(Tensor grad_output, Tensor query, Tensor key, Tensor value, "
        "Tensor? attn_mask, Tensor result, Tensor kernel, Tensor logsumexp, Tensor seed, "
        "Tensor offset, bool is_causal, float? scale) -> (Tensor, Tensor, Tensor)",
    ),
]


@dataclass(eq=False, repr=False)
class AtenFunction:
    """One overload."""

    text: str
    flags: str

    def __repr__(self) -> str:
        return f"AtenFunction({self.text!r})"

    @cached_property
    def schema(self) -> Schema:
        return parse_schema(self.text)

    @cached_property
    def qualified_name(self) -> str:
        return f"aten.{self.schema.name}"


class AtenTable:
    """Signatures by name. Each is parsed only when a formula asks for it."""

    def __init__(self, rows: Iterable[tuple[str, str]], is_authoritative: bool) -> None:
        # False for the packaged table, since forks and other releases differ from it.
        self.is_authoritative = is_authoritative
        self._overloads: dict[str, list[AtenFunction]] = {}
        self._by_full_name: dict[str, AtenFunction] = {}
        for flags, text in rows:
            function, full_name = AtenFunction(text, flags), text.partition("(")[0]
            self._by_full_name.setdefault(full_name, function)
            self._overloads.setdefault(full_name.partition(".")[0], []).append(function)

    def overloads(self, name: str) -> list[AtenFunction]:
        return self._overloads.get(name, [])

    def find(self, full_name: str) -> AtenFunction | None:
        return self._by_full_name.get(full_name)

    def names(self, flag: str = "") -> list[str]:
        return [
            name
            for name, overloads in self._overloads.items()
            if any(flag in overload.flags for overload in overloads)
        ]


@cache
def packaged_table() -> AtenTable:
    lines = TABLE_PATH.read_text("utf-8").splitlines()[1:]
    return AtenTable([line.partition(" ")[::2] for line in lines] + _OWN_ROWS, False)


@cache
def cpp_names() -> frozenset[str]:
    """What C++ can call beside ops: `NAME` in `at::`, and `Tensor::NAME`."""
    return frozenset(CPP_NAMES_PATH.read_text("utf-8").splitlines()[1:])


def read_native_functions(path: str, data: bytes) -> AtenTable:
    """The table of another release or a fork. Findings that rest on it are errors."""
    try:
        entries = yaml.load(data, yaml.CSafeLoader)
    except (yaml.YAMLError, ValueError) as error:  # ValueError is for a bad date.
        reason = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise UsageError(f"{path} is not valid YAML: {reason}") from None
    if not entries or not isinstance(entries, list):
        raise UsageError(
            f"{path} is not a native_functions.yaml, which is a list of `- func:` entries"
        )
    rows: list[tuple[str, str]] = []
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict) or not isinstance(entry.get("func"), str):
            raise UsageError(
                f"{path} is not a native_functions.yaml: entry {number} has no `func`"
            )
        try:
            parse_schema(entry["func"])
        except TextError as error:
            message = f"{path}: in {quote(entry['func'])}: {error.message}"
            raise UsageError(message) from None
        rows += native_function_rows([entry])
    # No entry spells out what `autogen` derives, so only the packaged table has those.
    derived = (
        packaged_table().find(name.strip())
        for entry in entries
        for name in str(entry.get("autogen")).split(",")
    )
    rows += [(function.flags, function.text) for function in derived if function]
    return AtenTable(rows + _OWN_ROWS, is_authoritative=True)


def native_function_rows(
    entries: Iterable[Mapping[str, Any]],
) -> Iterator[tuple[str, str]]:
    """The flags and signature of each entry of a `native_functions.yaml`."""
    for entry in entries:
        text = " ".join(entry["func"].split())
        if re.search(r"\*, .*!.*\) ->", text):
            continue  # An `out=` variant, which no formula can use.
        variants = str(entry.get("variants", "function"))
        tags = str(entry.get("tags", ""))
        dispatch = str(entry.get("dispatch") or "")
        has_kernel = "structured_delegate" in entry or bool(dispatch)
        flags = {
            Flag.FUNCTION: "function" in variants,
            Flag.METHOD: "method" in variants,
            Flag.POINTWISE: "pointwise" in tags,
            Flag.RANDOM: "nondeterministic_seeded" in tags,
            Flag.COMPOSITE: not has_kernel or "CompositeImplicitAutograd" in dispatch,
            Flag.NO_DEFAULTS: "cpp_no_default_args" in entry,
        }
        yield "".join(flag for flag, is_set in flags.items() if is_set), text
