"""An SLM whose display runs in a process of its own.

There no busy interface can delay a pattern, and a call that hangs or crashes can be ended.
"""

import logging
import pickle
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.errors import DeviceError, release
from labgi_drivers.keys import Key
from labgi_drivers.protocols import ModulatorInfo, Timing
from labgi_drivers.slm.layout import PanelSettings

OPEN_LIMIT_S = 30.0  # a new process loads Qt or the maker's SDK, which is slow from a cold disk


@dataclass(frozen=True, slots=True, kw_only=True)
class ScreenSettings(PanelSettings):
    display: ClassVar[str] = "labgi_drivers.slm.screen:ScreenDisplay"
    screen: Annotated[
        str | None, Key("Its name, or part of its model; by default, the one beside the main screen")
    ] = None


@dataclass(frozen=True, slots=True, kw_only=True)
class HoloeyeSettings(PanelSettings):
    display: ClassVar[str] = "labgi_drivers.slm.holoeye:HoloeyeDisplay"
    sdk: Annotated[
        Path | None, Key("Its folder; by default, the one that its installer announced", "SDK", rare=True)
    ] = None
    device: Annotated[
        str, Key("Which SLM version 4 opens, such as name:pluto. Empty, it would open a chooser")
    ] = "index:0"


class HostedSlm:
    def __init__(self, settings: ScreenSettings | HoloeyeSettings) -> None:
        self._settings = settings
        self._opened = ExitStack()

    def open(self, timing: Timing) -> ModulatorInfo:
        self._host = Host(self._opened)
        info: ModulatorInfo = self._host.call(OPEN_LIMIT_S, "open", self._settings)
        return info

    def show(self, levels: NDArray[np.uint8], timeout_s: float) -> None:
        self._host.call(timeout_s, "show", levels)

    def close(self) -> None:
        release(self._opened)


def list_screens() -> list[str]:
    """A description of each screen, as the SLM's own process sees it."""
    opened = ExitStack()
    try:
        return list(Host(opened).call(OPEN_LIMIT_S, "screens"))
    finally:
        release(opened)


class Host:
    """The near end of `labgi_drivers.slm.host`. It lasts until `opened` closes."""

    def __init__(self, opened: ExitStack) -> None:
        self._printed = opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # A pipe has no time limit on Windows, so a thread does the waiting.
        self._courier = opened.enter_context(ThreadPoolExecutor(1, "slm-pipe"))
        self._process: Any = opened.enter_context(
            subprocess.Popen(
                [sys.executable, "-P", "-m", "labgi_drivers.slm.host"],  # -P: import nothing from this folder
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._printed,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        )
        opened.callback(self._end)

    def call(self, timeout_s: float, method: str, *arguments: object) -> Any:
        try:
            answer = self._courier.submit(self._exchange, (method, arguments)).result(timeout_s)
        except TimeoutError as error:
            self._process.kill()  # a late answer would be mistaken for the next pattern's
            raise DeviceError(
                f"The SLM did not answer within {timeout_s:g} s. Check its cable and power, then start again."
            ) from error
        except (OSError, ValueError, EOFError, pickle.UnpicklingError) as error:
            self._end()
            self._printed.seek(0)
            printed = self._printed.read().decode(errors="replace").strip()
            logging.getLogger(__name__).info("The SLM's process printed:\n%s", printed[-4000:])
            explained = self._process.wait() == 1 and printed  # it died of an error that it could print
            cause = printed.splitlines()[-1] if explained else "Check the SLM's cable, then start again."
            raise DeviceError(f"The display process ended. {cause}") from error
        if isinstance(answer, DeviceError):
            raise answer
        return answer

    def _exchange(self, request: object) -> Any:
        self._process.stdin.write(pickle.dumps(request))
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def _end(self) -> None:
        try:
            self._courier.submit(self._process.stdin.close).result(3)
            self._process.wait(3)
        except (OSError, subprocess.TimeoutExpired):
            self._process.kill()
