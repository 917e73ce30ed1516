import subprocess
import sys

import numpy as np
import pytest
import torch

from labgi.acquisition.run import Acquisition
from labgi.doctor import computer, examination
from labgi.doctor.examination import examine
from labgi.rig import load_rig
from support.hardware import ni, own_threads, plug_in, viky, wait_until, wires  # noqa: F401
from support.rigs import example

# ruff: noqa: F811


@pytest.fixture(autouse=True)
def no_real_devices(monkeypatch):
    monkeypatch.delenv("GENICAM_GENTL64_PATH", raising=False)
    monkeypatch.setitem(examination.SHOTS, "ghost", 96)


def saved(rig, tmp_path):
    (tmp_path / "bench.toml").write_text(rig.to_toml(tmp_path))
    return tmp_path / "bench.toml"


def test_it_lists_producers_cameras_and_screens(cli, viky):
    result = cli("doctor")
    assert result.status == 0 and "nothing wrong" in result.out
    assert str(viky.resolve()) in result.out and 'Viky, serial = "2"' in result.out
    assert "the main screen" in result.out and f"torch {torch.__version__}" in result.out


def test_it_fires_a_real_rig_and_finds_the_image(cli, ni, plug_in, tmp_path):
    camera = plug_in()
    result = cli("doctor", "--rig", saved(example("camera-photodiode", ni), tmp_path))
    assert result.status == 0, result.out
    for line in ("Dev1, PCIe-6323: ai0 to ai3, ao0, ctr0 to ctr3", "ExposureTime 1000", "0 lost", "lag of 0"):
        assert line in result.out
    assert not (camera.is_open or ni.tasks or own_threads())


def test_it_names_every_device_that_does_not_open(cli, ni, plug_in, tmp_path):
    plug_in("A1")
    rig = example("camera-photodiode", ni, camera__serial="B2", bucket__channel="Dev2/ai0")
    result = cli("doctor", "--rig", saved(rig, tmp_path))
    assert (result.status, result.err) == (1, "labgi: Found 2 faults.\n")
    assert "Set `serial` to one of 'A1'" in result.out and "no such card" in result.out


@pytest.mark.parametrize(("fault", "message"), [("trigger wire", "trigger"), ("shutter", "Beam blocked")])
def test_it_names_a_fault_on_the_table(cli, ni, plug_in, tmp_path, fault, message):
    camera = plug_in()
    if fault == "trigger wire":
        camera.trigger_from = "/Dev1/PFI3"
    else:
        camera.scene, ni.volts = lambda pulse: np.array([3]), lambda pulse: 0.0
    result = cli("doctor", "--rig", saved(example("camera-photodiode", ni), tmp_path))
    (line,) = (line for line in result.out.splitlines() if line.startswith("fault"))
    assert result.status == 1 and message in line


def test_without_the_extras_a_rig_is_told_what_to_install(cli, monkeypatch):
    for package in ("harvesters.core", "nidaqmx"):
        monkeypatch.setitem(sys.modules, package, None)
    result = cli("doctor", "--rig", "camera-photodiode")
    faults = "".join(line for line in result.out.splitlines() if line.startswith("fault"))
    assert "pip install harvesters" in faults and "pip install nidaqmx" in faults
    assert cli("doctor", "--rig", "simulated-espi").status == 0


def test_a_running_bench_is_judged_and_left_running():
    with Acquisition(load_rig("simulated").changed({"camera.gain_db": 20})) as bench:
        wait_until(lambda: bench.status.shots > 64)
        warnings = [finding.text for finding in examine(bench) if finding.verdict == "warning"]
        assert not bench.wait(0) and any("Saturation" in text for text in warnings)


@pytest.mark.parametrize(
    ("cuda", "cure"), [(None, "install a CUDA build"), ("13.0", "Update NVIDIA's driver")]
)
def test_an_idle_nvidia_card_is_explained(monkeypatch, cuda, cure):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(computer.shutil, "which", lambda name: name)
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: "NVIDIA RTX A6000\n")
    finding = list(computer.compute())[-1]
    assert finding.verdict == "warning" and "RTX A6000" in finding.text and cure in finding.text


def test_a_torch_that_does_not_load_is_explained():
    code = "import sys; sys.modules['torch'] = None; from labgi.cli.main import main; main(['doctor'])"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert result.returncode == 1 and result.stderr.startswith("labgi: torch does not load")


def test_it_catches_a_lag_on_fourier_patterns_and_an_image_that_does_not_fit(monkeypatch):
    monkeypatch.setitem(examination.SHOTS, "ghost", 512)

    def warnings(name, changes):
        findings = examine(Acquisition(load_rig(name).changed(changes)))
        return " ".join(finding.text for finding in findings if finding.verdict == "warning")

    assert "2 shots late" in warnings("simulated-dmd", {"patterns.kind": "fourier", "faults.lag_shots": 2})
    turning = {"simulator.degrees_per_shot": 0.3, "timing.rate_hz": 900}
    assert "does not explain the data" in warnings("simulated", turning | {"live.motion": "none"})
    assert not warnings("simulated", turning)
