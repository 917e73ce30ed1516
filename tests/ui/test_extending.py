"""Builds the package of docs/extending.md from that page's own code, and uses it as a lab would."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import labgi
from labgi.doctor.computer import added_drivers
from labgi.doctor.contract import check_drivers
from labgi.rig import parse_rig
from labgi_ui.application import load_rig

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
FILES = ("pyproject.toml", "my_camera.py", "my_method.py", "my-rig.toml")
SLIT = np.zeros((32, 32))
SLIT[6:26, 12:18] = 1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my-lab")
    blocks = re.findall(r"^```(?:python|toml)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    for name, text in zip(FILES, blocks, strict=True):
        (folder / name).write_text(text, encoding="utf-8")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-index",
        "--no-build-isolation",
        "--no-cache-dir",
    ]
    subprocess.run([*pip, "--target", folder / "installed", folder], check=True)
    return folder


@pytest.fixture
def rig_file(folder, monkeypatch):
    """With the package installed for the length of one test."""
    monkeypatch.syspath_prepend(folder / "installed")
    yield folder / "my-rig.toml"
    for module in ("my_camera", "my_method"):
        sys.modules.pop(module, None)


def likeness(values):
    return np.corrcoef(values.ravel(), SLIT.ravel())[0, 1]


def test_the_camera_keeps_the_contract_and_is_recorded_as_simulated(rig_file, tmp_path):
    assert labgi.load_rig("simulated") and "my_camera" not in sys.modules
    check_drivers(rig_file)
    session = labgi.record(rig_file, tmp_path / "run.labgi", shots=20)
    assert session.frames.shape == (20, 32, 64) and session.metadata["simulated"]
    assert session.info.settings["devices"]["camera"] == {"name": "My camera", "gain": 2.0}
    assert [each.text for each in added_drivers() if each.topic == "driver"] == [
        'driver = "my-camera": camera, from my_camera'
    ]
    with pytest.raises(labgi.LabgiError, match="Unknown detector driver"):
        labgi.load_rig(rig_file, {"bucket.driver": "my-camera"})


def test_the_rig_runs_the_camera_and_the_method_in_the_window(rig_file, open_window, until):
    window = open_window()
    menu, view = window.panels["Reconstruction"].method, window.panels["Ghost image"]
    load_rig(window, str(rig_file), start=True)
    until(lambda: view.shown_image and view.shown_image.span.count >= 400)
    window.context.stop()
    until(lambda: not window.context.running and window.context.pipeline.settled)
    result, source = window.context.pipeline.image.reconstruction, window.context.source
    assert menu.currentText() == result.method == "my-ridge" and "SIMULATED" in window.source_label.text()
    direct = sys.modules["my_method"].ridge(*source.measurement(source.ring.newest(source.status.shots)))
    assert likeness(result.values) > 0.9 and np.corrcoef(result.values.ravel(), direct.ravel())[0, 1] > 0.995

    for name in ("dgi", "my-ridge"):
        menu.setCurrentText(name)
        until(lambda: view.shown_image.reconstruction.method == menu.currentText())
        assert (likeness(view.shown_image.reconstruction.values) > 0.9) == (name == "my-ridge")


def test_the_rig_runs_both_on_the_command_line(rig_file, cli, tmp_path):
    ended = cli("demo", "--rig", rig_file, "--seconds", 1, "-o", tmp_path / "slit.tif")
    assert "by my-ridge" in ended.out, ended.err
    assert likeness(labgi.read_image(tmp_path / "slit.tif")) > 0.7


def test_a_driver_that_does_not_load_is_named_and_hinders_no_other_rig(rig_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "my_camera", None)
    with pytest.raises(labgi.LabgiError, match="'my-camera' does not load from my_camera:DRIVER"):
        labgi.load_rig(rig_file)
    assert [each.verdict for each in added_drivers() if each.topic == "driver"] == ["warning"]
    assert labgi.load_rig("simulated").simulated


def test_a_rig_file_cannot_import_a_module_of_its_choosing(rig_file):
    with pytest.raises(labgi.LabgiError, match="Unknown camera driver"):
        parse_rig('[camera]\ndriver = "my_camera:DRIVER"')
    with pytest.raises(labgi.LabgiError, match="no method 'my_method:ridge'"):
        labgi.LiveSettings().starting_from(parse_rig('[live]\nmethod = "my_method:ridge"').live)
    assert not {"my_camera", "my_method"} & sys.modules.keys()
