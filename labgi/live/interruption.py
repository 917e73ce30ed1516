"""Giving up a long reconstruction that nobody wants any more."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.overrides import TorchFunctionMode


class InterruptedWorkError(Exception):
    pass


class Interruptible(TorchFunctionMode):
    """Within it, this thread's next torch operation raises once `unwanted()` is true."""

    def __init__(self, unwanted: Callable[[], bool]) -> None:
        super().__init__()
        self._unwanted = unwanted
        self._raised = False

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if not self._raised and self._unwanted():
            self._raised = True  # once only: `no_grad` and its like need torch to tidy up
            raise InterruptedWorkError
        return func(*args, **(kwargs or {}))
