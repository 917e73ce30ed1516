"""A ViALUX DMD, through ALP4lib. It plays binary pictures from its memory, with a pulse for each."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.dmd.mirrors import dithered
from labgi_drivers.errors import DeviceError, release
from labgi_drivers.keys import Key
from labgi_drivers.protocols import Levels, SequenceModulatorInfo, Timing
from labgi_drivers.slm.layout import Placement, PlacementSettings

_log = logging.getLogger(__name__)
Version = Literal["4.1", "4.2", "4.3", "4.4", "5.0", "5.1"]
UPLOAD_MIRRORS = 2**25  # at once, so that a long sequence never lies in the computer's memory whole
START_S = 0.02  # the library returns before the first picture, and `start` must not
# The bytes of a packed row, and how many of them come before its first mirror, where that is not the obvious.
PADDED_ROWS = {1400: (176, 1), 1920: (256, 0)}


@dataclass(frozen=True, slots=True, kw_only=True)
class VialuxSettings(PlacementSettings):
    version: Annotated[Version, Key("Of the ALP controller")] = "4.3"
    library: Annotated[
        Path | None, Key("The folder of ViALUX's API; by default, where its installer put it", rare=True)
    ] = None
    serial: Annotated[str | None, Key("Needed only where there are several DMDs", rare=True)] = None

    def __post_init__(self) -> None:
        PlacementSettings.__post_init__(self)
        if self.serial is not None and not self.serial.isdecimal():
            raise ValueError("serial must be the number on the controller")


class VialuxDmd:
    def __init__(self, settings: VialuxSettings) -> None:
        self._settings = settings
        self._opened = ExitStack()

    def open(self, timing: Timing) -> SequenceModulatorInfo:
        alp = self._alp = _wrapper()
        dmd = self._dmd = _library(alp, self._settings.version, self._settings.library)
        self._picture_us = max(1, round(1e6 / timing.rate_hz))
        self._pulse_us = max(1, self._picture_us // 2)
        self._sequence = None
        with self._explained():
            dmd.Initialize(self._settings.serial and int(self._settings.serial))
            self._opened.callback(dmd.Free)
            self._opened.callback(dmd.Halt)
            self._placement = Placement(self._settings, (dmd.nSizeY, dmd.nSizeX))
            self._dark = self._stored(np.zeros((1, 1, 1), np.uint8))  # shown for a single pulse
            serial, capacity = dmd.DevInquire(alp.ALP_DEVICE_NUMBER), dmd.DevInquire(alp.ALP_AVAIL_MEMORY)
        return SequenceModulatorInfo(
            name=f"ViALUX ALP-{self._settings.version} {serial}",
            settings={**self._placement.read_back(), "picture_us": self._picture_us},
            shape=self._placement.room,
            rate_hz=1e6 / self._picture_us,
            capacity=capacity,
        )

    def load(self, levels: Levels) -> None:
        self._placement.check(levels.shape[1:])
        with self._explained():
            if self._sequence is not None:
                self._dmd.FreeSeq(self._sequence)
            self._sequence = self._stored(levels)

    def start(self) -> None:
        with self._explained():
            self._dmd.Run(self._sequence, loop=True)
        time.sleep(START_S)

    def stop(self) -> None:
        with self._explained():
            self._dmd.Halt()

    def fire(self) -> None:
        with self._explained():
            self._dmd.Run(self._dark, loop=False)
            self._dmd.Wait()

    def close(self) -> None:
        release(self._opened)

    def _stored(self, levels: Levels) -> Any:
        alp, dmd = self._alp, self._dmd
        sequence = dmd.SeqAlloc(levels.shape[0], bitDepth=1)
        dmd.SeqControl(alp.ALP_DATA_FORMAT, alp.ALP_DATA_BINARY_TOPDOWN, sequence)
        dmd.SeqControl(alp.ALP_BIN_MODE, alp.ALP_BIN_UNINTERRUPTED, sequence)  # the fastest: no dark phase
        if (shortest_us := dmd.SeqInquire(alp.ALP_MIN_PICTURE_TIME, sequence)) > self._picture_us:
            raise DeviceError(f"The DMD reaches {1e6 / shortest_us:,.0f} patterns a second. Lower rate_hz.")
        dmd.SetTiming(sequence, pictureTime=self._picture_us, synchPulseWidth=self._pulse_us)
        step = max(1, UPLOAD_MIRRORS // (dmd.nSizeX * dmd.nSizeY))
        for first in range(0, levels.shape[0], step):
            pictures = self._packed(levels[first : first + step])
            dmd.SeqPut(pictures, sequence, PicOffset=first, PicLoad=len(pictures))
        return sequence

    def _packed(self, levels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Whole pictures, eight mirrors to a byte."""
        rows, columns = self._dmd.nSizeY, self._dmd.nSizeX
        size, skipped = PADDED_ROWS.get(columns, (columns // 8, 0))
        mirrors = np.zeros((len(levels), rows, 8 * size), np.bool_)
        self._placement.put(dithered(levels, self._settings.macro_pixel), mirrors[..., 8 * skipped :])
        return np.packbits(mirrors, axis=-1)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (
            self._alp.ALPError,
            KeyError,
        ) as error:  # the second, for a code that ALP4lib has no words for
            raise DeviceError(
                f"The ViALUX DMD failed: {error} Check its USB cable and power, close other programs that "
                "use it, then start again."
            ) from error


def installed_versions() -> list[str]:
    """Those of ViALUX's library that load from their usual place."""
    alp, versions = _wrapper(), []
    for version in get_args(Version):
        with suppress(DeviceError):
            _library(alp, version, None)
            versions.append(version)
    if not versions:
        raise DeviceError(
            "ViALUX's library was not found. For such a DMD, install the API that came with it."
        )
    return versions


def _wrapper() -> Any:
    try:
        import ALP4
    except ImportError as error:
        raise DeviceError(
            f"ViALUX DMDs need one more package ({error}). Run `pip install ALP4lib`."
        ) from error
    vars(ALP4)["print"] = _log.info  # it prints as it works, into the middle of labgi's own output
    return ALP4


def _library(alp: Any, version: str, folder: Path | None) -> Any:
    try:
        return alp.ALP4(version, folder and str(folder))
    except (OSError, ValueError) as error:
        raise DeviceError(
            f"ViALUX's library for ALP-{version} does not load ({error}). Install the API that came with the "
            "DMD, and check `version` and `library`."
        ) from error
