import json

import numpy as np
import pytest
import tifffile
from PIL import Image
from PyQt6.QtWidgets import QFileDialog

import labgi
from labgi.acquisition.recorder import Recorder
from labgi_ui.fringes.geometry_form import GeometryForm
from support.fringes import bump, error_rad, stepped_speckle, subtraction_fringes, truth

PHASE = bump()
STILL = {"simulator.load_swing_fringes": 0, "simulator.shape": [128, 128]}


@pytest.fixture
def panel(window):
    return window.panels["Fringes"]


@pytest.fixture
def saved(tmp_path):
    def save(name, pixels):
        Image.fromarray(pixels).save(tmp_path / name)
        return tmp_path / name

    return save


def load(source, **changes):
    source.bench.settings = source.bench.settings.changed(**changes)


def test_a_dropped_picture_is_denoised_scored_and_saved(window, panel, until, saved, tmp_path):
    noisy, page = subtraction_fringes(PHASE), panel.fringes
    window.open_path(saved("noisy.png", noisy))
    until(lambda: page.result)
    assert panel.isVisible() and np.allclose(page.pair.right.values, labgi.denoise(noisy), atol=1e-4)

    page.method.setCurrentText("wff")
    page.skeleton.setChecked(True)
    page.compare_with(saved("clean.png", (255 * truth(PHASE)).round().astype(np.uint8)))
    until(lambda: "PSNR" in page.summary.text())
    expected = -10 * np.log10(np.mean((labgi.denoise(noisy, "wff") - truth(PHASE)) ** 2))
    assert f"PSNR {expected:.2f}"[:-1] in page.summary.text() and page.pair.lines.isVisible()

    page.pair.right.strip.ends = (40, 0), (40, 159)
    distance, values = page.pair.right.strip.trace.curve.getData()
    assert values == pytest.approx(
        np.interp(distance, np.arange(160), page.result.denoised.fringes[40]), abs=1e-4
    )

    page.save(tmp_path / "out.tif")
    until((tmp_path / "out-skeleton.png").exists)
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), page.result.denoised.fringes)


def test_raw_frames_a_mask_and_a_strength_reach_the_denoiser(panel, until, saved, tmp_path):
    (before,), (after,) = stepped_speckle(PHASE, [0])
    tifffile.imwrite(tmp_path / "film.tif", np.stack([before, after]))
    page = panel.fringes
    page.use_reference(saved("before.png", before))
    page.open([tmp_path / "film.tif"])
    until(lambda: page.result)
    assert not page.result.denoised.fringes.any() and page.page.maximum() == 2
    assert not page.time_averaged.isEnabled()

    page.page.setValue(2)
    page.strength.setValue(80)
    expected = labgi.denoise(after, reference=before, strength=0.8)
    until(lambda: np.allclose(page.pair.right.values, expected, atol=1e-4))
    assert np.array_equal(page.pair.left.values, abs(after.astype(int) - before))

    page.draw_mask.setChecked(True)
    until(lambda: not page.pair.right.values[:10].any())
    assert np.abs(page.pair.right.values - truth(PHASE))[40:90, 50:110].mean() < 0.15


def test_speckle_without_fringes_is_marked_and_named(window, panel, until, saved):
    window.open_path(saved("speckle.png", subtraction_fringes(np.full(PHASE.shape, 2.0))))
    until(lambda: "No fringes" in panel.fringes.warning.text())
    assert panel.fringes.pair.tint.isVisible() and panel.fringes.pair.tint.image.all()


def test_the_two_views_zoom_together(window, panel, until, saved):
    window.open_path(saved("noisy.png", subtraction_fringes(PHASE)))
    until(lambda: panel.fringes.result)
    left, right = panel.fringes.pair.left.box, panel.fringes.pair.right.box
    for moved, other, start in ((left, right, 20), (right, left, 60)):
        moved.setRange(xRange=(start, start + 30), yRange=(50, 80), padding=0)
        assert other.viewRect().center().x() == pytest.approx(start + 15, abs=1)
        assert other.viewRect().width() < 60


