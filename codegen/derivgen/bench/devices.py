"""What timing on a GPU adds: a check that the kernels launch, and CUDA graphs."""

from collections.abc import Callable
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch

from derivgen.bench.timing import Step

_NUM_WARM_UPS = 3


def unlaunched(package: ModuleType, step: Step) -> list[str]:
    """The regions that `step` tries, and whose work ATen does."""
    if not (regions := getattr(package, "_regions", None)):
        return []
    call: Callable[..., Any] = regions.Region.__call__
    names = []

    def watched(region: Any, *arguments: Any) -> Any:
        results = call(region, *arguments)
        if not results[0]:
            names.append(region.name)
        return results

    with patch.object(regions.Region, "__call__", watched):
        step()
    return names


def captured(step: Step) -> Step:
    """It raises for a step that waits for the device, before that can spoil a capture."""
    stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    stream.wait_stream(torch.cuda.current_stream())
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(stream):
            for _ in range(_NUM_WARM_UPS):
                step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph.replay
