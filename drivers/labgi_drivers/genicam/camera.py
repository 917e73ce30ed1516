"""A GenICam camera."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.channels import FRAME, frame_channel
from labgi_drivers.errors import DataLostError, DeviceError, release
from labgi_drivers.genicam.configure import bits_in_use, configure
from labgi_drivers.genicam.lines import connect_lines
from labgi_drivers.genicam.nodes import Nodes
from labgi_drivers.genicam.pixels import unpack
from labgi_drivers.genicam.producers import acquirer, library_errors
from labgi_drivers.genicam.settings import CameraSettings
from labgi_drivers.protocols import CameraInfo, Records, Timing

BUFFERED_S = 2.0  # of frames that the producer holds while the computer is busy
BUFFERED_BYTES = 256e6  # or fewer, where frames are large
BLOCK_BYTES = 8e6  # of one read, so that a backlog reaches the ring in pieces
INCOMPLETE_IN_A_ROW = 20  # a few are chance; this many are a bad link
FIRST_FRAME_S = 5.0  # for a stream to start, beyond the time between frames
CLOCKED_TRANSPORTS = ("GEV", "U3V", "CXP")  # their standards demand a 64-bit timestamp


class GenicamCamera:
    def __init__(self, settings: CameraSettings) -> None:
        self._settings = settings
        self._name = f"The camera {settings.serial or ''}".strip()
        self._opened = ExitStack()

    def open(self, timing: Timing) -> CameraInfo:
        self._errors = library_errors()
        with self._explained(), ExitStack() as opening:
            device, found = opening.enter_context(acquirer(self._settings.serial, self._settings.producer))
            self._device, self._name = device, f"{found.model} {found.serial}"
            opening.callback(self.stop)
            nodes = self._nodes = Nodes(device.remote_device.node_map, self._name)
            max_rate_hz, rate_hz = configure(nodes, self._settings, timing)
            self._format = nodes.get("PixelFormat")
            self._format_code = nodes.find("PixelFormat").get_int_value()
            self._shape = (nodes.get("Height"), nodes.get("Width"))
            bit_depth, self._unused_bits = bits_in_use(nodes, self._format)
            self._channel = frame_channel(self._shape, bit_depth)
            transport = device.device.tl_type
            self._tick_hz = nodes.get("GevTimestampTickFrequency") or 1e9
            short_ids = transport == "GEV" and nodes.get("GevGVSPExtendedIDMode") not in ("On", True)
            self._block = max(1, int(BLOCK_BYTES / (self._shape[0] * self._shape[1])))
            self._stream = device.data_streams[0].module
            size = (
                self._stream.payload_size if self._stream.defines_payload_size() else nodes.get("PayloadSize")
            )
            device.num_buffers = max(device.min_num_buffers, 4)
            _on_incomplete_buffer(device, self._count_incomplete)
            first_id = self._try_out(timing, transport)
            connect_lines(nodes, self._settings)
            info = CameraInfo(
                name=self._name,
                settings={"producer": found.producer.name, "transport": transport, **nodes.read_back()},
                channels={FRAME: self._channel},
                bit_depth=bit_depth,
                trigger=self._settings.trigger,
                max_rate_hz=max_rate_hz,
                rate_hz=rate_hz,
                timestamps=self._timestamps,
                id_period=65535 if short_ids else None,
                first_id=first_id,
            )
            buffers = min(timing.rate_hz * BUFFERED_S, BUFFERED_BYTES / size, 4096)
            device.num_buffers = max(int(buffers), device.num_buffers)
            self._opened = opening.pop_all()
        return info

    def start(self) -> None:
        self.stop()
        self._incomplete, self._delivered = 0, 0
        with self._explained():
            self._device.start()
            self._underruns = _optional(self._stream, "num_underrun")
            self._counts_waiting = _optional(self._stream, "num_awaiting_delivery") is not None

    def trigger(self) -> None:
        with self._explained():
            self._nodes.find("TriggerSoftware").execute()

    def read(self, timeout_s: float) -> Records:
        deadline = time.monotonic() + timeout_s
        records: list[tuple[NDArray[Any], int, float]] = []
        with self._explained():
            while len(records) < self._block:
                if record := self._fetch():
                    records.append(record)
                elif records or time.monotonic() >= deadline:
                    break
                else:
                    time.sleep(0.001)
            # Some producers number the frames after an underrun as if none had been lost.
            if self._underruns is not None and self._stream.num_underrun != self._underruns:
                raise DataLostError(
                    f"{self._name} ran out of buffers. Lower rate_hz, or use a smaller region."
                )
        pixels = np.array([record[0] for record in records], self._channel.dtype).reshape(-1, *self._shape)
        ids = np.array([record[1] for record in records], np.int64)
        times_s = np.array([record[2] for record in records]) if self._timestamps else None
        return Records(ids, {FRAME: pixels}, times_s)

    def stop(self) -> None:
        with self._explained():
            self._device.stop()

    def close(self) -> None:
        release(self._opened)

    def _try_out(self, timing: Timing, transport: str) -> int | None:
        """Take a free-running frame, so that a bad link or a dead clock is not blamed on the trigger.

        Returns where a free-running camera's ids begin, if they begin anew at each start. No single pulse can
        anchor such a camera, so only this shows that its first frame was lost. Only two starts can tell.
        """
        free, wanted = self._settings.trigger == "free", self._settings.timestamps
        frames = [self._one_frame(timing) for _ in range(1 + free)]
        stamped = frames[-1][2] > 0
        if wanted and not stamped:
            raise DeviceError(f"The producer gives no timestamps for {self._name}. Set timestamps = false.")
        self._timestamps = stamped and transport in CLOCKED_TRANSPORTS if wanted is None else wanted
        firsts = [frame[1] for frame in frames]
        return firsts[0] if firsts in ([0, 0], [1, 1]) else None

    def _one_frame(self, timing: Timing) -> tuple[NDArray[Any], int, float]:
        self.start()
        self._delivered = 1  # any frame will do, and not only the first
        deadline = time.monotonic() + FIRST_FRAME_S + 1 / timing.rate_hz + timing.exposure_us / 1e6
        while not (record := self._fetch()) and time.monotonic() < deadline:
            time.sleep(0.001)
        self.stop()
        if not record:
            raise DeviceError(
                f"{self._name} opens, but sends no whole frame even when it runs free. On GigE, let Python "
                "through the firewall, and set GevSCPSPacketSize = 1500 under `features`. On USB, try "
                "another port."
            )
        return record

    def _fetch(self) -> tuple[NDArray[Any], int, float] | None:
        """The oldest whole frame, its id and its time."""
        # Waiting inside the producer holds the GIL, so go there only when a buffer is known to be ready.
        while (waiting := self._stream.num_awaiting_delivery if self._counts_waiting else None) != 0:
            incomplete = self._incomplete
            buffer = self._device.try_fetch(timeout=0.05 if waiting else 0.0005, is_raw=True)
            if buffer is not None:
                try:
                    record = self._pixels(buffer), buffer.frame_id, self._time_s(buffer)
                finally:
                    self._stream.queue_buffer(buffer, clear_buffer=False)
                self._incomplete, self._delivered = 0, self._delivered + 1
                return record
            if self._incomplete == incomplete:
                break
            cure = (
                "Check the cable; on GigE, enable jumbo frames or lower GevSCPSPacketSize under `features`."
            )
            if not self._delivered:  # with no id before it, this loss would leave no jump
                raise DataLostError(f"The first frame from {self._name} arrived incomplete. {cure}")
            if self._incomplete >= INCOMPLETE_IN_A_ROW:
                raise DeviceError(f"{self._name} sends only incomplete frames. {cure}")
        return None

    def _pixels(self, buffer: Any) -> NDArray[Any]:
        told = partial(_optional, buffer)
        # Some producers give a height of 0, as for a line camera, and tell what was delivered apart.
        shape = (
            told("height") or told("delivered_image_height") or self._shape[0],
            told("width", self._shape[1]),
        )
        if shape != self._shape or told("pixel_format", self._format_code) != self._format_code:
            raise DeviceError(
                f"{self._name} was set to {self._format} at {self._shape}, but sent another format or size "
                f"({told('pixel_format', 0):#x} at {shape}). Choose another pixel_format, such as Mono8."
            )
        raw = np.frombuffer(buffer.raw_buffer, np.uint8, offset=told("image_offset", 0))
        try:
            # The shift also makes the copy that must exist before the buffer is queued again.
            return np.asarray(unpack(raw, self._format, shape, told("padding_x", 0)) >> self._unused_bits)
        except ValueError as error:
            raise DeviceError(f"{self._name} sent too few bytes for a frame. Try Mono8 or Mono16.") from error

    def _time_s(self, buffer: Any) -> float:
        """0 where the producer gives none."""
        return float(
            _optional(buffer, "timestamp_ns", 0) / 1e9 or _optional(buffer, "timestamp", 0) / self._tick_hz
        )

    def _count_incomplete(self) -> None:
        self._incomplete += 1

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            raise DeviceError(
                f"{self._name} stopped answering ({type(error).__name__}: {error}). Check its cable and "
                "power, then start again."
            ) from error


def _optional(module: Any, name: str, default: Any = None) -> Any:
    """GenTL lets a producer leave out most facts about streams and buffers. Each refuses in its own way."""
    from genicam import gentl

    try:
        return getattr(module, name)
    except gentl.GenericException:
        return default


def _on_incomplete_buffer(device: Any, action: Any) -> None:
    """harvesters requeues an incomplete buffer, and says so only through a callback."""
    from harvesters.core import Callback

    callback = Callback()
    callback.emit = lambda context=None: action()
    device.add_callback(device.Events.INCOMPLETE_BUFFER, callback)
