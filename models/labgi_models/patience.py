"""File operations that wait out a sharing violation."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def patiently(action: Callable[[], T]) -> T:
    """On Windows, a reader or a virus scanner holding a file blocks its replacement for a moment."""
    for _ in range(50):
        try:
            return action()
        except PermissionError:
            time.sleep(0.02)
    return action()
