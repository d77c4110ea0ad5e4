"""Verifies a spec: writes its nodes, has each op checked, and places the failures."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from derivgen.checks.catalog.numerics import RULES
from derivgen.checks.waivers import is_waived
from derivgen.compile.kernels import compile_into_package
from derivgen.compile.shared_library import compile_library
from derivgen.compile.toolchain import CompileError
from derivgen.compile.tracing import trace_errors
from derivgen.diagnostics import Diagnostic
from derivgen.errors import SpecError, UsageError
from derivgen.output.files import locked, write_if_changed
from derivgen.output.folders import folder_of, write_output
from derivgen.source import Span
from derivgen.verify.process.compiler import CompiledSpec
from derivgen.verify.process.jobs import Entry, Job, Options
from derivgen.verify.process.supervisor import Supervisor
from derivgen.verify.results import ENTRY, Failure, Place, Report, all_skipped


class Session:
    """Nothing is written or run until `start` or `verify`. Call `close` at the end."""

    def __init__(
        self,
        compiled: CompiledSpec,
        options: Options,
        progress: Callable[[str], None] = lambda line: None,
    ) -> None:
        self.compiled = compiled
        self.options = options
        self.progress = progress
        self.op_names = list(compiled.entries)
        spec_folder = os.path.dirname(os.path.abspath(compiled.spec.source.path))
        self._search_path = [spec_folder, os.getcwd(), *options.search_path]
        self._cleanup = ExitStack()
        self._supervisor: Supervisor | None = None

    def _library(self, folder: Path) -> Path:
        """Raises `SpecError` if the C++ does not compile."""
        options, output = self.options, self.options.build_dir or folder
        namespace = self.compiled.namespace
        generated = folder_of(output, options.target, namespace)
        generated.mkdir(parents=True, exist_ok=True)
        self._cleanup.enter_context(locked(generated.parent))
        write_output(output, namespace, self.compiled.folders)
        try:
            if options.target == "python":
                if options.has_cpu_kernels:
                    self.progress(f"compiling the kernels of `{namespace}`")
                    compile_into_package(generated, is_debug=not options.is_timed)
                return generated
            self.progress(f"compiling the C++ nodes of `{namespace}`")
            return compile_library(
                generated,
                output / ("release" if options.is_timed else "debug") / namespace,
                sources=options.sources,
                include_dirs=options.include_dirs,
                is_debug=not options.is_timed,
                progress=self.progress,
            )
        except CompileError as error:
            self.progress(error.log)
            origins, spec = self.compiled.origins, self.compiled.spec
            raise SpecError(trace_errors(error.log, generated, origins, spec)) from None

    def start(self) -> Supervisor:
        """Writes and compiles the nodes, if that is still to do."""
        if self._supervisor is None:
            try:
                self._supervisor = Supervisor(self.job(), self.options.timeout)
            except BaseException:
                self.close()
                raise
            self._cleanup.callback(self._supervisor.close)
        return self._supervisor

    def job(self) -> Job:
        """Writes and compiles the nodes. They last until `close`."""
        options = self.options
        if not find_spec("torch"):
            task = "timing" if options.is_timed else "verifying"
            raise UsageError(f"{task} needs PyTorch: `pip install 'derivgen[torch]'`")
        folder = Path(
            self._cleanup.enter_context(TemporaryDirectory(prefix="derivgen-"))
        )
        formulas = folder / "formulas"
        for name, text in self.compiled.formula_files.items():
            write_if_changed(formulas / name, text.encode())
        return Job(
            self.compiled.namespace,
            options,
            str(self._library(folder)),
            str(formulas),
            str(folder / "step"),
            self._search_path,
        )

    def verify(self, name: str, command: str = "") -> tuple[Report, list[Diagnostic]]:
        """`command` repeats the run for this op, and goes into each message."""
        entry = self.compiled.entries[name]
        if entry is None:
            found = [item for item in self.compiled.input_errors if item.op == name]
            failures = [Failure(item.rule, ENTRY, item.message) for item in found]
            outcomes = all_skipped("its samples, reference or domain have errors")
            return Report(name, outcomes, failures), found
        waivers = frozenset(self._waivers(entry))
        report = self.start().verify(replace(entry, waivers=waivers))
        report.failures = [
            item for item in report.failures if (item.rule, item.place) not in waivers
        ]
        return report, [
            self._diagnostic(name, failure, command) for failure in report.failures
        ]

    def _span(self, name: str, place: Place) -> Span:
        spans = self.compiled.spans[name]
        return spans.get(place) or spans.get(Place(place.kind)) or spans[ENTRY]

    def _waivers(self, entry: Entry) -> Iterator[tuple[str, Place]]:
        name = entry.name
        places = [
            *self.compiled.spans[name],
            # These may have no key of their own, and then fall to the entry's name.
            Place("forward"),
            Place("fake"),
            *(Place("fake", kernel) for kernel in entry.kernels),
            *(Place("gradient", argument) for argument in entry.differentiable),
            *(Place("tangent", output) for output in entry.output_names),
        ]
        for rule in RULES:
            for place in places:
                if rule.name in self.options.ignored or any(
                    is_waived(Diagnostic(rule.name, "", self._span(name, at), name))
                    for at in (place, ENTRY)
                ):
                    yield rule.name, place

    def _diagnostic(self, name: str, failure: Failure, command: str) -> Diagnostic:
        first, *rest = failure.lines
        if command and failure.inputs:
            rest.append(f"repeat: {command}")
        return Diagnostic(
            failure.rule,
            "\n".join([f"`{name}`: {first}", *rest]),
            self._span(name, failure.place),
            name,
            "warning" if failure.is_warning else "error",
            failure.help or None,
        )

    def close(self) -> None:
        self._supervisor = None
        self._cleanup.close()
