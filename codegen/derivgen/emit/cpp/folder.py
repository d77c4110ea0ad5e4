"""Lays a library out as a folder of C++."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple
from zlib import crc32

from derivgen.emit.cpp.functions import cpp_name, public_function
from derivgen.emit.cpp.layout import Marks
from derivgen.emit.cpp.nodes import OperatorPrinter
from derivgen.emit.cpp.spelling import string
from derivgen.emit.declarations import helper_titles, kernel_name
from derivgen.emit.loops.files import loop_files
from derivgen.emit.templates import Templates
from derivgen.forking import Runner
from derivgen.kernel.second_order import fuse_whole
from derivgen.plan.model import LibraryPlan, OperatorPlan
from derivgen.source import Span

# A file costs seconds before its first op, and one edit recompiles all of its ops.
_OPERATORS_PER_FILE = 64
# What the code of a node calls without qualifying it.
_RUNTIME_NAMES = frozenset({"push", "unbox", "unbox_tensor", "fusion"})
_DIGEST_MARK = "DIGEST"
Origins = dict[str, list[tuple[int, Span]]]


class _Group(NamedTuple):
    files: dict[str, str]  # Its nodes, and then any kernels.
    origins: list[tuple[int, Span]]


def render_library(
    library: LibraryPlan, templates: Templates, fuses: bool, run: Runner
) -> tuple[dict[str, str], Origins]:
    namespace = library.namespace
    context = {"namespace": namespace, "runtime_namespace": f"derivgen_{namespace}"}
    files: dict[str, str] = {}
    origins: Origins = {}
    groups = _groups(library.operators)
    tasks = [
        partial(_rendered, library, *at, templates, fuses) for at in groups.items()
    ]
    for name, group in zip(groups, run(tasks), strict=True):
        files |= group.files
        origins[f"{name}.cpp"] = group.origins
    is_fused = len(files) > len(groups)
    files["runtime.cpp"] = templates.render("cpp/runtime.cpp.jinja", is_fused=is_fused)
    files["library.cpp"] = templates.render(
        "cpp/library.cpp.jinja", groups=list(groups), is_fused=is_fused, **context
    )
    files["CMakeLists.txt"] = templates.render(
        "cpp/CMakeLists.txt.jinja", sources=sorted(files), **context
    )
    functions = [
        public_function(item, namespace, context["runtime_namespace"])
        for item in library.operators
        if item.public_schema
    ]
    header = templates.render(
        "cpp/public.h.jinja",
        functions=functions,
        public_namespace=cpp_name(namespace),
        **context,
    )
    files[f"{namespace}.h"] = Marks().finish(header)[0]
    for name in "derivgen_namespace.h", "derivgen_fakes.h":
        files[f"runtime/{name}"] = templates.render(f"cpp/{name}.jinja", **context)
    for folder in ("cpp", "cpp/loops")[: 1 + is_fused]:
        files |= templates.runtime(folder, "*.h")
    return files, origins


def _groups(operators: Sequence[OperatorPlan]) -> dict[str, list[OperatorPlan]]:
    """By a hash of the name, so that a new op moves no other until the files double."""
    num_files = 1 << (max(len(operators) - 1, 0) // _OPERATORS_PER_FILE).bit_length()
    names = [f"nodes_{at}" for at in range(num_files)] if num_files > 1 else ["nodes"]
    groups: dict[str, list[OperatorPlan]] = {name: [] for name in names}
    for operator in operators:
        groups[names[crc32(operator.key.encode()) % num_files]].append(operator)
    return groups


def _callees(
    library: LibraryPlan, operators: Sequence[OperatorPlan]
) -> Iterator[tuple[str, str, str]]:
    """The dispatcher ops that `operators` call: a variable's name, the op's, and a title."""
    keys = {key for operator in operators for key in operator.callees}
    for callee in {at.key: at for at in (*library.operators, *operators)}.values():
        if callee.key in keys:
            yield callee.key, f"{library.namespace}::{callee.schema.full_name}", callee.title
    helpers = {helper for operator in operators for helper in operator.helpers}
    for helper, title in helper_titles(library).items():
        if helper.op and helper in helpers:
            yield kernel_name(helper), helper.op, title


def _rendered(
    library: LibraryPlan,
    group: str,
    operators: Sequence[OperatorPlan],
    templates: Templates,
    fuses: bool,
) -> _Group:
    if fuses:
        operators = [at for item in operators for at in fuse_whole(item).operators]
    callees = {
        variable: ", ".join(map(string, (*name.partition(".")[::2], title)))
        for variable, name, title in _callees(library, operators)
    }
    marks = Marks()
    class_names: set[str] = set()
    module_names = _RUNTIME_NAMES.union(callees)
    printed = [
        OperatorPrinter(item, module_names, class_names, marks) for item in operators
    ]
    loops = list(dict.fromkeys(at for item in printed for at in item.printer.regions))
    aten_headers = {header for item in printed for header in item.printer.headers}
    helpers = (helper for item in operators for helper in item.helpers if not helper.op)
    own_headers = dict.fromkeys(
        header for helper in helpers for header in helper.includes
    )
    text = templates.render(
        "cpp/nodes.cpp.jinja",
        namespace=library.namespace,
        group=group,
        digest_mark=_DIGEST_MARK,
        loops=loops,
        # In angle brackets, the user's header is never mistaken for one of this folder.
        includes=[
            [f"<{header}>" for header in headers]
            for headers in (sorted(aten_headers), own_headers)
        ],
        callees=[f"{variable}{{{fields}}}" for variable, fields in callees.items()],
        operators=printed,
    )
    text, origins = marks.finish(text)
    head, _, tail = text.rpartition(_DIGEST_MARK)
    files = {f"{group}.cpp": f"{head}{crc32(head.encode()):08x}{tail}"}
    if loops:
        files |= loop_files(group.replace("nodes", "loops"), loops, templates)
    return _Group(files, origins)
