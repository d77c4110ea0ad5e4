"""Frees each tensor that a function made, or overwrites it, as soon as it is dead."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import chain

from derivgen.ir import types
from derivgen.ir.graph import Graph
from derivgen.ir.values import (
    Call,
    Primitive,
    Value,
    Variable,
    name_of,
    negation,
    walk,
    with_operands,
)
from derivgen.plan.model import (
    Assign,
    Block,
    Compound,
    Declare,
    For,
    Function,
    If,
    Loop,
    Release,
    Statement,
    flattened,
    is_result,
    parts_in,
    result_variable,
    variables_read,
)
from derivgen.plan.overwriting import Memory, Overwriter, Size, is_differentiating
from derivgen.plan.splitting import Splitter

_DESCRIPTIONS = ("sizes", "numel", "dtype", "device", "layout", "aten.new_empty")


def with_lifetimes(
    function: Function,
    sizes: Mapping[Variable, Size],
    may_write: bool,
    target: str,
    kept: tuple[Variable, ...] = (),
) -> Function:
    """`sizes` has those of the variables that `function` is given, if any is small.

    It may free those in `kept`, which forward made for it alone.
    """
    if not function.program:
        return function
    body, graph = function.body, function.program.graph
    if function.result:
        returned = result_variable("returned", function.result.type)
        body = (*body, Assign(returned, function.result))
    body = _with_short_turns(body, graph, may_write, target)
    # A step often changes nothing.
    memory_of = cache(lambda block, kept: Memory(block, sizes, kept))
    body = Splitter(body, memory_of(body, kept), graph, target == "cpp").block(body)
    body = _Describer(body, memory_of(body, ()), graph).block(body)
    memory = memory_of(body, kept)
    results = set(filter(is_result, _targets(body)))
    writes = partial(Overwriter, memory, target == "python") if may_write else None
    # What a higher derivative adds comes last, and shares only what is kept with the rest.
    end = len(body) - len(function.program.after)
    higher = _Releaser(memory, writes, ()).block(body[end:], results, has_more=False)
    releaser = _Releaser(memory, writes, higher)
    body = (*releaser.block(body[:end], results, has_more=False), *higher)
    if not function.result:
        return replace(function, body=body)
    assert isinstance(body[-1], Assign)
    return replace(function, body=body[:-1], result=body[-1].value)


def _with_short_turns(
    block: Block, graph: Graph, may_write: bool, target: str
) -> Block:
    """The same for what each turn of a loop makes and does not pass on."""

    def changed(statement: Statement) -> Statement:
        if isinstance(statement, If):
            return If(
                statement.condition, inner(statement.then), inner(statement.otherwise)
            )
        if not isinstance(statement, For | Compound):
            return statement
        body = inner(statement.body)
        if isinstance(statement, For):
            passed = {*variables_read(body), *_targets(body)} - _declared(
                flattened(body)
            )
            body = Splitter(body, Memory(body, {}), graph, target == "cpp").block(body)
            memory = Memory(body, {})
            writes = (
                partial(Overwriter, memory, target == "python") if may_write else None
            )
            body = _Releaser(memory, writes, ()).block(body, passed, has_more=False)
        return replace(statement, body=body)

    def with_release(statement: Statement) -> Iterator[Statement]:
        """In Python, the names of a list's last item outlive its loop."""
        yield changed(statement)
        if isinstance(statement, Loop) and target == "python":
            own = _declared(flattened(statement.body))
            names = dict.fromkeys(at for at in _targets(statement.body) if at in own)
            if tensors := tuple(at for at in names if at.type.is_tensor):
                yield Release(tensors)

    def inner(body: Block) -> Block:
        return tuple(chain.from_iterable(map(with_release, body)))

    return inner(block)


def _targets(block: Block) -> Iterator[Variable]:
    return (item.target for item in flattened(block) if isinstance(item, Assign))


def _declared(statements: Iterable[Statement]) -> set[Variable]:
    return {
        item.target
        for item in statements
        if isinstance(item, Declare)
        or (isinstance(item, Assign | Loop) and item.is_new)
    }


