"""What a first call does, and a cached one need not even import."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from derivgen.api import write_nodes
from derivgen.decorator.naming import shapes_for
from derivgen.decorator.shapes import Call, Shapes
from derivgen.decorator.subjects import Subject
from derivgen.diagnostics import has_errors
from derivgen.errors import CannotGenerate, SpecError
from derivgen.frontend.files import Context
from derivgen.ir.spec import Spec
from derivgen.kernel.declared import written_formulas
from derivgen.limits import MAX_RANK
from derivgen.link.callees import Callees
from derivgen.pipeline import prepare


def write_package(
    subject: Subject, call: Call, triton: bool, namespace: str, output: Path
) -> Shapes:
    """Gives the `shapes` that it chose. Raises `SpecError`, with places in the user's file."""

    def write(spec: Spec) -> None:
        write_nodes(
            spec,
            output,
            ["python"],
            namespace=namespace,
            ops=[subject.name],
            triton=triton,
            has_cpu_kernels=True,
        )

    spec = subject.spec({})
    resolved, _, diagnostics = prepare(spec, Context())
    can_declare = call.sizes and max(map(len, call.sizes.values())) <= MAX_RANK
    # Sizes that do not match are left for ATen to refuse, in its own words.
    with suppress(CannotGenerate, SpecError):
        if can_declare and not has_errors(diagnostics):
            entry = next(at for at in resolved.ops if at.op.name == subject.name)
            formulas = written_formulas(entry, Callees(resolved)).formulas
            shapes = shapes_for(replace(formulas, fits=()), call)
            write(subject.spec(shapes))
            return shapes
    try:
        write(spec)
    except SpecError as error:
        raise SpecError(subject.located(error.diagnostics)) from None
    return {}
