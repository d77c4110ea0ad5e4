"""A Python package whose nodes try kernels before they call ATen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from derivgen.emit.loops.files import cpu_back_end
from derivgen.emit.python.hosts import BackEnd, digest_of, guard_lines, module_text
from derivgen.emit.python.package import render_package
from derivgen.emit.templates import Templates
from derivgen.emit.triton.files import triton_back_end
from derivgen.kernel.facts import CPU, GPU
from derivgen.kernel.fusion import regions_of
from derivgen.kernel.ir import HOST_KINDS
from derivgen.kernel.regions import Region
from derivgen.kernel.second_order import fuse_whole
from derivgen.plan.model import LibraryPlan

_PLANS = ("allocate", "contiguous", "is_autocast", "is_widening", "share", "widened")
# What a guard may import from each module of the run time.
_HELPERS = {
    "_host": [*HOST_KINDS.keys() - _PLANS, "floor_divide", "real"],
    "_launching": ["Region", "edges", "runs_as_op"],
    "_plans": _PLANS,
}


def render_with_kernels(
    library: LibraryPlan, templates: Templates, *, for_cpu: bool, for_triton: bool
) -> dict[str, str]:
    # The back ends share their regions, and the CPU can run whatever suits a GPU.
    wholes = (fuse_whole(at, GPU if for_triton else CPU) for at in library.operators)
    operators = tuple(item for whole in wholes for item in whole.operators)
    library = replace(library, operators=operators)
    regions = list(dict.fromkeys(at for item in operators for at in regions_of(item)))
    files = render_package(library, templates)
    if not regions:
        return files
    makers = [*[triton_back_end] * for_triton, *[cpu_back_end] * for_cpu]
    back_ends = [make(library.namespace, regions, templates) for make in makers]
    helpers = dict(_HELPERS)
    for back_end in back_ends:
        helpers |= back_end.helpers
        files |= back_end.files
    reserved = [name for names in helpers.values() for name in names]
    definitions = (f"{at.name} = {at.definition}" for at in back_ends)
    parts = ["\n".join(['__all__ = ["edges", "runs_as_op"]', *definitions])]
    parts += (text for at in regions for text in _texts(at, back_ends, reserved))
    if for_triton:
        listed = ", ".join(region.name for region in regions)
        parts.append(f'serve_traces("{digest_of(parts)}", triton, [{listed}])')
    files["_regions.py"] = module_text(
        templates,
        "python/regions/_regions.py.jinja",
        parts,
        helpers,
        namespace=library.namespace,
    )
    return files | templates.runtime("python/regions", "*.py")


def _texts(
    region: Region, back_ends: Sequence[BackEnd], reserved: Sequence[str]
) -> Iterator[str]:
    guards = []
    for back_end in back_ends:
        names: list[str] = []
        for variant, steps in zip(region.variants, back_end.steps[region], strict=True):
            names.append(f"_{region.name}_{back_end.name}_{len(names)}")
            yield "\n".join(guard_lines(names[-1], region, variant, steps, reserved))
        guards.append(f"{back_end.name}: [{', '.join(names)}]")
    fields = f'"{region.name}", {region.num_outputs}, {{{", ".join(guards)}}}'
    yield f"{region.name} = Region({fields})"
