import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import scipy
import torch

import labgi
from labgi.acquisition.ring import Ring
from labgi.acquisition.run import Acquisition
from labgi.data.calibration import Calibration, Region
from labgi.data.runs import Status
from labgi.data.shots import Shots
from labgi.ghost.options import Options
from labgi.ghost.streaming import StreamingReconstructor
from labgi.live.accumulators import DenseAccumulator
from labgi.live.motion import read_motion
from labgi.live.pipeline import Pipeline
from labgi.live.settings import LiveSettings
from labgi.rig import load_rig
from labgi_drivers.channels import Channel
from labgi_models.compute import limit_torch, stop_if_cancelled
from support.ghost import measurement

PATIENCE_S = 60
OBJECT = np.zeros((16, 20))
OBJECT[3:12, 4:8] = OBJECT[9:12, 4:16] = 1  # an L, which no mirror or transpose leaves alone
DGI = LiveSettings(Options("dgi"))


class HandFed:
    """A source whose shots the test writes, so that nothing depends on timing."""

    def __init__(self, capacity=4096):
        self.ring = Ring({"frame": Channel(OBJECT.shape, "f4"), "bucket": Channel((), "f8")}, capacity)
        self.calibration, self.status, self.info = (
            Calibration(),
            Status(),
            SimpleNamespace(simulated=True, rate_hz=100.0),
        )
        self.patterns = np.random.default_rng(1).exponential(size=(4000, *OBJECT.shape)).astype("f4")
        self.signal = np.tensordot(self.patterns, OBJECT, 2)
        self.sequence = None
        self.truth = lambda trigger: OBJECT

    def feed(self, count, lag=0, gain=1.0, wait=True):
        for first in range(0, count, 100):
            triggers = self.ring.written + np.arange(min(100, count - first))
            assert not wait or self.ring.wait_for_room(100, PATIENCE_S)
            channels = {"frame": self.patterns[triggers], "bucket": 7 + gain * self.signal[triggers - lag]}
            self.ring.write(Shots(triggers, triggers / 100, channels))

    def dgi(self, rows):
        patterns, signal = self.patterns[rows].astype(float), self.signal[rows]
        totals = patterns.sum((1, 2))
        residual = signal - np.polyval(np.polyfit(totals, signal, 1), totals)
        return np.tensordot(residual, patterns, 1) / len(signal)


def settle(pipeline):
    assert pipeline.wait_until_settled(PATIENCE_S)
    return pipeline.image


def similarity(image, truth):
    return np.corrcoef(np.ravel(image), np.ravel(truth))[0, 1]


def test_the_sums_skip_nothing_while_the_method_is_stuck():
    release, source = threading.Event(), HandFed(capacity=500)

    def stuck(patterns, buckets):
        release.wait(PATIENCE_S)
        return np.tensordot(buckets - buckets.mean(), patterns, 1)

    with Pipeline(source, LiveSettings(Options(stuck))) as pipeline:
        source.feed(3000)
        deadline = time.monotonic() + PATIENCE_S
        while (
            pipeline.correlation is None or pipeline.correlation.span.last < 2999
        ) and time.monotonic() < deadline:
            time.sleep(0.01)
        assert pipeline.image is None
        assert str(pipeline.correlation.span) == "3,000 shots, 0 to 2,999"
        np.testing.assert_allclose(pipeline.correlation.values, source.dgi(slice(3000)), atol=1e-4)
        release.set()
        result = settle(pipeline).reconstruction
        assert result.method == "stuck" and similarity(result.values, OBJECT) > 0.6


