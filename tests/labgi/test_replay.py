from pathlib import Path

import numpy as np
import pytest

from labgi import open_session
from labgi.acquisition import replay as replaying
from labgi.acquisition.recorder import Recorder
from labgi.acquisition.replay import Replay
from labgi.acquisition.run import Acquisition
from labgi.data.runs import FinishReason
from labgi.live.pipeline import Pipeline
from labgi.live.settings import LiveSettings
from labgi.rig import load_rig
from labgi.sessions.writer import SessionWriter
from support.sessions import CountingSource, assert_whole

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("rig", ["camera", "slm"])
def test_sessions_of_format_1_still_give_their_live_image(rig):
    session = open_session(FIXTURES / f"format-1-{rig}.labgi")
    found, live = session.measurement(), np.load(FIXTURES / "format-1-live-correlations.npz")[rig]
    buckets = found.buckets
    if found.monitor is not None:  # that image was made by plain division
        buckets = (session.buckets - (session.calibration.bucket_offset or 0)) / found.monitor
    image = np.tensordot(buckets - buckets.mean(), found.patterns[:].astype(float), 1) / 120
    np.testing.assert_allclose(image, live, rtol=1e-6)


def test_a_stored_session_with_checksums_and_changes_opens_whole():
    session = open_session(FIXTURES / "format-1-checked.labgi")
    assert (len(session), session.metadata["checked_spans"], session.damage(lambda _: None)) == (12, 2, [])
    assert session.settings_at(6) == {"simulator": {"object": "chart"}}
    assert_whole(session)


@pytest.mark.parametrize(
    ("rig", "changes"),
    [
        ("simulated", {"simulator.shape": [24, 24], "faults.dropped_frames": 0.02, "regions.binning": 2}),
        ("simulated-slm", {"patterns.shape": [16, 16], "simulator.object": "seven"}),
    ],
)
def test_replay_gives_the_live_image(tmp_path, rig, changes):
    source, settings = (
        Acquisition(load_rig(rig).changed(changes)),
        LiveSettings().with_options(method="bayes"),
    )
    source.start(200)
    recorder = Recorder(source, tmp_path / "run.labgi")
    with Pipeline(source, settings) as live:
        assert recorder.wait(60)
        assert live.wait_until_settled(60)
    replay = Replay(open_session(recorder.path))
    replay.start()
    with Pipeline(replay, settings) as again:
        replay.play()
        assert replay.wait(60)
        assert again.wait_until_settled(60)
    assert live.image.reconstruction.has_signal
    assert again.image.span == live.image.span
    np.testing.assert_array_equal(again.image.reconstruction.values, live.image.reconstruction.values)
    scale = np.ptp(live.correlation.values)
    np.testing.assert_allclose(again.correlation.values, live.correlation.values, atol=1e-3 * scale)


def test_an_espi_run_is_recorded_by_the_command(tmp_path, cli):
    assert cli("record", "--rig", "simulated-espi", "--shots", 3, "-o", tmp_path / "espi.labgi").status == 0
    session = open_session(tmp_path / "espi.labgi")
    assert (len(session), session.metadata["source"]["kind"]) == (3, "espi")
    assert session.frames[2].std() > 0
    assert "ESPI" in cli("reconstruct", session.path, "-o", tmp_path / "a.png").err


def test_a_growing_session_larger_than_the_ring_is_followed_without_loss(tmp_path, monkeypatch):
    monkeypatch.setattr(replaying, "RING_BYTES", 1000)
    monkeypatch.setattr("labgi.sessions.session.SILENCE_S", 600)
    source = CountingSource()
    writer = SessionWriter(tmp_path / "run.labgi", source.info, source.calibration)
    replay, seen = Replay(open_session(writer.path)), []
    replay.start()
    with replay.ring.reader("test", 0) as reader:
        replay.play()
        for stop in (100, 200):
            writer.append(source.shots(stop - 100, stop))
            writer.commit()
            while len(seen) < stop:
                shots = reader.read(5, 60)
                assert len(shots)
                seen += shots.trigger.tolist()
    writer.close(FinishReason.STOPPED)
    assert replay.wait(60)
    assert replay.ring.capacity < 20
    assert seen == source.shots(0, 200).trigger.tolist()
    assert (replay.status.reason, replay.status.lost) == (FinishReason.COMPLETED, 33)
