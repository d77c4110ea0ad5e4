"""Rewrites a forward, for one kind of call, until its large values can be made in tiles."""

import math
import re
from collections.abc import Callable, Sequence
from functools import cache

from derivgen.autodiff.writes import out_of_place
from derivgen.ir import types
from derivgen.ir.builders import METADATA, OPTION_NAMES, equals, integers, metadata
from derivgen.ir.complex_values import Domains
from derivgen.ir.conversions import as_required, convert
from derivgen.ir.facts import is_literal, kind_of, record_of, unwrapped
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.like_functions import without_template
from derivgen.ir.overloads import aten
from derivgen.ir.schema import Schema
from derivgen.ir.shapes import Dtypes, split_of
from derivgen.ir.values import (
    TRUE,
    Call,
    Literal,
    Value,
    all_of,
    choice,
    is_present,
    literal,
    name_of,
    negation,
    primitive,
    with_operands,
)
from derivgen.kernel.autocast import WIDENED
from derivgen.kernel.calls import loop_field
from derivgen.kernel.ir import Size, op
from derivgen.kernel.signatures import Signature
from derivgen.link.bodies import body_of
from derivgen.plan.blocks.shapes import (
    RESHAPES,
    Declined,
    Shape,
    Shaped,
    is_tensor,
    sources,
)
from derivgen.plan.blocks.tiling import (
    Loop,
    Tiler,
    axes_of,
    is_matrix_product,
    large_products,
    loops_through,
    reduced_dims,
    tensors_under,
    widened,
)

_MAX_ROUNDS = 24
_SLICES = ("slice", "narrow", "chunk", "split", "split_with_sizes", "index_select")
_OF_FAMILY = ("is_floating_dtype", "is_complex_dtype")  # Autocast changes neither.


def dtype_of(shaped: Shaped, call: Value) -> Value:
    """Under any autocast. It asks ATen, with one element for each tensor."""

    def tiny(tensor: Value) -> Value:
        options = {name: metadata(name, tensor) for name in ("dtype", "device")}
        return aten("zeros", integers([1] * len(shaped.shape(tensor))), **options)

    new = {at: tiny(at) for at in sources(call)}
    operands = [
        shaped.graph.substitute([at], new)[0] if at in new or sources(at) else at
        for at in call.operands
    ]
    probe = with_operands(call, operands)
    probe.label = None
    return metadata("dtype", probe)


def _has_product(value: Value) -> bool:
    return any(map(is_matrix_product, in_order([value])))


def _placed_like(tensor: Value, option: str) -> Value:
    """A tensor with the same device or layout, which takes no product to make."""
    while _has_product(tensor) and sources(tensor):
        if tensor.operand(option):
            break
        tensor = max(sources(tensor), key=_has_product)
    return tensor


class _RoughDtypes(Dtypes):
    """As without autocast. What is made of a product has the dtype of its first source."""

    def _parts(self, value: Value) -> list[Value] | None:
        parts = super()._parts(value)
        return sources(value)[:1] if parts is None and _has_product(value) else parts


