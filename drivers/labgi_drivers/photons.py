"""From a photon counter's pulses to photons, allowing for the time that it is blind after each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.channels import BUCKET, CLIPPED, Channel

COUNTS = "counts"  # as counted
PHOTON_CHANNELS = {
    BUCKET: Channel((), "float64", "photons"),
    COUNTS: Channel((), "int64", "counts"),
    CLIPPED: Channel((), "bool"),
}
MOST_BLIND = 0.5  # of the exposure; beyond this the correction is mostly the error of the dead time


def photon_records(counts: NDArray[Any], exposure_s: float, dead_time_ns: float) -> dict[str, NDArray[Any]]:
    """Those channels. A counter that photons do not paralyse counts m of n = m / (1 − mτ/T) in a time T."""
    blind = counts * (dead_time_ns / 1e9 / exposure_s)
    photons = counts / (1 - np.minimum(blind, MOST_BLIND))
    return {BUCKET: photons, COUNTS: counts.astype(np.int64), CLIPPED: blind > MOST_BLIND}


def photon_limits(exposure_s: float, dead_time_ns: float) -> tuple[float, float] | None:
    """The buckets between which no shot is clipped."""
    return (0.0, MOST_BLIND / (1 - MOST_BLIND) * exposure_s * 1e9 / dead_time_ns) if dead_time_ns else None
