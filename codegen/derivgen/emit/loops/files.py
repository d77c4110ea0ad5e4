"""The files that hold the loops of one file of nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from derivgen.emit.cpp.layout import wrapped
from derivgen.emit.loops.bodies import Body
from derivgen.emit.templates import Templates
from derivgen.kernel.groups import RULES, Finish, Group, Output, Step

_CONSTANT_RULES = {bool: "truth", int: "integer", float: "real"}


def loop_files(
    stem: str, groups: Sequence[Group], templates: Templates
) -> dict[str, str]:
    bodies = list(map(Body, groups))
    functions = (
        "\n".join(part for line in body.function() for part in wrapped(line))
        for body in bodies
    )
    tables = ("\n".join(_table(body)) for body in bodies)
    return {
        f"{stem}.h": templates.render("cpp/loops/loops.h.jinja", functions=functions),
        f"{stem}.cpp": templates.render(
            "cpp/loops/loops.cpp.jinja", stem=stem, tables=tables
        ),
    }


def _table(body: Body) -> Iterator[str]:
    group, name = body.group, body.group.name
    yield f"constexpr Step {name}_steps[] = {{"
    for index, step in enumerate(group.steps):
        yield f"    {_step(step)},  // {index}: {step.name or step.instruction}"
    yield "};"
    yield from wrapped(
        f"constexpr Output {name}_outputs[] = {{{', '.join(map(_output, group.outputs))}}};"
    )
    fields = [f"{name}_steps", f"{name}_outputs", f"DERIVGEN_VARIANTS({name})"]
    if body.schedule.scratch or group.has_composite:
        fields += [str(len(body.schedule.scratch)), str(group.has_composite).lower()]
    yield from wrapped(f"extern constinit const Group {name}{{{', '.join(fields)}}};")


def _step(step: Step) -> str:
    level = f"Level::{step.level.name.lower()}"
    if step.instruction == "constant":
        # Only its kind and its size matter here, and an infinity fits any real type.
        size = float(abs(step.constant)) if abs(step.constant) < float("inf") else 0.0
        return f"{{Rule::{_CONSTANT_RULES[type(step.constant)]}_constant, {level}, {{}}, {size}}}"
    if not step.operands:
        rule = RULES.get(step.instruction, "single" if step.is_single else "argument")
        return f"{{Rule::{rule}, {level}}}"
    operands = ", ".join(map(str, step.operands))
    return f"{{Rule::{RULES[step.instruction]}, {level}, {{{operands}}}}}"


def _output(output: Output) -> str:
    fields = [f".step = {output.step}"]
    if output.wanted is not None:
        fields.append(f".wanted = {output.wanted}")
    if output.finish is not Finish.VALUE:
        fields += [
            f".finish = Finish::{output.finish.value}",
            f".target = {output.target}",
        ]
    if output.keeps_dims:
        fields.append(".keeps_dims = true")
    return f"{{{', '.join(fields)}}}"
