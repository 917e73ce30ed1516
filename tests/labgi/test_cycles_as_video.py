import numpy as np
import pytest

import labgi
from labgi.ghost.cycles import reconstruct_cycles

SCENE = np.full((16, 16), 0.1)
SCENE[3:12, 2:5] = SCENE[9:12, 2:9] = 1
SCENES = np.stack([np.roll(SCENE, step, 1) for step in range(5)])


@pytest.mark.parametrize("cycle", [labgi.hadamard((16, 16), pairs=True), labgi.fourier((16, 16))])
def test_each_cycle_has_its_image_despite_a_lag_and_a_lost_shot(cycle):
    period = len(cycle)
    triggers = np.delete(np.arange(5 * period + 40), 2 * period + 300)
    light = np.concatenate([*(cycle.forward(scene) for scene in SCENES), cycle.forward(SCENE)])
    buckets = 3 + np.roll(light, 1)[triggers] + np.random.default_rng(0).normal(0, 0.02, len(triggers))
    result = reconstruct_cycles(labgi.Measurement(cycle.take(triggers % period), buckets, triggers))
    assert result.values.shape == SCENES.shape and result.lag == 1 and result.fits
    assert np.abs(result.values - SCENES).max() < 0.1


def test_patterns_that_do_not_repeat_are_refused():
    cycle = labgi.hadamard((16, 16))
    with pytest.raises(labgi.LabgiError, match="do not repeat"):
        reconstruct_cycles(labgi.Measurement(cycle, cycle.forward(SCENE), np.arange(256)))
