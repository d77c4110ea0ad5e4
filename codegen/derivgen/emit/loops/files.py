"""The files that hold the kernels of one file of nodes."""

from collections.abc import Iterable, Sequence

from derivgen.emit.cpp.layout import wrapped
from derivgen.emit.loops.hosts import host_lines
from derivgen.emit.loops.kernels import KernelPrinter
from derivgen.emit.templates import Templates
from derivgen.kernel.regions import Region


def loop_files(
    stem: str, regions: Sequence[Region], templates: Templates
) -> dict[str, str]:
    functions, hosts = list[str](), list[str]()
    for region in regions:
        printers = {
            kernel: KernelPrinter(name, kernel)
            for kernel, name in region.kernels.items()
        }
        functions += (_laid_out(printer.lines) for printer in printers.values())
        hosts.append(_laid_out(host_lines(region, printers)))
    return {
        f"{stem}.h": templates.render("cpp/loops/loops.h.jinja", functions=functions),
        f"{stem}.cpp": templates.render(
            "cpp/loops/loops.cpp.jinja", stem=stem, hosts=hosts
        ),
    }


def _laid_out(lines: Iterable[str]) -> str:
    return "\n".join(part for line in lines for part in wrapped(line))
