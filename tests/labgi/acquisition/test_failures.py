import re
import signal
import threading
from contextlib import suppress

import pytest

from labgi import LabgiError
from labgi_drivers.errors import DeviceError
from support.simulated import run, simulated


class Watched:
    """Wraps a device, notes the threads that call it, and lets a test replace any call."""

    def __init__(self, device, **replaced):
        self.device, self.replaced, self.threads, self.is_open = device, replaced, set(), False

    def __getattr__(self, name):
        def call(*arguments):
            self.threads.add(threading.current_thread())
            self.is_open = name != "close"
            return self.replaced.get(name, getattr(self.device, name))(*arguments)

        return call


def watched(**changes):
    source = simulated(**changes)
    devices = {role: Watched(device) for role, device in source.create_devices().items()}
    source.create_devices = lambda: devices
    return source, devices


def released(devices):
    threads = [thread for device in devices.values() for thread in device.threads]
    return not any(device.is_open for device in devices.values()) and not any(t.is_alive() for t in threads)


@pytest.mark.parametrize(
    ("name", "fault", "role", "message"),
    [
        ("simulated", "stalled", "camera", r"Nothing came from Simulated camera"),
        ("simulated", "stalled", "clock", r"camera .* and Simulated bucket"),
        ("simulated", "unplugged", "bucket", "Simulated bucket is unplugged"),
        ("simulated-slm", "stalled", "slm", "did not confirm"),
        ("simulated-slm", "stalled", "bucket", "does not answer its trigger"),
        ("simulated-espi", "unplugged", "camera", "unplugged"),
    ],
)
def test_a_device_that_stalls_or_vanishes_ends_the_run_and_start_works_again(name, fault, role, message):
    source = simulated(name, timing__timeout_s=1.0, timing__rate_hz=200)
    healthy = source.bench.faults
    source.start()
    assert source.ring.wait_for(3, 60)
    source.bench.faults = healthy.changed(**{fault: role})
    assert source.wait(60)
    assert source.status.reason == "failed"
    assert re.search(message, source.status.message)
    assert source.ring.closed
    source.bench.faults = healthy
    assert len(run(source, 3)) == 3


def test_one_error_lists_every_device_that_failed_to_open_and_the_rest_are_released():
    def refuse(_):
        raise DeviceError("Not found.")

    source, devices = watched()
    devices["camera"].replaced["open"] = devices["bucket"].replaced["open"] = refuse
    with pytest.raises(LabgiError, match=r"\[camera\] Not found.\n\[bucket\] Not found."):
        source.start()
    assert released(devices)


def test_a_driver_that_hangs_is_left_behind_and_closes_when_it_comes_free():
    source, devices = watched(timing__timeout_s=0.5)
    free = threading.Event()
    devices["camera"].replaced["start"] = free.wait
    source.start()
    assert source.wait(60)
    assert "did not answer within 0.5 s" in source.status.message
    assert "[camera] is stuck" in source.status.message
    free.set()
    for thread in [thread for device in devices.values() for thread in device.threads]:
        thread.join(60)
    assert released(devices)


def test_a_bug_in_a_driver_fails_the_run_instead_of_the_program():
    source, devices = watched()
    devices["bucket"].replaced["read"] = lambda _: 1 / 0
    source.start()
    assert source.wait(60)
    assert "ZeroDivisionError" in source.status.message
    assert released(devices)


def test_stop_ctrl_c_and_unplugging_release_every_device_a_hundred_times_over():
    source, devices = watched(timing__ring_mb=1)
    healthy, before = source.bench.faults, set(threading.enumerate())
    for turn in range(100):
        source.bench.faults = healthy
        with suppress(KeyboardInterrupt), source:
            assert source.ring.wait_for(1, 60)
            if turn % 3 == 1:
                signal.raise_signal(signal.SIGINT)
            elif turn % 3 == 2:
                source.bench.faults = healthy.changed(unplugged="camera")
                assert source.wait(60)
        assert source.status.reason == ("failed" if turn % 3 == 2 else "stopped")
        assert released(devices)
    assert all(len(device.threads) == 100 for device in devices.values())
    assert set(threading.enumerate()) <= before


def test_a_reader_can_end_the_run_with_its_own_error():
    with simulated() as source:
        with pytest.raises(LabgiError, match="already running"):
            source.start()
        source.stop("The disk is full.")
    assert (source.status.reason, source.status.message) == ("failed", "The disk is full.")
