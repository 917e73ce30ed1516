"""How many threads torch uses, for one calling thread at a time."""

import threading

import torch

ALL_THREADS = torch.get_num_threads()
_changing = threading.Lock()


def limit_torch(threads: int) -> None:
    """Set how many threads torch uses for work on the calling thread."""
    with _changing:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
            # That also became the number that new threads start with; put it back from another thread.
            other = threading.Thread(target=torch.set_num_threads, args=(ALL_THREADS,))
            other.start()
            other.join()
