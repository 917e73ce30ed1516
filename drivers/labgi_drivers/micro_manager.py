"""Any camera that Micro-Manager has an adapter for, through pymmcore-plus."""

import os
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.channels import FRAME, frame_channel
from labgi_drivers.errors import DataLostError, DeviceError, release
from labgi_drivers.keys import Key
from labgi_drivers.protocols import CameraInfo, Records, Timing, Trigger

BLOCK_BYTES = 8e6  # of one read, so that a backlog reaches the ring in pieces
TIMED_S = 0.3  # a free-running camera is watched for this long, and three frames, to learn its rate
FIRST_FRAME_S = 5.0


@dataclass(frozen=True, slots=True, kw_only=True)
class MicroManagerSettings:
    config: Annotated[
        Path, Key("A .cfg file from Micro-Manager's Hardware Configuration Wizard", "Configuration")
    ]
    folder: Annotated[
        Path | None,
        Key("Of its device adapters; by default, the installation that pymmcore-plus finds", rare=True),
    ] = None
    camera: Annotated[
        str | None, Key("Its label in that file; by default, the file's own camera", rare=True)
    ] = None
    shape: Annotated[
        tuple[int, int] | None, Key("Rows and columns; by default, the whole sensor", "Size")
    ] = None
    corner: Annotated[
        tuple[int, int] | None,
        Key("The region's top row and left column; by default it is centred", rare=True),
    ] = None
    trigger: Annotated[
        Trigger,
        Key("What starts each exposure. For a wire, also set the camera's external mode in its properties"),
    ] = "software"
    id_tag: Annotated[
        str | None,
        Key("The frames' metadata that holds the camera's own count of them", "Counter tag", rare=True),
    ] = None
    properties: Annotated[
        Mapping[str, int | float | str],
        Key("Of the camera, set in order, such as { Binning = 1 }", rare=True),
    ] = field(default_factory=dict)


