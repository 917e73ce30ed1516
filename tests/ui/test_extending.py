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
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "--no-cache-dir"]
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
    assert "my_camera" not in sys.modules and labgi.load_rig("simulated") and "my_camera" not in sys.modules
    check_drivers(rig_file)
    session = labgi.record(rig_file, tmp_path / "run.labgi", shots=20)
    assert session.frames.shape == (20, 32, 64) and session.metadata["simulated"]
    assert session.info.settings["devices"]["camera"] == {"name": "My camera", "gain": 2.0}
    assert ['driver = "my-camera": camera, from my_camera'] == [each.text for each in added_drivers()]
    with pytest.raises(labgi.LabgiError, match="Unknown detector driver"):
        labgi.load_rig(rig_file, {"bucket.driver": "my-camera"})


def test_a_driver_that_does_not_load_is_named_and_hinders_no_other_rig(rig_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "my_camera", None)
    with pytest.raises(labgi.LabgiError, match="'my-camera' does not load from my_camera:DRIVER"):
        labgi.load_rig(rig_file)
    assert [each.verdict for each in added_drivers()] == ["warning"]
    assert labgi.load_rig("simulated").simulated


def test_a_rig_file_cannot_import_a_module_of_its_choosing(rig_file):
    with pytest.raises(labgi.LabgiError, match="Unknown camera driver"):
        parse_rig('[camera]\ndriver = "my_camera:DRIVER"')
    with pytest.raises(labgi.LabgiError, match="no method 'my_method:ridge'"):
        labgi.LiveSettings().starting_from(parse_rig('[live]\nmethod = "my_method:ridge"').live)
    assert not {"my_camera", "my_method"} & sys.modules.keys()
