"""Sessions whose every value follows from its trigger number, so that any shot can be checked alone.

Run as a script, it records such shots until it is killed, and prints when they began.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from labgi.acquisition.recorder import Recorder
from labgi.acquisition.ring import Ring
from labgi.data.calibration import Calibration
from labgi.data.runs import SourceInfo, Status
from labgi.data.shots import Shots
from labgi.sessions.session import open_session
from labgi_drivers.channels import Channel


class CountingSource:
    """Written to by hand. Every seventh trigger is lost."""

    sequence = None

    def __init__(self, shape=(4, 5), capacity=256, rate_hz=1000.0):
        channels = {"frame": Channel(shape, "uint16"), "bucket": Channel((), "float64")}
        self.info = SourceInfo(
            name="counting", kind="ghost", simulated=True, rate_hz=rate_hz, exposure_us=1.0, channels=channels
        )
        self.ring, self.status, self.calibration, self.error = (
            Ring(channels, capacity),
            Status(),
            Calibration(),
            None,
        )

    def shots(self, start, stop):
        trigger = np.arange(start, stop) * 7 // 6
        shape = self.info.channels["frame"].shape
        pixels = np.arange(np.prod(shape), dtype=np.uint16).reshape(shape)
        frames = trigger.astype(np.uint16)[:, None, None] * np.uint16(31) + pixels
        return Shots(trigger, trigger / 1000, {"frame": frames, "bucket": np.sin(trigger)})

    def emit(self, count):
        self.ring.write(self.shots(self.ring.written, self.ring.written + count))

    def stop(self, error=None):
        self.error = error
        self.ring.close()


def assert_whole(session, first=0):
    source = CountingSource(session.frames.shape[1:], 1)
    for start in range(0, len(session), 1000):
        found = session.shots(start, start + 1000)
        expected = source.shots(first + start, first + start + len(found))
        assert np.array_equal(found.trigger, expected.trigger)
        assert np.array_equal(found.time_s, expected.time_s)
        assert all(
            np.array_equal(found.channels[name], expected.channels[name]) for name in expected.channels
        )


def killed_after(path, seconds, side, rate_hz):
    """Kill a recording with no warning, check the session, and give the seconds of shots that it lacks."""
    command = [sys.executable, __file__, str(path), str(side), str(rate_hz)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            began = float(process.stdout.readline())
            time.sleep(seconds)
        finally:
            process.kill()
        taken = time.time() - began
    session = open_session(path)
    assert session.damage() == []
    assert_whole(session)
    return taken - len(session) / rate_hz


if __name__ == "__main__":
    side, rate_hz = int(sys.argv[2]), float(sys.argv[3])
    source = CountingSource((side, side), int(3 * rate_hz), rate_hz)
    recorder = Recorder(source, Path(sys.argv[1]))
    began = time.time()
    print(began, flush=True)
    while not recorder.wait(0.01) and time.time() < began + 120:
        source.emit(int((time.time() - began) * rate_hz) - source.ring.written)
    source.stop()
