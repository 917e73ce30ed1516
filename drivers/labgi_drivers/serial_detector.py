"""A photodiode on a microcontroller, over a serial line. docs/arduino.md has its protocol and its sketch."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from re import fullmatch
from typing import Annotated, Literal

import numpy as np

from labgi_drivers.channels import BUCKET, CLIPPED, voltage_channels
from labgi_drivers.errors import DataLostError, DeviceError, release
from labgi_drivers.keys import Key
from labgi_drivers.protocols import DetectorInfo, Records, Timing

RESTART_S = 5.0  # opening the port restarts an Arduino, which takes about 2 s
ASK_EVERY_S = 0.5
POLL_S = 0.002
LINE_BITS = 200  # of one answer, on the wire


@dataclass(frozen=True, slots=True, kw_only=True)
class SerialSettings:
    port: Annotated[str | None, Key("Such as COM3 or /dev/ttyACM0; by default, the only port on USB")] = None
    baud: Annotated[int, Key("As set in the board's sketch", rare=True)] = 115_200
    full_scale_v: Annotated[float, Key("The voltage of the board's highest reading")] = 5.0
    trigger: Annotated[
        Literal["software", "clock", "camera"],
        Key("What starts each reading: labgi itself, the shot clock, or the camera's exposure output"),
    ] = "software"

    def __post_init__(self) -> None:
        if not (0 < self.baud <= 12_000_000 and self.full_scale_v > 0):
            raise ValueError("baud must be from 1 to 12,000,000, and full_scale_v above 0")


def usb_ports() -> dict[str, str]:
    """What each serial port on USB says that it is, by its name."""
    with _explained("Listing the serial ports"):
        from serial.tools.list_ports import comports

        return {port.device: port.description for port in sorted(comports()) if port.vid is not None}


class SerialDetector:
    def __init__(self, settings: SerialSettings) -> None:
        self._settings = settings
        self._opened = ExitStack()

    def open(self, timing: Timing) -> DetectorInfo:
        settings, self._exposure_us = self._settings, max(1, round(timing.exposure_us))
        port = settings.port or _only_port()
        self._name = f"The detector on {port}"
        with _explained(self._name):
            from serial import Serial

            self._port = self._opened.enter_context(
                Serial(port, settings.baud, timeout=0, write_timeout=1, exclusive=True)
            )
        self._greet(RESTART_S)
        return DetectorInfo(
            name=f"Detector on {port}",
            settings={"port": port, "baud": settings.baud, "highest_reading": self._highest},
            channels=voltage_channels(monitor=False),
            trigger=settings.trigger,
            max_rate_hz=1 / (self._exposure_us / 1e6 + LINE_BITS / settings.baud),
            limits=(0.0, settings.full_scale_v),
        )

    def start(self) -> None:
        self._greet(2 * ASK_EVERY_S)

    def trigger(self) -> None:
        self._send(b"T")

    def read(self, timeout_s: float) -> Records:
        lines = self._lines(time.monotonic() + timeout_s)
        matches = [fullmatch(rb"(\d{1,10}) (\d{1,10}\.\d+) (\d{1,10})", line) for line in lines]
        if not all(matches):
            line = lines[matches.index(None)]
            raise DataLostError(f"{self._name} sent {line[:40]!r}, which is no reading. Check its cable.")
        ids, means, peaks = np.array([match.groups() for match in matches if match], float).reshape(-1, 3).T
        volts = means * (self._settings.full_scale_v / self._highest)
        return Records(ids.astype(np.int64), {BUCKET: volts, CLIPPED: peaks >= self._highest})

    def stop(self) -> None:
        """The board goes on answering, and `start` discards that."""

    def close(self) -> None:
        release(self._opened)

    def _greet(self, limit_s: float) -> None:
        self._unread = b""
        deadline = time.monotonic() + limit_s + self._exposure_us / 1e6
        while time.monotonic() < deadline:
            self._send(b"R%d\n" % self._exposure_us)
            ask_again = time.monotonic() + ASK_EVERY_S
            while lines := self._lines(ask_again):
                if greetings := [match for line in lines if (match := fullmatch(rb"labgi ([1-9]\d*)", line))]:
                    self._highest = int(greetings[-1][1])
                    return
                if time.monotonic() > ask_again:
                    break
        raise DeviceError(
            f"{self._name} does not answer. Check its cable, `port` and `baud`, and load the sketch from "
            "labgi's manual onto the board."
        )

    def _send(self, command: bytes) -> None:
        with _explained(self._name):
            self._port.write(command)

    def _lines(self, deadline: float) -> list[bytes]:
        """The whole lines that have arrived, as soon as there is one, or none at the deadline."""
        with _explained(self._name):
            while True:
                *lines, self._unread = (self._unread + self._port.read(2**16)).split(b"\n")
                if lines or time.monotonic() >= deadline:
                    return [line.strip() for line in lines]
                time.sleep(POLL_S)


def _only_port() -> str:
    ports = usb_ports()
    if len(ports) == 1:
        return next(iter(ports))
    if ports:
        raise DeviceError(f"There are several serial ports. Set `port` to one of {', '.join(ports)}.")
    raise DeviceError("There is no serial port on USB. Plug the board in, or set `port`.")


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        from serial import SerialException
    except ImportError as error:
        raise DeviceError(
            f"Serial detectors need one more package ({error}). Run `pip install pyserial`."
        ) from error
    try:
        yield
    except (SerialException, OSError, ValueError) as error:
        raise DeviceError(
            f"{what} failed ({error}). Check its cable, close any serial monitor, then start again."
        ) from error
