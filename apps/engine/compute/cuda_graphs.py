"""CUDA graphs: the many small kernels of a step, replayed with one launch."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

_get_capture_stream = cache(torch.cuda.Stream)


class CudaGraphRunner:
    """On a GPU the first call warms up, the second is captured, and the rest replay it.

    The action must be the same each time, and access only buffers that outlive it. It is not stored, so that
    its owner's buffers are freed without waiting for the cycle collector.
    """

    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._is_warmed_up = False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, action: Callable[[], None]) -> None:
        if not (self._on_gpu and self._is_warmed_up):
            self._is_warmed_up = True
            action()
            return
        if self._graph is None:
            self._graph = _capture_graph(action, _get_pool_owner().pool())
        self._graph.replay()


def _capture_graph(action: Callable[[], object], pool: Any = None) -> torch.cuda.CUDAGraph:
    # `torch.cuda.graph` would also empty the allocator's cache, which costs more than a stage.
    graph, stream = torch.cuda.CUDAGraph(), _get_capture_stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        graph.capture_begin(pool=pool)
        try:
            action()
        finally:
            graph.capture_end()
    torch.cuda.current_stream().wait_stream(stream)
    return graph


@cache
def _get_pool_owner() -> torch.cuda.CUDAGraph:
    """A graph that is never replayed, and keeps this process's one memory pool alive.

    A pool for each graph would leak (pytorch issue 159594), and freeing one could unmap the cuBLAS workspace
    of another (issue 193402). Sharing is safe since replays are serial, and no temporary outlives its replay.
    """
    return _capture_graph(lambda: torch.zeros(1, device="cuda"))
