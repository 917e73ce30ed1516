"""What only a GPU needs: copies that overlap its work, and networks replayed as one launch."""

import threading
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

GRAPH_VALUES = 1 << 20  # of an input; above it the arithmetic hides the launches, and a graph hoards memory
REPEATS = 3  # of one shape in a row, before a graph is worth its capture

_one_graph_at_a_time = threading.Lock()


def staging(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Empty float32 on the CPU, to be filled and `uploaded`. For a GPU it is pinned."""
    return torch.empty(shape, dtype=torch.float32, pin_memory=device.type == "cuda")


def uploaded(block: Tensor, device: torch.device) -> Tensor:
    """`block` on the device. A GPU copies it on a stream of its own, while it works on the last one."""
    if device.type != "cuda":
        return block.to(device)
    working, copying = torch.cuda.current_stream(device), _stream(device, "copy")
    with torch.cuda.stream(copying):
        result = block.to(device, non_blocking=True)
    working.wait_stream(copying)
    result.record_stream(working)  # or the next copy could take its memory while it is still being read
    return result


@cache
def _stream(device: torch.device, _purpose: str) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class _Graph(NamedTuple):
    kind: tuple[object, ...]
    graph: torch.cuda.CUDAGraph
    given: Tensor
    result: Tensor


class GraphedNetwork(nn.Module):
    """A network of one CUDA tensor, for inference. A shape that keeps coming is run as a CUDA graph."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self._last: tuple[object, ...] = ()
        self._repeats = 0
        self._graph: _Graph | None = None

    def forward(self, given: Tensor) -> Tensor:
        kind = (given.shape, given.stride(), given.dtype, torch.is_autocast_enabled("cuda"))
        # Outside inference mode, so that the graph's tensors can be written from any later call.
        with _one_graph_at_a_time, torch.inference_mode(False), torch.no_grad():
            self._last, self._repeats = kind, self._repeats + 1 if kind == self._last else 1
            if self._graph is None or self._graph.kind != kind:
                if self._repeats < REPEATS or given.numel() > GRAPH_VALUES:
                    result: Tensor = self.network(given)
                    return result
                self._graph = self._captured(kind, given.clone())
            self._graph.given.copy_(given)
            self._graph.graph.replay()
            return self._graph.result.clone()

    def _captured(self, kind: tuple[object, ...], given: Tensor) -> _Graph:
        with torch.cuda.device(given.device):
            graph, stream = torch.cuda.CUDAGraph(), _stream(given.device, "capture")
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                self.network(given)  # libraries set up for a stream on first use, which a capture forbids
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                return _Graph(kind, graph, given, self.network(given))
