"""A pretend second device, which holds CPU data but keeps CUDA's rules about mixing devices.

torch's meta and fake tensors hold no values, so they cannot run code that branches on its data.
"""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("meta", 1)
CPU = torch.device("cpu")


def _is_away(value):
    return isinstance(value, torch.Tensor) and getattr(value, "away", False)


def _is_device(value):
    return isinstance(value, torch.device) and value == DEVICE


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        leaves = tree_leaves((args, kwargs))
        away = any(_is_away(leaf) or _is_device(leaf) for leaf in leaves)
        if not away or name in ("_parse_to", "_has_compatible_shallow_copy_type"):
            return function(*args, **kwargs)
        if name == "__get__" and function.__self__ is torch.Tensor.device:
            return DEVICE
        if name == "__set__":
            args[0].away = True
        elif name in ("to", "cpu"):
            targets = [leaf for leaf in leaves[1:] if isinstance(leaf, torch.device | torch.Tensor)]
            away = name == "to" and (not targets or _is_away(targets[0]) or _is_device(targets[0]))
            args = (args[0].clone(), *args[1:])
        elif name in ("numpy", "__array__"):
            raise TypeError("a tensor on the GPU went to NumPy")
        elif name in ("__getitem__", "__setitem__"):
            assert _is_away(args[0]), "a tensor on the CPU was indexed from the GPU"
        else:
            strays = [t for t in leaves if isinstance(t, torch.Tensor) and t.ndim and not _is_away(t)]
            assert not strays, f"{name} mixes the CPU with the GPU"
        args, kwargs = tree_map(lambda leaf: CPU if _is_device(leaf) else leaf, (args, kwargs))
        result = function(*args, **kwargs)
        for tensor in result if isinstance(result, tuple | list) else (result,):
            if isinstance(tensor, torch.Tensor):
                tensor.away = away
        return result
