import numpy as np
import pytest

from labgi.data.monitor import steadied
from labgi_models.optics.bases import hadamard

ROWS, COLUMNS = np.ogrid[:16, :16]
SCENE = (np.hypot(ROWS - 6, COLUMNS - 9) < 4) + 0.02 * ROWS
LIGHT = {
    "pairs": np.tensordot(hadamard((16, 16), pairs=True)[:], SCENE),
    "speckle": np.tensordot(np.random.default_rng(0).exponential(size=(512, 16, 16)), SCENE),
}
DRIFT = 1 + 0.2 * np.sin(np.arange(512) / 70)


def error(buckets, light):
    """What is left after the best gain and offset, over the light's own spread."""
    return np.sqrt(1 - np.corrcoef(buckets, light)[0, 1] ** 2)


@pytest.mark.parametrize("kind", LIGHT)
@pytest.mark.parametrize("offset", [0, -0.9, 0.3, 5])
@pytest.mark.parametrize("monitor_noise", [0, 0.001, 0.05])
@pytest.mark.parametrize("laser", ["steady", "drifting", "flickering"])
def test_a_monitor_never_does_harm_and_takes_out_what_it_sees(kind, offset, monitor_noise, laser):
    rng, light = np.random.default_rng(1), LIGHT[kind]
    power = {"steady": np.ones(512), "drifting": DRIFT, "flickering": rng.normal(1, 0.1, 512)}[laser]
    buckets = light * power + offset * light.mean() + rng.normal(0, 0.01 * light.std(), 512)
    monitor = 2 * (power + rng.normal(0, monitor_noise, 512))
    before, after = error(buckets, light), error(steadied(buckets, monitor), light)
    assert after <= before * (1 if laser == "steady" else 0.75 if monitor_noise > 0.01 else 0.2)
    if offset == 0:
        assert after <= 1.1 * error(buckets / monitor, light)


def test_channels_are_steadied_alike_and_a_dark_laser_is_left_alone():
    power = np.where(np.arange(512) < 400, DRIFT, 0)
    buckets = np.outer(LIGHT["speckle"] * power, [1, 3])
    steady = steadied(buckets, power)
    light = np.outer(LIGHT["speckle"][:400], [1, 3]) * power[:400].mean()
    np.testing.assert_allclose(steady[:400], light, rtol=2e-3)
    assert not steady[400:].any()
