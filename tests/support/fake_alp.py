"""A stand-in for ViALUX's library, for the real ALP4lib to call. It keeps the pictures that it is sent."""

import ctypes
from types import SimpleNamespace

import ALP4
import numpy as np

from support.wires import Projector

ROW_BYTES = {1024: 128, 1400: 176, 1920: 256}
NOT_FOUND, NOT_IDLE, IN_USE, INVALID, FULL, REMOVED = 1001, 1002, 1004, 1005, 1007, 1012


def _call(method):
    """Takes ctypes' numbers as Python's, and gives the library's code for an error."""

    def call(self, *arguments):
        if self.unplugged:
            self.halt()
            self.allocated = False
            return NOT_FOUND if method.__name__ == "AlpDevAlloc" else REMOVED
        return method(self, *(getattr(each, "_obj", getattr(each, "value", each)) for each in arguments)) or 0

    return call


class FakeAlp:
    def __init__(self, wires):
        self.wires, self.shape, self.memory, self.lost = wires, (768, 1024), 5000, ()
        self.allocated = self.unplugged = False
        self.sequences, self.playing, self.projector = {}, None, None

    def mirrors(self, pulse):
        """Those that are on during a pulse, (rows, columns)."""
        pictures = self.playing.pictures
        skipped = 8 * (self.shape[1] == 1400)
        return np.unpackbits(pictures[pulse.number % len(pictures)], axis=1)[
            :, skipped : skipped + self.shape[1]
        ]

    def halt(self):
        if self.projector:
            self.projector.__exit__()
        self.projector = None

    @_call
    def AlpDevAlloc(self, number, flags, handle):
        if number not in (0, 1234) or self.allocated:
            return IN_USE if self.allocated else NOT_FOUND
        self.allocated, self.sequences = True, {}
        return 0

    @_call
    def AlpDevInquire(self, handle, what, answer):
        answer.value = {
            ALP4.ALP_DEV_DMDTYPE: ALP4.ALP_DMDTYPE_XGA_07A,
            ALP4.ALP_DEV_DISPLAY_HEIGHT: self.shape[0],
            ALP4.ALP_DEV_DISPLAY_WIDTH: self.shape[1],
            ALP4.ALP_DEVICE_NUMBER: 1234,
            ALP4.ALP_AVAIL_MEMORY: self._free(),
        }[what]

    @_call
    def AlpSeqAlloc(self, handle, planes, count, name):
        if planes * count > self._free():
            return FULL
        name.value = max(self.sequences, default=0) + 1
        pictures = np.zeros((count, self.shape[0], ROW_BYTES[self.shape[1]]), np.uint8)
        self.sequences[name.value] = SimpleNamespace(pictures=pictures, controls={}, picture_us=33334)
        return 0

    @_call
    def AlpSeqControl(self, handle, name, what, value):
        self.sequences[name].controls[what] = value

    @_call
    def AlpSeqInquire(self, handle, name, what, answer):
        answer.value = {ALP4.ALP_MIN_PICTURE_TIME: self._shortest_us(name)}[what]

    @_call
    def AlpSeqTiming(self, handle, name, lit_us, picture_us, delay_us, pulse_us, trigger_delay_us):
        self.sequences[name].picture_us = picture_us
        return INVALID * (picture_us < self._shortest_us(name) or pulse_us >= picture_us)

    @_call
    def AlpSeqPut(self, handle, name, first, count, address):
        sequence = self.sequences[name]
        assert sequence.controls[ALP4.ALP_DATA_FORMAT] == ALP4.ALP_DATA_BINARY_TOPDOWN
        part = sequence.pictures[first : first + count]
        part[:] = np.frombuffer(ctypes.string_at(address, part.nbytes), np.uint8).reshape(part.shape)

    @_call
    def AlpSeqFree(self, handle, name):
        del self.sequences[name]

    @_call
    def AlpProjStart(self, handle, name):
        self._play(name, count=len(self.sequences[name].pictures))

    @_call
    def AlpProjStartCont(self, handle, name):
        self._play(name, lost=self.lost)

    @_call
    def AlpProjWait(self, handle):
        self.projector.wait()
        self.halt()

    @_call
    def AlpDevHalt(self, handle):
        self.halt()

    @_call
    def AlpDevFree(self, handle):
        self.allocated = self.projector is not None
        return NOT_IDLE * self.allocated

    def _play(self, name, **options):
        assert self.projector is None, "the new sequence would wait for the old one"
        self.playing = self.sequences[name]
        self.projector = Projector(self.wires, 1e6 / self.playing.picture_us, **options)

    def _free(self):
        return self.memory - sum(len(each.pictures) for each in self.sequences.values())

    def _shortest_us(self, name):
        return (
            44 if self.sequences[name].controls.get(ALP4.ALP_BIN_MODE) == ALP4.ALP_BIN_UNINTERRUPTED else 88
        )
