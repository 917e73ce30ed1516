import bz2
import gzip
import json
import time
import zlib

import numpy as np
import psutil
import pytest

from labgi_drivers.errors import DeviceError
from labgi_drivers.protocols import Timing
from labgi_drivers.slm.hosted import HoloeyeSettings, HostedSlm, ScreenSettings
from labgi_drivers.slm.layout import Layout, PanelSettings
from labgi_drivers.slm.network import SlmpyClient, SlmpySettings
from support import fake_holoeye
from support.hardware import PATIENCE_S
from support.slmpy_server import SlmpyServer
from support.xvfb import xvfb

TIMING = Timing(rate_hz=10, exposure_us=1000)
PANEL = fake_holoeye.PANEL


def noise(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def slm_processes():
    children = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in children if "labgi_drivers.slm.host" in child.cmdline()]


def set_environment(monkeypatch, values):
    for name, value in values.items():
        monkeypatch.setenv(name, value)


def test_cells_land_around_the_centre_in_the_tables_greys():
    layout = Layout(PanelSettings(macro_pixel=2, centre=(3, 7), grey_table=(10, 20, 200)), (8, 12))
    expected = np.full((8, 12), 10)
    expected[1:5, 4:10] = np.kron([[10, 200, 15], [20, 110, 200]], np.ones((2, 2)))
    assert np.array_equal(layout.frame(np.array([[0, 255, 64], [127, 191, 255]], np.uint8)), expected)
    assert layout.info("panel", 60).shape == (3, 5)
    with pytest.raises(DeviceError, match="centre"):
        Layout(PanelSettings(centre=(900, 7)), (8, 12))


@pytest.mark.parametrize(
    ("dpi", "scaling"), [(96, {}), (144, {"QT_FONT_DPI": "144"}), (96, {"QT_SCALE_FACTOR": "1.75"})]
)
def test_every_pixel_is_on_the_screen_when_show_returns(tmp_path, monkeypatch, closed_later, dpi, scaling):
    with xvfb(tmp_path, (1080, 1920), dpi) as screen:
        set_environment(monkeypatch, screen.environment | scaling)
        slm = closed_later(HostedSlm(ScreenSettings(screen="screen", macro_pixel=1)))
        assert slm.open(TIMING).shape == (1080, 1920)
        for seed in range(3):
            slm.show(pattern := noise((1080, 1920), seed), PATIENCE_S)
            assert (screen.pixels() == pattern[..., None]).all()
        screen.server.kill()
        screen.server.wait()
        with pytest.raises(DeviceError, match=r"no longer fills|process ended"):
            slm.show(pattern, PATIENCE_S)


@pytest.mark.parametrize(("names", "wanted"), [("desk slm", "slm"), ("desk slm", None), ("desk", None)])
def test_the_main_screen_is_never_covered_unasked(tmp_path, monkeypatch, closed_later, names, wanted):
    screens = [
        {"name": name, "x": 200 * n, "y": 0, "width": 200, "height": 160, "logicalDpi": 144, "dpr": 1}
        for n, name in enumerate(names.split())
    ]
    (tmp_path / "screens.json").write_text(json.dumps({"screens": screens}))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen:configfile=screens.json")
    slm = closed_later(HostedSlm(ScreenSettings(screen=wanted)))
    if len(screens) == 1:
        with pytest.raises(DeviceError, match=r"Extend the desktop.*'desk', 200×160"):
            slm.open(TIMING)
    else:
        info = slm.open(TIMING)
        assert info.shape == (20, 25) and (wanted is None or info.name == "screen slm")


