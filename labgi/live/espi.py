"""Live ESPI: the newest frames of a run, against a reference taken before the load."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from labgi.acquisition.ring import Ring
from labgi.data.errors import LabgiError, translated
from labgi.fringes.phase import WrappedPhase, phase_from_steps
from labgi.rig.tables import MOST_PHASE_STEPS
from labgi_drivers.channels import FRAME, STEP, STEP_RAD
from labgi_models.fringe.smoothing import gaussian_blur
from labgi_models.fringe.steps import measured_steps

DECORRELATED = 0.55  # of `speckle_correlation`; unrelated speckle gives 0.25 to 0.45, rising with the grain


@dataclass(frozen=True, slots=True, eq=False)
class Cycle:
    """One frame for each phase step, as floats: subtracting a camera's unsigned counts would wrap round."""

    frames: NDArray[np.float32]
    trigger: int  # of its last shot


def newest_cycle(ring: Ring, average: int = 1, back: int = 0, not_before: int = 0) -> Cycle | None:
    """The mean of the last `average` whole cycles, before the newest `back`. None until there is one.

    A run that does not step has cycles of one frame. Shots before the position `not_before` are ignored.
    """
    stop = ring.written
    # The oldest half of the ring is left alone, since the writer may be about to reach it.
    first = max(
        min(not_before, stop), stop - min(MOST_PHASE_STEPS * (average + back + 2), ring.capacity // 2)
    )
    labels = ring.get(first, stop, (STEP, STEP_RAD))
    step = labels.channels.get(STEP, np.zeros(len(labels), np.int64))
    if len(step) < 2:
        return None
    latest = len(step) - 1 - (step[-1] == 0)
    length = round(2 * math.pi * step[latest] / labels.channels[STEP_RAD][latest]) if step[latest] else 1
    expected = np.arange(length)
    ends = []
    for end in range(len(step), length - 1, -1):
        span = slice(end - length, end)
        whole = np.array_equal(step[span], expected)
        if whole and (
            length == 1 or np.allclose(labels.channels[STEP_RAD][span], expected * 2 * math.pi / length)
        ):
            ends.append(end)
            if len(ends) == average + back:
                break
    if len(ends) <= back:
        return None
    spans = ((first + end - length, first + end) for end in ends[back:])
    total = sum(ring.get(*span, (FRAME,)).channels[FRAME].astype(np.float32) for span in spans)
    return Cycle(np.asarray(total / np.float32(len(ends) - back)), int(labels.trigger[ends[back] - 1]))


def speckle_correlation(frame: NDArray[np.float32], reference: NDArray[np.float32]) -> float:
    """How alike two frames are where the fringes are dark: 1 for unchanged speckle, near 0 for unrelated."""
    top, left = (max(0, (side - 512) // 2) for side in frame.shape)
    pair = torch.from_numpy(
        np.stack([each[top : top + 512, left : left + 512] for each in (frame, reference)])
    )
    now, then = pair - gaussian_blur(pair, 3.0)
    moments = F.avg_pool2d(torch.stack([now * then, now * now, then * then]), 2, ceil_mode=True)
    both, now_power, then_power = gaussian_blur(moments, 2.0)
    power = (now_power * then_power).sqrt()
    lit = power > 0.1 * power.mean()
    return float(np.quantile((both / power).abs()[lit].numpy(), 0.9)) if lit.any() else 0.0


def live_phase(cycle: Cycle, reference: Cycle) -> WrappedPhase:
    """The phase change since the reference, with the steps measured from the frames."""
    _check_stepped(cycle)
    return phase_from_steps(
        cycle.frames, reference.frames if len(reference.frames) > 2 else reference.frames[:1]
    )


@translated()
def step_gain(cycle: Cycle) -> float:
    """The real phase steps over those that were asked for."""
    _check_stepped(cycle)
    count = len(cycle.frames)
    slope = np.polyfit(np.arange(count), measured_steps(torch.from_numpy(cycle.frames)), 1)[0]
    return float(slope * count / (2 * math.pi))


def _check_stepped(cycle: Cycle) -> None:
    if len(cycle.frames) < 3:
        raise LabgiError("The phase is not being stepped. Choose three or more phase steps.")
