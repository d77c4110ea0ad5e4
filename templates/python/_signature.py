"""What the runtime needs to know of a schema, and how to call with it."""

import torch

from . import _internals, _memory
from ._structure import LISTS, changed, flatten, map_tensors, pick, placed, tensors_in

NEEDS = "_derivgen_needs"  # The argument that `_needs.py` adds.
# A schema holds the defaults of these types as numbers.
_ENUMERATIONS = {
    "ScalarType": (
        *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
        *(torch.float16, torch.float32, torch.float64),
        *(torch.complex32, torch.complex64, torch.complex128, torch.bool),
    ),
    "MemoryFormat": (torch.contiguous_format, torch.preserve_format),
    "Layout": (torch.strided,),
}


def _default(argument):
    value = argument.default_value
    for name, members in _ENUMERATIONS.items():
        if name in str(argument.real_type) and value is not None:
            return members[value]
    return value


def _positions(items, test):
    return [position for position, item in enumerate(items) if test(item)]


def _has_tensors(item):
    return "Tensor" in str(item.type)


def _alias_sets(item):
    return item.alias_info.before_set if item.alias_info else set()


def _is_written(item):
    return bool(item.alias_info and item.alias_info.is_write)


class Signature:
    def __init__(self, schema):
        arguments, returns = schema.arguments, schema.returns
        self.name = schema.name
        self.names = [argument.name for argument in arguments]
        self.needs_position = self.names.index(NEEDS) if NEEDS in self.names else None
        self.types = [str(argument.real_type) for argument in arguments]
        self.defaults = [_default(argument) for argument in arguments]
        self.num_positional = sum(not argument.kwarg_only for argument in arguments)
        self.num_returns = len(returns)
        self.tensors = _positions(arguments, _has_tensors)
        self.mutated = _positions(arguments, _is_written)
        # An op that returns nothing outputs what it mutates.
        outputs = returns or pick(arguments, self.mutated)
        self.num_outputs = len(outputs)
        self.tensor_outputs = _positions(outputs, _has_tensors)
        self.views = _positions(
            outputs, lambda item: item.alias_info and not _is_written(item)
        )
        # For each output that is a mutated argument, that argument's position.
        self.written = {
            position: next(
                candidate
                for candidate in self.mutated
                if _alias_sets(arguments[candidate]) == _alias_sets(output)
            )
            for position, output in enumerate(returns)
            if _is_written(output)
        } or dict(enumerate([] if returns else self.mutated))
        self.new_outputs = [at for at in self.tensor_outputs if at not in self.written]
        self.has_aliases = any(item.alias_info for item in (*arguments, *returns))
        self.has_lists = any(
            _has_tensors(item) and "List" in str(item.type)
            for item in (*arguments, *returns)
        )

    def bind(self, positional, keywords):
        """Every argument in order. The dispatcher leaves out those at their defaults."""
        rest = range(len(positional), len(self.names))
        return [
            *positional,
            *(keywords.get(self.names[at], self.defaults[at]) for at in rest),
        ]

    def split(self, arguments):
        names = self.names[self.num_positional :]
        keywords = dict(zip(names, arguments[self.num_positional :], strict=True))
        return arguments[: self.num_positional], keywords

    def outputs_of(self, arguments, result):
        if not self.num_returns:
            return pick(arguments, self.mutated)
        return [result] if self.num_returns == 1 else list(result)

    def with_written(self, arguments, result):
        """torch.func returns what an op overwrote in a new wrapper, not in the old one."""
        if not self.written:
            return result
        written = pick(arguments, self.written.values())
        return self.result_of(
            placed(self.outputs_of(arguments, result), self.written, written)
        )

    def result_of(self, outputs):
        if self.num_returns < 2:
            return outputs[0] if self.num_returns else None
        return tuple(outputs)

    def conform(self, arguments, result, title):
        """`result`, sharing memory with `arguments` just as the schema says."""
        if not self.num_returns:
            return None
        is_several = isinstance(result, LISTS) and len(result) == self.num_returns
        if self.num_returns > 1 and not is_several:
            raise TypeError(f"{title} must return {self.num_returns} values")
        outputs = self.outputs_of(arguments, result)
        taken = _memory.still_owned(tensors_in(arguments, self.tensors))
        lent = _memory.lent_results(self.name)

        def own(tensor):
            if not isinstance(tensor, torch.Tensor):
                raise TypeError(f"{title} returned {type(tensor)} for a tensor")
            owners = (item for item in taken if _internals.is_alias(tensor, item))
            if (owner := next(owners, None)) is not None:
                if position in lent:
                    return _memory.lend(tensor, owner)
                tensor = tensor.clone()
            elif _internals.is_view(tensor):  # Or no one could write to it later.
                tensor = tensor.detach()
            taken.append(tensor)
            return tensor

        def view(tensor):
            is_input = any(tensor is other for other in taken)
            return torch.ops.aten.alias.default(tensor) if is_input else tensor

        for position in sorted(self.tensor_outputs, key=lent.__contains__):
            if position in self.written:
                target = arguments[self.written[position]]
                pairs = flatten([target])[0], flatten([outputs[position]])[0]
                for tensor, value in zip(*pairs, strict=True):
                    if value is not tensor:
                        tensor.copy_(value)
                outputs[position] = target
            else:
                change = view if position in self.views else own
                outputs[position] = map_tensors(change, outputs[position])
        return self.result_of(outputs)

    def without_overlap(self, arguments):
        """Copies the inputs that a write to another argument would change unseen."""
        written = tensors_in(arguments, self.mutated)

        def apart(tensor):
            overlaps = any(_internals.is_alias(tensor, other) for other in written)
            return tensor.clone() if overlaps else tensor

        others = [position for position in self.tensors if position not in self.mutated]
        return changed(arguments, others, apart)


def differ(expected, actual):
    """Whether two schemas would bind or treat an argument differently."""

    def shape(schema):
        items = (*schema.arguments, *schema.returns)
        return [(str(item.type), _is_written(item)) for item in items]

    names = [[item.name for item in schema.arguments] for schema in (expected, actual)]
    is_reordered = names[0] != names[1] and sorted(names[0]) == sorted(names[1])
    return is_reordered or shape(expected) != shape(actual)
