"""Compiles the kernels of `benchmarks.gpu` for sm_90, at its sizes, and reads their machine code.

It needs no GPU. It installs each release of Triton under build/, and fails if a kernel spills.
"""

import argparse
import importlib
import multiprocessing
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

import derivgen
from benchmarks.common import OUTPUT, print_table
from benchmarks.gpu import Case, cases, parser_of
from derivgen.bench.calls import chosen_calls
from derivgen.cli import bench
from derivgen.frontend.files import Context, load_spec
from derivgen.ir.spec import ConcreteCall
from derivgen.pipeline import prepare

RELEASES = ("3.6", "3.7", "latest")
_WARP = 32


class Job(NamedTuple):
    namespace: str
    name: str
    call: ConcreteCall
    constants: Sequence[str]


class Code(NamedTuple):
    """The last two count one turn of every loop, for each element of the largest tile."""

    kernel: str
    num_registers: int
    num_spilt_bytes: int
    load_widths: str
    num_bytes_loaded: float
    num_instructions: float


def job_of(case: Case) -> Job:
    parser = argparse.ArgumentParser()
    bench.add_arguments(parser)
    flags = parser.parse_args([str(case.spec), *case.flags])
    resolved = prepare(load_spec(str(case.spec)), Context()).resolved
    namespace = f"{case.name}_for_sm_90"
    entries = [entry for entry in resolved.ops if entry.op.name == case.name]
    sizes = dict(flags.shape), dict(flags.size), flags.elements
    (call,) = chosen_calls(resolved, entries, *sizes)[case.name]
    options = {"namespace": namespace, "targets": "python", "ops": [case.name]}
    derivgen.generate(case.spec, OUTPUT, triton=True, **options)
    return Job(namespace, case.name, call, flags.constant)


def _num_spilt_bytes(kernel) -> int:
    """As ptxas counts them."""
    from triton.backends.nvidia.compiler import get_ptxas

    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "kernel.ptx")).write_text(kernel.asm["ptx"])
        flags = ["-v", "--fmad=false", "--gpu-name=sm_90a", "-o", f"{source}.o"]
        command = [get_ptxas(90).path, *flags, source]
        log = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    return sum(map(int, re.findall(r"(\d+) bytes spill stores", log)))


def code_of(kernel) -> Code:
    from benchmarks.without_gpu import read_cubin

    usage = read_cubin(kernel, "--dump-resource-usage")
    listing = read_cubin(kernel, "--dump-sass")
    # What follows the last exit is called only for unusual values.
    main = listing.rpartition(" EXIT ")[0]
    names = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+ )?([A-Z][\w.]*)", main)
    loads = (re.search(r"\.[US]?(\d+)\b", at) for at in names if at.startswith("LDG"))
    widths = Counter(int(found[1]) if found else 32 for found in loads)
    shapes = re.findall(r"tensor<(\d+)x(\d+)x", kernel.asm["ttir"])
    area = max((int(rows) * int(columns) for rows, columns in shapes), default=1)
    share = min(kernel.metadata.num_warps * _WARP / area, 1)
    return Code(
        kernel.name,
        int(re.search(r"REG:(\d+)", usage)[1]),
        _num_spilt_bytes(kernel) if "STL" in listing else 0,  # `sin` has those too.
        ", ".join(f"{widths[at]} of {at}" for at in sorted(widths, reverse=True)),
        round(sum(widths.elements()) / 8 * share, 1),
        round(len(names) * share),
    )


def codes_of(job: Job) -> Iterator[Code]:
    from benchmarks.without_gpu import compile_only

    def tensor(name: str, shape: Sequence[int]) -> torch.Tensor:
        dtype = torch.int64 if name in job.call.bounds else torch.bfloat16
        is_tracked = dtype.is_floating_point and name not in job.constants
        return torch.empty(shape, dtype=dtype, device="meta", requires_grad=is_tracked)

    package = importlib.import_module(job.namespace)
    compiled = compile_only(package, "sm_90")
    given = {name: tensor(name, shape) for name, shape in job.call.shapes.items()}
    result = getattr(package, job.name)(**given)
    outputs = result if isinstance(result, tuple) else [result]
    inputs = [item for item in given.values() if item.requires_grad]
    torch.autograd.grad(outputs, inputs, list(map(torch.empty_like, outputs)))
    for part in "forward", "backward":
        if not any(at.name.startswith(f"{job.name}_{part}") for at in compiled):
            raise RuntimeError(f"the {part} of `{job.name}` has no kernel")
    return map(code_of, compiled)


def report(folder: Path, jobs: Sequence[Job]) -> list[str]:
    """It needs a process that has not imported Triton. It gives the kernels that spill."""
    sys.path[:0] = str(folder), str(OUTPUT / "python")
    import triton

    assert Path(triton.__file__).is_relative_to(folder)
    print(f"Triton {triton.__version__}\n", flush=True)
    codes = [code for job in jobs for code in codes_of(job)]
    header = ["Kernel", "Registers", "Bytes spilt", "Loads, by width in bits"]
    print_table([*header, "Bytes loaded an element", "Instructions an element"], codes)
    return [
        f"{at.kernel} on {triton.__version__}" for at in codes if at.num_spilt_bytes
    ]


def installed(release: str) -> Path:
    folder = OUTPUT / f"triton-{release}"
    if not folder.exists():
        name = "triton" if release == "latest" else f"triton=={release}.*"
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*command, "--target", folder, name], check=True)
    return folder


def main() -> None:
    parser = parser_of("benchmarks.machine_code", __doc__)
    help = f"a release to use (default: {', '.join(RELEASES)})"
    parser.add_argument("--triton", action="append", metavar="RELEASE", help=help)
    arguments = parser.parse_args()
    if not (jobs := list(map(job_of, cases(arguments.only or ["*"])))):
        parser.error("no op or kind matches")
    spilling, context = [], multiprocessing.get_context("spawn")
    for folder in map(installed, arguments.triton or RELEASES):
        with ProcessPoolExecutor(1, context) as pool:
            spilling += pool.submit(report, folder, jobs).result()
    if spilling:
        sys.exit(f"These spill registers: {', '.join(spilling)}")
    print("No kernel spills a register.")


if __name__ == "__main__":
    main()
