import csv
import json
import threading

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.linalg
import tifffile
from PyQt6.QtWidgets import QMessageBox

import labgi
from labgi import open_session
from labgi.acquisition import replay as replaying
from labgi.data.calibration import Calibration
from labgi.data.runs import FinishReason
from labgi.data.shots import Shots
from labgi.sessions.writer import SessionWriter
from labgi_ui.application import load_rig
from support.sessions import CountingSource

RNG = np.random.default_rng(3)
SCENE = np.zeros((8, 12))
SCENE[1:6, 2:4] = SCENE[1, 2:9] = 1
PATTERNS = RNG.integers(0, 4096, (400, 8, 12)).astype(np.uint16)
BUCKETS = (PATTERNS * SCENE).sum((1, 2))


def likeness(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


def covariance(patterns, buckets):
    return np.tensordot(buckets - buckets.mean(), patterns, 1)


@pytest.fixture
def session_path(tmp_path):
    writer = SessionWriter(tmp_path / "run.labgi", CountingSource((8, 12)).info, Calibration())
    writer.append(Shots(np.arange(400), np.arange(400) / 1000, {"frame": PATTERNS, "bucket": BUCKETS}))
    writer.commit()
    writer.close(FinishReason.COMPLETED)
    return writer.path


@pytest.fixture
def image_of(window, until):
    """Waits for the image of that many shots, and of that shape if one is given."""

    def wait(count, shape=None):
        def ready():
            pipeline = window.context.pipeline
            image = pipeline and pipeline.settled and pipeline.image
            return image and image.span.count == count and shape in (None, image.reconstruction.values.shape)

        until(ready)
        return window.context.pipeline.image.reconstruction.values

    return wait


def type_in(field, text):
    field.setText(text)
    field.editingFinished.emit()


def test_record_end_and_save_the_ring(window, run_rig, until, tmp_path, monkeypatch):
    panel = window.panels["Recording"]
    window.context.change_options(method="dgi")
    panel.folder.edit.setText(str(tmp_path / "sessions"))
    source = run_rig("simulated", {"simulator.shape": [16, 16], "live.method": "dgi"})
    panel.record_action.trigger()
    until(lambda: panel.recorder and panel.recorder.shots > 20 and "minutes of disk" in panel.disk.text())
    recorder = panel.recorder
    panel.notes.setText("<b>lens</b> moved")
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.No)
    assert not window.close()
    panel.record_action.trigger()
    until(lambda: panel.recorder is None)
    session = open_session(recorder.path)
    assert window.context.running
    assert session.metadata["notes"] == "<b>lens</b> moved"
    first = session.triggers[0]
    np.testing.assert_array_equal(
        session.frames[:], source.ring.get(first, first + len(session)).channels["frame"]
    )

    window.context.stop()
    until(lambda: "can still be saved" in panel.progress.text())
    panel.ring_button.click()
    until(lambda: panel.progress.text() == "Not recording.")
    (saved,) = set((tmp_path / "sessions").iterdir()) - {recorder.path}
    assert len(open_session(saved)) == source.ring.written


def test_a_saved_ring_has_the_settings_under_which_its_shots_were_taken(window, run_rig, until, tmp_path):
    panel = window.panels["Recording"]
    panel.folder.edit.setText(str(tmp_path / "sessions"))
    source = run_rig("simulated", {"simulator.shape": [16, 16], "live.method": "dgi"})
    until(lambda: source.ring.written > 10)
    source.bench.settings, changed_at = source.bench.settings.changed(object="chart"), source.ring.written
    window.context.change_options(method="gi")
    until(lambda: source.ring.written > changed_at + 50)
    window.context.stop()
    until(lambda: source.ring.closed and "can still be saved" in panel.progress.text())
    source.bench.settings = source.bench.settings.changed(object="ring")
    panel.ring_button.click()
    until(lambda: panel.progress.text() == "Not recording.")
    session = open_session(*(tmp_path / "sessions").iterdir())
    first, last = session.settings_at(changed_at - 1), session.settings_at(len(session))
    assert (first["simulator"]["object"], first["live"]["method"]) == ("seven", "dgi")
    assert (last["simulator"]["object"], last["live"]["method"]) == ("chart", "gi")


