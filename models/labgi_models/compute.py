"""How torch computes: on which device, in what precision, with how many threads, and until when."""

import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import TypeVar

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from labgi_models.cuda import GraphedNetwork
from labgi_models.errors import ModelError

Network = TypeVar("Network", bound=nn.Module)
Result = TypeVar("Result")

_changing_threads = threading.Lock()
_is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=lambda: False)


def find_device(name: str = "auto") -> torch.device:
    """The device called `auto`, `cpu`, `cuda` or `cuda:N`; `auto` takes CUDA where there is one."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ModelError(f"There is no compute device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ModelError(f"torch finds no GPU {name!r}. Use the device 'cpu', or run `labgi doctor`.")
    return device


def gpu_failure(error: BaseException) -> str | None:
    """The first line of an error that a GPU caused: it is out of memory, or torch cannot run it."""
    cause = error.__cause__ or error
    is_named = isinstance(cause, RuntimeError) and re.search("CUDA|cuDNN|CUBLAS|cusolver|cuFFT", str(cause))
    if isinstance(cause, torch.OutOfMemoryError | torch.AcceleratorError) or is_named:
        return str(cause).partition("\n")[0]
    return None


@contextmanager
def inference() -> Iterator[None]:
    """No gradients, and none of the calling program's autocast. Every public computation runs in it."""
    with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


def mixed_precision(device: torch.device) -> torch.autocast:
    """Autocast to bfloat16 where the processor computes it natively; elsewhere it would be slower."""
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16, enabled=torch.cuda.is_bf16_supported(False))
    return torch.autocast(
        "cpu", torch.bfloat16, enabled=bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    )


def placed(network: Network, device: torch.device) -> Network:
    """In float32 on the device, with its filters channels-last."""
    return network.to(device, torch.float32, memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


def for_inference(network: Network, device: torch.device) -> Network:
    """With each batch normalisation folded into the convolution before it. It can no longer be trained."""
    for layers in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index, (first, second) in enumerate(pairwise(list(layers))):
            if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                layers[index], layers[index + 1] = fuse_conv_bn_eval(first, second), nn.Identity()
    return placed(network.requires_grad_(False), device)


def graphed(network: nn.Module, device: torch.device) -> nn.Module:
    """A network of one tensor, which on a GPU becomes a CUDA graph when a shape repeats."""
    return GraphedNetwork(network) if device.type == "cuda" else network


def limit_torch(threads: int) -> None:
    """Set how many threads torch uses on the calling thread, which must be one of labgi's own."""
    with _changing_threads:
        if torch.get_num_threads() != threads:
            # The call also sets the number that new threads start with, so that one is put back.
            default = _on_new_thread(torch.get_num_threads)
            torch.set_num_threads(threads)
            _on_new_thread(lambda: torch.set_num_threads(default))


def spare_a_core(acquiring: bool) -> None:
    """Give the calling thread the program's number of torch threads, less one while devices acquire."""
    with _changing_threads:
        threads = _on_new_thread(torch.get_num_threads)
    limit_torch(max(1, threads - 1) if acquiring else threads)


def _on_new_thread(action: Callable[[], Result]) -> Result:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action).result()


class CancelledError(Exception):
    """Nobody wants the result any more."""


@contextmanager
def cancellable(is_cancelled: Callable[[], bool]) -> Iterator[None]:
    """Within it, this thread's long computations raise `CancelledError` once `is_cancelled()` is true."""
    token = _is_cancelled.set(is_cancelled)
    try:
        yield
    finally:
        _is_cancelled.reset(token)


def stop_if_cancelled() -> None:
    """Long computations call this between their blocks and iterations."""
    if _is_cancelled.get()():
        raise CancelledError
