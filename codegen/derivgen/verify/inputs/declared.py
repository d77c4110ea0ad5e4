"""Makes samples of the calls in an entry's `shapes`.

Each call gets up to three, in which `...` is two dimensions, one and none. Sizes are small,
and differ where the forward lets them. Indices repeat, unless the op overwrites at them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse, islice

import torch
from torch import Tensor

from derivgen.ir.spec import ConcreteCall
from derivgen.verify.inputs.cases import Case
from derivgen.verify.inputs.drawing import MASK, Drawer
from derivgen.verify.op import Arguments, CheckedOp
from derivgen.verify.results import Failure, Place

_NUM_SAMPLES = 3  # For each call.


def _indices(drawer: Drawer, call: ConcreteCall, name: str) -> Tensor:
    shape, bound = call.shapes[name], call.bounds[name]
    if name in call.distinct:  # No value occurs twice along any dimension.
        counts = (torch.ones(shape).cumsum(dim) for dim in range(len(shape)))
        places = sum(counts, torch.zeros(shape)).long() % bound
        return drawer.sampler.uniform([bound]).argsort()[places]
    indices = (drawer.sampler.uniform(shape) * bound).long()
    # A gradient must add up where an index repeats.
    indices.view(-1)[1:2] = indices.view(-1)[0].clone()
    return indices


def declared_case(drawer: Drawer, call: ConcreteCall) -> Case | None:
    given = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in call.values.items()
    }
    # In `x[mask]`, only the name tells a mask from an index.
    for name in filterfalse(MASK.search, call.bounds):
        given[name] = _indices(drawer, call, name).to(drawer.op.device)
    for name in call.masks:
        given[name] = (drawer.sampler.uniform(call.shapes[name]) < 0.5).to(
            drawer.op.device
        )
    shapes = {name: at for name, at in call.shapes.items() if name not in given}
    return next(iter(drawer.complete(given, limit=1, shapes=shapes)), None)


def _samples(
    drawers: Sequence[Drawer], calls: Sequence[ConcreteCall]
) -> Iterator[Arguments]:
    for call in calls:
        found = filter(None, (declared_case(drawer, call) for drawer in drawers))
        for case in islice(found, 1):
            yield {name: case.arguments[name] for name in (*call.values, *call.shapes)}


def with_declared_samples(
    op: CheckedOp, dtypes: Sequence[torch.dtype]
) -> tuple[CheckedOp, list[Failure]]:
    """And a warning for each call of which the forward took none."""
    samples: list[Arguments] = []
    failures = []
    for number, calls in enumerate(op.declared):
        drawers = [Drawer(op, dtype) for dtype in dtypes]
        samples += (found := list(islice(_samples(drawers, calls), _NUM_SAMPLES)))
        if not found:
            failures.append(
                Failure(
                    "unverified-op",
                    Place("shapes", str(number)),
                    "no input of these shapes was found that the op takes",
                    drawers[0].rejection,
                    help="give the other arguments values in `shapes`, or add `samples`",
                    is_warning=True,
                )
            )
    return replace(op, samples=samples or op.samples), failures
