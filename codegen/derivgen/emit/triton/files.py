"""The files that Triton kernels add to a Python package."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence

from derivgen.emit.python.formatting import wrap
from derivgen.emit.python.package import render_package
from derivgen.emit.templates import Templates
from derivgen.emit.triton import expressions, hosts
from derivgen.emit.triton.kernels import KernelPrinter
from derivgen.kernel.facts import GPU
from derivgen.kernel.fusion import fuse_library, regions_of
from derivgen.kernel.loops import Kernel
from derivgen.kernel.regions import Region
from derivgen.plan.model import LibraryPlan


def render_with_kernels(library: LibraryPlan, templates: Templates) -> dict[str, str]:
    """The whole package, whose nodes try a kernel before they call ATen."""
    library = fuse_library(library, GPU)
    regions = [region for item in library.operators for region in regions_of(item)]
    files = render_package(library, templates)
    return files | _files(library.namespace, regions, templates) if regions else files


def _files(
    namespace: str, regions: Sequence[Region], templates: Templates
) -> dict[str, str]:
    kernels, guards = list[str](), list[str]()
    for region in regions:
        printers = _printers(region)
        kernels += ("\n".join(printer.lines) for printer in printers.values())
        guards.append("\n".join(hosts.host_lines(region, printers)))
    runtime = templates.runtime("python/triton", "*.py")
    whole = "".join([*kernels, *guards, *runtime.values()])
    digest = hashlib.sha256(whole.encode()).hexdigest()[:16]

    def module(name: str, parts: list[str], helpers: Mapping[str, list[str]]) -> str:
        used = set(re.findall(r"(?<![\w.])\w+", re.sub("#.*", "", "\n".join(parts))))
        imports = {key: _sorted(used.intersection(at)) for key, at in helpers.items()}
        context = {"namespace": namespace, "digest": digest, "parts": parts}
        template = f"python/triton/{name}.jinja"
        return wrap(templates.render(template, used=used, imports=imports, **context))

    return runtime | {
        "_triton.py": module("_triton.py", guards, hosts.HELPERS),
        "_triton_kernels.py": module(
            "_triton_kernels.py", kernels, expressions.HELPERS
        ),
    }


def _printers(region: Region) -> dict[Kernel, KernelPrinter]:
    printers, names = dict[Kernel, KernelPrinter](), region.kernels
    for variant in region.variants:
        kernels = [step for step in variant.steps if isinstance(step, Kernel)]
        stores = [store for kernel in kernels for store in kernel.stores]
        printers |= {at: KernelPrinter(names[at], at, stores) for at in kernels}
    return printers


def _sorted(names: Iterable[str]) -> list[str]:
    """As isort has them."""
    return sorted(names, key=lambda name: (not name.isupper(), name))
