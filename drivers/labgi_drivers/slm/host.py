"""The SLM's own process. It answers pickled calls on its standard input until that closes."""

import os
import pickle
import pkgutil
import queue
import signal
import sys
import threading
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.errors import DeviceError
from labgi_drivers.protocols import ModulatorInfo
from labgi_drivers.slm.layout import Layout


class Display(Protocol):
    """Made from a driver's settings."""

    name: str
    shape: tuple[int, int]
    refresh_hz: float | None

    def present(self, frame: NDArray[np.uint8]) -> None:
        """Return once the whole frame has been handed to the screen."""

    def idle(self) -> None: ...

    def close(self) -> None: ...


class Calls:
    display: Display | None = None

    def open(self, settings: Any) -> ModulatorInfo:
        display = self.display = pkgutil.resolve_name(settings.display)(settings)
        if sys.platform == "win32":  # an hour's run without a key press would otherwise blank the SLM
            import ctypes

            ctypes.windll.kernel32.SetThreadExecutionState(0x80000003)
        self._layout = Layout(settings, display.shape)
        display.present(self._layout.blank())
        return self._layout.info(display.name, display.refresh_hz)

    def show(self, levels: NDArray[np.uint8]) -> None:
        assert self.display is not None
        self.display.present(self._layout.frame(levels))

    def screens(self) -> list[str]:
        from labgi_drivers.slm.screen import describe_screens

        return describe_screens()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    # Private copies of the pipes: libraries print on standard output, and on Windows a read that waits on
    # standard input can stall the loading of a DLL.
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                requests.put(pickle.load(questions))
        requests.put(None)

    threading.Thread(target=listen, daemon=True).start()
    calls = Calls()
    try:
        while request := _next(requests, calls.display):
            try:
                answer = getattr(calls, request[0])(*request[1])
            except DeviceError as error:
                answer = error
            pickle.dump(answer, answers)
            answers.flush()
    finally:
        if calls.display is not None:
            calls.display.close()


def _next(requests: queue.SimpleQueue[Any], display: Display | None) -> Any:
    while True:
        with suppress(queue.Empty):
            return requests.get(timeout=0.05)
        if display is not None:
            display.idle()


if __name__ == "__main__":
    main()
