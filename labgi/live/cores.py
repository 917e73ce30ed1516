"""Keeping torch from starving the device threads."""

import threading

import torch

_ALL = torch.get_num_threads()
_changing = threading.Lock()


def spare_a_core(acquiring: bool) -> None:
    """Let torch, on the calling thread, use every core but one while acquiring, and otherwise all."""
    limit_torch(max(1, _ALL - 1) if acquiring else _ALL)


def limit_torch(threads: int) -> None:
    """Set how many threads torch uses for work on the calling thread."""
    with _changing:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
            # That also became the number that new threads start with; put it back from another thread.
            other = threading.Thread(target=torch.set_num_threads, args=(_ALL,))
            other.start()
            other.join()
