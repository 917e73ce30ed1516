"""Kinds of device that labgi has no driver for, to show that acquisition needs no change to take them."""

import time
from collections import deque
from dataclasses import replace

import numpy as np
import pytest

from labgi import LabgiError
from labgi.acquisition.recorder import Recorder
from labgi.acquisition.run import Acquisition
from labgi.diagnostics.diagnosis import diagnose
from labgi.rig import load_rig
from labgi.sessions.session import open_session
from labgi_drivers.channels import Channel
from labgi_drivers.errors import DataLostError
from labgi_drivers.protocols import DetectorInfo, Records, SequenceModulatorInfo
from support.simulated import run, simulated

COLOURS = np.random.default_rng(0).integers(0, 9, (3, 8, 8))


class Dmd:
    """Plays its memory at once, 50 patterns whenever the detector looks."""

    def __init__(self):
        self.light, self.place = deque(), None

    def open(self, timing):
        return SequenceModulatorInfo(name="DMD", shape=(8, 8), rate_hz=timing.rate_hz, capacity=128)

    def load(self, levels):
        self.mirrors = levels[:] // 255

    def fire(self):
        self.light.append(self.mirrors[-1])

    def start(self):
        self.place = 0

    def play(self):
        if (place := self.place) is not None:
            self.light.extend(self.mirrors[(place + np.arange(50)) % len(self.mirrors)])
            self.place = None if self.place is None else place + 50

    def stop(self):
        self.place = None

    close = stop


class ColourCounter:
    """Counts photons in three colours. It loses its tenth reading, and can overflow once."""

    def __init__(self, dmd, overflow_at=None, channels=None):
        self.dmd, self.overflow_at = dmd, overflow_at
        self.channels = channels or {
            "bucket": Channel((3,), "int64", "photons"),
            "heat": Channel((), "float32"),
        }

    def open(self, timing):
        return DetectorInfo(name="Counter", trigger="clock", channels=self.channels)

    def start(self):
        self.dmd.light.clear()
        self.count = 0

    def read(self, timeout_s):
        time.sleep(min(timeout_s, 0.005))
        self.dmd.play()
        light = np.array([self.dmd.light.popleft() for _ in range(len(self.dmd.light))]).reshape(-1, 8, 8)
        ids, self.count = self.count + np.arange(len(light)), self.count + len(light)
        if self.overflow_at is not None and self.count > self.overflow_at:
            self.overflow_at = None
            raise DataLostError("The counter overflowed.")
        kept = ids != 10
        photons = np.einsum("nij,cij->nc", light.astype(np.int64), COLOURS)
        return Records(ids[kept], {"bucket": photons[kept], "heat": np.float32(ids[kept])})

    def stop(self):
        pass

    close = stop


def dmd_bench(changes=None, **counter):
    dmd = Dmd()
    rig = load_rig("simulated-slm").changed(
        {"clock": None, "patterns.shape": [8, 8], "timing.rate_hz": 900, "timing.timeout_s": 20}
        | (changes or {})
    )
    return Acquisition(rig, {"slm": dmd, "bucket": ColourCounter(dmd, **counter)})


def test_a_modulator_that_is_the_clock_and_a_counter_of_three_colours_are_paired_and_recorded(tmp_path):
    source = dmd_bench(overflow_at=200)
    source.start(400)
    assert Recorder(source, tmp_path / "run.labgi").wait(60)
    session = open_session(tmp_path / "run.labgi")
    found = session.measurement()
    assert (len(found), session.state, len(source.status.gaps)) == (400, "completed", 1)
    np.testing.assert_array_equal(found.buckets, np.einsum("nij,cij->nc", found.patterns[:], COLOURS))
    assert session.triggers[8:10].tolist() == [8, 10]  # the pulse before the train took the first id
    assert session.channels["heat"][:3].tolist() == [1, 2, 3]
    assert session.info.channels["bucket"] == Channel((3,), "int64", "photons")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"clock": {"driver": "simulated"}}, "DMD is itself the shot clock"),
        ({"patterns.kind": "binary"}, "set_repeats = 0"),
        (
            {"patterns.kind": "binary", "patterns.set_size": 129, "patterns.set_repeats": 0},
            "at most 128 patterns",
        ),
        ({"patterns.shape": [16, 16]}, "do not fit"),
    ],
)
def test_what_a_modulator_cannot_play_is_refused(changes, message):
    with pytest.raises(LabgiError, match=message):
        dmd_bench(changes).start(10)


@pytest.mark.parametrize("name", ["trigger", "pattern", "../up", "Heat"])
def test_a_channel_whose_name_is_taken_or_is_no_folder_name_is_refused(name):
    with pytest.raises(LabgiError, match=r"\[bucket\] Counter cannot call a channel"):
        dmd_bench(channels={"bucket": Channel((3,), "int64"), name: Channel((), "bool")}).start(10)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"shape": (2,)}, "declared 2 int64"), ({"dtype": "uint8"}, "declared 3 uint8")],
)
def test_records_unlike_their_declaration_end_the_run(change, message):
    source = dmd_bench(channels={"bucket": replace(Channel((3,), "int64"), **change)})
    source.start(10)
    assert source.wait(60) and message in source.status.message and source.status.shots == 0


def test_further_sensors_are_recorded_under_their_names():
    device = {"driver": "simulated"}
    source = simulated(idler_detector=device | {"gain_v": 15, "offset_v": 0}, side_camera=device)
    channels = run(source, 300).channels
    assert {"idler_bucket", "idler_clipped", "side_frame"} < channels.keys()
    np.testing.assert_allclose(2 * channels["idler_bucket"] + 0.05, channels["bucket"], atol=0.03)
    assert np.corrcoef(channels["side_frame"].sum((1, 2)), channels["bucket"])[0, 1] > 0.99
    assert diagnose(source) == []
