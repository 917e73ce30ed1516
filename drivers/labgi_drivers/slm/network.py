"""A client for the network protocol of slmPy (github.com/wavefrontshaping/slmPy).

A frame is a 4-byte length and then the panel's bytes, row by row. The answer is `done`. After 10 s
without a frame, the server first answers `err` to each piece of the next one, and still shows it.
"""

import atexit
import bz2
import gzip
import socket
import struct
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.errors import DeviceError
from labgi_drivers.keys import Key
from labgi_drivers.protocols import ModulatorInfo, Timing
from labgi_drivers.slm.layout import Layout, PanelSettings

CONNECT_LIMIT_S = 5.0  # a server on the lab's network answers well within it
COMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "zlib": zlib.compress,
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "none": lambda data, level: data,
}

# slmPy's server accepts one client in its life, so a sound connection waits here for the next run.
_idle: dict[tuple[str, int], socket.socket] = {}


@atexit.register
def hang_up() -> None:
    while _idle:
        _idle.popitem()[1].close()


@dataclass(frozen=True, slots=True, kw_only=True)
class SlmpySettings(PanelSettings):
    host: Annotated[str, Key("The computer that runs slmPy's server")]
    port: Annotated[int, Key("Of that server")] = 9999
    panel: Annotated[
        tuple[int, int], Key("Rows and columns of the server's screen, which it does not tell")
    ] = (1080, 1920)
    refresh_hz: Annotated[float, Key("Of that screen")] = 60.0
    compression: Annotated[
        Literal["zlib", "gzip", "bz2", "none"], Key("As the server was started", rare=True)
    ] = "zlib"
    settle_ms: Annotated[
        float, Key("The wait after each pattern is queued, so it includes the server's drawing")
    ] = 250.0

    def __post_init__(self) -> None:
        PanelSettings.__post_init__(self)
        if not (0 < self.port < 65536 and self.refresh_hz > 0 and all(0 < n <= 8192 for n in self.panel)):
            raise ValueError("port must be 1 to 65535, refresh_hz positive, and panel's sides 1 to 8192")


class SlmpyClient:
    def __init__(self, settings: SlmpySettings) -> None:
        self._settings = settings
        self._address = (settings.host, settings.port)
        self._name = f"slmPy at {settings.host}:{settings.port}"
        self._socket: socket.socket | None = None

    def open(self, timing: Timing) -> ModulatorInfo:
        self._layout = Layout(self._settings, self._settings.panel)
        self._socket = _idle.pop(self._address, None)
        try:
            self._send(self._layout.blank(), CONNECT_LIMIT_S)
        except DeviceError:  # there was no idle connection, or the server has been restarted since
            self._connect()
            self._send(self._layout.blank(), CONNECT_LIMIT_S)
        return self._layout.info(self._name, self._settings.refresh_hz)

    def show(self, levels: NDArray[np.uint8], timeout_s: float) -> None:
        self._send(self._layout.frame(levels), timeout_s)

    def close(self) -> None:
        if self._socket is not None:
            _idle[self._address], self._socket = self._socket, None

    def _connect(self) -> None:
        try:
            self._socket = socket.create_connection(self._address, CONNECT_LIMIT_S)
        except (OSError, UnicodeError) as error:
            raise DeviceError(
                f"{self._name} cannot be reached ({error}). Check host and port, and start its server."
            ) from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _send(self, frame: NDArray[np.uint8], timeout_s: float) -> None:
        data = COMPRESSORS[self._settings.compression](frame.tobytes(), 1)
        # Taken away until the answer is in: a late one would be mistaken for the next frame's.
        link, self._socket = self._socket, None
        if link is None:
            raise DeviceError(f"{self._name} is not connected. Restart its server, then start again.")
        deadline, answer = time.monotonic() + timeout_s, b""
        try:
            link.settimeout(timeout_s)
            link.sendall(struct.pack("<i", len(data)) + data)
            while answer != b"done":
                if (left_s := deadline - time.monotonic()) <= 0:
                    raise TimeoutError("timed out")
                link.settimeout(left_s)
                answer = (answer + (part := link.recv(4096))).replace(b"err", b"")
                if not part or len(answer) > 4:
                    raise ConnectionError(f"it answered {answer[:20]!r}" if part else "it hung up")
        except OSError as error:
            link.close()
            raise DeviceError(
                f"{self._name} did not confirm a pattern ({error}). Check that panel and compression match "
                "its server, and restart that: it accepts only one connection."
            ) from error
        self._socket = link
