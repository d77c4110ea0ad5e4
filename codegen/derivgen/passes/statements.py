"""Turns values into statements, so that what is named is computed once and only if needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count

from derivgen.frontend.spec import types
from derivgen.ir.values import (
    FALSE,
    TRUE,
    Call,
    Literal,
    Role,
    Value,
    Variable,
    all_of,
    any_of,
    element,
    name_of,
    negation,
    primitive,
    variable,
    walk,
    with_operands,
)
from derivgen.limits import MAX_NESTED_COMPREHENSIONS, MAX_NESTED_CONDITIONS
from derivgen.passes.model import (
    Assign,
    Block,
    CannotGenerate,
    Declare,
    Evaluate,
    Function,
    If,
    KernelCall,
    Loop,
    OperatorCall,
    Origin,
    Statement,
    Step,
)
from derivgen.source import Span

# The conditions, in order, under which something is read.
Path = tuple[Value, ...]
_MAX_PATHS = 8
# Past this, a part gets a name, for readers and for Python's parser.
_MAX_DEPTH = 16


def conjuncts(condition: Value) -> Path:
    if name_of(condition) == "and":
        return (*conjuncts(condition.operands[0]), *conjuncts(condition.operands[1]))
    return () if condition == TRUE else (condition,)


def _is_repeatable(condition: Value) -> bool:
    """Whether `condition` can be asked again, earlier, at no cost."""
    return not any(
        isinstance(part, Call | OperatorCall | KernelCall)
        or (isinstance(part, Variable) and part.role in (Role.LET, Role.LOCAL))
        or (
            isinstance(part, Variable)
            and part.role in _SAVED_IF_READ
            and part.type.has_tensors
        )
        or name_of(part) == "fail"
        for part in walk(condition)
    )


_SAVED_IF_READ = (Role.ARGUMENT, Role.OUTPUT)


def _reads(value: Value, path: Path) -> Iterator[tuple[Variable, Path]]:
    if isinstance(value, Variable):
        yield value, path
        return
    name = name_of(value)
    if name in ("if", "and", "or") and _is_repeatable(test := value.operands[0]):
        yield from _reads(test, path)
        outcomes = (negation(test),) if name == "or" else (test, negation(test))
        for outcome, branch in zip(outcomes, value.operands[1:], strict=False):
            yield from _reads(branch, (*path, *conjuncts(outcome)))
    else:
        for operand in value.operands:
            yield from _reads(operand, path)


def _fewest(paths: Sequence[Path]) -> list[Path]:
    """`paths` without those that a shorter one covers."""
    kept: list[Path] = []
    for path in sorted(dict.fromkeys(paths), key=len):
        if not any(all(part in path for part in shorter) for shorter in kept):
            kept.append(path)
    return kept


def condition_of(
    paths: Sequence[Path], keeps: Callable[[Value], bool] | None = None
) -> Value:
    if keeps:
        paths = [tuple(filter(keeps, path)) for path in paths]
    return any_of([all_of(path) for path in _fewest(paths)])


def find_reads(
    steps: Sequence[Step], lets: Mapping[Variable, Value]
) -> dict[Variable, list[Path]]:
    """When each variable is read. `lets` lists each after those that it reads."""
    found: dict[Variable, list[Path]] = {}

    def record(value: Value, outer: Sequence[Path]) -> None:
        for read, inner in _reads(value, ()):
            found.setdefault(read, []).extend((*path, *inner) for path in outer)

    for step in steps:
        record(step.condition, [()])
        record(step.value, [conjuncts(step.condition)])
    for let in reversed(list(lets)):
        if let in found:
            paths = _fewest(found[let])
            if len(paths) > _MAX_PATHS:  # Or a chain of lets would multiply them.
                paths = _fewest([path[:1] for path in paths])
            found[let] = paths
            record(lets[let], paths)
    return found


def _check_nesting(
    block: Sequence[Statement], span: Span | None, num_ifs: int = 0, num_loops: int = 0
) -> None:
    if num_ifs > MAX_NESTED_CONDITIONS or num_loops > MAX_NESTED_COMPREHENSIONS:
        raise CannotGenerate(
            f"a formula may nest at most {MAX_NESTED_CONDITIONS} conditions "
            f"and {MAX_NESTED_COMPREHENSIONS} comprehensions",
            span,
        )
    for statement in block:
        if isinstance(statement, If):
            branches = statement.then + statement.otherwise
            _check_nesting(branches, span, num_ifs + 1, num_loops)
        elif isinstance(statement, Loop):
            _check_nesting(statement.body, span, num_ifs, num_loops + 1)


class Lowering:
    """Lowers the values of one function."""

    def __init__(self) -> None:
        self.numbers = count()
        self.bound: dict[Variable, Variable] = {}

    def local(self, name: str, type: types.Type) -> Variable:
        return variable(
            Role.LOCAL, f"{name.partition('#')[0]}#{next(self.numbers)}", type
        )

    def function(
        self, value: Value, returns_value: bool, span: Span | None
    ) -> Function:
        body: list[Statement] = [Origin(span)] if span else []
        result = self.value(value, body)
        _check_nesting(body, span)
        if returns_value:
            return Function(tuple(body), result)
        parts = result.operands if name_of(result) == "tuple" else (result,)
        return Function(
            (*body, *(Evaluate(part) for part in parts if part.operands)), None
        )

    def steps(
        self,
        steps: Sequence[Step],
        lets: Mapping[Variable, Value],
        spans: Mapping[Variable, Span],
        reads: Mapping[Variable, Sequence[Path]],
    ) -> Block:
        body: list[Statement] = []
        for let, value in lets.items():
            if let in reads:
                step = Step((let,), value, condition_of(reads[let]), spans.get(let))
                self.step(step, body, is_declared=False)
        for step in steps:
            self.step(step, body, is_declared=True)
        return tuple(body)

    def step(self, step: Step, outer: list[Statement], is_declared: bool) -> None:
        if step.condition == FALSE:
            return
        if step.span:
            outer.append(Origin(step.span))
        is_conditional = step.condition != TRUE
        condition = self.value(step.condition, outer)
        if is_conditional and not is_declared:
            outer += map(Declare, step.targets)
        body = [] if is_conditional else outer
        start = len(body)
        value = self.value(step.value, body)
        _check_nesting(body[start:], step.span)
        if name_of(value) == "fail" and (is_declared or is_conditional):
            body.append(Evaluate(value))
        elif len(step.targets) == 1:
            body.append(
                Assign(step.targets[0], value, not is_declared and not is_conditional)
            )
        else:
            whole = self.named("results", value, body)
            body += (
                Assign(target, element(whole, at))
                for at, target in enumerate(step.targets)
            )
        if is_conditional:
            outer.append(If(condition, tuple(body)))

    def named(self, name: str, value: Value, body: list[Statement]) -> Variable:
        local = self.local(name, value.type)
        body.append(Assign(local, value, is_new=True))
        return local

    def value(self, value: Value, body: list[Statement], depth: int = 0) -> Value:
        """`value` as a plain expression, after what it needs is added to `body`."""
        if isinstance(value, Variable):
            return self.bound.get(value, value)
        if isinstance(value, Literal):
            return value
        name = name_of(value)
        if name == "let":
            local, bound, rest = value.operands
            assert isinstance(local, Variable)
            self.bound[local] = self.named(local.name, self.value(bound, body), body)
            return self.value(rest, body, depth)
        if name == "each":
            return self.loop(value, body)
        if depth > _MAX_DEPTH and value.type.is_tensor:
            return self.named("part", self.value(value, body), body)
        if name in ("if", "and", "or"):
            return self.branches(name, value, body, depth + 1)
        return with_operands(
            value, [self.value(item, body, depth + 1) for item in value.operands]
        )

    def loop(self, value: Value, body: list[Statement]) -> Value:
        index, size, item = value.operands
        assert isinstance(index, Variable)
        size = self.value(size, body)
        self.bound[index] = position = self.local("index", types.INT)
        inner: list[Statement] = []
        item = self.value(item, inner)
        target = self.local("items", value.type)
        body.append(Loop(target, position, size, tuple(inner), item))
        return target

    def branches(
        self, name: str, value: Value, body: list[Statement], depth: int
    ) -> Value:
        test = self.value(value.operands[0], body, depth)
        blocks: list[list[Statement]] = [[] for _ in value.operands[1:]]
        results = [
            self.value(branch, block, depth)
            for branch, block in zip(value.operands[1:], blocks, strict=True)
        ]
        if not any(blocks):
            return primitive(name, value.type, test, *results)
        if name != "if":
            blocks.append([])
            results.append(FALSE if name == "and" else TRUE)
            test = test if name == "and" else negation(test)
        chosen = self.local("chosen", value.type)
        then, otherwise = (
            (*block, Assign(chosen, result))
            for block, result in zip(blocks, results, strict=True)
        )
        body += (Declare(chosen), If(test, then, otherwise))
        return chosen


def values_in(block: Block) -> Iterator[Value]:
    """Every expression of `block`."""
    for statement in block:
        match statement:
            case Assign(value=value) | Evaluate(value=value):
                yield value
            case If(condition, then, otherwise):
                yield condition
                yield from values_in(then + otherwise)
            case Loop(count=size, body=body, item=item):
                yield from (size, *values_in(body), item)
