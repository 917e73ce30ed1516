"""Each flaw of a bench is found with its right size, and costs the image little."""

from functools import cache

import numpy as np
import pytest
from scipy import ndimage

import labgi
from labgi.acquisition.run import Acquisition
from support.benches import (
    ac_coupled,
    codes,
    fitted_db,
    fringes,
    late,
    light_of,
    noisy,
    pairs,
    scene,
    slow,
    speckle,
    walsh,
)

TRUTH = scene()
PATTERNS = {
    "speckle": speckle(380),
    "pairs": pairs(walsh(300)),
    "repeats": np.tile(pairs(walsh(120)), (3, 1, 1)),
    "fourier": fringes(120, 4),
}
LIGHT = {kind: light_of(patterns, TRUTH) for kind, patterns in PATTERNS.items()}
every_kind = pytest.mark.parametrize("kind", PATTERNS)


def spread(kind):
    return LIGHT[kind][8:].std()


def solved(kind, buckets, **options):
    """`bayes` is the quickest method that a flaw spoils as it does the default."""
    return labgi.reconstruct(PATTERNS[kind], buckets, **{"method": "bayes", **options})


def read(kind, light):
    return noisy(light, spread=spread(kind))


@cache
def flawless_db(kind):
    result = solved(kind, read(kind, LIGHT[kind]))
    assert (result.notices, result.fits) == ((), True)
    return fitted_db(result.values, TRUTH)


def assert_mended(kind, result, loss_db=1.5):
    assert result.fits
    assert fitted_db(result.values, TRUTH) > flawless_db(kind) - loss_db


def wander(count):
    curve = ndimage.gaussian_filter1d(np.random.default_rng(5).normal(size=count), count / 15)
    return (curve - curve.mean()) / curve.std()


@every_kind
def test_laser_drift(kind):
    light = LIGHT[kind]
    result = solved(kind, read(kind, light * (1 + 0.05 * wander(len(light)))))
    assert result.flaws["drift"] == pytest.approx(0.05 * np.median(light), rel=0.1)
    assert_mended(kind, result)


@every_kind
def test_hum(kind):
    light = LIGHT[kind]
    result = solved(
        kind, read(kind, light + spread(kind) * np.sin(2 * np.pi * 0.0617 * np.arange(len(light)) + 1))
    )
    assert result.flaws == {"hum": pytest.approx(0.0617, abs=2e-4)}
    assert_mended(kind, result)


@every_kind
def test_a_step_of_room_light(kind):
    light = LIGHT[kind]
    result = solved(kind, read(kind, light + 60 * (np.arange(len(light)) >= 204)))
    assert result.flaws == {"steps": pytest.approx(60, rel=0.03)}
    assert_mended(kind, result)


@every_kind
@pytest.mark.parametrize(
    ("code", "share", "detector"),
    [
        ("slow_detector", 0.4, slow),
        ("ac_coupling", 0.06, ac_coupled),
        ("next_shot", 0.25, lambda light, share: (1 - share) * light + share * late(light, -1)),
    ],
)
def test_the_detectors_response(kind, code, share, detector):
    result = solved(kind, read(kind, detector(LIGHT[kind], share)))
    assert result.flaws == {code: pytest.approx(share, rel=0.1)}
    assert_mended(kind, result)


@every_kind
def test_clipping(kind):
    buckets = read(kind, LIGHT[kind])
    limit = np.quantile(buckets, 0.93)
    result = solved(kind, np.minimum(buckets, limit))
    assert result.flaws == {"clipping": (buckets > limit).sum()}
    assert_mended(kind, result)


@pytest.mark.parametrize("is_marked", [False, True])
def test_clipping_under_noise_that_leaves_no_readings_tied(is_marked):
    light = LIGHT["speckle"]
    limit = np.quantile(light, 0.85)
    result = solved("speckle", read("speckle", np.minimum(light, limit)), clipped=(light > limit) & is_marked)
    assert result.flaws["clipping"] == pytest.approx((light > limit).sum(), rel=0 if is_marked else 0.2)
    assert_mended("speckle", result)


@every_kind
def test_a_blocked_beam(kind):
    light, lit = LIGHT[kind], len(LIGHT[kind]) // 36 * 24
    result = solved(kind, read(kind, light * (np.arange(len(light)) < lit)))
    assert result.flaws == {"blocked": pytest.approx(len(light) - lit, abs=2)}
    shorter = labgi.reconstruct(PATTERNS[kind][:lit], read(kind, light)[:lit], "bayes")
    assert fitted_db(result.values, TRUTH) > fitted_db(shorter.values, TRUTH) - 0.3


