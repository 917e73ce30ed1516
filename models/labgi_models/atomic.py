"""The one way in which a file is written: whole or not at all, even through a crash or a power cut."""

import os
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
_RETRIES, _RETRY_S = 50, 0.02  # a second in all, which outlasts a virus scanner's look at a new file
_ENDINGS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]

_unfinished: list[Path] = []


@contextmanager
def replacing(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write to. It becomes `path` if the block succeeds, and is removed if not.

    Without `overwrite`, it raises `FileExistsError` if another program has taken the name meanwhile.
    """
    partial = partial_name(path)
    try:
        with _removed_if_terminated(partial):
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        with ExitStack() as on_failure:
            if not overwrite:
                path.touch(exist_ok=False)  # only after the slow sync, since the claim is an empty file
                on_failure.callback(path.unlink)
            with_retries(lambda: partial.replace(path))
            on_failure.pop_all()
        sync_folder(path.parent)
    finally:
        if partial.exists():
            with_retries(partial.unlink)


@contextmanager
def _removed_if_terminated(partial: Path) -> Iterator[None]:
    """By default, `kill` and a closed terminal end Python with no clean-up. A program's own handler stays."""

    def end(number: int, _: object) -> None:
        for path in _unfinished:
            with suppress(OSError):
                path.unlink()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    if threading.current_thread() is not threading.main_thread():  # no other may set a handler
        yield
        return
    numbers = [each for each in _ENDINGS if signal.getsignal(each) == signal.SIG_DFL]
    _unfinished.append(partial)
    for number in numbers:
        signal.signal(number, end)
    try:
        yield
    finally:
        _unfinished.remove(partial)
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def partial_name(path: Path) -> Path:
    """A hidden, unused name beside `path`. It has the same suffix, by which libraries choose a format."""
    return path.with_name(f".partial-{secrets.token_hex(4)}{path.suffix.lower()}")


def with_retries(action: Callable[[], T]) -> T:
    """On Windows, a reader or a virus scanner holding a file blocks its replacement for a moment."""
    for _ in range(_RETRIES):
        try:
            return action()
        except PermissionError:
            time.sleep(_RETRY_S)
    return action()


def sync_folder(folder: Path) -> None:
    """Make a new name in the folder last. Windows journals names itself, and cannot open a folder."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
