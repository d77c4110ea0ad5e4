"""Spells a kernel's expressions in Triton.

A uniform value is a parameter, which may be a Python number. Every other one is a Triton tensor.
"""

import math
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from derivgen.emit.kernel_text import (
    ANY,
    ATOM,
    COMPARE,
    INFIX,
    OR,
    PRODUCT,
    SIGNS,
    SUM,
    UNARY,
    Identifiers,
    Text,
    called,
    infix,
    noun,
    polynomial,
    sides,
)
from derivgen.emit.triton.tiling import Role, Tiled
from derivgen.kernel.facts import Unfusable
from derivgen.kernel.ir import (
    LEADING,
    Axis,
    Buffer,
    Expr,
    Kind,
    Load,
    Op,
    Polynomial,
    Scan,
    Size,
    Store,
    Symbol,
    Term,
    axes_of,
    from_terms,
    in_order,
    is_uniform,
    kind_of,
    op,
    operands_of,
    terms_of,
)
from derivgen.kernel.loops import Kernel, is_parameter
from derivgen.kernel.schedule import expressions_of

_MATHS = """checked divide floor_divide integer libdevice maximum minimum power real rounded
    sigmoid sign"""
_TILES = """add_at along columns_of combine combine_into jit largest_along load load_integer
    load_total load_truth rescaled rows_of shifted_by store sum_along"""
_SCANS = "get_item put_item scanned wait_for"
# What a kernel may import from each module of the run time.
HELPERS = {
    "_triton_maths": _MATHS.split(),
    "_triton_scans": _SCANS.split(),
    "_triton_tiles": _TILES.split(),
}
DIMS = {Role.ROWS: 0, Role.COLUMNS: 1}
_LOCALS = "tl triton range float program index_type"
# A real launch binds the parameters in a function that has these names. The interpreter's does not.
_LAUNCH = """backend params options specialization specialize_impl debug num_warps
    sanitize_overflow instrumentation_mode fpsan_homomorphic_casts enable_fp_fusion
    enable_reflect_ftz maxnreg"""
_RESERVED = f"{_MATHS} {_SCANS} {_TILES} {_LOCALS} {_LAUNCH}".split()
_LOGIC = {"and": "&", "or": "|", "xor": "^"}
_LOADS = {Kind.REAL: "load", Kind.INTEGER: "load_integer", Kind.BOOL: "load_truth"}
_OWN = {"div": "divide"} | {name: name for name in HELPERS["_triton_maths"]}
# The rest have the same name in libdevice, which ATen calls too.
_FUNCTIONS = {"sqrt": "tl.sqrt_rn", "round": "libdevice.nearbyint"}
_FUNCTIONS |= {name: f"tl.{name}" for name in ("abs", "floor", "ceil")}
_JUMPS = {*SIGNS, "floor", "ceil", "round", "trunc", "fmod", "sign", "whole"}
_HALVES = ("float16", "bfloat16")


def needs_exact_division(stores: Sequence[Store]) -> bool:
    """Whether a quotient may reach a jump, where its last bit decides. Elsewhere it takes time."""
    jumps = (at for at in expressions_of(stores) if getattr(at, "name", "") in _JUMPS)
    written = {store.buffer.handle for store in stores}
    return any(
        (
            item.buffer.handle in written
            if isinstance(item, Load)
            else operands_of(item, "div")
        )
        for item in in_order(jumps, is_uniform)
    )


def number_text(number: bool | int | float) -> Text:
    text = repr(number).replace("e+", "e")
    if not math.isfinite(number):
        return Text(f'float("{text}")')
    return Text(text, UNARY if text[0] == "-" else ATOM)


