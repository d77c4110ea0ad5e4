"""Joins a spec and the files that it includes into one."""

import os
from collections.abc import Callable
from dataclasses import replace

from derivgen.diagnostics import Diagnostic, quote, suggest
from derivgen.ir.spec import Spec
from derivgen.limits import MAX_FILE_SIZE, MAX_INCLUDE_DEPTH, MAX_INCLUDED_FILES
from derivgen.source import Text


def with_included(root: Spec, read: Callable[[str], Spec]) -> Spec:
    """`root` with the ops and helpers of its files first. `read` reads one by its path."""
    joiner = _Joiner(root, read)
    joiner.add(root, {os.path.realpath(root.source.path): root.source.path})
    files = joiner.files
    found = (item for file in files for item in file.diagnostics)
    return replace(
        root,
        ops=tuple(op for file in files for op in file.ops),
        helpers=tuple(helper for file in files for helper in file.helpers),
        diagnostics=(*joiner.diagnostics, *found),
        included=tuple(file.source for file in files[:-1]),
    )


class _Joiner:
    def __init__(self, root: Spec, read: Callable[[str], Spec]) -> None:
        self.namespace = root.namespace
        self.read = read
        self.files: list[Spec] = []  # Each after those that it includes.
        self.diagnostics: list[Diagnostic] = []
        self.seen: set[str] = set()
        self.size = len(root.source.text)
        self.is_past_limit = False

    def add(self, file: Spec, chain: dict[str, str]) -> None:
        """`chain` has the files that led here, by real path, with their own spelling."""
        folder = os.path.dirname(file.source.path)
        for name in file.includes:
            path = _joined(folder, name.value)
            if self.is_past_limit or not self._exists(name, path):
                continue
            real = os.path.realpath(path)
            if real in chain:
                cycle = [*chain.values()][[*chain].index(real) :]
                message = (
                    f"these files include each other: {' -> '.join([*cycle, path])}"
                )
                self._report(message, name, "remove one `include`")
            elif real not in self.seen:  # Two files may share a third.
                self.seen.add(real)
                if included := self._load(name, path, len(chain)):
                    self.add(included, chain | {real: path})
        self.files.append(file)

    def _exists(self, name: Text, path: str) -> bool:
        if os.path.isfile(path):
            return True
        help = f"it would be {quote(path)}, since it is relative to this file"
        if any(mark in name.value for mark in "*?"):
            help = "name each file: `include` takes no pattern"
        elif "\\" in name.value:
            help = "write `/` between folders, which works on every system"
        elif os.path.isdir(folder := os.path.dirname(path) or "."):
            help = suggest(os.path.basename(path), os.listdir(folder)) or help
        self._report(f"there is no file {quote(name.value)} to include", name, help)
        return False

    def _load(self, name: Text, path: str, depth: int) -> Spec | None:
        if len(self.seen) > MAX_INCLUDED_FILES or depth > MAX_INCLUDE_DEPTH:
            limit = f"{MAX_INCLUDED_FILES:,} files, {MAX_INCLUDE_DEPTH} levels deep"
            self._stop(f"a spec may include at most {limit}", name)
            return None
        try:
            self.size += os.path.getsize(path)
            if self.size > MAX_FILE_SIZE:
                limit = f"{MAX_FILE_SIZE:,} bytes"
                self._stop(f"a spec's files may have at most {limit} in all", name)
                return None
            file = self.read(path)
        except OSError as error:
            self._report(f"cannot read {quote(name.value)}: {error.strerror}", name)
            return None
        if not file.is_library_form and (file.ops or file.helpers):
            message = f"{quote(name.value)} is a bare list, which cannot be included"
            self._report(message, name, "put its items under `ops` or `helpers`")
            return replace(file, ops=(), helpers=(), diagnostics=())
        if self.namespace and file.namespace not in (None, self.namespace):
            message = (
                f"{quote(name.value)} has the namespace `{file.namespace}`, "
                f"and this spec has `{self.namespace}`"
            )
            self._report(message, name, "remove `namespace` from the included file")
        return file

    def _report(self, message: str, name: Text, help: str | None = None) -> None:
        span = name.span
        self.diagnostics.append(Diagnostic("invalid-include", message, span, help=help))

    def _stop(self, message: str, name: Text) -> None:
        self.is_past_limit = True
        self.diagnostics.append(Diagnostic("limit-exceeded", message, name.span))


def _joined(folder: str, name: str) -> str:
    path = os.path.join(folder, name)
    short = os.path.normpath(path)
    # Past a linked folder, `..` leads elsewhere than the shorter path does.
    is_same = "\0" in path or os.path.realpath(short) == os.path.realpath(path)
    return short if is_same else path
