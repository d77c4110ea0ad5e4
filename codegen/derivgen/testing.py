"""The checks of `derivgen verify`, for test suites."""

import os
import shlex
import sys
import warnings
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from derivgen.api import listed, load
from derivgen.checks.selection import select_rules
from derivgen.errors import UsageError
from derivgen.frontend.files import AnyPath
from derivgen.verify.results import BASIC_CHECKS, Report

__all__ = ["check_gradients", "make_spec_test"]


def check_gradients(
    function: Callable[..., Any],
    *args: Any,
    reference: Callable[..., Any] | None = None,
    seed: int = 0,
    ignore: Iterable[str] = (),
    quick: bool = False,
) -> dict[str, str]:
    """Checks the derivatives of `function`, such as a hand-written `Function.apply`.

    `args` is one call. Its other arguments stay, while its tensors' values, sizes,
    strides and precision vary. Those that require grad are differentiated, or all
    floating ones if none does. `reference` takes the same arguments, and gives the
    expected derivatives. `ignore` names rules not to apply. `quick` runs only the basic
    checks, on the given shapes.

    Raises `AssertionError` if a check fails, or if the gradient could not be compared
    with anything. Otherwise gives each check's outcome: `ok`, `warning`, `waived` or
    `skipped: REASON`. A check that `quick` leaves out is there only if it is not `ok`.
    """
    __tracebackhide__ = True
    from derivgen.verify.callables import op_of
    from derivgen.verify.runner import examine

    ignored = select_rules(ignore=listed(ignore)).ignored
    report = examine(op_of(function, args, reference, seed, ignored, quick))
    texts = []
    for item in report.failures:
        lines = [*item.lines, *[f"help: {item.help}"] * bool(item.help)]
        texts.append(f"[{item.rule}] {report.op}: " + "\n  ".join(lines))
    if report.verdict != "passed":
        raise AssertionError(
            "\n".join(texts) or f"{report.op}: {_why_unverified(report)}"
        )
    for text in texts:
        warnings.warn(text, stacklevel=2)
    return {
        check: f"{status}: {reason}" if status == "skipped" else status
        for check, (status, reason) in report.outcomes.items()
        if check in BASIC_CHECKS or status != "ok"
    }


def _why_unverified(report: Report) -> str:
    reasons = (outcome.reason for outcome in report.outcomes.values() if outcome.reason)
    return f"no check could run: {next(reasons, 'each is waived')}"


def make_spec_test(
    spec: AnyPath = "derivatives.yaml",
    *,
    target: str = "python",
    device: str = "cpu",
    seed: int = 0,
    namespace: str | None = None,
    ops: Iterable[str] = (),
    helpers: Iterable[AnyPath] = (),
    imports: Iterable[str] = (),
    sources: Iterable[AnyPath] = (),
    include_dirs: Iterable[AnyPath] = (),
    quick: bool = False,
) -> Callable[[str], None]:
    """A pytest test with one case for each op: `test_ops = make_spec_test("ops.yaml")`.

    The options are the flags of `derivgen verify`. The ops run in one other process, so
    a crash fails only its own case. An op that no check could run on is skipped. Raises
    `SpecError` if the spec has errors.
    """
    import pytest

    from derivgen.verify.process.compiler import compile_spec
    from derivgen.verify.process.jobs import Options
    from derivgen.verify.process.session import Session

    if target not in ("python", "cpp"):
        raise UsageError(f"`target` is 'python' or 'cpp', not {target!r}")
    ops, helpers, imports = listed(ops), listed(helpers), listed(imports)
    options = Options(
        target=target,
        device=device,
        seed=seed,
        is_quick=quick,
        op_patterns=ops,
        imports=imports,
        search_path=sys.path,
        sources=[Path(path).absolute() for path in listed(sources)],
        include_dirs=[Path(path).absolute() for path in listed(include_dirs)],
    )
    compiled = compile_spec(load(spec), helpers, namespace, options)
    session = Session(compiled, options)
    words = ["derivgen", "verify", os.fspath(spec), "--namespace", compiled.namespace]
    words += ["--target", target, "--device", device, "--seed", str(seed)]
    words += ["--quick"] * quick
    repeated: dict[str, Iterable[AnyPath]] = {
        "--helpers": helpers,
        "--import": imports,
        "--source": options.sources,
        "-I": options.include_dirs,
    }
    for flag, items in repeated.items():
        words += [word for item in items for word in (flag, os.fspath(item))]

    @pytest.mark.parametrize("op", session.op_names)
    def test_op(op: str) -> None:
        report, diagnostics = session.verify(op, shlex.join([*words, "--op", op]))
        texts = [f"{item}{item.help_line}" for item in diagnostics]
        if report.verdict == "FAILED":
            pytest.fail("\n".join(texts), pytrace=False)
        if report.verdict == "unverified":
            pytest.skip("\n".join(map(str, diagnostics)) or _why_unverified(report))
        for text in texts:
            warnings.warn(text, stacklevel=1)

    weakref.finalize(test_op, session.close)
    return test_op