class ExpressionPrinter:
    """`in_parts` has the combiner of each total that the kernel finishes as it reads it.

    `scans` has the loops around the terms of each.
    """

    def __init__(
        self,
        kernel: Kernel,
        in_parts: Mapping[Buffer, str],
        scans: Mapping[Scan, Sequence[Tiled]],
        divides_exactly: bool,
    ) -> None:
        self.kernel, self.in_parts, self.scans = kernel, in_parts, scans
        self.shifted_scans: set[Scan] = set()  # Some lane reads another's total.
        self.divides_exactly = divides_exactly
        self.identifiers = Identifiers(_RESERVED, kernel.labels)
        self.parameters: dict[Expr, str] = {}
        self.known: ChainMap[Expr, Text] = ChainMap()
        self.nest: list[Tiled] = []
        self._names: dict[object, str] = {}

    def name(self, key: object, stem: Expr | str) -> str:
        """The same in each pass."""
        if key not in self._names:
            self._names[key] = self.identifiers.new(stem)
        return self._names[key]

    def of_buffer(self, buffer: Buffer, suffix: str = "") -> str:
        name = self.name(buffer.handle, buffer.handle)
        return self.name((buffer, suffix), f"{name}_{suffix}") if suffix else name

    def rows_of(self, scan: Scan) -> str:
        return self.name((scan, "rows"), f"{self.name(scan, scan)}_rows")

    def item_operands(self, scan: Scan, index: Size) -> list[Text]:
        loop = self.scans[scan][-1]
        names = self.rows_of(scan), self.name(scan, scan), str(DIMS.get(loop.role))
        return [*map(Text, names), self.text(index), self.text(loop.axis.extent)]

    def of_loop(self, loop: Tiled, pattern: str = "{}") -> str:
        stem = loop.axis if loop.run is None else ("plane", "run", "row")[loop.run]
        name = self.name(loop, stem)
        return (
            name
            if pattern == "{}"
            else self.name((loop, pattern), pattern.format(name))
        )

    def inside(self, axes: Collection[Axis] | None = None) -> Text:
        """The lanes that are within the loops over `axes`, or within all loops."""
        masks = [
            self.of_loop(loop, "has_{}")
            for loop in self.nest
            if loop.role is not Role.SINGLE and (axes is None or loop.axis in axes)
        ]
        return Text(" & ".join(masks) or "True", OR if masks[1:] else ATOM)

    def offset(self, buffer: Buffer, offset: Size) -> Text:
        row = next((at for at in axes_of(offset) if at.extent is LEADING), None)
        if row is None or buffer.shape[:1] != (LEADING,):
            return self._polynomial(offset, is_offset=True)
        first = f"along({self.name(row, 'leading')}, {self.of_buffer(buffer, 'steps')})"
        rest = offset - row * buffer.strides[0]
        if rest == 0:
            return Text(first)
        return Text(f"{first} + {self._polynomial(rest, is_offset=True).text}", SUM)

    def text(self, term: Term) -> Text:
        if isinstance(term, Expr):
            if is_parameter(term):
                return Text(self._parameter(term))
            return self.known.get(term) or self.computed(term)
        assert term is not None and not isinstance(term, str)
        # Triton drops the sign of a zero, and takes an extreme number for a float64.
        if repr(term) == "-0.0":
            return Text("-1 * real(0)", PRODUCT)
        is_extreme = 0 < abs(term) < 2.0**-126 or 2.0**127 < abs(term) < math.inf
        return called("real", [number_text(term)]) if is_extreme else number_text(term)

    def _parameter(self, item: Expr) -> str:
        """Flags and dtypes are constants, for which Triton compiles the kernel anew."""
        if item not in self.parameters:
            stem = noun(item, self.identifiers.labels)
            is_constant = item.kind in (Kind.BOOL, Kind.OTHER)
            name = self.identifiers.new(stem.lower() if is_constant else stem)
            self.parameters[item] = name.upper() if is_constant else name
        return self.parameters[item]

    def tensor(self, term: Term) -> Text:
        text, kind = self.text(term), kind_of(term)
        if not is_uniform(term):
            return text
        return called("real" if kind is Kind.REAL else "integer", [text])

    def computed(self, item: Expr) -> Text:
        if isinstance(item, Load):
            return self._load(item)
        if isinstance(item, Polynomial):
            return self._polynomial(item, is_offset=False)
        if not isinstance(item, Op):
            raise Unfusable("it needs the number of a row")
        return self._operation(item.name, *item.operands)

    def _polynomial(self, size: Size, is_offset: bool) -> Text:
        """Any integer may have 32 bits, so a term is widened first. An axis suits any offset."""
        terms, texts = {}, dict[Expr, Text]()
        for monomial, factor in terms_of(size).items():
            atoms = sorted(monomial, key=lambda atom: atom.is_uniform)
            is_product = len(atoms) + (abs(factor) > 1) > 1
            if atoms and (type(atoms[0]) is not Axis if is_offset else is_product):
                text = self.text(atoms[0]).text
                dtype = "INDEX_TYPE" if is_offset else "tl.int64"
                # It sorts before any other atom.
                atoms[0] = Axis(Symbol(text, Kind.INTEGER), -1)
                texts[atoms[0]] = Text(f"tl.cast({text}, {dtype})")
            terms[tuple(atoms)] = factor
        return polynomial(from_terms(terms), lambda at: texts.get(at) or self.text(at))

    def _load(self, item: Load) -> Text:
        buffer, name = item.buffer, Text(self.of_buffer(item.buffer))
        if buffer in self.in_parts and item.mask is True:
            count, combiner = self.of_buffer(buffer, "count"), self.in_parts[buffer]
            return Text(f'load_total({name.text}, {count}, "{combiner}")')
        operands = [name, self.offset(buffer, item.offset), self.inside(item.axes)]
        operands += [self.text(item.mask)] if item.mask is not True else []
        return called(_LOADS[buffer.kind], operands)

    def _checked_where(self, index: Expr) -> Text:
        """What no wanted store needs may come from memory that was never filled."""
        users = (at for at in self.kernel.stores if index in expressions_of([at]))
        wanted, inside = op("or", *(at.wanted for at in users)), self.inside(index.axes)
        if wanted is self.kernel.wanted:
            return inside
        return Text(f"{inside.text} & {self.text(wanted).text}", OR)

    def _operation(self, name: str, *operands: Any) -> Text:
        first = operands[0]
        match name:
            case "is_zero" | "is_nonnegative":
                left, right = (self.text(side).at(SUM) for side in sides(first))
                return Text(
                    f"{left} {'==' if name == 'is_zero' else '>='} {right}", COMPARE
                )
            case "item":
                loop = self.scans[first][-1]
                if operands[1] is not loop.axis or loop not in self.nest:
                    self.shifted_scans.add(first)
                return called("get_item", self.item_operands(*operands))
            case "rounded" if isinstance(operands[1], str):
                if operands[1] not in _HALVES:
                    return self.tensor(first)
                return called(name, [self.text(first), Text(f"tl.{operands[1]}")])
            case "where" if is_uniform(first):
                then, otherwise = (self.tensor(at).at(OR) for at in operands[1:])
                return Text(f"{then} if {self.text(first).text} else {otherwise}", ANY)
            case "and" | "or" | "xor":
                masks = (
                    self.text(at).at(UNARY) for at in sorted(operands, key=is_uniform)
                )
                return Text(f" {_LOGIC[name]} ".join(masks), OR)
        texts = list(map(self.text, operands))
        match name:
            case "checked":
                return called(name, [*texts, self._checked_where(op(name, *operands))])
            case "where":
                return called("tl.where", texts)
            case "div" if not self.divides_exactly:
                return infix(*INFIX[name], self.tensor(first), texts[1])
            case "whole":
                return called("integer", texts)
            case "not":
                return Text(f"~{texts[0].at(ATOM)}", UNARY)
            case "neg":  # Triton's own subtracts from 0, which loses a zero's sign.
                return Text(f"-1 * {texts[0].at(ATOM)}", PRODUCT)
        if name in _OWN:
            return called(_OWN[name], texts)
        if name in INFIX:
            return infix(*INFIX[name], *texts)
        if name in SIGNS:
            return Text(f"{texts[0].at(SUM)} {SIGNS[name]} {texts[1].at(SUM)}", COMPARE)
        return called(
            _FUNCTIONS.get(name, f"libdevice.{name}"), map(self.tensor, operands)
        )
