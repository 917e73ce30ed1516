"""Live ESPI: the newest frames of a run, against a reference taken before the load."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from labgi.acquisition.ring import Ring
from labgi.data.errors import translated
from labgi.fringes.cycles import Cycle, Cycles, check_stepped
from labgi.rig.tables import MOST_PHASE_STEPS
from labgi.sessions.references import Comparison, Reference
from labgi_models.fringe.smoothing import gaussian_blur
from labgi_models.fringe.steps import measured_steps

DECORRELATED = 0.55  # of `speckle_correlation`; unrelated speckle gives 0.25 to 0.45, rising with the grain


def recent_cycles(ring: Ring, count: int) -> Cycles:
    """At least the last `count` whole cycles, if the ring can spare so many."""
    stop = ring.written
    # The oldest half of the ring is left alone, since the writer may be about to reach it.
    return Cycles(ring.get, max(0, stop - min(MOST_PHASE_STEPS * (count + 2), ring.capacity // 2)), stop)


def newest_cycle(ring: Ring, average: int = 1, back: int = 0, oldest_trigger: int = 0) -> Cycle | None:
    """The mean of the last `average` whole cycles, before the newest `back`. None until there is one."""
    cycles = recent_cycles(ring, average + back)
    return cycles.mean(len(cycles) - 1, average, back, oldest_trigger) if len(cycles) else None


def updated_reference(
    cycles: Cycles, number: int, kept: Reference | None, average: int, rolling: int, oldest_trigger: int
) -> Reference | None:
    """`kept` with these choices from that cycle on, or else that cycle, unless it is too old."""
    choices = {"average": average, "rolling": rolling, "oldest_trigger": oldest_trigger}
    trigger = int(cycles.triggers[number])
    if kept is None:
        if (cycle := cycles.mean(number, average, 0, oldest_trigger)) is None:
            return None
        return Reference(Comparison(from_trigger=trigger, trigger=trigger, **choices), cycle.frames)
    if kept.comparison.model_copy(update=choices) == kept.comparison:
        return kept
    return Reference(kept.comparison.model_copy(update={**choices, "from_trigger": trigger}), kept.frames)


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


@translated()
def step_gain(cycle: Cycle) -> float:
    """The real phase steps over those that were asked for."""
    check_stepped(cycle)
    count = len(cycle.frames)
    nominal = np.arange(count) * 2 * math.pi / count
    return float(np.polyfit(nominal, measured_steps(torch.from_numpy(cycle.frames), nominal), 1)[0])
