"""For `import_ops`: an entry with no `shapes` takes them from each new kind of call."""

import functools
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

from derivgen.decorator.dispatch import Dispatcher
from derivgen.decorator.shapes import Shapes
from derivgen.decorator.subjects import Subject
from derivgen.errors import CannotGenerate
from derivgen.frontend.files import Context
from derivgen.frontend.python.known import Input
from derivgen.ir import types
from derivgen.ir.facts import kind_of
from derivgen.ir.graph import in_order
from derivgen.ir.spec import DeclaredCall, Op, Spec
from derivgen.ir.values import Call
from derivgen.kernel.declared import written_formulas
from derivgen.link.callees import Callees
from derivgen.pipeline import prepare

_STRUCTURAL = (types.BOOL, types.INT, types.SYMINT, types.STR)


class _EntryDispatcher(Dispatcher):
    """Its `function` is the package's own, which serves every call that has no subject."""

    def __init__(
        self, function: FunctionType, triton: bool, spec: Spec, entry: Op
    ) -> None:
        super().__init__(function, triton)
        self.spec, self.entry = spec, entry
        self.nodes = function.__globals__["_nodes"]
        # A trace must hold the package's own op, which follows the spec when that is edited.
        internals = sys.modules[f"{function.__module__}._runtime._internals"]
        self.is_traced = internals.is_rewriting

    def subject(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Subject | None:
        package, entry = self.function.__globals__, self.entry
        if package["_nodes"] is not self.nodes or self.is_traced():
            return None
        bound = inspect.signature(self.function).bind(*arguments, **keywords)
        bound.apply_defaults()
        conditions = ["_dg_package['_nodes'] is _dg_nodes", "not _dg_is_traced()"]
        inputs = []
        values: dict[str, object] = {}
        pairs = zip(entry.schema.arguments, bound.arguments.items(), strict=True)
        for argument, (source, value) in pairs:
            is_tensor = argument.type.is_tensor and value is not None
            inputs.append(Input(argument.name, "Tensor" * is_tensor, source))
            if value is None or (
                argument.type.base in _STRUCTURAL and _is_plain(value)
            ):
                values[argument.name] = tuple(value) if type(value) is list else value
                conditions.append(
                    f"{source} {'is' if value is None else '=='} {value!r}"
                )
            elif argument.type.is_optional:
                conditions.append(f"{source} is not None")

        def spec(shapes: Shapes) -> Spec:
            sizes = {name: tuple(own) for name, own in shapes.items()}
            calls = [DeclaredCall(entry.name_span, sizes, values)] if sizes else []
            ops = [item for item in self.spec.ops if item is not entry]
            return replace(self.spec, ops=(*ops, replace(entry, shapes=tuple(calls))))

        text = repr([entry.name, values, *(item.text for item in self.spec.sources)])
        objects = {
            "_dg_package": package,
            "_dg_nodes": self.nodes,
            "_dg_is_traced": self.is_traced,
        }
        return Subject(entry.name, text, spec, inputs, conditions, objects)


def _is_plain(value: object) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    is_known = type(value) in (list, tuple, bool, int, str)
    return is_known and all(type(item) in (bool, int, str) for item in items)


def specialize_on_demand(package: ModuleType, spec: Spec, triton: bool) -> None:
    """Each kind of call gets a copy of its op, in a namespace of its own."""
    for entry in _gaining(spec):
        function = getattr(package, entry.name, None)
        if isinstance(function, FunctionType):
            wrapper = _EntryDispatcher(function, triton, spec, entry).wrapper()
            setattr(package, entry.name, functools.update_wrapper(wrapper, function))


def _gaining(spec: Spec) -> Iterator[Op]:
    """The entries that are only formulas, and more than element-wise."""
    has_kernels = any(not helper.body for helper in spec.helpers)
    if has_kernels or not all(op.forward for op in spec.ops):
        return
    resolved = prepare(spec, Context()).resolved
    for entry in resolved.ops:
        op, arguments = entry.op, entry.op.schema.arguments
        is_simple = not any(item.alias or item.is_keyword_only for item in arguments)
        if is_simple and op in spec.ops and not op.shapes:
            with suppress(CannotGenerate):
                forward = written_formulas(entry, Callees(resolved)).formulas.forward
                calls = (at for at in in_order(forward) if isinstance(at, Call))
                if any(
                    at.type.has_tensors and kind_of(at) != "elementwise" for at in calls
                ):
                    yield op