class MicroManagerCamera:
    def __init__(self, settings: MicroManagerSettings) -> None:
        self._settings = settings
        self._name = f"The Micro-Manager camera {settings.camera or ''}".strip()
        self._snaps = settings.trigger == "software"
        self._opened = ExitStack()

    def open(self, timing: Timing) -> CameraInfo:
        settings = self._settings
        if not settings.config.is_file():
            raise DeviceError(
                f"There is no file {settings.config}. Save a configuration in Micro-Manager first."
            )
        core = self._core = _new_core(settings.folder)
        self._opened.callback(core.unloadAllDevices)
        self._opened.callback(self.stop)
        with self._explained("Check that the camera is on and free, and that Micro-Manager itself opens it"):
            core.loadSystemConfiguration(str(settings.config))
        with self._explained("Check `camera`, `properties`, `shape` and `corner`"):
            if settings.camera:
                core.setCameraDevice(settings.camera)
            if not (label := core.getCameraDevice()):
                raise DeviceError(f"{settings.config} chooses no camera. Set `camera` to its label there.")
            for name, value in settings.properties.items():
                core.setProperty(label, name, value)
            self._set_region()
            core.setExposure(timing.exposure_us / 1e3)
            shape, bit_depth = (core.getImageHeight(), core.getImageWidth()), core.getImageBitDepth()
            if core.getNumberOfComponents() > 1 or core.getBytesPerPixel() > 2:
                raise DeviceError(
                    f"{self._name} gives colour or 32 bits. Choose 8 or 16 bits under `properties`."
                )
            if settings.shape not in (None, shape):
                raise DeviceError(
                    f"{self._name} changed the region from {settings.shape} to {shape}. Ask for that."
                )
            self._channel = frame_channel(shape, bit_depth)
            read_back = {name: core.getProperty(label, name) for name in settings.properties}
            read_back |= {"exposure_us": core.getExposure() * 1e3, "region": list(core.getROI())}
            name = f"{core.getDeviceName(label)} ({core.getDeviceLibrary(label)})"
        return CameraInfo(
            name=name,
            settings=read_back,
            channels={FRAME: self._channel},
            bit_depth=bit_depth,
            trigger=settings.trigger,
            rate_hz=self._timed_rate(timing) if settings.trigger == "free" else None,
            own_ids=self._snaps or settings.id_tag is not None,
        )

    def start(self) -> None:
        self.stop()
        self._snapped: list[tuple[NDArray[Any], int]] = []
        self._count = 0
        if not self._snaps:
            with self._explained():
                self._core.startContinuousSequenceAcquisition(0)

    def trigger(self) -> None:
        with self._explained():
            self._core.snapImage()
            self._snapped.append((self._core.getImage(), self._count))
        self._count += 1

    def read(self, timeout_s: float) -> Records:
        deadline = time.monotonic() + timeout_s
        with self._explained():
            while not (frames := self._arrived()) and time.monotonic() < deadline:
                time.sleep(0.001)
        if any(pixels.shape != self._channel.shape for pixels, _ in frames):
            raise DeviceError(f"{self._name} changed the size of its frames. Start again.")
        pixels = np.array([frame[0] for frame in frames], self._channel.dtype).reshape(
            -1, *self._channel.shape
        )
        return Records(np.array([frame[1] for frame in frames], np.int64), {FRAME: pixels})

    def stop(self) -> None:
        with self._explained():
            if self._core.isSequenceRunning():
                self._core.stopSequenceAcquisition()

    def close(self) -> None:
        release(self._opened)

    def _set_region(self) -> None:
        core, shape, corner = self._core, self._settings.shape, self._settings.corner
        core.clearROI()
        if shape or corner:
            whole = np.array([core.getImageHeight(), core.getImageWidth()])
            start = np.array(corner) if corner else (whole - np.array(shape)) // 2
            size = np.array(shape) if shape else whole - start
            if (start < 0).any() or (size < 1).any() or (start + size > whole).any():
                raise DeviceError(
                    f"The region does not fit on {whole[0]}×{whole[1]} pixels. Check shape and corner."
                )
            core.setROI(*start[::-1].tolist(), *size[::-1].tolist())

    def _arrived(self) -> list[tuple[NDArray[Any], int]]:
        if self._snaps:
            frames, self._snapped = self._snapped, []
            return frames
        core, tag = self._core, self._settings.id_tag or "ImageNumber"
        if core.isBufferOverflowed():
            raise DataLostError(f"The buffer of {self._name} overflowed. Use a smaller region.")
        waiting = min(core.getRemainingImageCount(), max(1, int(BLOCK_BYTES / self._channel.nbytes)))
        if not waiting and not core.isSequenceRunning():
            raise DeviceError(f"{self._name} stopped by itself. Check its cable and power, then start again.")
        frames = []
        for pixels, tags in (core.popNextImageAndMD() for _ in range(waiting)):
            if tag not in tags or not tags[tag].isdecimal():
                raise DeviceError(
                    f"{self._name} has no count called {tag}. Choose id_tag from {', '.join(tags)}."
                )
            frames.append((pixels, int(tags[tag])))
        return frames

    def _timed_rate(self, timing: Timing) -> float:
        """Micro-Manager has no general setting for the rate: a camera runs as fast as its exposure allows."""
        self.start()
        arrivals: list[tuple[float, int]] = []
        while len(arrivals) < 3 or arrivals[-1][0] - arrivals[0][0] < TIMED_S:
            if not len(frames := self.read(FIRST_FRAME_S + timing.exposure_us / 1e6)):
                raise DeviceError(f"{self._name} sends no frames. Switch off its trigger under `properties`.")
            arrivals.append((time.perf_counter(), int(frames.ids[-1])))
        self.stop()
        return statistics.linear_regression(*zip(*arrivals, strict=True)).slope

    @contextmanager
    def _explained(self, cure: str = "Check its cable and power, then start again") -> Iterator[None]:
        try:
            yield
        except (
            RuntimeError,
            OSError,
            ValueError,
            IndexError,
        ) as error:  # as pymmcore raises the core's errors
            raise DeviceError(f"{self._name} failed: {' '.join(str(error).split())} {cure}.") from error


def find_adapters(named: Path | None = None) -> Path:
    """The folder of Micro-Manager's device adapters."""
    # Otherwise it makes Qt objects, on the camera's thread, whenever the window is open.
    os.environ.setdefault("PYMM_SIGNALS_BACKEND", "psygnal")
    try:
        from pymmcore_plus import find_micromanager
    except ImportError as error:
        raise DeviceError(
            f"Micro-Manager cameras need one more package ({error}). Run `pip install pymmcore-plus`."
        ) from error
    if (folder := named or find_micromanager()) is None or not Path(folder).is_dir():
        raise DeviceError(
            f"Micro-Manager's device adapters were not found{f' in {named}' if named else ''}. Run `mmcore "
            "install`, or set `folder` to an installation of Micro-Manager."
        )
    return Path(folder)


def _new_core(named: Path | None) -> Any:
    folder = find_adapters(named)
    from pymmcore_plus import CMMCorePlus

    return CMMCorePlus(str(folder))
