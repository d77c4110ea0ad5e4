"""Lays a library out as a folder of C++."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from zlib import crc32

from derivgen.emit.cpp.functions import cpp_name, public_function
from derivgen.emit.cpp.layout import Marks
from derivgen.emit.cpp.nodes import OperatorText, operator_texts
from derivgen.emit.cpp.spelling import string
from derivgen.emit.declarations import claim_class_name, helper_titles, kernel_name
from derivgen.emit.loops.files import loop_files
from derivgen.emit.templates import Templates
from derivgen.forking import Runner
from derivgen.ir.spec import Helper
from derivgen.kernel.second_order import fuse_whole
from derivgen.plan.model import LibraryPlan, OperatorPlan
from derivgen.source import Span

# A file costs seconds before its first op, and one edit recompiles all of its ops.
_OPERATORS_PER_FILE = 64
_DIGEST_MARK = "DIGEST"
Origins = dict[str, list[tuple[int, Span]]]


def render_library(
    library: LibraryPlan, templates: Templates, fuses: bool, run: Runner
) -> tuple[dict[str, str], Origins]:
    namespace = library.namespace
    context = {"namespace": namespace, "runtime_namespace": f"derivgen_{namespace}"}
    files: dict[str, str] = {}
    origins: Origins = {}
    groups = _groups(library.operators)
    texts = run([partial(_texts, operator, fuses) for operator in library.operators])
    by_key = {own[-1].key: own for own in texts}
    for name, operators in groups.items():
        printed = [text for operator in operators for text in by_key[operator.key]]
        source = f"{name}.cpp"
        files[source], origins[source] = _nodes(library, name, printed, templates)
        if regions := [region for text in printed for region in text.regions]:
            files |= loop_files(name.replace("nodes", "loops"), regions, templates)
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
    for name in "derivgen_namespace.h", "derivgen_compiler.h":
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


def _texts(operator: OperatorPlan, fuses: bool) -> list[OperatorText]:
    """Of any private op that fusion adds, and then of `operator`."""
    return operator_texts(fuse_whole(operator).operators if fuses else [operator])


def _callees(
    library: LibraryPlan, operators: Sequence[OperatorText], helpers: Collection[Helper]
) -> Iterator[tuple[str, str, str]]:
    """The dispatcher ops that `operators` call: a variable's name, the op's, and a title."""
    keys = {key for operator in operators for key in operator.callees}
    known = {at.key: (at.schema.full_name, at.title) for at in library.operators}
    known |= {at.key: (at.name, at.title) for at in operators}
    for key, (name, title) in known.items():
        if key in keys:
            yield key, f"{library.namespace}::{name}", title
    for helper, title in helper_titles(library).items():
        if helper.op and helper in helpers:
            yield kernel_name(helper), helper.op, title


def _nodes(
    library: LibraryPlan,
    group: str,
    operators: Sequence[OperatorText],
    templates: Templates,
) -> tuple[str, list[tuple[int, Span]]]:
    keys = {operator.key for operator in operators}
    helpers = [
        at for plan in library.operators if plan.key in keys for at in plan.helpers
    ]
    callees = {
        variable: ", ".join(map(string, (*name.partition(".")[::2], title)))
        for variable, name, title in _callees(library, operators, helpers)
    }
    marks, taken, printed = Marks(), set[str](), []
    for operator in operators:
        marks.spans |= operator.spans
        nodes = [
            node._replace(class_name=claim_class_name(node.class_name, taken))
            for node in operator.nodes
        ]
        printed.append(operator._replace(nodes=nodes))
    aten_headers = {header for item in operators for header in item.headers}
    own_headers = dict.fromkeys(
        header for helper in helpers if not helper.op for header in helper.includes
    )
    text = templates.render(
        "cpp/nodes.cpp.jinja",
        namespace=library.namespace,
        group=group,
        digest_mark=_DIGEST_MARK,
        loops=[region for item in operators for region in item.regions],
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
    return f"{head}{crc32(head.encode()):08x}{tail}", origins
