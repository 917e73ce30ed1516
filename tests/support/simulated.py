"""Runs of the simulated bench, for tests."""

import numpy as np

from labgi.acquisition.run import Acquisition
from labgi.rig import load_rig

QUICK = {
    "timing.rate_hz": 2000,
    "timing.exposure_us": 400,
    "timing.timeout_s": 20,
    "simulator.shape": [32, 32],
}


def simulated(name="simulated", devices=None, **changes):
    """A small, fast version of a shipped rig. Write a change as `faults__lag_shots=2`."""
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    quick = {"timing.timeout_s": 20} if name in ("simulated-slm", "simulated-espi") else QUICK
    if name in ("simulated-dmd", "simulated-colour", "simulated-photons"):
        quick = {"timing.timeout_s": 20, "patterns.shape": [16, 16], "patterns.set_size": 400}
    if quick is QUICK:
        quick = quick | {"simulator.brightness": 0.25, "bucket.gain_v": 30}
        if name == "simulated-two-cameras":
            del quick["bucket.gain_v"]
    return Acquisition(load_rig(name).changed(quick | changes), devices)


def run(source, shots):
    """Every shot of a run that must complete."""
    source.start(shots)
    finished = source.wait(120)
    source.stop()
    assert finished
    assert source.status.reason == "completed", source.status.message
    return source.ring.get(0, shots)


def worst_mismatch(source, shots):
    """The largest error of a bucket against its own pattern on the true object, in σ of the buckets.

    Rightly paired shots stay under 0.3. A mispaired one is off by about 1.4.
    """
    patterns, buckets = source.measurement(shots)
    truths = np.array([source.truth(trigger) for trigger in shots.trigger])
    expected = (patterns * truths).sum((1, 2))
    return np.abs(np.polyval(np.polyfit(expected, buckets, 1), expected) - buckets).max() / buckets.std()