@pytest.mark.parametrize("capacity", [4096, 900])
def test_a_spike_is_left_out_of_every_shots_dgi_as_it_is_offline(capacity):
    source = HandFed(capacity)
    source.signal[700] += 1e5
    offline = labgi.reconstruct(source.patterns[:3000], 7 + source.signal[:3000], "dgi")
    with Pipeline(source, DGI) as pipeline:
        for _ in range(10):
            source.feed(300)
            settle(pipeline)
        running = pipeline.image
        source.ring.close()
        ended = settle(pipeline)
    for image in (running, ended):
        assert str(image.span) == "2,999 shots, 0 to 2,999"
        assert [notice.code for notice in image.reconstruction.notices] == ["spikes"]
        assert similarity(image.reconstruction.values, offline.values) > 0.999
    if capacity > 3000:
        np.testing.assert_allclose(ended.reconstruction.values, offline.values, atol=1e-5)


@pytest.mark.parametrize(("later", "code"), [(0 * OBJECT, "blocked"), (OBJECT[::-1], "changed")])
def test_sums_of_a_scene_that_has_gone_or_changed_do_not_fit(later, code):
    source = HandFed(capacity=900)
    noise = np.random.default_rng(0).normal(0, 0.1, 2500)
    source.signal[1500:] = np.tensordot(source.patterns[1500:], later, 2) + noise
    with Pipeline(source, DGI) as pipeline:
        for _ in range(7):
            source.feed(300)
            result = settle(pipeline).reconstruction
            assert result.fits == (source.ring.written <= 1500)
    assert code in [notice.code for notice in result.notices]


def test_a_stopped_run_answers_new_settings_as_the_api_would():
    source = HandFed()
    source.feed(700)
    source.ring.close()
    with Pipeline(source, DGI) as pipeline:
        settle(pipeline)
        pipeline.configure(LiveSettings(Options("bayes"), accumulate=False, shots_per_image=200))
        image = settle(pipeline)
        expected = labgi.reconstruct(source.patterns[500:700], 7 + source.signal[500:700], "bayes").values
        np.testing.assert_allclose(image.reconstruction.values, expected, atol=1e-3)
        np.testing.assert_allclose(pipeline.correlation.values, source.dgi(slice(500, 700)), atol=1e-4)
        assert str(image.span) == str(pipeline.correlation.span) == "200 shots, 500 to 699"

        source.calibration = Calibration(region=Region(0, 2, 14, 16))
        assert settle(pipeline).reconstruction.values.shape == pipeline.correlation.values.shape == (14, 16)


def test_the_correlation_takes_up_the_lag_and_the_sign_that_the_worker_finds():
    source = HandFed()
    with Pipeline(source, DGI) as pipeline:
        source.feed(800, lag=3, gain=-1)
        settle(pipeline)
        np.testing.assert_allclose(pipeline.correlation.values, source.dgi(slice(797)), atol=1e-4)
        assert pipeline.correlation.lag == 3
        assert not pipeline.notices


def test_a_lag_that_appears_in_mid_run_is_told_and_followed():
    source = HandFed()
    with Pipeline(source, DGI) as pipeline:
        source.feed(800)
        settle(pipeline)
        source.feed(400, lag=2)
        settle(pipeline)
        assert pipeline.notices[0].code == "lag_slip"
        assert "changed from 0 to 2" in pipeline.notices[0].text
        source.feed(800, lag=2)
        assert settle(pipeline).reconstruction.lag == 2
        assert similarity(pipeline.correlation.values, OBJECT) > 0.8


def test_a_calibrated_lag_is_obeyed_but_a_slip_from_it_is_told():
    source = HandFed()
    source.calibration = Calibration(lag=1)
    source.feed(600, lag=4)
    with Pipeline(source, DGI) as pipeline:
        result = settle(pipeline).reconstruction
        assert (result.lag, result.has_signal) == (1, False)
        assert "fixed at 1, but the newest shots have a lag of 4" in pipeline.notices[0].text


def test_clear_forgets_the_earlier_shots():
    source = HandFed()
    with Pipeline(source, DGI) as pipeline:
        source.feed(300)
        settle(pipeline)
        pipeline.clear()
        assert settle(pipeline) is None
        assert pipeline.correlation is None
        source.feed(200)
        assert settle(pipeline).span.first == pipeline.correlation.span.first == 300


