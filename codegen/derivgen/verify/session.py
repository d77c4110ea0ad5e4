"""Verifies a spec: generates its nodes, has each op checked, and places the failures."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from derivgen.diagnostics import Diagnostic
from derivgen.errors import SpecError, UsageError
from derivgen.frontend.resolve.model import ResolvedSpec
from derivgen.output.files import locked
from derivgen.output.folders import folder_of, write_output
from derivgen.pipeline import Rendered, is_chosen, render
from derivgen.verify.entries import EntryReader
from derivgen.verify.jobs import Job
from derivgen.verify.results import ENTRY, Failure, Place, Report, all_skipped
from derivgen.verify.supervisor import Supervisor

DEFAULT_TIMEOUT = 30.0


@dataclass(frozen=True)
class Options:
    target: str = "python"
    device: str = "cpu"
    seed: int = 0
    timeout: float = DEFAULT_TIMEOUT
    op_patterns: Sequence[str] = ()
    keep_going: bool = False
    ignored: Collection[str] = ()
    imports: Sequence[str] = ()
    search_path: Sequence[
        str
    ] = ()  # For modules, after the spec's folder and this one.
    templates: Path | None = None
    fuses: bool = True
    # For C++. Without `build_dir`, nothing is kept.
    sources: Sequence[Path] = ()
    include_dirs: Sequence[Path] = ()
    build_dir: Path | None = None


class Session:
    """Nothing is written or run until `start` or `verify`. Call `close` at the end."""

    def __init__(
        self,
        resolved: ResolvedSpec,
        namespace: str,
        options: Options,
        progress: Callable[[str], None] = lambda line: None,
    ) -> None:
        self.resolved = resolved
        self.namespace = namespace
        self.options = options
        self.progress = progress
        spec_folder = os.path.dirname(os.path.abspath(resolved.spec.source.path))
        self._search_path = [spec_folder, os.getcwd(), *options.search_path]
        self._cleanup = ExitStack()
        self._supervisor: Supervisor | None = None
        self._reader = EntryReader(resolved, namespace, options.device, options.ignored)
        chosen = [
            item
            for item in resolved.ops
            if is_chosen(item.op.name, options.op_patterns)
        ]
        self._entries = {item.op.name: self._reader.read(item) for item in chosen}
        called = [
            op.name for op in self._reader.package.called_ops if options.op_patterns
        ]
        self.rendered: Rendered = render(
            resolved,
            namespace=namespace,
            targets=[options.target],
            op_patterns=[*options.op_patterns, *called],
            keep_going=options.keep_going,
            templates=options.templates,
            fuses=options.fuses,
        )
        generated = set(self.rendered.op_names.get(options.target, ()))
        self.op_names = [name for name in self._entries if name in generated]

    def _library(self, folder: Path) -> Path:
        """Raises `SpecError` if the C++ does not compile."""
        options, output = self.options, self.options.build_dir or folder
        generated = folder_of(output, options.target, self.namespace)
        generated.mkdir(parents=True, exist_ok=True)
        self._cleanup.enter_context(locked(generated.parent))
        write_output(output, self.namespace, self.rendered.folders)
        if options.target == "python":
            return generated
        from derivgen.compile.library import CompileError, compile_library
        from derivgen.compile.tracing import trace_errors

        self.progress(f"compiling the C++ nodes of `{self.namespace}`")
        try:
            return compile_library(
                generated,
                output / "debug" / self.namespace,
                sources=options.sources,
                include_dirs=options.include_dirs,
                is_debug=True,
                progress=self.progress,
            )
        except CompileError as error:
            self.progress(error.log)
            origins, spec = self.rendered.origins, self.resolved.spec
            raise SpecError(trace_errors(error.log, generated, origins, spec)) from None

    def start(self) -> Supervisor:
        """Writes and compiles the nodes, if that is still to do."""
        try:
            self._supervisor = self._supervisor or self._new_supervisor()
        except BaseException:
            self.close()
            raise
        return self._supervisor

    def _new_supervisor(self) -> Supervisor:
        if not find_spec("torch"):
            raise UsageError("verifying needs PyTorch: `pip install 'derivgen[torch]'`")
        options = self.options
        folder = Path(
            self._cleanup.enter_context(TemporaryDirectory(prefix="derivgen-"))
        )
        formulas = folder / "formulas"
        formulas.mkdir()
        for name, text in self._reader.package.files().items():
            (formulas / name).write_text(text, encoding="utf-8")
        job = Job(
            self.namespace,
            options.target,
            str(self._library(folder)),
            str(formulas),
            str(folder / "step"),
            self._search_path,
            options.imports,
            options.device,
            options.seed,
        )
        supervisor = Supervisor(job, options.timeout)
        self._cleanup.callback(supervisor.close)
        return supervisor

    def verify(self, name: str, command: str = "") -> tuple[Report, list[Diagnostic]]:
        """`command` repeats the run for this op, and goes into each message."""
        entry = self._entries[name]
        if entry is None:
            found = [item for item in self._reader.diagnostics if item.op == name]
            failures = [Failure(item.rule, ENTRY, item.message) for item in found]
            return (
                Report(
                    name,
                    all_skipped("its samples or its reference have errors"),
                    failures,
                ),
                found,
            )
        report = self.start().verify(entry)
        report.failures = [
            item
            for item in report.failures
            if (item.rule, item.place) not in entry.waivers
        ]
        return report, [
            self._diagnostic(name, failure, command) for failure in report.failures
        ]

    def _diagnostic(self, name: str, failure: Failure, command: str) -> Diagnostic:
        spans = self._reader.spans[name]
        span = (
            spans.get(failure.place)
            or spans.get(Place(failure.place.kind))
            or spans[ENTRY]
        )
        first, *rest = failure.lines
        if command and failure.inputs:
            rest.append(f"repeat: {command}")
        return Diagnostic(
            failure.rule,
            "\n".join([f"`{name}`: {first}", *rest]),
            span,
            name,
            "warning" if failure.is_warning else "error",
            failure.help or None,
        )

    def close(self) -> None:
        self._supervisor = None
        self._cleanup.close()
