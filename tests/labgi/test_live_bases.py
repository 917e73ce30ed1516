"""A basis in the live pipeline: whole cycles, whatever the ring holds."""

import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import labgi
from labgi.acquisition.ring import Ring
from labgi.data.calibration import Calibration, Region
from labgi.data.runs import Status
from labgi.data.shots import Shots
from labgi.ghost.options import Options
from labgi.ghost.streaming import StreamingReconstructor
from labgi.live.pipeline import Pipeline
from labgi.live.settings import LiveSettings
from labgi_drivers.channels import Channel
from labgi_models.optics.patterns import PatternSequence

PATIENCE_S = 60
OBJECT = np.full((16, 16), 0.1)
OBJECT[3:12, 4:7] = OBJECT[9:12, 4:13] = 1
CYCLE = 512
SLIDING, ACCUMULATING = LiveSettings(Options("lsq"), accumulate=False), LiveSettings(Options("lsq"))


class Modulator:
    """A source of Hadamard pairs whose shots the test writes, into a ring much shorter than a cycle."""

    def __init__(self, sequence=None, colours=(), capacity=64):
        channels = {"pattern": Channel((), "i8"), "bucket": Channel(colours, "f8")}
        self.ring, self.calibration, self.status = Ring(channels, capacity), Calibration(), Status()
        self.info = SimpleNamespace(simulated=True, rate_hz=100.0, channels=channels, shot_bytes=64)
        self.sequence = sequence or PatternSequence("hadamard", (16, 16))
        self.truth, self.next, self.buckets = lambda trigger: None, 0, []
        self._random = np.random.default_rng(0)

    def feed(self, count, scene=OBJECT, noise=0.01, lost=(), lag=0, hum=0.0):
        numbers = self.next + np.arange(count)
        self.next += count
        light = np.tensordot(self.sequence.intensity((numbers - lag) % CYCLE), scene, ((1, 2), (-2, -1)))
        buckets = light + self._random.normal(0, noise, light.shape)
        buckets = (buckets.T + hum * np.sin(0.4 * numbers)).T
        self.buckets.append(buckets)
        shots = Shots(numbers, numbers / 100, {"pattern": numbers, "bucket": buckets})[
            ~np.isin(numbers, lost)
        ]
        for first in range(0, len(shots), 32):
            assert self.ring.wait_for_room(32, PATIENCE_S)
            self.ring.write(shots[first : first + 32])


def settle(pipeline):
    assert pipeline.wait_until_settled(PATIENCE_S)
    return pipeline.image


def error(image, truth=OBJECT):
    return np.abs(image - image.mean() - (truth - truth.mean())).max()


def similarity(image, truth=OBJECT):
    return np.corrcoef(image.ravel(), truth.ravel())[0, 1]


@pytest.mark.parametrize("kind", ["hadamard", "fourier", "stack"])
def test_a_repeated_basis_is_video_from_the_newest_reading_of_each_pattern(kind):
    stack = labgi.hadamard((16, 16), pairs=True)[:] if kind == "stack" else None
    source = Modulator(PatternSequence(kind, (16, 16), stack=stack))
    with Pipeline(source, SLIDING) as pipeline:
        source.feed(CYCLE + 300, lost=[CYCLE + 2, CYCLE + 3])
        image = settle(pipeline)
        assert image.span.count == CYCLE and image.reconstruction.fits
        assert error(image.reconstruction.values) < 0.05
        source.feed(CYCLE, OBJECT.T)
        assert error(settle(pipeline).reconstruction.values, OBJECT.T) < 0.05
        assert similarity(pipeline.correlation.values, OBJECT.T) > 0.98


def test_accumulating_takes_the_mean_of_every_cycle_and_leaves_out_a_blocked_beam():
    source = Modulator()
    with Pipeline(source, ACCUMULATING) as pipeline:
        source.feed(CYCLE, noise=1, lag=1)
        first = error(settle(pipeline).reconstruction.values)
        source.feed(2 * CYCLE + 100, noise=1, lag=1)
        source.feed(200, 0 * OBJECT, noise=1)
        source.feed(24 * CYCLE, noise=1, lag=1)
        result = settle(pipeline).reconstruction
        assert (result.first_trigger, result.lag) == (0, 1)
        assert result.shots == pytest.approx(source.next - 230, abs=40)
        assert error(result.values) < first / 3
        assert result.fits and {notice.code for notice in result.notices} == {"lag", "blocked"}
        source.ring.close()
        offline = labgi.reconstruct(
            source.sequence.basis(np.arange(source.next)), np.concatenate(source.buckets), "lsq"
        )
        np.testing.assert_allclose(settle(pipeline).reconstruction.values, offline.values, atol=1e-6)


