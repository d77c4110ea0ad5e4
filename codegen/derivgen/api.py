"""The Python API. Unlike the commands, it reads no settings and prints nothing."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from derivgen.checks.selection import select_rules
from derivgen.diagnostics import Diagnostic, has_errors, in_file_order
from derivgen.errors import SpecError, UsageError
from derivgen.frontend.files import AnyPath, load_spec, read_context
from derivgen.ir.spec import Spec
from derivgen.pipeline import lint_spec, prepare, render

_Item = TypeVar("_Item", bound=AnyPath)
_TARGETS = ("python", "cpp")


def load(
    path: AnyPath, *, entries_key: str | None = None, extra_keys: Iterable[str] = ()
) -> Spec:
    """Reads a spec. Its mistakes are not raised: `check` gives them.

    An entry whose schema cannot be read is missing from `Spec.ops`. Raises `OSError`.
    """
    return load_spec(
        os.fspath(path), entries_key=entries_key, extra_keys=listed(extra_keys)
    )


def check(
    spec: Spec | AnyPath,
    *,
    helpers: Iterable[AnyPath] = (),
    extend_select: Iterable[str] = (),
) -> list[Diagnostic]:
    """What `derivgen lint` finds, in file order and with waivers applied."""
    selection = select_rules(extend_select=listed(extend_select))
    context = read_context(listed(helpers))
    return lint_spec(_as_spec(spec), context, selection).diagnostics


def generate(
    spec: Spec | AnyPath,
    output_dir: AnyPath = "generated",
    *,
    namespace: str | None = None,
    targets: Iterable[str] = _TARGETS,
    ops: Iterable[str] = (),
    helpers: Iterable[AnyPath] = (),
    keep_going: bool = False,
    triton: bool = False,
) -> list[Diagnostic]:
    """Writes what `derivgen generate` writes, and returns the warnings.

    Raises `SpecError` if the spec has errors, `ValueError` for a wrong argument, and
    `OSError` if a file cannot be read or written. After the first two, nothing has been
    written.
    """
    targets, ops = listed(targets), listed(ops)
    if not targets or not set(targets) <= set(_TARGETS):
        raise UsageError(f"`targets` takes 'python', 'cpp' or both, not {targets}")
    return write_nodes(
        _as_spec(spec),
        Path(output_dir),
        targets,
        namespace=namespace,
        ops=ops,
        helpers=listed(helpers),
        keep_going=keep_going,
        triton=triton,
    )


def write_nodes(
    spec: Spec,
    output: Path,
    targets: Sequence[str],
    *,
    namespace: str | None = None,
    ops: Sequence[str] = (),
    helpers: Sequence[AnyPath] = (),
    keep_going: bool = False,
    triton: bool = False,
    has_cpu_kernels: bool = False,
) -> list[Diagnostic]:
    """`generate`, for callers inside derivgen."""
    from derivgen.output.files import OutputError
    from derivgen.output.folders import write_output
    from derivgen.output.ownership import check_replacement

    resolved, namespace, diagnostics = prepare(
        spec,
        read_context(helpers),
        namespace=namespace,
        op_patterns=ops,
        keep_going=keep_going,
    )
    if has_errors(diagnostics):
        raise SpecError(diagnostics)
    rendered = render(
        resolved,
        namespace=namespace,
        targets=targets,
        op_patterns=ops,
        keep_going=keep_going,
        uses_triton=triton,
        has_cpu_kernels=has_cpu_kernels,
    )
    diagnostics = in_file_order([*diagnostics, *rendered.diagnostics])
    if has_errors(diagnostics):
        raise SpecError(diagnostics)
    try:
        names = rendered.op_names
        diagnostics += check_replacement(resolved.spec, output, namespace, names)
        write_output(output, namespace, rendered.folders, names)
    except OutputError as error:
        raise OSError(str(error)) from None
    return diagnostics


def _as_spec(spec: Spec | AnyPath) -> Spec:
    return spec if isinstance(spec, Spec) else load(spec)


def listed(items: Iterable[_Item]) -> list[_Item]:
    """Wherever a list is expected, a single value will do."""
    is_single = isinstance(items, str | os.PathLike)
    return [items] if is_single else list(dict.fromkeys(items))  # type: ignore[list-item]