def test_a_broken_file_leaves_no_old_result_on_show(window, panel, until, saved, tmp_path):
    good = saved("good.png", subtraction_fringes(PHASE))
    window.open_path(good)
    until(lambda: panel.fringes.result)
    (tmp_path / "cut.png").write_bytes(good.read_bytes()[:500])
    window.open_path(tmp_path / "cut.png")
    until(lambda: "cut short" in panel.fringes.warning.text())
    assert panel.fringes.pair.right.values is None and not panel.fringes.save_button.isEnabled()


def test_a_wrapped_map_opens_as_phase_and_becomes_micrometres(window, panel, until, saved, tmp_path):
    page = panel.phase
    window.open_path(saved("map.png", ((PHASE + np.pi) % (2 * np.pi) * (256 / 2 / np.pi)).astype(np.uint8)))
    until(lambda: page.result)
    assert page.isVisible() and page.pair.right.title.text() == "Phase (rad)"

    page.form.fields["wavelength_nm"].setText("500")
    page.form.changed.emit()
    assert "illumination angle" in page.warning.text() and page.pair.right.unit == "rad"
    for name in ("illumination_deg", "viewing_deg"):
        page.form.fields[name].setText("0")
    page.draw_mask.setChecked(True)
    until(lambda: np.isnan(page.result.phase_rad[0, 0]))
    page.save(tmp_path / "height.tif")
    until(lambda: not window.context.tasks.busy())
    assert error_rad(tifffile.imread(tmp_path / "height.tif") * 4 * np.pi / 0.5, PHASE) < 0.05


def test_stepped_files_ask_for_their_reference(panel, until, saved):
    before, after = (
        [saved(f"{name}{number}.png", frame) for number, frame in enumerate(frames)]
        for name, frames in zip("ab", stepped_speckle(PHASE, [0, 1.5, 3, 4.5]), strict=True)
    )
    panel.phase.open(after[::-1])
    until(lambda: "reference" in panel.phase.pair.right.notice.text())
    panel.phase.use_reference(before)
    until(lambda: panel.phase.result)
    assert error_rad(panel.phase.result.phase_rad, PHASE) < 0.12


def test_a_rigs_geometry_is_not_kept_for_other_data(qtbot):
    form = GeometryForm()
    qtbot.addWidget(form)
    form.take_from_rig({"wavelength_nm": 532.0, "illumination_deg": 10, "viewing_deg": 0})
    assert form.chosen().wavelength_nm == 532
    form.take_from_rig({})
    assert form.chosen() is None


def test_live_fringes_follow_the_load_and_warn_of_decorrelation(panel, run_rig, until):
    source, page = run_rig("simulated-espi", STILL), panel.fringes
    until(lambda: panel.live.reference)
    load(source, load_fringes=2)

    def shows_the_load():
        expected = truth(source.truth(source.ring.written))
        return page.result and np.abs(page.result.denoised.fringes - expected).mean() < 0.12

    until(shows_the_load)
    assert page.warning.text() == ""
    load(source, decorrelation_per_fringe=0.5)
    until(lambda: "new reference" in page.warning.text())
    panel.commands[0].action.trigger()
    until(lambda: page.warning.text() == "")

    panel.live.rolling.setValue(3)
    until(lambda: page.result.record["trigger"] - page.result.record["reference_trigger"] == 3)


def test_live_stepping_calibrates_the_piezo_and_measures_the_plate(window, panel, run_rig, until, tmp_path):
    source, page = run_rig("simulated-espi", STILL), panel.phase
    panel.pages.setCurrentWidget(page)
    until(lambda: "not being stepped" in page.pair.right.notice.text())
    panel.live.step(4)
    until(lambda: page.result)
    panel.live.calibrate()
    until(lambda: source.stepping.volts_per_turn == pytest.approx(4 / 1.1, rel=0.02))
    until(lambda: page.result and page.result.wrapped.steps_rad[1] == pytest.approx(np.pi / 2, abs=0.05))
    load(source, load_fringes=2)
    until(lambda: page.result and error_rad(page.result.phase_rad, source.truth(source.ring.written)) < 0.1)
    assert np.ptp(page.pair.right.values) == pytest.approx(0.6328, abs=0.03)

    page.save(tmp_path / "live.npy")
    until((tmp_path / "live.npy.json").exists)
    assert json.loads((tmp_path / "live.npy.json").read_text())["simulated"] is True


