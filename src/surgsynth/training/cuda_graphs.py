"""CUDA graph capture, which removes the launch overhead of many small kernels."""

from collections.abc import Callable, Hashable

import torch


class CudaGraphCache[Result]:
    """Runs a function eagerly on its first call, captures it on the second, then replays it.

    The graphs share one memory pool, so a result is valid only until the next call.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._warmed_up: set[Hashable] = set()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Result]] = {}

    def __call__(self, key: Hashable, function: Callable[[], Result]) -> Result:
        if key not in self._warmed_up:  # lazy library initialization cannot be captured
            self._warmed_up.add(key)
            return function()
        with torch.cuda.device(self._device):
            if key not in self._graphs:
                graph = torch.cuda.CUDAGraph()
                # "thread_local" allows NCCL's watchdog thread to call CUDA during the capture.
                with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                    self._graphs[key] = graph, function()
            graph, result = self._graphs[key]
            graph.replay()
        return result
