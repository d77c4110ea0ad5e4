"""The files that hold the kernels of one file of C++ nodes, or of a Python package."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from derivgen.emit.cpp.layout import wrapped
from derivgen.emit.loops.hosts import host_lines, host_steps, variant_tables
from derivgen.emit.loops.kernels import KernelPrinter
from derivgen.emit.python.hosts import BackEnd, digest_of
from derivgen.emit.templates import Templates
from derivgen.kernel.loops import Kernel
from derivgen.kernel.regions import Region


class RegionText(NamedTuple):
    name: str
    functions: list[str]
    host: str


def region_text(region: Region) -> RegionText:
    printers = _printers(region)
    functions = [_laid_out(printer.lines) for printer in printers.values()]
    return RegionText(region.name, functions, _laid_out(host_lines(region, printers)))


def loop_files(
    stem: str, regions: Sequence[RegionText], templates: Templates
) -> dict[str, str]:
    functions = [text for region in regions for text in region.functions]
    hosts = [region.host for region in regions]
    return {
        f"{stem}.h": templates.render("cpp/loops/loops.h.jinja", functions=functions),
        f"{stem}.cpp": templates.render(
            "cpp/loops/loops.cpp.jinja", stem=stem, hosts=hosts
        ),
    }


def cpu_back_end(
    namespace: str, regions: Sequence[Region], templates: Templates
) -> BackEnd:
    functions, tables, steps = list[str](), dict[str, str](), {}
    for region in regions:
        printers = _printers(region)
        functions += (
            f"#ifdef WITH_{at.name}\n{_laid_out(at.lines)}\n#endif"
            for at in printers.values()
        )
        tables |= variant_tables(region)
        steps[region] = [host_steps(at, printers) for at in region.variants]
    files = {
        "_kernels.h": templates.render("cpp/loops/loops.h.jinja", functions=functions),
        "_kernels.cpp": templates.render(
            "python/cpu/_kernels.cpp.jinja", tables=tables
        ),
        **templates.kernel_runtime(),
        **templates.runtime("python/cpu", "*.py"),
    }
    index = {"digest": digest_of(files.values()), "kernels": list(tables)}
    files["_kernels.json"] = json.dumps(index, indent=2) + "\n"
    definition = f'CpuKernels("{index["digest"]}")'
    helpers = {"_cpu": ["CpuKernels", "launch_on_cpu"]}
    return BackEnd("cpu", definition, helpers, steps, files)


def _printers(region: Region) -> dict[Kernel, KernelPrinter]:
    return {at: KernelPrinter(name, at) for at, name in region.kernels.items()}


def _laid_out(lines: Iterable[str]) -> str:
    return "\n".join(part for line in lines for part in wrapped(line))