def test_an_slm_steps_the_phase_as_a_piezo_does(panel, run_rig, until):
    source = run_rig("simulated-espi", {**STILL, "piezo": None, "slm.driver": "simulated"})
    page = panel.phase
    panel.pages.setCurrentWidget(page)
    panel.live.step(4)
    until(lambda: page.result)
    load(source, load_fringes=2)
    until(lambda: page.result and error_rad(page.result.phase_rad, source.truth(source.ring.written)) < 0.1)


def test_the_save_dialog_adds_the_suffix(panel, until, saved, monkeypatch):
    monkeypatch.setattr(QFileDialog, "exec", lambda dialog: True)
    path = saved("load 1.5 N.png", subtraction_fringes(PHASE))
    panel.fringes.open([path])
    until(lambda: panel.fringes.result)
    panel.fringes.save_button.click()
    until(path.with_name("load 1_5 N-clean.tif").exists)


def test_plain_grey_tiffs_open_as_pictures_and_as_stepped_frames(window, panel, until, saved):
    before, after = stepped_speckle(PHASE, [0, 1.6, 3.2, 4.8]).astype(np.uint16)
    window.open_path(saved("fringes.tif", subtraction_fringes(PHASE)))
    until(lambda: panel.fringes.result)
    panel.phase.use_reference([saved(f"before {n}.tif", frame) for n, frame in enumerate(before)])
    panel.phase.open([saved(f"after {n}.tif", frame) for n, frame in enumerate(after)])
    until(lambda: panel.phase.result)
    assert error_rad(panel.phase.result.phase_rad, PHASE) < 0.3


def test_a_replay_and_the_command_give_the_live_numbers(window, panel, run_rig, until, cli, tmp_path):
    source = run_rig("simulated-espi", {**STILL, "simulator.shape": [64, 64], "stepping.steps": 4})
    page, live, path = panel.phase, panel.live, tmp_path / "run.labgi"
    panel.pages.setCurrentWidget(page)
    seen = {}

    def loaded_to(fringes, since):
        load(source, load_fringes=fringes)
        first = source.ring.written + 10
        until(lambda: page.result and page._record["trigger"] > first)
        assert page.result.phase_rad[32, 32] == pytest.approx(2 * np.pi * (fringes - since), abs=0.2)
        seen[page._record["trigger"]] = page.result.phase_rad

    until(lambda: page.result)
    loaded_to(0.4, 0)
    seen.clear()
    # The reference is from before the recording.
    recorder = Recorder(source, path, start=source.ring.written, history=window.context.history)
    loaded_to(0.8, 0)
    live.average.setValue(2)
    live.step(3)
    until(lambda: live.reference and len(live.reference.frames) == 3)
    loaded_to(1.2, 0.8)
    window.context.stop()
    until(lambda: recorder.wait(0) and not window.context.running)

    window.open_path(path)
    until(lambda: window.context.source is not source and window.context.info)
    triggers = list(labgi.open_session(path).triggers)
    for trigger, phase in sorted(seen.items(), reverse=True):
        shots = triggers.index(trigger) + 1
        window.panels["Replay"].seek(shots)
        until(lambda trigger=trigger: page.result and page._record["trigger"] == trigger)
        assert np.array_equal(page.result.phase_rad, phase, equal_nan=True)
        assert cli("phase", path, "--at-shot", shots, "-o", tmp_path / "one.npy", "--overwrite").status == 0
        assert np.load(tmp_path / "one.npy") == pytest.approx(phase * 0.6328 / (4 * np.pi), abs=1e-6)

    live.whole_button.click()
    until(lambda: isinstance(page.result, labgi.PhaseSeries) and page.series.curves.isVisible())
    assert page.pair.right.values[32, 32] == pytest.approx(0.4 * 0.3164, abs=0.01)
    page.series.state.setValue(0)
    assert page.pair.right.values[32, 32] > 0.3 * 0.3164
    page.series.add_point((5, 32))
    page.save(tmp_path / "curves.csv")
    until((tmp_path / "curves.csv").exists)
    assert np.loadtxt(tmp_path / "curves.csv", delimiter=",", skiprows=1).shape == (
        len(page.result),
        2 + len(set(page.series.points)),
    )
    assert cli("phase", path, "--one-reference", "-o", tmp_path / "all.npy").status == 0
    assert np.load(tmp_path / "all.npy")[-1, 32, 32] == pytest.approx(1.2 * 0.3164, abs=0.01)