def test_bad_data_is_explained_and_the_next_good_shots_give_an_image():
    source = HandFed()
    with Pipeline(source, replace(DGI, accumulate=False, shots_per_image=300)) as pipeline:
        source.feed(300, gain=0)
        assert settle(pipeline) is None
        assert "bucket" in pipeline.problem.lower()
        source.feed(300)
        assert settle(pipeline).reconstruction.has_signal
        assert not pipeline.problem


def test_a_region_outside_the_frame_is_explained_and_holds_up_no_replay():
    source = HandFed(capacity=300)
    source.calibration = Calibration(region=Region(0, 0, 99, 99))
    with Pipeline(source, DGI) as pipeline:
        source.feed(600)
        assert settle(pipeline) is None
        assert "does not fit" in pipeline.problem
        source.calibration = Calibration()
        assert settle(pipeline).reconstruction.has_signal


def test_sums_that_are_overrun_say_so_and_begin_again(monkeypatch):
    source, busy, release = HandFed(capacity=300), threading.Event(), threading.Event()
    add = DenseAccumulator.add

    def held_up(*given):
        busy.set()
        release.wait(PATIENCE_S)
        add(*given)

    with Pipeline(source, DGI) as pipeline:
        source.feed(100)
        settle(pipeline)
        monkeypatch.setattr(DenseAccumulator, "add", held_up)
        source.feed(10)
        assert busy.wait(PATIENCE_S)
        source.feed(900, wait=False)
        release.set()
        settle(pipeline)
        source.feed(200)
        settle(pipeline)
        assert pipeline.notices[0].code == "overrun"
        span = pipeline.correlation.span
        assert span.count == span.last - span.first + 1


def test_truth_changes_the_scores_and_nothing_else():
    seen = []
    for truth in (OBJECT, OBJECT[::-1], None):
        source = HandFed()
        source.truth = lambda trigger, truth=truth: truth
        source.feed(400)
        source.ring.close()
        with Pipeline(source, LiveSettings(Options("lsq"))) as pipeline:
            seen.append((settle(pipeline).reconstruction.values, pipeline.meter.measure().psnr_db))
    assert all(np.array_equal(values, seen[0][0]) for values, _ in seen)
    assert seen[0][1] > 25 > 12 > seen[1][1]
    assert seen[2][1] is None


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("simulated", {"faults.dropped_frames": 0.05, "faults.missed_triggers": 0.05, "faults.lag_shots": 2}),
        ("simulated-two-cameras", {}),
    ],
)
def test_simulated_rigs_give_their_object(name, changes):
    source = Acquisition(load_rig(name).changed(changes))
    source.start(shots=256)
    with Pipeline(source, LiveSettings(Options("bayes"))) as pipeline:
        assert source.wait(PATIENCE_S)
        assert similarity(settle(pipeline).reconstruction.values, source.truth(0)) > 0.7
        assert pipeline.meter.measure().lost == source.status.lost


def test_an_ordered_basis_is_imaged_whole_and_shows_no_false_slip():
    changes = {"patterns.shape": [16, 16], "simulator.object": "seven", "faults.lag_shots": 1}
    fast = {
        "timing.rate_hz": 2000,
        "timing.exposure_us": 200,
        "slm.settle_ms": 0,
        "simulator.slm_response_ms": 0,
    }
    rig = load_rig("simulated-slm").changed(changes | fast)
    with Acquisition(rig) as source, Pipeline(source, LiveSettings(Options("bayes"), False)) as pipeline:
        while pipeline.image is None or pipeline.image.span.first < 60:
            assert not source.wait(0.02)
        image = pipeline.image
        assert (image.reconstruction.lag, list(pipeline.notices)) == (1, [])
        assert image.span.count >= 500
        assert similarity(image.reconstruction.values, source.truth(0)) > 0.9


