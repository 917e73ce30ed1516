"""The window with the real drivers behind it, and its doctor."""

import numpy as np
from PyQt6.QtWidgets import QApplication

from labgi_ui.application import load_rig
from support.hardware import ni, own_threads, plug_in, viky, wires  # noqa: F401
from support.rigs import example, on_viky
from support.viky_wire import wire_up
from support.wires import OBJECT

# ruff: noqa: F811


def choose(window, until, rig, tmp_path, start):
    (tmp_path / "bench.toml").write_text(rig.to_toml(tmp_path))
    load_rig(window, str(tmp_path / "bench.toml"), start=start)
    until(lambda: window.context.running if start else window.context.source)
    return window.context


def test_real_harvesters_and_real_nidaqmx_reach_the_window(window, until, ni, viky, tmp_path, monkeypatch):
    weights = np.zeros((100, 100))
    weights[:, :50] = 1 / 255e4
    wire_up(ni, weights, monkeypatch.setattr)
    context = choose(window, until, on_viky(ni), tmp_path, start=True)
    until(lambda: context.pipeline.correlation and context.pipeline.correlation.span.count > 250)
    window.stop_action.trigger()
    until(lambda: window.start_action.isEnabled() and context.pipeline.settled)
    view = window.panels["Ghost image"]
    shots = context.source.ring.newest(10_000)
    np.testing.assert_allclose(shots.channels["bucket"], (shots.channels["frame"] * weights).sum((1, 2)))
    until(lambda: np.array_equal(view.reference.values, shots.channels["frame"][-1]))
    until(lambda: view.shown_image is context.pipeline.image)
    assert view.correlation.values.shape == view.reconstruction.values.shape == (100, 100)
    assert "SIMULATED" not in window.source_label.text() and not ni.tasks


def test_an_unplugged_camera_is_reported_and_start_works_again(window, until, ni, plug_in, tmp_path):
    camera = plug_in()
    context = choose(window, until, example("camera-photodiode", ni), tmp_path, start=True)
    camera.unplugged = True
    until(window.start_action.isEnabled)
    assert "Check its cable" in window.banner.text.text()
    camera.unplugged = False
    window.start_action.trigger()
    until(lambda: context.running and context.pipeline.image and context.pipeline.image.span.count > 300)
    assert np.corrcoef(context.pipeline.image.reconstruction.values.ravel(), OBJECT.ravel())[0, 1] > 0.9


def test_the_doctor_reports_a_rigs_fault_as_plain_text(window, until, ni, plug_in, tmp_path):
    plug_in("<b>A1")
    choose(window, until, example("camera-photodiode", ni, camera__serial="B2"), tmp_path, start=False)
    doctor = window.panels["Doctor"]
    doctor.commands[0].action.trigger()
    until(doctor.check_button.isEnabled)
    assert doctor.isVisible() and doctor.state.text() == "Found 1 fault."
    assert "one of '<b>A1'" in doctor.report.toPlainText()
    doctor.copy_button.click()
    assert "PCIe-6323" in QApplication.clipboard().text() and not own_threads()