def test_no_image_is_made_from_the_middle_of_a_basis():
    source = Modulator()
    with Pipeline(source, ACCUMULATING) as pipeline:
        source.feed(200)
        assert similarity(settle(pipeline).reconstruction.values) > 0.9
        pipeline.clear()
        source.feed(300)
        assert settle(pipeline) is None and pipeline.correlation is None
        assert "middle of the basis" in pipeline.problem
        source.feed(150)
        assert settle(pipeline).span.first == CYCLE
        assert similarity(pipeline.image.reconstruction.values) > 0.9


def test_a_region_of_a_basis_still_takes_a_whole_cycle():
    source = Modulator()
    source.calibration = Calibration(region=Region(0, 0, 14, 14))
    with Pipeline(source, ACCUMULATING) as pipeline:
        source.feed(CYCLE + 400)
        assert similarity(settle(pipeline).reconstruction.values, OBJECT[:14, :14]) > 0.95
        assert similarity(pipeline.correlation.values, OBJECT[:14, :14]) > 0.95


@pytest.mark.parametrize(
    "sequence", [None, PatternSequence("binary", (16, 16), set_size=512, set_repeats=99)]
)
def test_each_channel_has_its_own_image(sequence):
    scene, source = (
        np.stack([OBJECT, OBJECT.T, OBJECT[::-1], OBJECT[:, ::-1]]),
        Modulator(sequence, (4,), 600),
    )
    with Pipeline(source, ACCUMULATING) as pipeline:
        source.feed(10 * CYCLE, scene)
        assert similarity(settle(pipeline).reconstruction.values, scene) > 0.99
        assert similarity(pipeline.correlation.values, scene) > 0.75


def test_previews_follow_the_scene_while_the_worker_is_busy(monkeypatch):
    source, release = Modulator(), threading.Event()
    with Pipeline(source, LiveSettings(accumulate=False)) as pipeline:
        source.feed(CYCLE, noise=0.5)
        still = settle(pipeline)
        offline = labgi.reconstruct(source.sequence.basis(range(CYCLE)), source.buckets[0])
        ours, theirs = (np.std(each.values - OBJECT) for each in (still.reconstruction, offline))
        assert still.is_streamed and ours < 1.1 * theirs
        update = StreamingReconstructor.update
        monkeypatch.setattr(
            StreamingReconstructor, "update", lambda *given: release.wait(PATIENCE_S) and update(*given)
        )
        source.feed(CYCLE + 10, OBJECT.T, noise=0.5)
        deadline = time.monotonic() + PATIENCE_S
        while pipeline.image.span.last < source.next - 1 and time.monotonic() < deadline:
            time.sleep(0.01)
        moved = pipeline.image.reconstruction
        source.feed(100, 0 * OBJECT, noise=0.5)
        while pipeline.image.span.last < source.next - 1 and time.monotonic() < deadline:
            time.sleep(0.01)
        blocked = pipeline.image.reconstruction
        release.set()
    assert moved.fits and similarity(moved.values, OBJECT.T) > 0.98
    assert not blocked.fits


def test_an_accumulated_basis_begins_again_from_a_new_scene():
    source = Modulator()
    with Pipeline(source) as pipeline:
        source.feed(6 * CYCLE, noise=1)
        settle(pipeline)
        source.feed(2 * CYCLE, noise=1)
        assert settle(pipeline).span.first == 0 and not pipeline.notices
        source.feed(CYCLE, OBJECT.T, noise=1)
        settle(pipeline)
        source.feed(2 * CYCLE, OBJECT.T, noise=1)
        image = settle(pipeline)
        assert [notice.code for notice in pipeline.notices] == ["changed"]
        assert similarity(image.reconstruction.values, OBJECT.T) > 0.97


def test_video_goes_on_through_hum():
    source = Modulator()
    with Pipeline(source, SLIDING) as pipeline:
        for scene in (OBJECT, OBJECT.T):
            source.feed(2 * CYCLE, scene, hum=5)
            image = settle(pipeline)
    assert image.is_streamed and "hum" in image.reconstruction.flaws
    assert error(image.reconstruction.values, OBJECT.T) < 0.05


def test_a_fading_memory_weighs_each_cycle_by_its_age():
    source = Modulator()
    with Pipeline(source, replace(SLIDING, fading=True, shots_per_image=2 * CYCLE)) as pipeline:
        source.feed(12 * CYCLE)
        settle(pipeline)
        source.feed(2 * CYCLE, OBJECT.T)
        values = settle(pipeline).reconstruction.values
    assert error(values, OBJECT / np.e + OBJECT.T * (1 - 1 / np.e)) < 0.03
