"""Chooses the sizes of the calls to time. It needs no torch, so mistakes show before a build."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from derivgen.diagnostics import suggest
from derivgen.errors import CannotGenerate, UsageError
from derivgen.ir.resolved import ResolvedOp, ResolvedSpec
from derivgen.ir.spec import LEADING, ConcreteCall, DeclaredCall, Op
from derivgen.kernel.declared import concrete_call, written_formulas
from derivgen.kernel.signatures import Sizes
from derivgen.link.callees import Callees

_MATRIX = ("N", "D")


def chosen_calls(
    resolved: ResolvedSpec,
    entries: Sequence[ResolvedOp],
    shapes: Mapping[str, Sizes],
    sizes: Mapping[str, int],
    numel: int,
) -> dict[str, list[ConcreteCall | None]]:
    """None is for a call that no sizes were found for. A key of `sizes` may be `OP:NAME`."""
    tensors = (
        at.name
        for entry in entries
        for at in entry.op.schema.arguments
        if at.type.is_tensor
    )
    check_names("--shape", shapes, {*tensors})
    declared = {entry.op.name: _declared(entry.op, shapes) for entry in entries}
    names = {
        f"{prefix}{size}"
        for op, calls in declared.items()
        for call in calls
        for own in call.sizes.values()
        for size in own
        if isinstance(size, str)
        for prefix in ("", f"{op}:")
    }
    check_names("--size", sizes, names)
    found: dict[str, list[ConcreteCall | None]] = {}
    for entry in entries:
        name = entry.op.name
        own = {
            key.partition(":")[2]: at
            for key, at in sizes.items()
            if key.startswith(f"{name}:")
        }
        fixed = {
            key.replace(LEADING, "leading_0"): at
            for key, at in {**sizes, **own}.items()
        }
        try:
            formulas = replace(
                written_formulas(entry, Callees(resolved)).formulas, fits=()
            )
            found[name] = [
                concrete_call(formulas, at, numel, fixed) for at in declared[name]
            ]
        except CannotGenerate:
            found[name] = [None]
    return found


def check_names(flag: str, given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            plain = sorted(item for item in known if ":" not in item)
            help = suggest(name, known) or f"they have {', '.join(plain) or 'none'}"
            raise UsageError(f"`{flag}` names `{name}`, which no chosen op has; {help}")


def _declared(op: Op, shapes: Mapping[str, Sizes]) -> list[DeclaredCall]:
    tensors = [item for item in op.schema.arguments if item.type.is_tensor]
    usual: dict[str, Sizes] = {
        at.name: _MATRIX for at in tensors if not at.type.is_optional
    }
    given = {at.name: shapes[at.name] for at in tensors if at.name in shapes}
    calls = []
    for call in op.shapes or [DeclaredCall(op.name_span, {}, {})]:
        sizes = usual | call.sizes | given
        absent = {at.name: None for at in tensors if at.name not in sizes}
        values = {name: at for name, at in call.values.items() if name not in sizes}
        calls.append(call._replace(sizes=sizes, values=absent | values))
    return calls