def test_a_long_last_image_is_given_up_on_request_or_for_new_settings():
    began = threading.Event()

    def endless(patterns, buckets):
        for _ in range(2000 * PATIENCE_S):
            began.set()
            stop_if_cancelled()
            time.sleep(0.001)

    source = HandFed()
    source.feed(300)
    source.ring.close()
    with Pipeline(source, LiveSettings(Options(endless))) as pipeline:
        assert began.wait(PATIENCE_S)
        assert pipeline.outdated and pipeline.is_finishing
        pipeline.cancel()
        assert settle(pipeline) is None and pipeline.outdated and not pipeline.is_finishing
        pipeline.configure(DGI)
        assert settle(pipeline).reconstruction.method == "dgi"
        assert not pipeline.outdated


def test_a_known_motion_reads_in_the_operators_units():
    result = SimpleNamespace(motion=labgi.Rotation(0.6), values=np.zeros((64, 64)))
    image = SimpleNamespace(
        reconstruction=result, span=SimpleNamespace(first=0, last=99), rate_hz=250, grain_px=3
    )
    reading = read_motion(image, exposure_us=2000)
    # At 32 px from the axis, 0.6° is 0.335 px: a 3 px grain in 8.95 shots, and an exposure is half a shot.
    assert (reading.speed, reading.unit, reading.rpm) == (pytest.approx(150), "°/s", pytest.approx(25))
    assert (reading.sharp_shots, reading.blur_grains) == pytest.approx((8.952, 0.5 / 8.952), rel=1e-3)
    no_clock = read_motion(image, exposure_us=0)
    assert (no_clock.speed, no_clock.unit, no_clock.rpm) == (0.6, "°/shot", None)


def test_a_limit_on_torch_holds_for_one_thread_only():
    counts = []

    def count(limit):
        if limit:
            limit_torch(limit)
        counts.append(torch.get_num_threads())

    for limit in (None, 5, None):
        thread = threading.Thread(target=count, args=(limit,))
        thread.start()
        thread.join()
    assert counts[1] == 5 != counts[2]


def test_accumulating_sharpens_with_every_shot_whatever_the_ring_holds():
    source = HandFed(capacity=1000)
    source.signal += np.random.default_rng(0).normal(0, 8, 4000)
    source.signal[2500] += 1e4
    offline = labgi.reconstruct(source.patterns, 7 + source.signal, "unrolled").values
    with Pipeline(source) as pipeline:
        source.feed(600)
        early = settle(pipeline).reconstruction.values
        for _ in range(4):
            source.feed(850)
            settle(pipeline)
        source.ring.close()
        image = settle(pipeline)
    assert (image.span.first, image.span.last, image.span.count) == (0, 3999, 3999)
    assert not pipeline.outdated and not pipeline.can_solve_again
    errors = [1 - similarity(each, OBJECT) ** 2 for each in (early, image.reconstruction.values, offline)]
    assert image.reconstruction.fits and errors[1] < min(errors[0] / 1.8, 1.8 * errors[2])


@pytest.mark.parametrize("clears", [False, True])
def test_a_change_of_scene_is_told_or_clears_the_images(clears):
    source = HandFed()
    source.signal[800:] = np.tensordot(source.patterns[800:], OBJECT[::-1], 2)
    source.signal += np.random.default_rng(0).normal(0, 0.5, 4000)
    with Pipeline(source, LiveSettings(clears_on_change=clears)) as pipeline:
        source.feed(800)
        assert settle(pipeline).is_streamed and pipeline.image.reconstruction.fits
        source.feed(100)
        assert settle(pipeline) is None if clears else not settle(pipeline).reconstruction.fits
        source.feed(1500)
        settle(pipeline)
        source.feed(1000)
        assert similarity(settle(pipeline).reconstruction.values, OBJECT[::-1]) > 0.95
        assert [notice.code for notice in pipeline.notices] == ([] if clears else ["changed"])
        assert (pipeline.correlation.span.first > 800) == clears