def test_scrub_range_region_and_binning(window, session_path, image_of):
    panel = window.panels["Replay"]
    window.context.change_options(method="gi")
    window.open_path(session_path)
    assert likeness(image_of(400), covariance(PATTERNS, BUCKETS)) > 0.9999
    for position in (100, 250):
        panel.seek(position)
        assert likeness(image_of(position), covariance(PATTERNS[:position], BUCKETS[:position])) > 0.9999
    panel.toggle()
    image_of(400)
    type_in(panel.span, "100:300")
    type_in(panel.region, "0,2,6,8")
    panel.binning.setValue(2)
    binned = PATTERNS[100:300, :6, 2:10].reshape(200, 3, 2, 4, 2).mean((2, 4))
    assert likeness(image_of(200, (3, 4)), covariance(binned, BUCKETS[100:300])) > 0.9999
    type_in(panel.region, "0,0,99,99")
    assert panel.region.text() == "0,2,6,8"


def test_a_new_region_covers_the_shots_that_have_left_the_ring(window, session_path, until, monkeypatch):
    monkeypatch.setattr(replaying, "RING_BYTES", 20_000)
    window.open_path(session_path)

    def summed(shape):
        whole = window.context.pipeline and window.context.pipeline.correlation
        return whole and whole.span.count == 400 and whole.values.shape == shape

    until(lambda: summed((8, 12)))
    type_in(window.panels["Replay"].region, "0,0,4,4")
    until(lambda: summed((4, 4)))
    assert window.context.source.ring.capacity < 100


def test_an_unclear_import_asks_and_previews(window, tmp_path, until):
    view = window.panels["Import"]
    np.save(tmp_path / "flat.npy", PATTERNS.reshape(400, -1))
    np.savetxt(tmp_path / "buckets.txt", np.roll(BUCKETS, 20))  # so late that no shape shows an image
    window.open_path(tmp_path / "buckets.txt")
    until(lambda: "“Patterns”" in view.verdict.text())
    window.open_path(tmp_path / "flat.npy")
    until(lambda: "Image shape" in view.verdict.text())
    shapes = view.form.fields["shape"]
    shapes.setCurrentIndex(shapes.findText("8x12"))
    shapes.activated.emit(shapes.currentIndex())
    until(view.use_button.isEnabled)
    np.testing.assert_array_equal(view.pattern.values, PATTERNS[200])
    view.use_button.click()
    until(lambda: window.context.info and window.context.info.name == "buckets.txt")
    assert window.panels["Ghost image"].isVisible()


def test_the_import_shows_what_it_chose_and_can_be_overruled(window, tmp_path, until, image_of):
    view, rows, scene = window.panels["Import"], scipy.linalg.hadamard(64), SCENE[:, :8]
    lines = list(map(str, np.concatenate([rows > 0, rows < 0]) @ scene.ravel()))
    (tmp_path / "b.txt").write_text("\n".join([*lines[:50], "OVLD", *lines[51:]]))
    view.form.input.edit.setText(str(tmp_path / "b.txt"))
    view.form.patterns.edit.setText("hadamard:natural")
    view.preview(then_use=True)
    assert likeness(image_of(127), scene) > 0.97
    assert view.form.fields["pair_order"].lineEdit().placeholderText() == "automatic: halves"
    assert "line 51" in view.verdict.text()
    view.form.fields["column_major"].setEditText("yes")
    view.preview()
    until(view.use_button.isEnabled)
    np.testing.assert_array_equal(view.measurement.patterns[1], rows[1].reshape(8, 8).T > 0)


def test_an_export_is_replayed_as_its_session(window, session_path, cli, image_of):
    cli("export", session_path, "-o", session_path.with_suffix(".mat"))
    window.open_path(session_path.with_suffix(".mat"))
    assert likeness(image_of(400), SCENE) > 0.95
    assert window.context.info.simulated


def test_the_car_opens_with_no_question(window, shared_data, image_of):
    path = shared_data / "ghost" / "Car_half_roi_17_data.mat"
    window.open_path(path)
    car = scipy.io.loadmat(path)
    assert likeness(image_of(1024), car["vecs"] @ car["data"].ravel()) >= 0.99


def test_exports(window, session_path, image_of, until, tmp_path):
    panel = window.panels["Export"]
    window.open_path(session_path)
    values = image_of(400)
    for name, save in [
        ("a.tif", panel.save_image),
        ("a.csv", panel.save_metrics),
        ("a.h5", panel.save_session),
    ]:
        panel.choose_path = lambda *_, name=name: tmp_path / name
        save()
        until((tmp_path / name).exists)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff, h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(tiff.asarray(), values)
        assert json.loads(tiff.pages[0].description).items() >= {"simulated": True, "shots": 400}.items()
        np.testing.assert_array_equal(file["patterns"], PATTERNS)
    assert "shots_per_s" in next(csv.reader((tmp_path / "a.csv").read_text().splitlines()))


