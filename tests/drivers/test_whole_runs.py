"""The example rigs, through the real drivers and the acquisition, with faults in the hardware."""

import os
import signal
import threading

import numpy as np
import psutil
import pytest

import labgi
from labgi.acquisition.run import Acquisition
from labgi.data.runs import FinishReason, RunState
from support.hardware import PATIENCE_S, completed, own_threads, wait_until
from support.rigs import example, on_viky
from support.viky_wire import wire_up
from support.wires import OBJECT, bucket_volts, speckle
from support.xvfb import xvfb

FAULTS = {5: "missed", 9: "dropped", 14: "incomplete", 20: "missed", 21: "dropped"}
CYCLES = int(os.environ.get("LABGI_TEST_CYCLES", 100))


def lost_singly(status):
    """Leaves out any re-arming that a loaded machine caused."""
    return status.lost - sum(gap.stop - gap.start for gap in status.gaps if not gap.kept)


def assert_paired(shots):
    np.testing.assert_allclose(shots.channels["bucket"], bucket_volts(shots.channels["frame"]))


@pytest.mark.parametrize("wiring", ["exposure output", "shared clock", "no timestamps"])
def test_lost_frames_and_missed_triggers_cost_only_their_own_shots(ni, plug_in, wiring):
    plug_in().faults = FAULTS
    changes = (
        {} if wiring == "exposure output" else {"bucket__trigger": "clock", "bucket__trigger_terminal": None}
    )
    if wiring == "no timestamps":  # shots are then fired one at a time, and a lost one is waited for
        changes |= {"camera__timestamps": False}
    run, shots = completed(example("camera-photodiode", ni, **changes), 60)
    assert_paired(shots)
    if wiring != "no timestamps":
        assert (lost_singly(run.status), run.status.missed_triggers, run.status.dropped_frames) == (5, 2, 3)


def test_an_external_clock_paces_a_card_that_cannot_retrigger_its_input(ni, wires, plug_in):
    camera = plug_in()
    camera.trigger_from, camera.faults = "/Dev1/PFI0", FAULTS
    changes = {"camera__exposure_line": None, "bucket__trigger": "clock", "bucket__sampling": "counter"}
    with Acquisition(example("camera-photodiode", ni, clock=None, **changes)) as run:
        wait_until(lambda: camera.running)
        assert not run.wait(1.5), run.status.message  # it listens for a clock that is already running
        for number in range(40):
            wires.send("/Dev1/PFI0", wires.new_pulse(number / 250))
        wait_until(lambda: run.status.shots == 35)
    shots = run.ring.newest(40)
    assert_paired(shots)
    assert set(range(40)) - set(shots.trigger.tolist()) == set(FAULTS)


def test_two_cameras_stay_paired_through_their_own_faults_and_wrapping_ids(ni, plug_in):
    reference, behind = plug_in("REFERENCE-SERIAL"), plug_in("OBJECT-SERIAL")
    reference.faults, behind.faults = FAULTS, {7: "missed", 9: "missed", 30: "dropped"}
    behind.scene, behind.frame_id = lambda pulse: (speckle(pulse) * OBJECT).astype(np.uint16), 65520
    run, shots = completed(example("two-cameras", ni), 80)
    patterns, buckets = run.measurement(shots)
    np.testing.assert_allclose(buckets / buckets.sum(), bucket_volts(patterns) / bucket_volts(patterns).sum())
    assert lost_singly(run.status) == 7 and reference.frame_id < 1000


@pytest.mark.parametrize("fault", ["overflow", "partial read", "underrun"])
def test_counts_that_cannot_be_reconciled_leave_a_recorded_gap(ni, plug_in, fault):
    camera = plug_in()
    with Acquisition(example("camera-photodiode", ni)) as run:
        wait_until(lambda: run.status.shots > 10)
        if fault == "overflow":
            ni.overflow()
        elif fault == "partial read":
            ni.short_read = True
        else:
            camera.faults = {camera.triggers + 50: "underrun"}
        wait_until(lambda: run.status.gaps)
        before = run.status.shots
        wait_until(lambda: run.status.shots > before + 10)
    shots, (gap,) = run.ring.newest(10_000), run.status.gaps
    assert_paired(shots)
    assert not ((gap.start <= shots.trigger) & (shots.trigger < gap.stop)).any()


