"""The launches of CPU kernels, and a region's guards and launches as C++."""

import math
from collections.abc import Iterator, Sequence

from derivgen.emit.cpp.layout import indented
from derivgen.emit.hosts import HostPrinter
from derivgen.emit.kernel_text import ANY, BITS, UNARY, Text, called
from derivgen.emit.loops.kernels import DTYPES, KernelPrinter, real_text
from derivgen.kernel.ir import (
    LEADING,
    LEADING_SHAPE,
    Buffer,
    Expr,
    Kind,
    Op,
    Symbol,
    Term,
    in_order,
    op,
    operands_of,
)
from derivgen.kernel.launches import PRECISION, Define, Require
from derivgen.kernel.loops import Kernel
from derivgen.kernel.regions import Region, Variant

_RESERVED = """launch argument none boolean int32 int64 float16 bfloat16 float32 float64 other
    std int64_t errno linux unix stdin stdout stderr"""
_STANDARD = {"power": "pow"} | {name: name for name in ("abs", "sqrt", "exp", "log")}
_TYPES = {
    Kind.BOOL: "bool",
    Kind.INTEGER: "int64_t",
    Kind.REAL: "double",
    Kind.OTHER: "auto",
}


def _access(way: str) -> Expr:
    return Op("access", Kind.OTHER, way)


class _Printer(HostPrinter):
    def constant(self, value: bool | int | float | str | None) -> Text:
        if value is None:
            return Text("nullptr")
        if isinstance(value, str):
            return Text(DTYPES.get(value, value))
        text = real_text(value) if isinstance(value, float) else str(value).lower()
        return Text(text, UNARY) if text[0] == "-" else Text(text)

    def operation(self, name: str, operands: Sequence[Term]) -> Text:
        if name == "access":
            return Text(f"Access::{operands[0]}")
        if name == "variants":
            return Text(f"{operands[0]}_variants")
        if name == "launch_on_cpu":
            return super().operation("launch", operands)
        if name not in (
            *_STANDARD,
            "list",
            "largest",
            "address",
            "real",
            "finfo",
            "where",
        ):
            return super().operation(name, operands)
        texts = list(map(self.text, operands[: 1 if name == "finfo" else None]))
        braced = Text(f"{{{', '.join(item.text for item in texts)}}}")
        match name:
            case "list":
                return braced
            case "largest":
                return called(name, [braced])
            case "address":
                return Text(f"&{texts[0].text}", UNARY)
            case "real":
                return called("double", texts)
            case "finfo":
                return called(name, [*texts, Text(f'"{operands[1]}"')])
            case "where":
                return Text(
                    "{} ? {} : {}".format(*(item.at(BITS) for item in texts)), ANY
                )
        return called(f"std::{_STANDARD[name]}", texts)

    def argument(self, name: str, position: int) -> str:
        return f"const Argument& {name} = argument(call, {position});"

    def definition(self, name: str, target: Expr, value: Text) -> str:
        return f"const {_TYPES[target.kind]} {name} = {value.text};"

    def refusal(self, condition: Text) -> Iterator[str]:
        line = f"if ({condition.text}) return false;"
        yield from (
            [line]
            if len(line) < 98
            else [f"if ({condition.text}) {{", "  return false;", "}"]
        )


def _use(buffer: Buffer, printer: KernelPrinter) -> Term:
    stores = [store for store in printer.kernel.stores if store.buffer is buffer]
    way = stores[0].combiner or "write" if stores else "read"
    if any(
        operands_of(at, "checked") for at in in_order(store.offset for store in stores)
    ):
        way = "sum_by_index"
    access: Term = _access(way)
    if way == "sum":
        access = op("where", buffer.is_summed, access, _access("write"))
    fields: list[Term] = [buffer.handle, access]
    if buffer.shape[:1] == (LEADING,):
        steps = {at.step for at, _ in printer.vector_accesses if at.buffer is buffer}
        is_vector = isinstance(buffer.strides[0], Expr) and buffer.strides[0] in steps
        fields += [len(buffer.shape) - 1, *[True] * is_vector]
    return op("list", *fields)


def _is_plain(printer: KernelPrinter) -> Term:
    tests: list[Term] = []
    for access, is_store in printer.vector_accesses:
        buffer = access.buffer
        is_own = op("is_floating", op("dtype", buffer.handle))
        is_unit = bool(operands_of(access.step, "leading_step")) or op(
            "is_zero", access.step - 1
        )
        is_there = op("is_present", buffer.handle)
        is_unused = (is_store or buffer in printer.optional) and op("not", is_there)
        is_own = op("and", is_own, is_unit, is_store or is_there)
        tests.append(op("or", is_own, is_unused))
    return op("and", *tests)


def _launch(printer: KernelPrinter) -> list[Define | Require]:
    kernel, is_plain = printer.kernel, Symbol(f"is_plain#{printer.name}", Kind.BOOL)
    count = math.prod(loop.extent for loop in kernel.parallel)
    leading = Op("address", Kind.OTHER, LEADING_SHAPE) if count is LEADING else None
    scratch = kernel.scratch_offsets[-1]
    roundings = (op("rounding", "float32", at) for at in printer.roundings)
    rounds = op("not", op("and", *(op("is_same", at, "float64") for at in roundings)))
    work = op("list", leading, count, kernel.work, PRECISION, is_plain, rounds, scratch)
    uses = op("list", *(_use(buffer, printer) for buffer in printer.buffers))
    numbers = (op("list", *items) for items in (printer.integers, printer.reals))
    variants = Op("variants", Kind.OTHER, printer.name)
    launch = Op("launch_on_cpu", Kind.BOOL, variants, work, uses, *numbers)
    return [
        Define(is_plain, _is_plain(printer)),
        Require(op("or", op("not", kernel.wanted), launch)),
    ]


def variant_tables(region: Region) -> dict[str, str]:
    """For each kernel's name, the builds that it gets."""
    usual = region.variants[0].signature.default
    alike = (at for at in region.variants if at.signature.default == usual)
    common = [
        step for variant in alike for step in variant.steps if isinstance(step, Kernel)
    ]
    tables = {}
    for kernel, name in region.kernels.items():
        is_tiny = not (kernel.parallel or kernel.local_sizes)
        is_rare = region.is_for_tangents or is_tiny or kernel not in common
        tables[name] = f"DERIVGEN_{'FEW_' * is_rare}VARIANTS({name})"
    return tables


def host_lines(region: Region, printers: dict[Kernel, KernelPrinter]) -> Iterator[str]:
    """`printers` has each of its kernels."""
    for name, table in variant_tables(region).items():
        yield f"constexpr Variants<Kernel> {name}_variants = {table};"
    names = [f"{region.name}_as_{number}" for number in range(len(region.variants))]
    for name, variant in zip(names, region.variants, strict=True):
        yield from ("", f"// {variant.title}", f"static bool {name}(Call& call) {{")
        yield from indented(
            _Printer(region, host_steps(variant, printers), _RESERVED.split()).lines()
        )
        yield from ("  return true;", "}")
    yield ""
    yield f"constexpr Specialization {region.name}_choices[] = {{{', '.join(names)}}};"
    yield f"extern constinit const Region {region.name}_region{{{region.name}_choices, {len(names)}}};"


def host_steps(
    variant: Variant, printers: dict[Kernel, KernelPrinter]
) -> list[Define | Require]:
    parts = (
        _launch(printers[at]) if isinstance(at, Kernel) else [at]
        for at in variant.steps
    )
    return [step for part in parts for step in part]