class Rewriter:
    """`shaped.roots` equal the outputs in each call for which `tests` hold, in order."""

    def __init__(
        self, schema: Schema, graph: Graph, outputs: Sequence[Value], call: Signature
    ) -> None:
        self.schema, self.graph, self.call = schema, graph, call
        self.shaped = first = Shaped(schema, graph, outputs, call)
        self.ranks, self.tests = first.ranks(), list[Value]()
        self.accepted: set[Value] = set()  # Conditions that only records have.
        # What has been replaced by a slice or a reshape of it, which has its dtype.
        self.twins: dict[Value, Value] = {}
        constants = first.constants()
        self.ranks += [
            _is_same(value, constant)
            for value, constant in constants.items()
            if not value.type.is_tensor
        ]
        self._settle(graph.substitute(outputs, constants))

    def _settle(self, roots: Sequence[Value]) -> None:
        """With no branch, no write, and no tensor that is asked for its sizes."""
        for _ in range(_MAX_ROUNDS):
            self.shaped = Shaped(self.schema, self.graph, roots, self.call)
            self.tests += self.shaped.tests()
            new = self.graph.rewrite(roots, self._plain)
            self._note_branches(new)
            if (roots := [new[at] for at in roots]) == self.shaped.roots:
                return
        raise Declined("its formulas do not settle")

    def _taken(self, value: Value) -> bool | None:
        """Which way inference took a branch."""
        shaped = self.shaped
        ways = list(map(name_of, value.operands[1:]))
        if name_of(value) == "if" and ways.count("fail") == 1:
            return ways[1] == "fail"
        if name_of(value) != "if" or value not in shaped.known:
            return None
        if value in shaped.found.forward.opaque:
            return None
        condition, proves = shaped.known[value.operands[0]], shaped.found.facts.proves
        if proves(condition):
            return True
        return False if proves(op("not", condition)) else None

    def _note_branches(self, new: dict[Value, Value]) -> None:
        """Those that are decided, outermost first, since a test may raise in another call."""
        pending, seen = self.shaped.roots[::-1], set[Value]()
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            if (holds := self._taken(value)) is None:
                pending += value.operands[::-1]
                continue
            test, then, otherwise = value.operands
            pending += then if holds else otherwise, test
            own = self._ahead(new[test], is_exact=test not in self.accepted)
            self.tests.append(own if holds else negation(own))

    def _ahead(self, test: Value, is_exact: bool) -> Value:
        """`test`, which must not compute a product to ask for its dtype."""
        dtypes = _RoughDtypes(Domains(False))

        def roughly(dtype: Value) -> Value:
            is_late = name_of(dtype) == "dtype" and _has_product(dtype)
            return (is_late and dtypes.inferred(dtype.operands[0])) or dtype

        def change(_: Value, value: Value) -> Value | None:
            if name_of(value) in _OF_FAMILY:
                return with_operands(value, list(map(roughly, value.operands)))
            return None if is_exact else roughly(value)

        test = self.graph.rewrite([test], change)[test]
        if _has_product(test):
            raise Declined("a branch depends on a product's result")
        return test

    def _plain(self, old: Value, new: Value) -> Value | None:
        shaped, name = self.shaped, name_of(old)
        if name == name_of(new) == "if" and (holds := self._taken(old)) is not None:
            return new.operands[1 if holds else 2]
        if name in ("sizes", "numel") and shaped.has_shape(old.operands[0]):
            shape = shaped.shape(old.operands[0])
            if name == "sizes":
                return shaped.sizes(shape)
            return shaped.number(math.prod(shape))
        if name in ("device", "layout"):
            return metadata(name, _placed_like(new.operands[0], name))
        if name in OPTION_NAMES and old.operands[0] in self.twins:
            return with_operands(old, [self.twins[old.operands[0]]])
        if not isinstance(new, Call):
            return None
        if new.schema.is_mutating:
            cast = metadata("dtype", new.operands[0].operands[0])
            plain = self.graph.add(out_of_place(new))
            return aten("to", plain, cast)
        if name == "aten.view" and new.operands[1].type.is_list:
            return aten("reshape", *new.operands)  # A tile's strides may differ.
        if name in ("aten.tril", "aten.triu", "aten.eye") and shaped.has_shape(old):
            return self._by_positions(new, shaped.shape(old))
        if name == "aten.diag" and len(shaped.found.shape(old.operands[0]) or ()) == 2:
            return aten("diagonal", *new.operands)
        if is_matrix_product(new) and (twice := _without_repeats(new)):
            return twice
        return without_template(new, lambda _: True) if new.operands else None

    def _positions(self, size: Size, device: Value | None) -> Value:
        options = {"device": device} if device else {}
        return aten(
            "arange", convert(self.shaped.number(size), types.SCALAR), **options
        )

    def _by_positions(self, call: Call, shape: Shape) -> Value:
        """So that a tile of it reads a slice of them."""
        tensor = call.operand("self")
        device = metadata("device", tensor) if tensor else call.operand("device")
        rows, columns = (self._positions(at, device) for at in shape[-2:])
        gaps = aten("sub", columns, aten("unsqueeze", rows, literal(-1)))
        if not tensor:
            options = {at.name: own for at, own in call.bound() if at.is_keyword_only}
            tensor, test = aten("ones", integers([]), **options), "eq"
        else:
            test = "le" if call.aten_name == "tril" else "ge"
        is_kept = aten(test, gaps, call.operand("diagonal") or literal(0))
        return aten("where", is_kept, tensor, aten("new_zeros", tensor, integers([])))

    def loops(self) -> list[Loop]:
        """Calls that only stand in the way are rewritten first, and then those across tiles."""
        for is_across in False, True:
            for _ in range(_MAX_ROUNDS):
                products = large_products(self.shaped)
                if not products:
                    raise Declined("it has no product whose large result is reduced")
                if not self._unstick(products, is_across):
                    break
            try:
                loops = loops_through(self.shaped, products)
            except Declined:
                if is_across:
                    raise
                continue
            if is_across or not any(loop.stuck for loop in loops):
                break
        return loops

    def _unstick(self, products: Sequence[Value], is_across: bool) -> bool:
        shaped, new = self.shaped, dict[Value, Value]()
        for product in products:
            axes = next(axes_of(shaped, product))
            tiler = Tiler(shaped, products, product, axes, ())
            for call in tiler.loop().stuck:
                twins = dict(self.twins)
                if not (other := self._moved(call, tiler)) or new:
                    self.twins, other = twins, other or self._simpler(call)
                if is_across and not other:
                    other = self._as_sum(call)
                    new |= self._of_shares(call)
                new |= {call: other} if other else {}
        if new:
            # One at a time, since each is said over what the others replace.
            first = next(iter(new))
            self._settle(self.graph.substitute(shaped.roots, {first: new[first]}))
        return bool(new)

    def _simpler(self, call: Value) -> Value | None:
        """A pick as a `gather`, and a composite as its body."""
        shaped = self.shaped
        if not isinstance(call, Call) or not all(map(shaped.has_shape, sources(call))):
            return None
        if pick := self._pick(call, (1, 0)):
            return pick
        record = record_of(call)
        if not record or (record.kind and loop_field(call)) or is_matrix_product(call):
            return None
        is_cast = record.widens or call.aten_name in WIDENED
        if is_cast and any(at.type.is_list for at in call.operands):
            return None
        operands = [
            widened(value) if key.name in record.widens and is_tensor(value) else value
            for key, value in call.bound()
        ]
        wide = self.graph.add(with_operands(call, operands))
        assert isinstance(wide, Call)
        if not (body := body_of(self.graph, wide)):
            return None
        own = set(in_order(wide.operands))
        branches = (at for at in in_order([body]) if name_of(at) == "if")
        self.accepted |= {at.operands[0] for at in branches if at not in own}
        return aten("to", body, dtype_of(shaped, call)) if is_cast else body

    def _pick(self, call: Value, dims: Sequence[int]) -> Value | None:
        """One element of each row or column of a matrix, as a `gather` along one of `dims`."""
        shaped, tensor = self.shaped, call.operands[0]

        def gathered(dim: int, index: Value) -> Value:
            place = literal(dim)
            picked = aten("gather", tensor, place, aten("unsqueeze", index, place))
            return aten("squeeze", picked, place)

        if not is_tensor(tensor) or len(shape := shaped.shape(tensor)) != 2:
            return None
        if shaped.found.shape(call) not in (shape[:1], shape[1:]):
            return None
        device = metadata("device", tensor)
        if call.aten_name == "diagonal" and shape[0] == shape[1]:
            return gathered(dims[0], self._positions(shape[0], device))
        if call.aten_name != "index" or name_of(call.operands[1]) != "list":
            return None
        indices = list(map(unwrapped, call.operands[1].operands))
        for dim in dims if len(indices) == 2 else ():
            each, index = indices[1 - dim], indices[dim]
            is_whole = (
                each.aten_name == "arange"
                and not each.operand("start")
                and shaped.shape(each) == shaped.shape(index) == (shape[1 - dim],)
            )
            if is_whole:  # An index may count from the end.
                positions = self._positions(shape[dim], device)
                listed = primitive("list", types.TENSORS, index)
                return gathered(dim, aten("index", positions, listed))
        return None

    def _of_shares(self, call: Value) -> dict[Value, Value]:
        """Picks from a `log_softmax` across tiles, which then need only its `logsumexp`."""
        shaped, new = self.shaped, dict[Value, Value]()
        if name_of(call) != "aten.log_softmax" or call.operands[2:]:
            return new
        tensor, dims = widened(call.operands[0]), reduced_dims(shaped, call) or []
        for user in tensors_under(shaped.roots) if dims else ():
            if user.operands[:1] != (call,):
                continue
            if user.aten_name == "gather" and reduced_dims(shaped, user) == dims:
                picked = with_operands(user, [tensor, *user.operands[1:]])
                total = aten("logsumexp", tensor, integers(dims), TRUE)
                new[user] = aten(
                    "to", aten("sub", picked, total), dtype_of(shaped, call)
                )
            elif pick := self._pick(user, dims):
                new[user] = pick
        return new

    def _as_sum(self, call: Value) -> Value | None:
        """A `gather` across tiles."""
        shaped = self.shaped
        if name_of(call) != "aten.gather" or not shaped.has_shape(call):
            return None
        tensor, _, index = call.operands[:3]
        if not (dims := reduced_dims(shaped, call)):
            return None
        (dim,), shape = dims, shaped.shape(tensor)
        if shaped.shape(index)[dim] != 1:
            return None
        positions = self._positions(shape[dim], metadata("device", index))
        sizes = [size if at == dim else 1 for at, size in enumerate(shape)]
        positions = aten("reshape", positions, shaped.sizes(sizes))
        # This raises for an index that is out of range.
        spread = aten("expand", positions, shaped.sizes(shape))
        is_picked = aten("eq", positions, aten("gather", spread, literal(dim), index))
        total = aten(
            "sum", aten("where", is_picked, tensor, literal(0)), integers(dims), TRUE
        )
        return aten("to", total, metadata("dtype", tensor))

    def _moved(self, call: Value, tiler: Tiler) -> Value | None:
        """A slice or a reshape of a product's rows, made of its operands instead."""
        shaped, whole = self.shaped, split_of(call)
        if not isinstance(whole, Call) or not shaped.has_shape(call):
            return None
        if call.aten_name in RESHAPES:
            return self._regrouped(call, tiler)
        if whole.aten_name not in _SLICES or sources(call)[0] is not whole.operands[0]:
            return None
        source = whole.operands[0]
        dims = reduced_dims(shaped, whole) if whole.operand("dim") else [0]
        if not dims or not tiler.heavy.isdisjoint(sources(call)[1:]):
            return None

        @cache
        def sliced(value: Value, dim: int) -> Value | None:
            if value in tiler.heavy:
                along = shaped.along(value)
                return self._over(value, along[dim] if along else None, sliced)
            pairs = [(at.name, own) for at, own in whole.bound()][1:]
            part = aten(
                whole.schema.name, value, **{**dict(pairs), "dim": literal(dim)}
            )
            return (
                part if whole is call else with_operands(call, [part, call.operands[1]])
            )

        return sliced(source, dims[0])

    def _over(
        self,
        value: Value,
        places: dict[Value, int] | None,
        change: Callable[[Value, int], Value | None],
        dim: Value | None = None,
    ) -> Value | None:
        """The same call, on other sources. One that spells out its sizes cannot be."""
        if not places or value.aten_name in (*RESHAPES, "expand"):
            return None
        new = {source: change(source, dim) for source, dim in places.items()}
        if None in new.values():
            return None

        def operand(part: Value) -> Value:
            if is_tensor(part) or name_of(part) in METADATA:
                return new.get(part) or part
            return with_operands(part, list(map(operand, part.operands)))

        operands = list(map(operand, value.operands))
        if dim:
            operands[value.operands.index(value.operand("dim"))] = dim
        self.twins[value] = self.graph.add(with_operands(value, operands))
        return self.twins[value]

    def _regrouped(self, call: Value, tiler: Tiler) -> Value | None:
        """As `logits.view(-1, size)` is, which changes only the leading dimensions."""
        shaped, source = self.shaped, call.operands[0]
        before, after = shaped.shape(source), shaped.shape(call)
        if before[-1:] != after[-1:] or len(before) < 2 or len(after) < 2:
            return None
        rank, rows = len(before), after[:-1]

        @cache
        def regrouped(value: Value, _: int) -> Value | None:
            shape = shaped.shape(value)
            if shape[:-1] != before[:-1]:
                return None
            if value not in tiler.heavy:
                return aten("reshape", value, shaped.sizes((*rows, shape[-1])))
            along = shaped.along(value)[:-1]
            places = along[0] if along else None
            is_aligned = all(
                at == dict.fromkeys(places or (), dim) for dim, at in enumerate(along)
            )
            others = [
                shaped.shape(at) for at in sources(value) if at not in (places or ())
            ]
            is_product = name_of(value) in ("aten.linear", "aten.matmul")
            if places and (factors := _of_linear(value)) and factors[0] in places:
                left = regrouped(factors[0], 0) if is_aligned else None
                if left:
                    self.twins[value] = self.graph.add(aten("linear", left, factors[1]))
                return left and self.twins[value]
            if not is_aligned or any(len(at) > 1 + is_product for at in others):
                return None
            dim = value.operand("dim")
            is_last = dim and shaped.known.get(dim, 0) in (-1, rank - 1)
            if kind_of(value) == "same_shape" and is_last:
                return self._over(value, places, regrouped, literal(-1))
            is_copy = kind_of(value) == "same_shape" and not value.operands[1:]
            is_plain = kind_of(value) == "elementwise" or is_product or is_copy
            return self._over(value, places, regrouped) if is_plain else None

        return regrouped(source, 0)


