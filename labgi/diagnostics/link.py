"""Whether the buckets answer the patterns, and how many shots late."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from labgi.acquisition.calibration import Calibration
from labgi.acquisition.shots import Shots
from labgi.acquisition.source import Source
from labgi.ghost.inputs import check
from labgi.ghost.mending import Expected, mend
from labgi.ghost.options import Options

FEWEST_SHOTS = 64
_LARGEST_SIDE = 64  # finer detail only slows the search


@dataclass(frozen=True, slots=True)
class Link:
    has_signal: bool
    lag: int


def find_link(source: Source, shots: Shots) -> Link | None:
    """The reconstruction's own verdict on these shots. None if they are too few."""
    if len(shots) < FEWEST_SHOTS or source.info.kind != "ghost":
        return None
    patterns, buckets = source.measurement(shots)
    if not np.ptp(buckets) or (patterns[0] == patterns).all():
        return Link(False, 0)
    binning = min(math.ceil(max(patterns.shape[1:]) / _LARGEST_SIDE), *patterns.shape[1:])
    patterns = Calibration(binning=binning).cropped(patterns)
    mended = mend(check(patterns, buckets, shots.trigger, torch.device("cpu")), Options(), Expected())
    return Link(mended.has_signal, mended.found.lag)