def test_auto_gives_up_a_gpu_that_fails():
    failures = [torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")]

    def fails_once(patterns, buckets):
        if failures:
            raise failures.pop()
        return np.tensordot(buckets - buckets.mean(), patterns, 1)

    source = HandFed()
    source.feed(300)
    with Pipeline(source, LiveSettings(Options(fails_once))) as pipeline:
        assert settle(pipeline).options.device == "cpu"
        assert [notice.code for notice in pipeline.notices] == ["cpu_fallback"]


def test_the_sums_give_the_last_image_for_any_method_until_the_shots_are_asked_for(monkeypatch):
    monkeypatch.setattr("labgi.live.worker.QUICK_VALUES", 0)
    source = HandFed()
    source.signal += np.random.default_rng(0).normal(0, 4, 4000)
    with Pipeline(source, LiveSettings(Options("tv"))) as pipeline:
        source.feed(1400)
        settle(pipeline)
        source.ring.close()
        assert str(pipeline.wait_for_image().span) == "1,400 shots, 0 to 1,399"
        pipeline.configure(LiveSettings(Options("bayes")))
        summed = pipeline.wait_for_image()
        assert summed.is_streamed and summed.reconstruction.method == "bayes" and pipeline.can_solve_again
        pipeline.solve_again()
        exact = pipeline.wait_for_image()
        assert not exact.is_streamed and not pipeline.can_solve_again
    offline = labgi.reconstruct(source.patterns[:1400], 7 + source.signal[:1400], "bayes").values
    np.testing.assert_allclose(exact.reconstruction.values, offline, atol=1e-4)
    assert similarity(summed.reconstruction.values, offline) > 0.99


def test_a_stream_allows_for_hum_and_a_slow_detector():
    source, random = HandFed(), np.random.default_rng(0)
    slow = scipy.signal.lfilter([0.6], [1, -0.4], source.signal - source.signal.mean())
    source.signal = slow + 6 * np.sin(0.5 * np.arange(4000)) + random.normal(0, 0.3, 4000)
    with Pipeline(source) as pipeline:
        for _ in range(2):
            source.feed(800)
            image = settle(pipeline)
    assert image.is_streamed and image.span.count > 1530
    assert {"hum", "slow_detector"} <= image.reconstruction.flaws.keys()
    assert np.abs(image.reconstruction.values - OBJECT).max() < 0.1


def test_a_fading_memory_forgets_the_old_scene_in_both_images():
    source = HandFed()
    source.signal[500:] = np.tensordot(source.patterns[500:], OBJECT[::-1], 2)
    source.signal += np.random.default_rng(0).normal(0, 0.5, 4000)
    with Pipeline(source, LiveSettings(accumulate=False, fading=True, shots_per_image=200)) as pipeline:
        for count in (500, 500, 600):
            source.feed(count)
            image = settle(pipeline)
        assert similarity(image.reconstruction.values, OBJECT[::-1]) > 0.98 and not pipeline.notices
        assert similarity(pipeline.correlation.values, OBJECT[::-1]) > 0.6
        assert pipeline.correlation.span.count == pytest.approx(200, rel=0.6)


def test_a_turning_object_is_drawn_where_it_is_now(monkeypatch):
    patterns, buckets, _ = measurement(400, degrees=lambda n: 0.2 * n)
    source, release = HandFed(), threading.Event()
    source.ring = Ring({"frame": Channel(patterns.shape[1:], "f4"), "bucket": Channel((), "f8")}, 999)
    source.patterns, source.signal = patterns, buckets
    with Pipeline(source, LiveSettings(Options("bayes", motion=labgi.Rotation(0.2)))) as pipeline:
        source.feed(300)
        first = settle(pipeline).reconstruction.values
        monkeypatch.setattr(StreamingReconstructor, "update", lambda *_: release.wait(PATIENCE_S))
        source.feed(100)
        deadline = time.monotonic() + PATIENCE_S
        while pipeline.image.span.last < 399 and time.monotonic() < deadline:
            time.sleep(0.01)
        image = pipeline.image
        pipeline.abandon()
        release.set()
    turned = scipy.ndimage.rotate(first, 0.2 * 399, reshape=False)
    assert image.is_streamed and similarity(image.reconstruction.values, turned) > 0.9