def _of_linear(call: Value) -> tuple[Value, Value] | None:
    """The input and the weight, if it is an `einsum` that `linear` could compute."""
    if name_of(call) != "aten.einsum" or name_of(call.operands[1]) != "list":
        return None
    equation = str(getattr(call.operands[0], "value", "")).replace(" ", "")
    match = re.fullmatch(r"([\w.]+)(\w),(?:(\w)\2|\2(\w))->\1(\w)", equation)
    if not match or match[5] != (match[3] or match[4]):
        return None
    input, weight = call.operands[1].operands
    return input, weight if match[3] else aten("t", weight)


def _without_repeats(product: Value) -> Value | None:
    """A tensor that is both factors is cut in one of them only."""
    listed = next((at for at in product.operands if name_of(at) == "list"), product)
    first, *rest = listed.operands
    if not is_tensor(first) or first not in rest:
        return None
    others = (aten("clone", at) if at is first else at for at in rest)
    new = with_operands(listed, [first, *others])
    operands = [new if at is listed else at for at in product.operands]
    return new if listed is product else with_operands(product, operands)


def _is_same(argument: Value, constant: Value) -> Value:
    if isinstance(constant, Literal) and constant.value is None:
        return negation(is_present(argument))
    if not argument.type.is_optional:
        return equals(argument, constant)
    value = as_required(argument)
    same = equals(value, convert(unwrapped(constant), value.type))
    return primitive("and", types.BOOL, is_present(argument), same)