def test_real_harvesters_and_real_nidaqmx_pair_every_shot(ni, viky, monkeypatch):
    weights = np.random.default_rng(0).random((100, 100)) / 255e4
    wire_up(ni, weights, monkeypatch.setattr)
    _, shots = completed(on_viky(ni), 100)
    expected = np.einsum("nij,ij->n", shots.channels["frame"], weights)
    assert len(np.unique(expected)) > 10
    np.testing.assert_allclose(shots.channels["bucket"], expected)


def test_the_piezo_is_stepped_before_each_frame(ni, plug_in):
    plug_in().scene = lambda pulse: np.array([round(1000 * [0, *ni.written][-1])])
    _, shots = completed(example("espi-piezo", ni, stepping__settle_ms=0, timing__rate_hz=100), 8)
    assert shots.channels["frame"][:, 0, 0].tolist() == [0, 500, 1000, 1500] * 2


@pytest.mark.parametrize("scale", [1.0, 1.5])
def test_an_object_is_recovered_from_the_pixels_that_were_on_the_screen(ni, tmp_path, monkeypatch, scale):
    truth = OBJECT[::2, ::2]
    on_panel = np.zeros((90, 160))
    on_panel[21:69, 56:104] = np.kron(truth, np.ones((6, 6)))
    with xvfb(tmp_path, on_panel.shape, round(96 * scale)) as screen:
        for name, value in (screen.environment | {"QT_SCALE_FACTOR": str(scale)}).items():
            monkeypatch.setenv(name, value)
        ni.volts = lambda pulse: (screen.pixels()[..., 1] * on_panel).sum() / on_panel.sum() / 255
        slm = {"driver": "screen", "screen": "screen", "macro_pixel": 6, "settle_ms": 0}
        rig = example("slm-photodiode", ni, slm=slm, patterns__shape=[8, 8], timing__rate_hz=100)
        run, shots = completed(rig, 128)
    assert run.info.exposure_us == pytest.approx(1e6 / run.info.settings["devices"]["slm"]["refresh_hz"])
    patterns, buckets = run.measurement(shots)
    np.testing.assert_allclose(buckets, (patterns * truth).sum((1, 2)) / truth.sum(), atol=1e-6)
    assert np.corrcoef(labgi.reconstruct(patterns, buckets).values.ravel(), truth.ravel())[0, 1] > 0.99


def test_a_hundred_endings_of_every_kind_release_everything(ni, plug_in):
    camera = plug_in()
    run = Acquisition(example("camera-photodiode", ni, timing__rate_hz=500))
    for cycle in range(CYCLES):
        ending = ("stop", "ctrl-c", "camera unplugged", "card unplugged")[cycle % 4]
        try:
            with run:
                wait_until(lambda: run.status.shots)
                if ending == "ctrl-c":
                    signal.raise_signal(signal.SIGINT)
                    threading.Event().wait(PATIENCE_S)
                camera.unplugged, ni.unplugged = ending == "camera unplugged", ending == "card unplugged"
                assert ending == "stop" or run.wait(PATIENCE_S)
        except KeyboardInterrupt:
            assert ending == "ctrl-c"
        camera.unplugged = ni.unplugged = False
        assert run.status.state is RunState.FINISHED
        assert (run.status.reason is FinishReason.FAILED) == ("unplugged" in ending), run.status.message
        assert not (own_threads() or ni.tasks or camera.is_open or camera.borrowed)
        if cycle == 10:
            threads = psutil.Process().num_threads()
    assert psutil.Process().num_threads() < threads + 20  # gRPC's own pool breathes
