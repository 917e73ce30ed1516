"""The raw shots of a run as a measurement, the same one that their session would give."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labgi.data.calibration import Calibration, PatternLookup
from labgi.data.measurement import Measurement, measured
from labgi.data.notices import Notice
from labgi.data.shots import Shots
from labgi.data.stacks import Stack
from labgi_drivers.channels import FRAME, PATTERN
from labgi_models.optics.bases import BasisPatterns
from labgi_models.optics.patterns import PatternSequence
from labgi_models.optics.recognition import recognise_basis

LATE_START = 8  # shots that may be lost at the start of a basis, which then still counts as begun
_SAMPLED_FRAMES = 32  # in which a dark spell is looked for; a shorter one costs under 3 % of the shots
DARK_SPREAD = 0.1  # of the greatest among them; speckle or a pattern never leaves a frame so flat


@dataclass(frozen=True, slots=True)
class ShownPatterns:
    """What a modulator shows, by the numbers in the channel "pattern". It is empty without a modulator."""

    lookup: PatternLookup | None = None
    cycle: BasisPatterns | None = None  # one pass through them, if they are a basis

    @classmethod
    def of(cls, sequence: PatternSequence | None) -> Self:
        """A stack of the user's own is searched for a basis."""
        if sequence is None or sequence.period is None:
            return cls(None if sequence is None else sequence.intensity)
        numbers = np.arange(sequence.period)
        shape = (len(numbers), *sequence.image_shape)
        stack = Stack(shape, np.float32, lambda start, stop: sequence.intensity(numbers[start:stop]))
        return cls(sequence.intensity, sequence.basis(numbers) or recognise_basis(stack))

    def places(self, shots: Shots) -> NDArray[np.int64]:
        """Where each shot lies in the cycle."""
        assert self.cycle is not None
        return np.asarray(shots.channels[PATTERN] % len(self.cycle), np.int64)

    def is_operator(self, shots: Shots, calibration: Calibration) -> bool:
        """Whether `cycle` gives the patterns of such shots: no camera, region or binning comes between."""
        if self.cycle is None or FRAME in shots.channels:
            return False
        return calibration.patterns(shots[:0], self.lookup).shape[1:] == self.cycle.image_shape

    def from_start_of_basis(self, shots: Shots) -> Shots:
        """The shots if they span a cycle, and otherwise those from where it begins, which may be none.

        Any other part of a basis gives not a noisier image but a wrong one: only its fine detail.
        """
        if self.cycle is None or not len(shots) or np.ptp(shots.channels[PATTERN]) + 1 >= len(self.cycle):
            return shots
        begun = np.flatnonzero(self.places(shots) < LATE_START)
        return shots[begun[0] if len(begun) else len(shots) :]

    def measurement(self, shots: Shots, calibration: Calibration) -> Measurement:
        """Dense patterns are calibrated or computed only where they are read."""
        channels, sample = shots.channels, calibration.patterns(shots[:0], self.lookup)
        patterns: Stack | BasisPatterns = Stack(
            (len(shots), *sample.shape[1:]),
            sample.dtype,
            lambda start, stop: calibration.patterns(shots[start:stop], self.lookup),
        )
        if self.cycle is not None and self.is_operator(shots, calibration):
            patterns = self.cycle.take(self.places(shots))
        frames = channels.get(FRAME)
        readings, field_shape = calibration.readings(shots), None if frames is None else frames.shape[1:]
        return replace(
            measured(patterns, readings, shots.trigger, channels, calibration, field_shape),
            notices=_dark_reference(frames) if frames is not None and len(shots) else (),
            channels={PATTERN: channels[PATTERN]} if PATTERN in channels else {},
        )


def frame_spreads(frames: NDArray[Any]) -> NDArray[np.float32]:
    """(N,): the deviation across each frame, from at most about 32 × 32 of its pixels."""
    step = max(1, min(frames.shape[1:]) // 32)
    return np.asarray(frames[:, ::step, ::step].std((1, 2), dtype=np.float32))


def _dark_reference(frames: NDArray[Any]) -> tuple[Notice, ...]:
    """With the laser blocked, dark frames explain dark buckets, so the bench model sees no flaw."""
    spreads = frame_spreads(frames[np.linspace(0, len(frames) - 1, _SAMPLED_FRAMES).astype(int)])
    if (is_dark := spreads < DARK_SPREAD * spreads.max()).sum() < 2 and not is_dark[-1]:
        return ()
    text = "Some reference frames are dark, and add nothing. Look for a blocked laser or a closed shutter."
    return (Notice("blocked", text),)
