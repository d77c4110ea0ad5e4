"""`derivgen bench`: the time and the memory of each op, beside its forward under autograd."""

import argparse
import importlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from derivgen.bench.calls import check_names, chosen_calls
from derivgen.cli import common
from derivgen.cli.build import check_paths
from derivgen.cli.formats.terminal import printable
from derivgen.cli.generate import blaming_templates, result_stream
from derivgen.cli.verify import add_library_arguments, library_options, seconds_of
from derivgen.errors import UsageError
from derivgen.ir.spec import ConcreteCall
from derivgen.kernel.signatures import Sizes
from derivgen.verify.process.compiler import CompiledSpec
from derivgen.verify.process.session import Session
from derivgen.verify.results import first_line
from derivgen.verify.table import aligned

_DTYPES = ("float32", "float64", "bfloat16", "float16")
_WAYS = ("derivgen", "eager", "compiled")
_FIELDS = ("op", "arguments", "on_aten", "error")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number above 0")
    return int(text)


def _size(text: str) -> tuple[str, int]:
    name, sign, size = text.partition("=")
    if not sign:
        raise argparse.ArgumentTypeError(f"`{text}` is not like `N=4096`")
    return name, _count(size)


def _shape(text: str) -> tuple[str, Sizes]:
    if not re.fullmatch(r"\w+=(\w+(,\w+)*)?", text):
        raise argparse.ArgumentTypeError(f"`{text}` is not like `input=N,3`")
    name, *sizes = re.findall(r"\w+", text)
    return name, tuple(_count(at) if at.isdecimal() else at for at in sizes)