@pytest.mark.parametrize(
    ("version", "fault", "message"),
    [(3, "unplugged", "the wait timed out"), (4, "hang", "did not answer"), (4, "crash", "process ended")],
)
def test_the_sdk_shows_patterns_and_survives_no_fault_silently(
    tmp_path, monkeypatch, closed_later, version, fault, message
):
    set_environment(monkeypatch, fake_holoeye.install(tmp_path, version))
    slm = closed_later(HostedSlm(HoloeyeSettings(macro_pixel=1)))
    assert slm.open(TIMING).refresh_hz == 60
    for seed in range(2 * fake_holoeye.VIDEO_MEMORY):
        slm.show(noise(PANEL, seed), PATIENCE_S)
        assert np.array_equal(np.load(tmp_path / "panel.npy"), noise(PANEL, seed))
    (tmp_path / fault).touch()
    with pytest.raises(DeviceError, match=message):
        slm.show(noise(PANEL), 0.1 if fault == "hang" else PATIENCE_S)
    assert len(slm_processes()) <= 1
    slm.close()
    assert not slm_processes() and (tmp_path / "closed").exists() == (fault == "unplugged")


def test_a_folder_named_in_the_rig_is_enough_for_version_4(tmp_path, closed_later):
    fake_holoeye.install(tmp_path, 4)
    assert closed_later(HostedSlm(HoloeyeSettings(sdk=tmp_path))).open(TIMING).name == "HOLOEYE SLM (SDK 4)"


def test_a_missing_sdk_is_named(tmp_path, closed_later):
    with pytest.raises(DeviceError, match="SLM Display SDK was not found"):
        closed_later(HostedSlm(HoloeyeSettings(sdk=tmp_path / "absent"))).open(TIMING)


def slmpy(server, closed_later, **settings):
    settings = {"host": "127.0.0.1", "port": server.port, "panel": PANEL, "macro_pixel": 1, **settings}
    return closed_later(SlmpyClient(SlmpySettings(**settings)))


@pytest.mark.parametrize(
    ("compression", "decompress"),
    [("zlib", zlib.decompress), ("gzip", gzip.decompress), ("bz2", bz2.decompress), ("none", bytes)],
)
def test_slmpy_gets_each_frame_over_one_connection_for_many_runs(closed_later, compression, decompress):
    server = closed_later(SlmpyServer(PANEL, decompress))
    for run in range(3):
        slm = slmpy(server, closed_later, compression=compression)
        slm.open(TIMING)
        slm.show(noise(PANEL, run), PATIENCE_S)
        assert np.array_equal(server.frame, noise(PANEL, run))
        slm.close()


def test_slmpy_reconnects_to_a_restarted_server(closed_later):
    server = closed_later(SlmpyServer(PANEL))
    slm = slmpy(server, closed_later)
    slm.open(TIMING)
    slm.close()
    server.close()
    restarted = closed_later(SlmpyServer(PANEL, port=server.port))
    slm.open(TIMING)
    assert not restarted.frame.any()


def test_slmpy_stays_in_step_after_a_pause_that_its_server_complains_of(closed_later):
    server = closed_later(SlmpyServer((300, 400), timeout_s=0.05, drawing_s=0.02))
    for run in range(2):
        slm = slmpy(server, closed_later, panel=(300, 400))
        slm.open(TIMING)
        time.sleep(0.1)
        for seed in range(3):
            slm.show(pattern := noise((300, 400), 3 * run + seed), PATIENCE_S)
            assert np.array_equal(server.frame, pattern)
        slm.close()
    assert server.complaints > 2


def test_slmpy_dies_of_a_wrong_size_and_the_cure_is_named(closed_later):
    with pytest.raises(DeviceError, match="panel and compression"):
        slmpy(closed_later(SlmpyServer(PANEL)), closed_later, panel=(10, 10)).open(TIMING)


def test_a_silent_slmpy_confirms_nothing(closed_later):
    server = closed_later(SlmpyServer(PANEL))
    slm = slmpy(server, closed_later)
    slm.open(TIMING)
    server.silent = True
    with pytest.raises(DeviceError, match="did not confirm"):
        slm.show(noise(PANEL), 0.05)
    with pytest.raises(DeviceError, match="not connected"):  # so a late answer confirms nothing
        slm.show(noise(PANEL), PATIENCE_S)