@every_kind
def test_dropouts_spikes_and_missing_readings(kind):
    buckets = read(kind, LIGHT[kind])
    buckets[[0, 77, 300, 301, 150]] = 0, 0, 1e5, np.nan, np.nan
    result = solved(kind, buckets)
    assert (result.lag, result.flaws["missing"]) == (0, 2)
    # A spike whose partner is missing has nothing to contradict it but its size.
    assert set(result.outliers) == {0, 77, 300}
    assert_mended(kind, result)


@every_kind
@pytest.mark.parametrize("lag", [-2, 1, 2, 4, 37])
def test_a_lag_under_an_inverted_detector(kind, lag):
    result = solved(kind, 9 - late(read(kind, LIGHT[kind]), abs(lag) if kind == "pairs" else lag))
    assert (result.lag, result.inverted) == (abs(lag) if kind == "pairs" else lag, True)
    assert_mended(kind, result)


@pytest.mark.parametrize("kind", ["speckle", "repeats"])
def test_a_lag_that_slips_twice(kind):
    buckets = read(kind, LIGHT[kind])
    result = solved(kind, np.r_[np.delete(buckets, [130, 260]), [np.median(buckets)] * 2])
    assert (result.flaws["lag_slip"], result.lag) == (2, -2)
    assert_mended(kind, result)


def test_a_diffuser_that_repeats_gets_no_lag():
    patterns = np.tile(speckle(25), (20, 1, 1))
    for seed in range(4):
        result = labgi.reconstruct(patterns, noisy(light_of(patterns, scene(seed=seed))), "dgi")
        assert (result.lag, result.notices) == (0, ())
        assert result.trust.independent_shots == pytest.approx(25, rel=0.1)


def test_two_dropouts_among_three_phase_steps_are_both_left_out():
    patterns = fringes(120, 3)
    light = light_of(patterns, TRUTH)
    buckets = noisy(light, spread=light[8:].std())
    buckets[[144, 146]] = 0
    assert labgi.reconstruct(patterns, buckets, "lsq").outliers == (144, 146)


@pytest.mark.parametrize("share", [0.65, 0.85])
def test_a_very_slow_detector_is_neither_noise_nor_drift(share):
    result = solved("speckle", noisy(slow(LIGHT["speckle"], share), spread=spread("speckle") / 4))
    assert result.flaws == {"slow_detector": pytest.approx(share, abs=0.04)}
    assert_mended("speckle", result, 3)
    unrelated = slow(np.random.default_rng(0).permutation(LIGHT["speckle"]), share)
    assert not solved("speckle", unrelated).has_signal


def test_a_small_object_under_fringes_survives_a_slow_detector_and_clipping():
    slit = np.zeros((32, 32))
    slit[8:24, 10:13] = 1
    light = light_of(PATTERNS["fourier"], slit)
    flawless = fitted_db(solved("fourier", noisy(light)).values, slit)
    for buckets in noisy(slow(light, 0.45)), np.minimum(noisy(light), np.quantile(light, 0.9)):
        result = solved("fourier", buckets)
        assert (result.lag, fitted_db(result.values, slit) > flawless - 1.5) == (0, True)


def test_a_projectors_gamma():
    result = solved("fourier", read("fourier", light_of(PATTERNS["fourier"] ** 2.2, TRUTH)))
    harmonics = np.abs(np.fft.rfft((0.5 + 0.5 * np.cos(np.arange(64) * np.pi / 32)) ** 2.2))
    assert result.flaws == {"gamma": pytest.approx(harmonics[2] / harmonics[1], rel=0.05)}
    assert_mended("fourier", result)


def test_photon_counts_are_weighed_by_their_own_noise():
    spot = np.zeros((16, 16))
    spot[5, 6] = 1
    patterns = np.random.default_rng(1).exponential(size=(3000, 16, 16))
    light = light_of(patterns, spot)
    counts = np.random.default_rng(0).poisson(light * 8 / light.mean())
    weighed, plain = (
        labgi.reconstruct(patterns, counts, "lsq", flaws={"photon_noise": on}) for on in (None, False)
    )
    assert weighed.flaws == {"photon_noise": pytest.approx(8, rel=0.05)}
    assert fitted_db(weighed.values, spot) > fitted_db(plain.values, spot) + 1


def test_photon_counts_of_both_masks_beat_the_plain_inverse():
    signed = walsh()
    light = light_of(pairs(signed), TRUTH)
    counts = np.random.default_rng(0).poisson(light * 3000 / light.mean())
    plain = np.tensordot(counts[::2] - counts[1::2], signed, 1)
    assert fitted_db(labgi.reconstruct(pairs(signed), counts).values, TRUTH) > fitted_db(plain, TRUTH) + 5


