"""The cheapest set of values from which some others can be computed."""

import math
from collections import deque
from collections.abc import Callable, Sequence

from derivgen.ir.graph import in_order
from derivgen.ir.values import Value

# A value has an entrance and an exit, and what it costs is the capacity between them.
_Node = tuple[Value | None, bool]
_SINK: _Node = (None, True)


def cheapest_cut(
    needed: Sequence[Value],
    parts: Callable[[Value], Sequence[Value] | None],
    cost: Callable[[Value], float],
) -> set[Value]:
    """`parts` is None for a value that cannot be computed, and must cost something finite.

    Of equal sets, it is the one nearest to `needed`, which leaves least to compute.
    """
    # Flow runs from `needed` to what cannot be computed.
    room: dict[_Node, dict[_Node, float]] = {_SINK: {}, (None, False): {}}

    def connect(start: _Node, end: _Node, capacity: float) -> None:
        room.setdefault(start, {})[end] = capacity
        room.setdefault(end, {}).setdefault(start, 0)

    values = in_order(needed, lambda value: parts(value) or ())
    for value in values:
        connect((value, False), (value, True), cost(value))
        own = parts(value)
        for end in [_SINK] if own is None else [(part, False) for part in own]:
            connect((value, True), end, math.inf)
    for value in needed:
        connect((None, False), (value, False), math.inf)
    while _SINK in (reached := _reached(room)):
        path, node = [], _SINK
        while before := reached[node]:
            path.append((before, node))
            node = before
        flow = min(room[start][end] for start, end in path)
        for start, end in path:
            room[start][end] -= flow
            room[end][start] += flow
    return {
        item
        for item in values
        if (item, False) in reached and (item, True) not in reached
    }


def _reached(room: dict[_Node, dict[_Node, float]]) -> dict[_Node, _Node | None]:
    """Each node that more flow could get to, with the one before it."""
    reached: dict[_Node, _Node | None] = {(None, False): None}
    pending: deque[_Node] = deque(reached)
    while pending and _SINK not in reached:
        node = pending.popleft()
        for end, capacity in room[node].items():
            if capacity > 0 and end not in reached:
                reached[end] = node
                pending.append(end)
    return reached
