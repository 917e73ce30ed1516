"""An SLM's settle time, lag and grey levels, measured with the bucket."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import isotonic_regression

from labgi.acquisition.run import Acquisition
from labgi.acquisition.source import Source
from labgi.data.errors import LabgiError
from labgi_drivers.channels import CLIPPED
from labgi_models.bench_model.lag import NEAR_LAG

LONGEST_MS = 500.0  # of settling; liquid crystals take tens of ms, and a video link adds two frames
_LADDER_MS = LONGEST_MS / 1.4 ** np.arange(20, -1, -1)
_LAG_PATTERNS = 64  # shown to find a lag; a wrong one then correlates by about 1/8
_LAG_CORRELATION = 0.7  # over five times that
_SETTLED = 0.01  # of the full swing
_LEVELS = np.linspace(0, 255, 33).round().astype(np.uint8)
_NO_SWING = "The bucket hardly changes with the SLM's level. Unblock the beam, and check the polarisers."


def settle_time_ms(source: Source) -> float:
    """The wait after which a change between two very different patterns is within 1 % of complete."""
    pair = _contrasting_pair(source)
    ends, noises = np.empty(2), np.empty(2)
    for which in (0, 1):
        held = _buckets(source, pair[[which] * 12], [LONGEST_MS] + [0] * 11)
        ends[which], noises[which] = held.mean(), held.std(ddof=1)
    swing = abs(ends[1] - ends[0])
    if swing <= 20 * noises.max():
        raise LabgiError(_NO_SWING)
    order, passed = np.array([0, 1] * 3), 0
    for wait_ms in _LADDER_MS:
        errors = np.abs(_buckets(source, pair[order], [wait_ms] * len(order)) - ends[order])
        passed = passed + 1 if (errors <= _SETTLED * swing + 4 * noises[order]).all() else 0
        if passed == 2:  # the second rung, so that there is a margin
            return float(wait_ms)
    raise LabgiError(
        f"The bucket had not settled after {LONGEST_MS:g} ms. Hold the object still, and correct any lag."
    )


def lag(source: Source) -> int:
    """From a random run of two patterns. A basis cannot tell: shifted, its buckets are another image's."""
    order = np.random.default_rng(0).integers(0, 2, _LAG_PATTERNS + NEAR_LAG)
    buckets = _buckets(source, _contrasting_pair(source)[order], [_settle_ms(source)] * len(order))[NEAR_LAG:]
    if buckets.std():
        fits = [
            abs(np.corrcoef(order[NEAR_LAG - k :][:_LAG_PATTERNS], buckets)[0, 1])
            for k in range(NEAR_LAG + 1)
        ]
        if max(fits) > _LAG_CORRELATION:
            return int(np.argmax(fits))
    raise LabgiError(_NO_SWING)


def grey_table(source: Source) -> NDArray[np.uint8]:
    """For each of 256 even steps of brightness, the level to show."""
    wait_ms = source.calibration.settle_ms or max(_settle_ms(source), LONGEST_MS / 5)
    levels = np.concatenate([_LEVELS, _LEVELS[::-1]])  # up and down again, which cancels a steady drift
    flats = np.broadcast_to(levels[:, None, None], (len(levels), *_contrasting_pair(source).shape[1:]))
    up, down = _buckets(source, flats, [wait_ms] * len(levels)).reshape(2, -1)
    light = (up + down[::-1]) / 2
    light *= np.sign(light[np.abs(light).argmax()])  # some detectors go negative with light
    if np.ptp(light) <= 10 * (up - down[::-1]).std():
        raise LabgiError(_NO_SWING)
    # Between polarisers the response can turn over. Only its stretch from darkest to brightest is used.
    darkest, brightest = int(light.argmin()), int(light.argmax())
    stretch = np.linspace(darkest, brightest, abs(brightest - darkest) + 1).round().astype(int)
    rising = isotonic_regression(light[stretch]).x
    table = np.interp(np.linspace(rising[0], rising[-1], 256), rising, _LEVELS[stretch])
    return np.asarray(table.round(), np.uint8)


def _settle_ms(source: Source) -> float:
    return source.calibration.settle_ms or float(source.info.settings["devices"]["slm"]["settle_ms"])


def _contrasting_pair(source: Source) -> NDArray[np.uint8]:
    if (sequence := source.sequence) is None:
        raise LabgiError("This rig shows no patterns on an SLM.")
    pair = np.zeros((2, *sequence.shape), np.uint8)
    if sequence.mode == "far-field":
        pair[1] = sequence.levels([0])[0]  # a flat phase sends all the light into the masked zero order
    else:
        table = source.calibration.grey_table
        pair[0], pair[1] = (0, 255) if table is None else table[[0, 255]]
    return pair


def _buckets(source: Source, levels: NDArray[np.uint8], settle_ms: ArrayLike) -> NDArray[np.float64]:
    if not isinstance(source, Acquisition):
        raise LabgiError("A recorded session cannot show test patterns. Calibrate on the running rig.")
    shots = source.probe(levels, np.asarray(settle_ms, np.float64))
    if CLIPPED in shots.channels and shots.channels[CLIPPED].any():
        raise LabgiError("The bucket clips when the SLM is bright. Lower its gain, then measure again.")
    return source.calibration.buckets(shots)
