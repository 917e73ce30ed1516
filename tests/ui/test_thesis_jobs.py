"""Whole jobs, done with the window's own controls."""

import csv
import tomllib

import numpy as np
import pytest
from PIL import Image
from PyQt6.QtCore import QPointF, Qt
from PyQt6.QtWidgets import QFileDialog

import labgi
from labgi.doctor.new_rig import Found
from labgi_ui.rig import new_rig

SMALL = {
    "simulator.shape": [16, 16],
    "simulator.grain_px": 1.5,
    "timing.rate_hz": 4000,
    "timing.exposure_us": 200,
}


@pytest.fixture
def choose_rig(window, until):
    def choose(name):
        combo = window.panels["Rig"].choice
        combo.activated.emit(combo.findText(name))
        until(lambda: window.context.source_name == name)
        return window.panels["Rig"]

    return choose


@pytest.fixture
def finish(window, until):
    """Presses Start, and waits for the last image of a run that ends by itself."""

    def run():
        context, view = window.context, window.panels["Ghost image"]
        window.start_action.trigger()
        until(lambda: context.state == "finished" and context.pipeline.settled)
        until(lambda: view.shown_image is context.pipeline.image)
        return view

    return run


def apply(panel, until):
    before = panel.context.source
    panel.apply_button.click()
    until(lambda: panel.context.source is not before)


def drag(qtbot, view, handle, row, column):
    port, left = view.canvas.viewport(), Qt.MouseButton.LeftButton
    qtbot.wait(50)
    view.canvas.grab()  # the image takes its place as it is painted
    start = view.canvas.mapFromScene(handle.scenePos())
    end = view.canvas.mapFromScene(view.box.mapViewToScene(QPointF(column + 0.5, row + 0.5)))
    for act, point in (
        (qtbot.mouseMove, end),
        (qtbot.mouseMove, start),
        (qtbot.mousePress, start),
        (qtbot.mouseMove, end),
        (qtbot.mouseRelease, end),
    ):
        qtbot.wait(15)  # pyqtgraph drops moves that come within 10 ms of each other
        act(port, *[left] * (act != qtbot.mouseMove), pos=point)


def test_measure_the_resolution_of_a_chart_in_micrometres(window, choose_rig, finish, until, qtbot):
    rig = choose_rig("simulated-dmd")
    rig.form.editor("patterns.shape").setText("64, 64")
    rig.form.editor("patterns.sampling_ratio").setValue(100)
    window.pixel_size.setValue(25)
    apply(rig, until)
    window.context.change_options(method="lsq")
    window.plan.ending.setCurrentText("Whole cycles")
    image = finish().reconstruction
    assert window.context.source.status.shots == 2 * 64 * 64
    image.line_tool.trigger()
    until(lambda: image.strip.geometry().top() > image.canvas.geometry().bottom())
    for handle, column in zip(image.strip.line.getHandles(), (1, 28), strict=True):
        drag(qtbot, image, handle, 16, column)
    assert np.ravel(image.strip.ends) == pytest.approx([16, 1, 16, 28], abs=0.3)
    read = {
        name: image.strip.line_readings[name].text() for name in ("Width", "Period", "Edge", "Visibility")
    }
    bar_um = 0.14 * 32 * 25  # the chart's widest bars are 0.14 of half the field
    assert read["Period"].endswith(" µm") and float(read["Period"][:-3]) == pytest.approx(
        2 * bar_um, rel=0.03
    )
    assert float(read["Width"][:-3]) == pytest.approx(bar_um, rel=0.08)
    assert float(read["Edge"][:-3]) < 2 * 25 and float(read["Visibility"]) > 0.9
    assert image.scale_bar.text == "500 µm"
    image.region_tool.trigger()
    assert "in 400 µm × 400 µm" in image.strip.statistics.text()


