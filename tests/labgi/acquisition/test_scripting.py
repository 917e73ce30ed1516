import pickle
import threading

import numpy as np
import pytest
import torch
from imagecodecs import png_decode

import labgi
from labgi import LabgiError
from labgi.data.calibration import Calibration
from labgi.rig import parse_changes
from labgi_models.optics.objects import named_object
from support.simulated import simulated

SMALL_SLM = {"patterns__shape": [8, 8], "slm__settle_ms": 0, "simulator__slm_response_ms": 0}


def agreement(found, name="seven"):
    """The correlation of the buckets with what the patterns put through the simulated object."""
    patterns = found.patterns[:]
    expected = (patterns * named_object(name, patterns.shape[1:]).numpy()).sum((1, 2))
    return np.corrcoef(expected, found.buckets)[0, 1]


def test_acquire_gives_every_shot_of_a_run_far_longer_than_its_ring():
    rig = simulated(timing__ring_mb=2, timing__rate_hz=1500, faults__dropped_frames=0.02).rig
    found = labgi.acquire(rig, np.int64(2500))  # the ring holds 1,011
    assert found.patterns.shape == (2500, 32, 32) and agreement(found) > 0.99
    assert found.triggers[-1] > 2520 and "lost_shots" in [notice.code for notice in found.notices]
    np.testing.assert_allclose(np.diff(found.channels["time_s"]), np.diff(found.triggers) / 1500)


def test_the_ring_refuses_more_shots_than_it_has_kept():
    bench = simulated(timing__ring_mb=0.1)
    bench.start(shots=100)
    assert bench.wait(60)
    with pytest.raises(LabgiError, match="no longer has the last 100 shots: it holds 50"):
        bench.ring.newest(100)


@pytest.mark.parametrize(
    ("name", "changes"), [("simulated-two-cameras", {"regions__binning": 2}), ("simulated-slm", SMALL_SLM)]
)
def test_a_measurement_survives_pickling_and_shows_itself(name, changes):
    found = labgi.acquire(simulated(name, **changes).rig, 40)
    again = pickle.loads(pickle.dumps(found))
    np.testing.assert_array_equal(again.patterns[:], found.patterns[:])
    assert agreement(again, "chart" if "slm" in name else "seven") > 0.9
    assert repr(again).startswith("Measurement(40 simulated shots of ")
    assert png_decode(again._repr_png_()).std() > 10  # the name is Jupyter's


def test_a_run_that_fails_is_an_error_and_never_a_shorter_result(tmp_path):
    rig = simulated(faults__stalled="bucket", timing__timeout_s=0.2).rig
    with pytest.raises(LabgiError, match="after 0 of 50 shots"):
        labgi.acquire(rig, 50)
    with pytest.raises(LabgiError, match="holds the first 0 shots"):
        labgi.record(rig, tmp_path / "run.labgi", 50)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("labgi")]


@pytest.mark.parametrize(
    ("rig", "shots", "message"),
    [
        ("simulated", 10**7, "Use labgi.record"),
        ("simulated", 2.5, "whole number"),
        ("simulated", None, "whole number"),
        ("simulated-espi", 5, "ESPI rig"),
    ],
)
def test_what_acquire_cannot_do_is_refused(rig, shots, message):
    with pytest.raises(LabgiError, match=message):
        labgi.acquire(rig, shots)


def test_record_gives_the_session_and_takes_numpy_integers(tmp_path):
    rig = labgi.load_rig(
        simulated().rig, {"simulator.seed": np.int32(3), "simulator.shape": np.array([16, 24])}
    )
    calibration = Calibration(region=np.array([0, 4, 16, 16]), binning=np.int64(2), lag=np.int8(0))
    session = labgi.record(rig, str(tmp_path / "run.labgi"), np.uint16(60), "lens B", calibration=calibration)
    assert (session.frames.shape, session.state, session.metadata["notes"]) == (
        (60, 16, 24),
        "completed",
        "lens B",
    )
    assert (session.measurement().patterns.shape, session.calibration.lag) == ((60, 8, 8), 0)
    assert "seed = 3" in rig.to_toml(tmp_path)
    other = labgi.load_measurement(session.path, region=np.array([0, 0, 12, 12]), binning=np.int64(3))
    assert other.patterns.shape == (60, 4, 4)
    with pytest.raises(LabgiError, match="never overwritten"):
        labgi.record(rig, session.path, 5)


