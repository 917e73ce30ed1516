import numpy as np
import pytest

from labgi.acquisition.ring import Ring
from labgi.acquisition.run import Acquisition
from labgi.data.shots import Shots
from labgi.fringes.cycles import cycle_phase
from labgi.live.espi import DECORRELATED, newest_cycle, speckle_correlation, step_gain
from labgi.rig import load_rig
from labgi_drivers.channels import Channel
from support.fringes import bump, error_rad, stepped_speckle


def ring_of(steps, count):
    """Each frame holds its own position."""
    steps = np.array(steps)
    shots = np.arange(len(steps))
    channels = {
        "frame": shots.astype(np.uint8)[:, None, None],
        "step": steps,
        "step_rad": steps * 2 * np.pi / count,
    }
    ring = Ring({name: Channel(each.shape[1:], str(each.dtype)) for name, each in channels.items()}, 64)
    ring.write(Shots(shots, shots * 0.1, channels))
    return ring


@pytest.mark.parametrize(
    ("steps", "count", "options", "expected"),
    [
        ([0, 1, 2, 0, 1, 2, 0], 3, {}, [3, 4, 5]),
        ([0, 1, 2, 0, 1, 2, 0, 1], 3, {"average": 2}, [1.5, 2.5, 3.5]),
        ([0, 1, 2, 0, 1, 2], 3, {"back": 1}, [0, 1, 2]),
        ([0, 1, 2, 3, 0, 2, 3], 4, {}, [0, 1, 2, 3]),  # a lost shot spoils its cycle
        ([0, 0, 0, 0], 1, {"average": 2, "back": 1}, [1.5]),
    ],
)
def test_only_whole_cycles_count(steps, count, options, expected):
    assert newest_cycle(ring_of(steps, count), **options).frames.ravel().tolist() == expected


def test_there_is_no_cycle_before_one_is_complete():
    assert newest_cycle(ring_of([0, 1], 4)) is None
    assert newest_cycle(ring_of([0, 1, 2, 0, 1], 3), oldest_trigger=1) is None


@pytest.mark.parametrize("grain", [1.2, 3.5])
def test_decorrelation_is_told_from_fringes(grain):
    kept, lost = (stepped_speckle(bump(), [0], grain, each)[:, 0].astype(np.float32) for each in (0.9, 0.0))
    assert speckle_correlation(*lost) < DECORRELATED < speckle_correlation(*kept)


def test_the_simulated_piezo_is_calibrated_and_the_plate_measured_with_its_sign():
    changes = {"simulator.load_swing_fringes": 0, "simulator.shape": [128, 128], "stepping.steps": 4}
    with Acquisition(load_rig("simulated-espi").changed({**changes, "timing.rate_hz": 200})) as run:
        assert run.ring.wait_for(8, 60)
        reference = newest_cycle(run.ring)
        run.bench.settings = run.bench.settings.changed(load_fringes=2.5)
        assert run.ring.wait_for(run.ring.written + 12, 60)
        loaded = newest_cycle(run.ring)
        assert step_gain(reference) == pytest.approx(1.1, abs=0.015)
        assert error_rad(cycle_phase(loaded, reference).unwrap().phase_rad, run.truth(loaded.trigger)) < 0.1