def test_compare_three_methods_on_a_session_and_save_the_figure(window, until, tmp_path, monkeypatch):
    labgi.record(labgi.load_rig("simulated", SMALL | {"optics.pixel_size_um": 40}), tmp_path / "a.labgi", 200)
    (tmp_path / "own.py").write_text("def noise(patterns, buckets):\n    return patterns[0]\n")
    window.context.change_options(method="dgi")
    window.open_path(tmp_path / "a.labgi")
    until(lambda: window.context.info)
    view = window.panels["Compare"]
    view.bring_forward()
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(tmp_path / "own.py"), ""))
    view.own_button.click()
    until(lambda: "noise" in view.methods)
    view.methods["auto"].click()
    view.shots.setText("100, 200")
    view.go.click()
    until(view.go.isEnabled)
    psnr = {(trial.name, trial.shots): trial.psnr_db for trial in view.study.trials}
    assert psnr["tv", 200] > psnr["dgi", 200] > psnr["dgi", 100] > psnr["noise", 200]
    assert view.table.rowCount() == 6 and len(view.plot.listDataItems()) == 3
    for name in ("figure.svg", "figure.png"):
        window.exports.choose_path = lambda *_, name=name: tmp_path / name
        window.exports.figure_action.trigger()
        until((tmp_path / name).exists)
    text = (tmp_path / "figure.svg").read_text(encoding="utf-8")
    for words in (
        "(a) Truth",
        f"tv: {psnr['tv', 200]:.1f} dB",
        "noise",
        "PSNR (dB)",
        ">200 µm<",
        "Simulated data",
    ):
        assert words in text
    with Image.open(tmp_path / "figure.png") as png:
        assert png.width > 2000


def test_sweep_one_setting_over_five_values_of_which_one_fails(window, run_rig, until, tmp_path):
    run_rig(changes=SMALL | {"live.method": "lsq"})
    view = window.panels["Sweep"]
    view.bring_forward()
    view.key.setCurrentText("Timing: Exposure (µs)")
    view.values.setText("2, 10, 9000, 50, 200")  # 9,000 µs do not fit between the shots
    view.plan.number.setValue(400)
    view.folder.edit.setText(str(tmp_path))
    view.go.click()
    window.context.start()
    until(view.go.isEnabled)
    assert not window.context.running and not window.context.bench_holder
    rows = list(csv.DictReader((view.saved_in / "sweep.csv").read_text(encoding="utf-8").splitlines()))
    assert [bool(row["error"]) for row in rows] == [False, False, True, False, False]
    assert "does not fit between shots" in window.banner.text.text()
    assert float(rows[4]["psnr_db"]) > float(rows[0]["psnr_db"]) + 3
    assert labgi.open_session(view.saved_in / "exposure_us-50.labgi").info.exposure_us == 50
    assert len(list(view.saved_in.glob("*.tif"))) == 4 and (view.saved_in / "sweep.png").exists()
    assert [image.values is not None for image in view.images] == [True, True, False, True, True]


def test_describe_a_dmd_bench_and_run_it_simulated(window, finish, until, tmp_path, monkeypatch):
    monkeypatch.setattr(new_rig, "find_devices", lambda: Found({"NI card": {"Dev3": "PCIe-6323"}}))
    panel = window.panels["Rig"]
    panel.new_button.click()
    dialog = panel.dialog
    until(lambda: "PCIe-6323" in dialog.devices.text())
    dialog.benches.setCurrentItem(dialog.benches.findItems("DMD: a ViALUX", Qt.MatchFlag.MatchStartsWith)[0])
    assert "Not found: ViALUX" in dialog.verdict.text()
    dialog.accept()
    until(lambda: window.context.source_name == "my-bench")
    panel.form.editor("patterns.shape").setText("32, 32")
    panel.form.editor("patterns.sampling_ratio").setValue(50)
    window.pixel_size.setValue(82)
    panel.simulate.click()
    until(lambda: window.context.source.rig.simulated)
    window.plan.ending.setCurrentText("Whole cycles")
    view, source = finish(), window.context.source
    assert source.status.shots == 512 and "SIMULATED" in window.source_label.text()
    assert np.corrcoef(view.reconstruction.values.ravel(), source.truth(0).ravel())[0, 1] > 0.9

    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "dmd.toml"), ""))
    panel.save_button.click()
    until(lambda: panel.choice.currentText() == "dmd.toml")
    saved = tomllib.loads((tmp_path / "dmd.toml").read_text())
    assert (saved["slm"]["driver"], saved["bucket"]["channel"]) == ("vialux", "Dev3/ai0")
    assert (saved["patterns"]["sampling_ratio"], saved["optics"]["pixel_size_um"]) == (0.5, 82)


def test_a_run_ends_by_itself_once_its_image_is_steady(window, finish):
    window.context.use(labgi.Acquisition(labgi.load_rig("simulated", SMALL)), "small")
    window.context.change_options(method="dgi")
    window.plan.ending.setCurrentText("Until it is steady")
    window.plan.number.setValue(30)
    view = finish()
    assert window.context.steadiness.change < 0.3
    assert np.corrcoef(view.reconstruction.values.ravel(), window.context.source.truth(0).ravel())[0, 1] > 0.8