def _device(text: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", text):
        raise argparse.ArgumentTypeError(f"`{text}` is not `cpu`, `cuda` or `cuda:N`")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_spec_arguments(parser)
    add = parser.add_argument
    common.add_switch(
        parser, "--compile", "also time the forward under `torch.compile`"
    )
    add(
        "--timeout",
        type=seconds_of,
        default=300,
        metavar="SECONDS",
        help="how long `torch.compile` may take for one op (default: 300)",
    )
    for flag, type, metavar, help in (
        ("--size", _size, "NAME=N", "a size in `shapes`, or with OP:NAME=N one op's"),
        ("--shape", _shape, "TENSOR=SIZES", "a tensor's sizes, as in weight=D,3"),
        ("--constant", str, "TENSOR", "a tensor that needs no gradient"),
        ("--beside", str, "MODULE", "also time its functions that have the ops' names"),
    ):
        common.add_repeatable(parser, flag, metavar, help, type=type)
    add(
        "--elements",
        type=_count,
        default=2**22,
        metavar="N",
        help="the other sizes keep the forward's largest value within this (default: 4194304)",
    )
    add("--dtype", choices=_DTYPES, default=_DTYPES[0], help="(default: float32)")
    add(
        "--device",
        type=_device,
        default="cpu",
        help="`cuda` times the Python nodes with Triton kernels (default: cpu)",
    )
    add("--threads", type=_count, default=1, metavar="N", help="(default: 1)")
    add_library_arguments(parser, default_target="cpp")


def run(arguments: argparse.Namespace) -> int:
    check_paths(arguments)
    loaded = common.load(arguments)
    options = replace(
        library_options(arguments), is_timed=True, has_cpu_kernels=not arguments.no_fuse
    )
    if arguments.device != "cpu" or os.environ.get("TRITON_INTERPRET") == "1":
        if options.fuses and not find_spec("triton"):
            raise UsageError(
                "a GPU's kernels need Triton: pip install 'derivgen[triton]'"
            )
        options = replace(
            options,
            target="python",
            device=arguments.device,
            uses_triton=options.fuses,
            has_cpu_kernels=False,
        )
    with blaming_templates(arguments.templates):
        compiled = CompiledSpec(loaded.resolved, loaded.namespace, options)
    diagnostics = [*loaded.diagnostics, *compiled.diagnostics, *compiled.input_errors]
    common.stop_on_errors(diagnostics)
    common.report(diagnostics, "text")
    entries = [at for at in loaded.resolved.ops if at.op.name in compiled.entries]
    check_names(
        "--constant",
        arguments.constant,
        {name for at in entries for name in at.op.schema.by_name},
    )
    calls = chosen_calls(
        loaded.resolved,
        entries,
        dict(arguments.shape),
        dict(arguments.size),
        arguments.elements,
    )
    with closing(Session(compiled, options, common.show_progress)) as session:
        results = list(_results(session, calls, arguments))
    if arguments.format == "json":
        print(json.dumps(results, indent=2))
    else:
        print(*map(printable, _lines(results)), sep="\n", file=result_stream(arguments))
    return int(any("error" in result for result in results))


def _results(
    session: Session,
    calls: Mapping[str, Sequence[ConcreteCall | None]],
    arguments: argparse.Namespace,
) -> Iterator[dict[str, Any]]:
    job = session.job()  # It says so if there is no torch.
    from derivgen.bench.comparison import Settings, compare
    from derivgen.verify.process.loading import Library

    library = Library(job)
    limit = arguments.timeout if arguments.compile else None
    settings = Settings(
        arguments.dtype,
        arguments.threads,
        arguments.constant,
        limit,
        dict(map(_peer, arguments.beside)),
        library.module if job.options.uses_triton else None,
    )
    pairs = [(name, call) for name, own in calls.items() for call in own]
    for number, (name, call) in enumerate(pairs, 1):
        common.show_progress(f"[{number}/{len(pairs)}] {name}")
        found = {
            "error": "no sizes were found that suit its formulas, `--size` and `--shape`"
        }
        try:
            if call and (entry := session.compiled.entries[name]):
                found = compare(library.checked_op(entry), call, settings)
        except Exception as error:  # The user's own code may raise anything.
            found = {"error": first_line(error)}
        yield {"op": name, **found}


def _peer(module: str) -> tuple[str, ModuleType]:
    if (name := module.rpartition(".")[2]) in (*_WAYS, *_FIELDS):
        raise UsageError(f"`--beside` cannot take a module that is called `{name}`")
    try:
        return name, importlib.import_module(module)
    except Exception as error:
        raise UsageError(f"cannot import {module}: {first_line(error)}") from None


def _table(
    results: Sequence[Mapping[str, Any]], peers: Sequence[str], clock: str
) -> Iterator[str]:
    rows = [["op", "ms", "peak MB"]]
    rows[0] += (
        text for name in peers for text in (f"{name} ms", "peak MB", "speed-up")
    )
    for result in results:
        row, own = [result["op"]], result.get("derivgen", {})
        for name in "derivgen", *peers:
            way = result.get(name, {})
            cells = ["-"] * 3
            if clock in own and clock in way:
                cells = [
                    f"{way[clock] * 1e3:.3f}",
                    f"{way['peak_bytes'] / 2**20:.1f}",
                    f"{way[clock] / own[clock]:.2f}",
                ]
            row += cells[: 2 if name == "derivgen" else 3]
        rows.append(row)
    yield from (*aligned(rows), "")


def _lines(results: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    keys = [key for result in results for key in result if key not in _FIELDS]
    peers = [name for name in dict.fromkeys([*_WAYS[1:], *keys]) if name in keys]
    peers = [name for name in peers if name != "derivgen"]
    yield from _table(results, peers, "seconds")
    if any("graph_seconds" in result.get("derivgen", ()) for result in results):
        yield from ("In a CUDA graph:", *_table(results, peers, "graph_seconds"))
    notes = []
    for result in results:
        own = result.get("derivgen")
        given = (f"{name}={at}" for name, at in result.get("arguments", {}).items())
        notes.append(f"{result['op']}({', '.join(given)})")
        counts = Counter(result.get("on_aten", ())).items()
        calls = ", ".join(name + f" ({count})" * (count > 1) for name, count in counts)
        notes.append(
            f"  on ATen: {calls or 'nothing'}" if own else f"  error: {result['error']}"
        )
        notes += (
            f"  no time for {at}{where}: {result[at][key]}"
            for at in ("derivgen", *peers)
            for key, where in (("error", ""), ("graph_error", " in a graph"))
            if key in result.get(at, ())
        )
    yield from notes