@pytest.mark.parametrize("kind", ["speckle", "pairs"])
def test_a_monitor_helps_whatever_the_offsets_and_a_useless_one_changes_nothing(kind):
    random, light = np.random.default_rng(1), LIGHT[kind]
    laser = 1 + 0.04 * random.normal(size=len(light))
    assert_mended(kind, solved(kind, read(kind, light * laser) + 500, monitor=3 * laser - 1))
    steady = read(kind, light)
    assert np.array_equal(solved(kind, steady, monitor=laser).values, solved(kind, steady).values)


def test_drift_between_two_halves_of_masks_is_removed():
    patterns = pairs(walsh())[np.r_[0:2048:2, 1:2048:2]]
    light = light_of(patterns, TRUTH)
    drifting, steady = (
        labgi.reconstruct(patterns, noisy(light) * (1 + size * wander(2048)), "bayes") for size in (0.03, 0)
    )
    assert "drift" in drifting.flaws
    assert fitted_db(drifting.values, TRUTH) > min(fitted_db(steady.values, TRUTH) - 3, 35)


@every_kind
def test_several_flaws_at_once(kind):
    light = LIGHT[kind]
    light = light * (1 + 0.03 * wander(len(light))) + spread(kind) * np.sin(0.4 * np.arange(len(light)))
    buckets = late(read(kind, slow(light, 0.3)), 1)
    result = solved(kind, buckets)
    assert codes(result) >= {"drift", "hum", "slow_detector", "lag"}
    assert_mended(kind, result, loss_db=3)
    assert (
        fitted_db(solved(kind, buckets, flaws=False, lag=1).values, TRUTH)
        < fitted_db(result.values, TRUTH) - 1.5
    )


def test_a_flaw_can_be_fixed_or_switched_off():
    buckets = read("speckle", slow(LIGHT["speckle"], 0.4))
    assert solved("speckle", buckets, flaws={"slow_detector": 0.39}).flaws == {"slow_detector": 0.39}
    assert "slow_detector" not in solved("speckle", buckets, flaws=labgi.Flaws(slow_detector=False)).flaws
    assert solved("speckle", -buckets, flaws=False).notices == ()


@pytest.mark.parametrize(
    ("flaws", "message"),
    [
        ({"humm": False}, "no flaw 'humm'.*hum"),
        ({"hum": 7}, "from 0 to 0.5"),
        ({"spikes": True}, "only off"),
        (3, "dictionary"),
    ],
)
def test_a_wrong_flaw_names_its_cause(flaws, message):
    with pytest.raises(labgi.LabgiError, match=message):
        solved("speckle", LIGHT["speckle"], flaws=flaws)


@pytest.mark.parametrize("kind", ["speckle", "repeats"])
def test_an_object_that_changes_does_not_fit(kind):
    other = light_of(PATTERNS[kind], TRUTH[::-1, ::-1])
    result = solved(kind, read(kind, np.where(np.arange(len(other)) < 240, LIGHT[kind], other)))
    assert (result.has_signal, result.fits) == (True, False)
    assert result.flaws["changed"] == pytest.approx(240, abs=90)


@every_kind
def test_clean_data_get_no_notice(kind):
    for seed in range(8):
        buckets = noisy(light_of(PATTERNS[kind], scene(seed=seed)), (200, 30, 10)[seed % 3], seed)
        assert solved(kind, 0.01 * buckets - 4, method="dgi").notices == ()


@pytest.mark.parametrize(("lag", "sign", "drift"), [(2, -1, 0), (0, 1, 0.2), (3, 1, 0)])
def test_many_cycles_of_a_basis_do_not_outvote_the_image_on_the_lag(lag, sign, drift):
    chart = Acquisition(labgi.load_rig("simulated-dmd", {"patterns.shape": [64, 64]})).truth(0)
    patterns = labgi.hadamard((64, 64), count=400, pairs=True).take(np.arange(6000) % 800)
    light = patterns.forward(chart) * (1 + drift * np.sin(np.arange(6000) * np.pi / 6000) ** 2)
    late = np.r_[[light[0]] * lag, light][:6000] + np.random.default_rng(0).normal(0, 2, 6000)
    result = labgi.reconstruct(patterns, sign * late, "lsq")
    assert (result.lag, "lost_mean" in codes(result)) == (lag, False)


def test_one_faint_cycle_of_pairs_gets_no_lag():
    chart = Acquisition(labgi.load_rig("simulated-photons")).truth(0)
    patterns = labgi.hadamard((32, 32), pairs=True)
    light = patterns.forward(chart * 200 / chart.sum()).clip(0)
    counts = (np.random.default_rng(seed).poisson(light) for seed in range(12))
    assert {labgi.reconstruct(patterns, each, "lsq").lag for each in counts} == {0}