def test_a_numpy_lag_is_obeyed_live():
    bench = simulated(faults__lag_shots=2)
    bench.start(300)
    with labgi.Pipeline(bench, labgi.LiveSettings(labgi.Options("dgi", lag=np.int64(0)))) as pipeline:
        assert bench.wait(60) and pipeline.wait_until_settled(60)
        assert pipeline.image.reconstruction.lag == pipeline.correlation.lag == 0


@pytest.mark.parametrize(
    "changes",
    [
        {"simulator__degrees_per_shot": 0.5, "simulator__pixels_per_shot": [0, 0.01]},
        {
            "bucket": None,
            "object_camera__driver": "simulated",
            "faults__rotation_deg": 5,
            "faults__lag_shots": 1,
        },
        {"patterns__mode": "far-field", "patterns__kind": "phase", "faults__defocus_px": 1},
    ],
)
def test_the_bench_is_a_good_guest_of_a_program_that_sets_up_torch(changes, tmp_path):
    name, changes, threads = "simulated-slm", SMALL_SLM | changes, torch.get_num_threads()
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(3)
    try:
        with torch.autocast("cpu", torch.bfloat16):
            bench = simulated(name, **changes)
            session, truth = labgi.record(bench.rig, tmp_path / "run.labgi", 20), bench.truth(10)
        later = []
        thread = threading.Thread(target=lambda: later.append(torch.get_num_threads()))
        thread.start()
        thread.join()
        assert (torch.get_num_threads(), later) == (3, [3])
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(threads)
    assert len(session) == 20 and session.frames[10].std() > 0
    np.testing.assert_allclose(truth, simulated(name, **changes).truth(10), atol=1e-4)


def test_set_reads_values_as_a_rig_file_does_and_needs_no_quotes():
    texts = ["timing.rate_hz=5e2", "a.b = [1, 2]", "a.c=Dev1/ai0", r"a.d=C:\x=y.png", "a.e=true", "clock="]
    assert list(parse_changes(texts).values()) == [500, [1, 2], "Dev1/ai0", r"C:\x=y.png", True, None]


def test_set_changes_the_rig_of_a_command_and_its_paths_start_at_the_working_folder(
    cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    stack = np.random.default_rng(0).integers(0, 256, (5, 8, 8), np.uint8)
    np.save("mine.npy", stack)
    changes = ["--set", "patterns.file=mine.npy", "--set", "patterns.kind=", "--set", "timing.rate_hz=123"]
    ended = cli("record", "--rig", "simulated-slm", *changes, "--shots", 5, "-o", "run.labgi")
    assert ended.status == 0, ended.err
    session = labgi.open_session("run.labgi")
    assert session.info.rate_hz == session.metadata["source"]["settings"]["rig"]["timing"]["rate_hz"] == 123
    np.testing.assert_allclose(session.frames[:], stack / 255, atol=1e-6)


@pytest.mark.parametrize(
    "command", [["record", "-o", "a.labgi"], ["demo", "--terminal"], ["doctor"], ["gui"]]
)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("timing.rate=5", "Did you mean 'rate_hz'"),
        ("rate_hz", "KEY=VALUE"),
        ("timing.rate_hz.x=1", "not a table"),
    ],
)
def test_a_wrong_set_is_named_by_every_command_that_takes_a_rig(cli, command, change, message):
    ended = cli(*command, "--rig", "simulated", "--set", change)
    assert ended.status == 1 and message in ended.err