class _Describer:
    """Asks a tensor early for its shape or its dtype, if it would live on only for that."""

    def __init__(self, body: Block, memory: Memory, graph: Graph) -> None:
        self.graph = graph
        self.names: dict[Variable, dict[object, tuple[Variable, Value]]] = {}
        self.alive: set[Variable] = set()
        self.holders = {item for item in memory.holders if item.type == types.TENSOR}
        self.holders -= memory.rebound
        for item in flattened(body):
            if isinstance(item, Assign) and not self._is_there(item.value):
                self.holders.discard(item.target)

    def _is_there(self, value: Value) -> bool:
        """Whether it is surely not None, whatever its type says."""
        if name_of(value) == "if":
            return all(map(self._is_there, value.operands[1:]))
        is_made = isinstance(value, Call) or name_of(value) == "in_place"
        return is_made or value in self.holders

    def block(self, block: Block) -> Block:
        """It works from the end, so it has met every question by a tensor's assignment."""
        done: list[Statement] = []
        for statement in reversed(block):
            if isinstance(statement, Assign | Declare):
                for name, read in self.names.get(statement.target, {}).values():
                    own = replace(statement, target=name)
                    done.append(
                        replace(own, value=read) if isinstance(own, Assign) else own
                    )
            if isinstance(statement, If):
                otherwise = self.block(statement.otherwise)
                statement = If(
                    statement.condition, self.block(statement.then), otherwise
                )
                self.alive |= variables_read((), statement.condition)
            elif isinstance(statement, Assign):
                self.alive.update(self._needed(statement.value))
                statement = replace(statement, value=self._described(statement.value))
                self.alive.add(statement.target)
            else:
                self.alive |= variables_read([statement])
            done.append(statement)
        return tuple(reversed(done))

    def _owner(self, read: Value) -> Variable | None:
        if name_of(read) not in _DESCRIPTIONS or read.stamp:
            return None
        owner = read.operands[0]
        is_alone = variables_read((), read) == {owner}
        return owner if isinstance(owner, Variable) and is_alone else None

    def _needed(self, value: Value) -> Iterator[Variable]:
        if isinstance(value, Variable):
            yield value
        for operand in () if self._owner(value) else value.operands:
            yield from self._needed(operand)

    def _described(self, value: Value) -> Value:
        owner = self._owner(value)
        # `new_empty` would count as a read, and so keep its tensor from being overwritten.
        is_read = owner in self.alive and name_of(value) != "aten.new_empty"
        if not owner or is_read or owner not in self.holders:
            return with_operands(value, list(map(self._described, value.operands)))
        names = self.names.setdefault(owner, {})
        key = tuple(part.operation for part in walk(value))
        if key not in names:
            name = (
                f"shape_of_{owner.stem}"
                if value.type.is_tensor
                else f"{owner.stem}_{key[0]}"
            )
            names[key] = self.graph.local(name, value.type), value
        return names[key][0]


class _Releaser:
    def __init__(
        self, memory: Memory, writes: Callable[..., Overwriter] | None, later: Block
    ) -> None:
        self.memory = memory
        self.writes = writes
        self.later = [item for item in later if isinstance(item, If)]

    def _releases(self, dead: list[Variable]) -> Iterator[Statement]:
        for statement in self.later:
            if wanted := [at for at in dead if at in variables_read([statement])]:
                yield If(negation(statement.condition), (Release(tuple(wanted)),))
                dead = [item for item in dead if item not in wanted]
        if dead:
            yield Release(tuple(dead))

    def block(self, block: Block, after: set[Variable], has_more: bool) -> Block:
        """`after` is read later on. Unless it `has_more`, nothing is allocated later on."""
        live, done = set(after), list[Statement]()
        own = _declared(block)
        is_followed = False  # By an allocation within this block.
        for statement in reversed(block):
            parts = list(parts_in([statement]))
            read = dict.fromkeys(at for at in parts if type(at) is Variable)
            dead = [at for at in read if at in self.memory.holders and at not in live]
            if isinstance(statement, If):
                more, then = has_more or is_followed, statement.then
                # A graph that is being recorded holds most of them anyway.
                if not is_differentiating(statement.condition):
                    then = self.block(then, live, more)
                otherwise = self.block(statement.otherwise, live, more)
                inner = _declared(flattened((statement,)))
                dead = [item for item in dead if item not in inner]
                statement = If(statement.condition, then, otherwise)
            elif isinstance(statement, Assign) and self.writes:
                value = self.writes(statement.value, live).result()
                statement = replace(statement, value=value)
            # What an outer block declared, it releases after this one.
            dead = [at for at in dead if is_followed or (has_more and at in own)]
            done += (*self._releases(dead), statement)
            live.update(read)
            is_followed = is_followed or any(map(_allocates, parts))
        return tuple(reversed(done))


def _allocates(value: Value) -> bool:
    is_call = type(value) is not Primitive or value.name == "in_place"
    return is_call and bool(value.operands)
