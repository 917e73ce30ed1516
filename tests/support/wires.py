"""The cables and the light between the doubles of real devices, so that a test knows each shot's truth."""

import itertools
import threading
import time
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

SIDE = 16
OBJECT = np.zeros((SIDE, SIDE))
OBJECT[3:13, 4:7] = OBJECT[10:13, 4:12] = 1  # an L: any flip or transposition shows


@dataclass(frozen=True)
class Pulse:
    number: int  # among all pulses ever sent
    time_s: float


class Wires:
    def __init__(self):
        self.listeners = defaultdict(list)
        self._numbers = itertools.count()

    def new_pulse(self, time_s):
        return Pulse(next(self._numbers), time_s)

    def send(self, terminal, pulse):
        for listener in list(self.listeners[terminal]):
            listener(pulse)


class Projector:
    """Pulses a terminal on its own thread, from the number `first` on. The pulses in `lost` never arrive."""

    def __init__(self, wires, rate_hz, first=0, lost=(), count=None, terminal="/Dev1/PFI0"):
        self.silent, self._stopped = False, threading.Event()
        began_s = time.perf_counter()

        def play():
            for step in itertools.islice(itertools.count(), count):
                if self._stopped.wait(began_s + step / rate_hz - time.perf_counter()):
                    return
                if first + step not in lost and not self.silent:
                    wires.send(terminal, Pulse(first + step, began_s + step / rate_hz))

        self._thread = threading.Thread(target=play, name="projector")
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self.wait()

    def wait(self):
        self._thread.join()


def speckle(pulse):
    """The 12-bit pattern of a shot."""
    return np.random.default_rng(pulse.number).integers(0, 4096, (SIDE, SIDE), np.uint16)


def bucket_volts(pattern):
    return (pattern * OBJECT).sum(axis=(-2, -1)) / 4096 / OBJECT.sum()
