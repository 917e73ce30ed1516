import os
import subprocess
import sys

import numpy as np
import pytest

from labgi.files.images import read_image
from labgi_models.optics.objects import named_object
from labgi_ui import system_libraries

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="about Linux desktops")

# Runs `labgi gui`, which imports its own libraries, and closes the window from inside once it has a rig.
LAUNCH = """
import os, signal, sys, threading, time
from labgi.cli.main import main

class Order:
    def find_spec(self, name, *_):
        if name.startswith("PyQt6"):
            assert "torch" in sys.modules, "PyQt6 came before torch"

def interrupt():
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.1)
    signal.raise_signal(signal.SIGINT)

sys.meta_path.insert(0, Order())
threading.Thread(target=interrupt, daemon=True).start()
main(["gui", "--rig", "simulated-slm"])
"""


@linux_only
def test_the_window_opens_after_torch_keeps_a_log_and_closes_on_ctrl_c(tmp_path):
    homes = {
        "XDG_CONFIG_HOME": str(tmp_path),
        "XDG_STATE_HOME": str(tmp_path),
        "QT_QPA_PLATFORM": "offscreen",
    }
    preferences = tmp_path / "labgi" / "window.ini"
    command = [sys.executable, "-c", LAUNCH, str(preferences)]
    ended = subprocess.run(command, env=os.environ | homes, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 0, ended.stderr
    assert "rig=simulated-slm" in preferences.read_text()
    log = (tmp_path / "labgi" / "log" / "labgi.log").read_text()
    assert "labgi" in log
    assert "ERROR" not in log


@linux_only
def test_missing_libraries_are_named_with_their_packages(cli, monkeypatch):
    listing = "libxcb-icccm.so.4 => not found\nlibc.so.6 => /lib/libc\nlibxkbcommon-x11.so.0 => not found"
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    monkeypatch.setattr(
        system_libraries.subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], 0, listing)
    )
    ended = cli("demo")
    assert ended.status == 1
    assert ended.err.endswith("apt-get install libxcb-icccm4 libxkbcommon-x11-0\n")


@linux_only
def test_with_no_screen_the_demo_saves_a_picture_and_the_window_says_why_not(cli, monkeypatch, tmp_path):
    for name in ("QT_QPA_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    assert "no screen" in cli().err

    earlier = tmp_path / "labgi-demo.png"
    earlier.write_text("mine")
    assert "already exists" in cli("demo", "-o", earlier).err
    ended = cli("demo", "--seconds", 2)
    assert ended.status == 0, ended.err
    assert earlier.read_text() == "mine"
    picture = read_image(tmp_path / "labgi-demo-2.png")
    assert np.corrcoef(picture.ravel(), named_object("seven", (64, 64)).ravel())[0, 1] > 0.8
    assert "simulated" in ended.out


def test_a_misspelt_rig_or_path_is_told_before_any_window_opens(cli):
    assert "Did you mean 'simulated'" in cli("gui", "--rig", "simulted").err
    assert "no file or folder" in cli("gui", "nowhere.labgi").err