def test_a_session_of_a_turning_object_replays_with_its_motion_undone(window, cli, until, tmp_path):
    assert cli("record", "--rig", "simulated-rotating", "--shots", 30, "-o", tmp_path / "a.labgi").status == 0
    window.open_path(tmp_path / "a.labgi")
    until(lambda: window.context.source_name == "a.labgi")
    settings = window.context.settings
    assert (settings.options.motion, settings.accumulate, settings.shots_per_image) == (
        "rotation",
        False,
        600,
    )


def test_an_import_is_not_surveyed_as_if_it_were_a_bench(window, until, qtbot, tmp_path):
    np.savez(tmp_path / "run.npz", patterns=PATTERNS, buckets=BUCKETS)
    messages = []
    window.context.message.connect(lambda text, tone: tone != "plain" and messages.append(text))
    window.open_path(tmp_path / "run.npz")
    until(lambda: window.context.info)
    window.panels["Replay"].seek(100)
    until(lambda: window.context.running and window.context.source.position == 100)
    window.panels["Align"].bring_forward()  # where surveys are due several times a second
    qtbot.wait(400)
    window.context.tick()
    until(lambda: not window.context.tasks.busy())
    assert messages == [] and window.panels["Align"].watch.survey is None


def test_saving_while_the_last_image_is_made_waits_for_it(window, run_rig, until, tmp_path):
    source, panel = run_rig("simulated", {"simulator.shape": [16, 16]}), window.panels["Export"]
    release, said = threading.Event(), []

    def slow_at_the_end(patterns, buckets):
        assert not source.ring.closed or release.wait(60)
        return np.full((16, 16), float(len(buckets)))

    window.context.change_options(method=slow_at_the_end)
    window.context.message.connect(lambda text, tone: said.append(text))
    panel.choose_path = lambda *_: tmp_path / f"{'live' if window.context.running else 'last'}.npy"
    until(lambda: source.ring.written > 700 and not window.context.pipeline.outdated)
    panel.save_image()
    until(lambda: any("live.npy. It is a preview" in text for text in said))
    window.context.stop()
    until(lambda: not window.context.running and window.context.pipeline.is_finishing)
    until(lambda: window.start_action.isEnabled())
    panel.save_image()
    release.set()
    until(lambda: said[-1].endswith("last.npy."))
    assert np.load(tmp_path / "last.npy")[0, 0] == source.ring.written


def test_an_array_that_is_a_basis_is_imaged_whole_whatever_the_ring_holds(
    window, tmp_path, image_of, monkeypatch
):
    monkeypatch.setattr(replaying, "RING_BYTES", 4000)
    scene, patterns = np.kron(SCENE[:, :8], np.ones((4, 4))), labgi.hadamard((32, 32), pairs=True)
    np.savez(tmp_path / "run.npz", patterns=patterns[:], buckets=patterns.forward(scene))
    window.open_path(tmp_path / "run.npz")
    assert likeness(image_of(2048), scene) > 0.999


def test_a_typed_pixel_size_goes_with_the_recording_and_stays_with_the_bench(window, until, qtbot, tmp_path):
    context, panel = window.context, window.panels["Recording"]
    load_rig(
        window, "simulated", False, {"simulator.shape": [8, 8], "regions.binning": 2, "live.method": "dgi"}
    )
    until(lambda: context.source)
    panel.folder.edit.setText(str(tmp_path / "sessions"))
    window.plan.ending.setCurrentText("A number of shots")
    window.plan.number.setValue(30)
    window.pixel_size.selectAll()
    qtbot.keyClicks(window.pixel_size, "0,05")  # with a decimal comma, and no Enter
    panel.record_action.trigger()
    until(lambda: window.recent.paths)
    window.pixel_size.setValue(7)
    window.open_path(window.recent.paths[0])
    until(lambda: context.source_name.endswith(".labgi"))
    assert (len(context.source.recording), context.image_pixel_size_um) == (30, 0.1)
    assert window.workspace.docks["Rig"].isHidden()
    window.panels["Rig"].back_action.trigger()
    until(lambda: context.source_name == "simulated")
    assert window.pixel_size.text() == "7 µm" and not window.workspace.docks["Rig"].isHidden()
