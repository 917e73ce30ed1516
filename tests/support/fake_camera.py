"""A GigE camera behind a stand-in for harvesters, for what the GenTL simulator cannot do.

That is hardware triggers, timestamps, wrapping ids, deep and packed pixels, padding, incomplete buffers and
unplugging. Its settings are real GenApi nodes.
"""

import time
from collections import deque
from types import SimpleNamespace

import numpy as np
from genicam import genapi, gentl
from harvesters.core import ImageAcquirer
from harvesters.util.pfnc import dict_by_names

from support.camera_description import node_map
from support.wires import speckle


def packed(pixels, pixel_format):
    """The bytes of a run of pixels, bit by bit as the standards draw them."""
    depth = int("".join(filter(str.isdigit, pixel_format)))
    if pixel_format[-1].isdigit():
        return pixels.astype("u1" if depth == 8 else "<u2").tobytes()
    if pixel_format.endswith("p"):
        return np.packbits((pixels[:, None] >> np.arange(depth)) & 1, bitorder="little").tobytes()
    high, low = np.divmod(np.append(pixels, [0] * (len(pixels) % 2)).astype(int), 2 ** (depth - 8))
    data = np.stack([high[0::2], low[0::2] + 16 * low[1::2], high[1::2]], axis=1).astype("u1").tobytes()
    return data[: -(-len(pixels) * 3 // 2)]


class Buffer(SimpleNamespace):
    def __getattr__(self, name):
        raise (gentl.InvalidIdException if "_" in name else gentl.NotAvailableException)(name)


class FakeCamera:
    """Plays harvesters' ImageAcquirer and its stream. `faults` maps the nth trigger to what goes wrong.

    `link` goes wrong with every frame that it takes while it runs free.
    """

    Events = ImageAcquirer.Events
    min_num_buffers, payload_size = 1, 2 * 96 * 64

    def __init__(self, wires, serial, formats=("Mono8", "Mono12Packed"), **names):
        self.wires, self.serial = wires, serial
        self.nodes = node_map({name: dict_by_names[name] for name in formats}, **names)
        self.remote_device = SimpleNamespace(node_map=self.nodes)
        self.device = SimpleNamespace(tl_type="GEV")
        self.data_streams = [SimpleNamespace(module=self)]
        self.scene, self.faults, self.padding = speckle, {}, 0
        self.trigger_from, self.exposure_to = "/Dev1/PFI12", "/Dev1/PFI0"
        self.frame_id, self.triggers, self.num_underrun, self.borrowed = 65500, 0, 0, 0
        self.is_open = self.running = self.unplugged = False
        self.counts_waiting, self.link, self.tick_hz = True, None, 125e6
        self._filled = deque()
        self._hook = genapi.register(self.nodes.Fired.node, lambda node: self._fire("Software"))

    def defines_payload_size(self):
        return True

    def add_callback(self, event, callback):
        self._incomplete = callback

    def start(self):
        self._check_cable()
        nodes = self.nodes
        self._format, self._shape = nodes.PixelFormat.value, (nodes.Height.value, nodes.Width.value)
        self._source = nodes.TriggerSource.value if nodes.FrameOn.value else "free"
        if nodes.BurstOn.value:
            self._source = "a burst trigger that never comes"
        self._signals = nodes.LineSource.value == "ExposureActive"
        self._period_s, self._due_s = 1 / nodes.AcquisitionFrameRate.value, time.perf_counter()
        self._filled.clear()
        self.running = True
        if self._source == "Line0":
            self.wires.listeners[self.trigger_from].append(self._expose)

    def stop(self):
        if self.running:
            self.running = False
            if self._source == "Line0":
                self.wires.listeners[self.trigger_from].remove(self._expose)
            self._check_cable()

    def __exit__(self, *_):
        self.is_open = False
        self._check_cable()

    @property
    def num_awaiting_delivery(self):
        self._check_cable()
        while self._source == "free" and self._due_s <= time.perf_counter():
            self._expose(self.wires.new_pulse(self._due_s))
            self._due_s += self._period_s
        if not self.counts_waiting:
            raise gentl.NotImplementedException("no counter")
        return len(self._filled)

    def try_fetch(self, timeout, is_raw):
        assert timeout > 0, "0 would wait for ever"
        self._check_cable()
        if not self._filled:
            return None
        if (buffer := self._filled.popleft()) is None:
            return self._incomplete.emit(self)
        self.borrowed += 1
        return buffer

    def queue_buffer(self, buffer, clear_buffer):
        assert self.running, "a real producer crashes here"
        buffer.raw_buffer[:] = bytes(len(buffer.raw_buffer))  # as the next frame would overwrite it
        self.borrowed -= 1

    def _check_cable(self):
        if self.unplugged:
            raise gentl.IoException("the device is gone")

    def _fire(self, source):
        if self.running and self._source == source:
            self._expose(self.wires.new_pulse(time.perf_counter()))

    def _expose(self, pulse):
        fault = self.link if self._source == "free" else self.faults.get(self.triggers)
        self.triggers += self._source != "free"
        if fault == "missed" or self.unplugged:
            return
        if self._signals:
            self.wires.send(self.exposure_to, pulse)
        if fault == "underrun" or len(self._filled) >= self.num_buffers:
            self.num_underrun += 1  # and no jump in the ids, as in TLSimu
            return
        self.frame_id = self.frame_id % 65535 + 1
        if fault != "dropped":
            self._filled.append(None if fault == "incomplete" else self._buffer(pulse, fault))

    def _buffer(self, pulse, fault):
        pixels = np.resize(self.scene(pulse), self._shape)
        runs = pixels if self.padding else [pixels.ravel()]
        return Buffer(
            raw_buffer=bytearray(
                b"".join(packed(run, self._format) + b"\xff" * self.padding for run in runs)
            ),
            frame_id=self.frame_id,
            timestamp=round(pulse.time_s * self.tick_hz),
            height=0 if fault in ("empty", "no height") else self._shape[0],
            width=0 if fault == "empty" else self._shape[1],
            padding_x=self.padding,
            pixel_format=dict_by_names[self._format],
        )


class FakeHarvester:
    def __init__(self, cameras):
        self._cameras = [camera for camera in cameras if not camera.unplugged]
        self.image_acquirers = []
        self.device_info_list = [
            SimpleNamespace(property_dict={"serial_number": camera.serial, "model": "Fake"})
            for camera in self._cameras
        ]

    def add_file(self, path, **checks):
        pass

    def update(self):
        assert not self.image_acquirers, "this would destroy the open cameras"

    reset = update

    def create(self, index, config):
        camera = self._cameras[index]
        if camera.is_open:
            raise gentl.ResourceInUseException("in use")
        camera.is_open = True
        self.image_acquirers.append(camera)
        return camera
