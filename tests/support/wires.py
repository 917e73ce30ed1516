"""The cables and the light between the doubles of real devices, so that a test knows each shot's truth."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import count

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
        self._numbers = count()

    def new_pulse(self, time_s):
        return Pulse(next(self._numbers), time_s)

    def send(self, terminal, pulse):
        for listener in list(self.listeners[terminal]):
            listener(pulse)


def speckle(pulse):
    """The 12-bit pattern of a shot."""
    return np.random.default_rng(pulse.number).integers(0, 4096, (SIDE, SIDE), np.uint16)


def bucket_volts(pattern):
    return (pattern * OBJECT).sum(axis=(-2, -1)) / 4096 / OBJECT.sum()
