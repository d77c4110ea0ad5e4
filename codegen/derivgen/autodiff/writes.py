"""Says a forward that writes to tensors as one that does not."""

from collections.abc import Mapping
from itertools import chain

from derivgen.autodiff.context import CannotDerive, holds_tensors, schema_of, title_of
from derivgen.ir.builders import metadata
from derivgen.ir.facts import aliased_places, draws, kind_of, written_places
from derivgen.ir.graph import Graph
from derivgen.ir.overloads import aten
from derivgen.ir.recurrences import Recurrence
from derivgen.ir.values import Call, Value, choice, name_of, rebuilt
from derivgen.ops.signatures import packaged_table


def out_of_place(call: Call) -> Call:
    """`add` for `add_`."""
    parameters = [(item.name, item.type) for item in call.schema.arguments]
    for function in packaged_table().overloads(call.schema.name.removesuffix("_")):
        schema = function.schema
        if parameters == [(item.name, item.type) for item in schema.arguments]:
            operands = tuple(
                item.operands[0] if name_of(item) == "own" else item
                for item in call.operands
            )
            changed = Call(schema.return_type, operands, function, call.positions, True)
            changed.formula, changed.origin = call.formula, call.origin
            if not schema.is_mutating:
                return changed
    raise CannotDerive(f"{title_of(call)} has no derivative rule", call)


class Purified:
    """Runs through stamped values in order, with the latest contents of each tensor.

    Draws and kernels stay as they are, since backward has to read forward's own.
    """

    def __init__(self, graph: Graph, originals: Mapping[Value, Value]) -> None:
        self.graph = graph
        # By the first value that was that tensor. An error for contents that are lost.
        self.contents: dict[Value, Value | CannotDerive] = dict(originals)
        self.tensors: dict[Value, Value] = {}  # An in-place call gives its operand.
        self.groups: dict[Value, set[Value]] = {}  # Tensors that may share memory.
        # Draws and kernels, as they are said here, with forward's own.
        self.twins: dict[Value, Value] = {}

    def _tensor(self, value: Value) -> Value:
        return self.tensors.get(value, value)

    def read(self, value: Value) -> Value:
        """What `value` holds now."""
        self.run(value)
        found = self.contents.get(self._tensor(value))
        if isinstance(found, CannotDerive):
            raise found
        if found or not value.operands:
            return found or value
        if name_of(value) == "do":
            return self.read(value.operands[-1])
        return self.graph.add(rebuilt(value, tuple(map(self.read, value.operands))))

    def run(self, value: Value) -> None:
        if value in self.tensors or not value.operands:
            return
        self.tensors[value] = value
        name = name_of(value)
        try:
            if name == "if":
                self._branch(value)
                return
            for operand in value.operands:
                self.run(operand)
            if (name == "each" or isinstance(value, Recurrence)) and value.stamp:
                what = "comprehension" if name else "long loop"
                raise CannotDerive(f"a forward that writes may hold no {what}", value)
            if name == "do":
                self.tensors[value] = self._tensor(value.operands[-1])
            elif value.stamp:
                self._call(value)
            elif holds_tensors(value):
                self._share(value, *filter(holds_tensors, value.operands))
        except CannotDerive as error:
            self.contents[value] = error

    def _try(self, value: Value) -> Value | CannotDerive:
        try:
            return self.read(value)
        except CannotDerive as error:
            return error

    def _branch(self, value: Value) -> None:
        test, *branches = value.operands
        test, before, outcomes = self.read(test), self.contents, []
        for branch in branches:
            self.contents = dict(before)
            self.contents[value] = self._try(branch)
            outcomes.append(self.contents)
        for tensor in dict.fromkeys(chain(*outcomes)):
            is_local = bool(tensor.operands) and tensor not in before
            default = next(item[tensor] for item in outcomes if tensor in item)
            then, otherwise = (
                item.get(tensor, default if is_local else tensor) for item in outcomes
            )
            if isinstance(then, CannotDerive):
                self.contents[tensor] = then
            elif isinstance(otherwise, CannotDerive):
                self.contents[tensor] = otherwise
            else:
                self.contents[tensor] = self.graph.add(choice(test, then, otherwise))
        self._share(value, *filter(holds_tensors, branches))

    def _call(self, call: Value) -> None:
        schema = schema_of(call)
        places = written_places(schema, call) if schema else []
        result: Value | CannotDerive
        try:
            result = self._result(call, bool(places))
        except CannotDerive as error:
            result = error
        for place in places:
            tensor = self._tensor(call.operands[place])
            reason = (
                f"{title_of(call)} writes to memory that is read under another name"
            )
            for other in self.groups.get(tensor, [tensor]):
                self.contents[other] = CannotDerive(reason, call)
                # Its contents can no longer be kept, once forward ends.
                for twin, own in list(self.twins.items()):
                    if own is not call and self.tensors.get(own) == other:
                        del self.twins[twin]
            returns = schema.returns if schema else ()
            if len(returns) == len(places) == 1 and returns[0].alias:
                self.tensors[call] = tensor
        self.contents[self.tensors[call]] = result
        if not places and holds_tensors(call):
            shared = aliased_places(call) if isinstance(call, Call) else []
            self._share(call, *(call.operands[at] for at in shared))

    def _result(self, call: Value, writes: bool) -> Value:
        pure = rebuilt(call, tuple(map(self.read, call.operands)))
        is_in_place = isinstance(pure, Call) and pure.schema.is_mutating
        is_opaque = not isinstance(pure, Call) and holds_tensors(call)
        if draws(call) or is_opaque or (writes and not is_in_place):
            self.twins[self.graph.add(pure)] = call
            return self.graph.add(pure)
        pure.stamp = None
        if not is_in_place:
            return self.graph.add(pure)
        assert isinstance(pure, Call)
        result = out_of_place(pure)
        is_promoted = kind_of(result) == "elementwise" and any(
            item.type.is_tensor for item in result.operands[1:]
        )
        dtype = metadata("dtype", result.operands[0])
        return self.graph.add(aten("to", result, dtype) if is_promoted else result)

    def _share(self, value: Value, *others: Value) -> None:
        group = {value}
        for other in others:
            tensor = self._tensor(other)
            group |= self.groups.get(tensor, {tensor})
        self.groups |= dict.fromkeys(group, group)
