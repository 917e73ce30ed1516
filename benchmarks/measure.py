"""Timing, peak memory and tables, for every benchmark."""

import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil


def seconds(work: Callable[[], object], budget_s: float = 1.0) -> float:
    """The median time of `work`, repeated for `budget_s`; the first call only warms up, unless it is slow."""
    times: list[float] = []
    while sum(times) < budget_s:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)


@contextmanager
def peak_memory_mb(pid: int | None = None) -> Iterator[list[float]]:
    """Yields a list whose one item is the peak resident memory of a process so far."""
    process, peak, done = psutil.Process(pid), [0.0], threading.Event()

    def watch() -> None:
        with suppress(psutil.Error):
            while True:
                peak[0] = max(peak[0], process.memory_info().rss / 1e6)
                if done.wait(0.01):
                    return

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()


def command(*arguments: object) -> tuple[float, float]:
    """Seconds and peak MB of one `labgi` command in a new process."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "labgi", *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    with peak_memory_mb(process.pid) as peak:
        if process.wait():
            raise RuntimeError(f"labgi {arguments} failed")
    return time.perf_counter() - start, peak[0]


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, row by row as the rows are measured."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
