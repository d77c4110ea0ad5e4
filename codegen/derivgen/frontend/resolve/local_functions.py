"""`def` and `lambda` among statements. A function is read anew at each call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature

from derivgen.frontend.resolve.block import (
    NO_GRAD,
    RESULT,
    Block,
    assigned_names,
    followed_by,
)
from derivgen.frontend.resolve.scope import mentions
from derivgen.frontend.resolve.variables import Frame, Lost
from derivgen.ir import syntax, types
from derivgen.ir.builders import tuple_value
from derivgen.ir.mistakes import Mistake
from derivgen.ir.values import Literal, Value
from derivgen.limits import MAX_CALL_DEPTH


@dataclass(eq=False, repr=False)
class Closure:
    node: syntax.Function
    frame: Frame
    signature: Signature


def define(block: Block, node: syntax.Function) -> Value:
    own = {item.name.name for item in node.parameters}
    for name in block.scope.names.keys() - own:
        if mentions(syntax.walk(node.body), name):
            message = f"a function cannot keep `{name}`, which a comprehension assigns"
            raise Mistake("wrong-type", message, help=f"give it `{name}={name}`")
    parameters = [
        Parameter(
            item.name.name,
            item.kind,  # type: ignore[arg-type]
            default=_default(block, item.default) if item.default else Parameter.empty,
        )
        for item in node.parameters
    ]
    block.frame.is_captured = True
    return Literal(
        types.FUNCTION, (), Closure(node, block.frame, Signature(parameters))
    )


def _default(block: Block, node: syntax.Node) -> Value:
    num_steps, held = len(block.variables.steps), block.evaluate(node)
    if block.scope.names and len(block.variables.steps) > num_steps:
        message = "in a comprehension, a default must be a name or a constant"
        raise Mistake("wrong-type", message, node)
    return held


def call(
    block: Block,
    closure: Closure,
    positional: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value:
    """Runs the body among the caller's own steps. All values are held ones."""
    try:
        bound = closure.signature.bind(*positional, **keywords)
    except TypeError as error:
        raise Mistake("wrong-arguments", f"this call is refused: {error}") from None
    if block.depth >= MAX_CALL_DEPTH:
        message = f"local functions may call each other at most {MAX_CALL_DEPTH} deep"
        raise Mistake("limit-exceeded", message)
    bound.apply_defaults()
    body, outer = closure.node.body, (block.frame, block.scope, block.depth)
    no_grad = block.variables.state.names.get((block.frame, NO_GRAD))
    frame = Frame(frozenset([*bound.arguments, *assigned_names(body)]), closure.frame)
    block.frame, block.scope = frame, block.scope._replace(names={})
    block.depth += 1
    try:
        for name, held in bound.arguments.items():
            block.store(name, tuple_value(*held) if type(held) is tuple else held)
        if no_grad:
            block.store(NO_GRAD, no_grad)
        at = body.start, body.end
        return returned(block, body, syntax.Return(*at, syntax.Constant(*at, None)))
    finally:
        block.frame, block.scope, block.depth = outer
        if not frame.is_captured:
            names = block.variables.state.names
            for key in [key for key in names if key[0] is frame]:
                del names[key]


def returned(block: Block, body: syntax.Block, ending: syntax.Node) -> Value:
    """Runs all of a function's body in the current frame."""
    block.store(RESULT, Lost("nothing is returned"))
    block.run(followed_by([*body.statements, ending], None))
    result = block.variables.state.names.pop((block.frame, RESULT))
    if isinstance(result, Lost):
        raise result.mistake()
    return result