def without_checks(graph: Graph, forward: Value) -> Value:
    """Each `assert` becomes a branch that fails, which no call in blocks then takes."""

    @cache
    def passes(step: Value) -> Value:
        name, operands = name_of(step), step.operands
        if name == "if":
            return choice(operands[0], *map(passes, operands[1:]))
        if step.stamp and name != "fail":
            raise Declined("it draws or writes")
        if name == "do":
            return all_of(list(map(passes, operands)))
        return literal(name != "fail")

    def change(old: Value, new: Value) -> Value | None:
        if name_of(old) != "do":
            return None
        test = all_of(list(map(passes, old.operands[:-1])))
        result = new.operands[-1] if name_of(new) == "do" else new
        return choice(test, result, primitive("fail", old.type, literal("")))

    return graph.rewrite([forward], change)[forward]


def with_plain_products(_: Value, call: Value) -> Value | None:
    """Inference knows no product that is scaled, nor a batch of them that is added to."""
    if name_of(call) not in ("aten.addmm", "aten.baddbmm") or call.stamp:
        return None
    beta, alpha = (call.operand(name) for name in ("beta", "alpha"))
    if call.operand("out_dtype") or type(unwrapped(beta or TRUE)) is not Literal:
        return None
    if call.aten_name == "addmm" and not (beta or alpha):
        return None
    term, *factors = call.operands[:3]
    product = aten("mm" if call.aten_name == "addmm" else "bmm", *factors)
    total = aten("mul", widened(product), alpha) if alpha else widened(product)
    if not is_literal(beta, 0):  # Then it may hold anything, as from `empty`.
        term = aten("expand", term, metadata("sizes", product))
        total = aten("add", total, term, **({"alpha": beta} if beta else {}))
    return aten("to", total, metadata("dtype", product))
