"""The files that Triton kernels add to a Python package."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Iterator, Sequence

from derivgen.emit.python.formatting import wrap
from derivgen.emit.python.package import render_package
from derivgen.emit.templates import Templates
from derivgen.emit.triton.kernels import HELPERS, Kernel
from derivgen.kernel.groups import RULES, Finish, Group, Output, Step
from derivgen.kernel.library import fuse_library, groups_of
from derivgen.plan.model import LibraryPlan

# A kernel rounds only reals.
_RULES = RULES | dict.fromkeys(("floor", "ceil", "round", "trunc"), "real_only")


def render_with_kernels(library: LibraryPlan, templates: Templates) -> dict[str, str]:
    """The whole package, whose nodes try a kernel before they call ATen."""
    library = fuse_library(library)
    groups = [group for item in library.operators for group in groups_of(item)]
    files = render_package(library, templates)
    return files | _files(library.namespace, groups, templates) if groups else files


def _files(
    namespace: str, groups: Sequence[Group], templates: Templates
) -> dict[str, str]:
    kernels = list(map(Kernel, groups))
    texts = ["\n".join(kernel.lines()) for kernel in kernels]
    used = set(re.findall(r"(?<![\w.])(\w+)[.(]", "\n".join(texts)))
    runtime = templates.runtime("python/triton", "*.py")
    tables = ["\n".join(_table(kernel)) for kernel in kernels]
    whole = "".join([*texts, *tables, *runtime.values()])
    digest = hashlib.sha256(whole.encode()).hexdigest()[:16]
    code = templates.render(
        "python/triton/_triton_kernels.py.jinja",
        namespace=namespace,
        digest=digest,
        imports={
            module: sorted(used & set(names)) for module, names in HELPERS.items()
        },
        kernels=texts,
    )
    groups_code = templates.render(
        "python/triton/_triton.py.jinja",
        levels=sorted({step.level.name for group in groups for step in group.steps}),
        digest=digest,
        tables=tables,
    )
    return {"_triton.py": groups_code, "_triton_kernels.py": wrap(code), **runtime}


def _table(kernel: Kernel) -> Iterator[str]:
    group = kernel.group
    yield f"{group.name} = Group("
    yield f'    "{group.name}",'
    yield "    DIGEST,"
    yield "    steps=["
    for index, step in enumerate(group.steps):
        yield f"        {_step(step)},  # {index}: {step.name or step.instruction}"
    yield "    ],"
    yield "    outputs=["
    yield from (f"        {_output(output)}," for output in group.outputs)
    yield "    ],"
    for name in ("inputs", "settings", "summable", "has_rows"):
        yield f"    {name}={getattr(kernel, name)},"
    yield ")"


def _step(step: Step) -> str:
    rule = _RULES.get(step.instruction, step.instruction)
    fields = [f'"{rule}"', step.level.name, *map(str, step.operands)]
    if rule == "constant":
        # Only its kind and its size matter here, and an infinity fits any real type.
        value = step.constant if math.isfinite(step.constant) else 1.0
        fields.append(repr(value).replace("e+", "e"))
    return f"({', '.join(fields)})"


def _output(output: Output) -> str:
    fields = [str(output.step)]
    if output.wanted is not None:
        fields.append(f"wanted={output.wanted}")
    if output.finish is not Finish.VALUE:
        fields += [f'finish="{output.finish.value}"', f"target={output.target}"]
    if output.keeps_dims:
        fields.append("keeps_dims=True")
    return f"Output({', '.join(fields)})"
