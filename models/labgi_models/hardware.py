"""The compute device, and the precision that is fast on it."""

import re

import torch

from labgi_models.errors import ModelError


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


def mixed_precision(device: torch.device) -> torch.autocast:
    """Autocast to bfloat16 where the processor computes it natively; elsewhere it would be slower."""
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16, enabled=torch.cuda.is_bf16_supported(False))
    return torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())
