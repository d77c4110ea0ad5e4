"""What Triton kernels add to a Python package."""

from collections.abc import Sequence

from derivgen.emit.python.hosts import BackEnd, digest_of, module_text
from derivgen.emit.templates import Templates
from derivgen.emit.triton import expressions, hosts
from derivgen.emit.triton.kernels import KernelPrinter
from derivgen.kernel.loops import Kernel
from derivgen.kernel.regions import Region


def triton_back_end(
    namespace: str, regions: Sequence[Region], templates: Templates
) -> BackEnd:
    kernels, steps = list[str](), {}
    for region in regions:
        printers = _printers(region)
        kernels += ("\n".join(printer.lines) for printer in printers.values())
        steps[region] = [list(hosts.host_steps(at, printers)) for at in region.variants]
    files = templates.runtime("python/triton", "*.py")
    digest = digest_of([*kernels, *files.values()])
    files["_triton_kernels.py"] = module_text(
        templates,
        "python/triton/_triton_kernels.py.jinja",
        kernels,
        expressions.HELPERS,
        namespace=namespace,
        digest=digest,
    )
    helpers = {
        "_triton_launch": ["TritonKernels"],
        "_triton_plans": hosts.HELPERS.split(),
        "_triton_traces": ["serve_traces"],
    }
    return BackEnd("triton", f'TritonKernels("{digest}")', helpers, steps, files)


def _printers(region: Region) -> dict[Kernel, KernelPrinter]:
    printers, names = dict[Kernel, KernelPrinter](), region.kernels
    for variant in region.variants:
        kernels = [step for step in variant.steps if isinstance(step, Kernel)]
        stores = [store for kernel in kernels for store in kernel.stores]
        printers |= {at: KernelPrinter(names[at], at, stores) for at in kernels}
    return printers
