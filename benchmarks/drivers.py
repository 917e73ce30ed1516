"""The drivers: the GenTL simulator behind the window, unpacking, patterns, the SLM window and leaks.

python -m benchmarks.drivers. With no screen, Qt draws off screen; `xvfb-run` gives it a real X server.
"""

import gc
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import genicam
import numpy as np
import scipy.linalg
from harvesters.core import Harvester
from harvesters.util.pfnc import Dictionary

from benchmarks.live import Probe, begin, memory_mb
from benchmarks.measure import command, seconds, table
from benchmarks.window import open_window, run_for
from labgi.acquisition.run import Acquisition
from labgi.cli.gui import qt_platform
from labgi.ghost.options import Options
from labgi.live.settings import LiveSettings
from labgi.rig import Rig
from labgi_drivers.genicam.camera import GenicamCamera
from labgi_drivers.genicam.pixels import BIT_DEPTHS, unpack
from labgi_drivers.genicam.settings import CameraSettings
from labgi_drivers.protocols import Timing
from labgi_drivers.slm.hosted import HostedSlm, ScreenSettings, list_screens
from labgi_models.optics.patterns import PatternSequence

VIKY = Path(genicam.__file__).parent / "viky.cti"
FULL_RATE_HZ = 200
CYCLES = 24
CAMERA = {"serial": "0", "producer": VIKY, "trigger": "free", "shape": (128, 256)}
TIMING = Timing(FULL_RATE_HZ, 1000)


def simulator_rig() -> Rig:
    """Half of each frame is the pattern, and the other half is summed as the bucket."""
    document = {
        "timing": {"rate_hz": FULL_RATE_HZ, "ring_mb": 64},
        "camera": {"driver": "genicam", **CAMERA, "producer": str(VIKY)},
        "regions": {"reference": [0, 0, 128, 128], "bucket": [0, 128, 128, 128]},
    }
    return Rig.of(document, "GenTL simulator", Path())


def window_rows(duration_s: float = 6) -> Iterator[list[object]]:
    with open_window() as window:
        probe = Probe(window)
        source = Acquisition(simulator_rig())
        begin(window, source, LiveSettings(Options("dgi")))
        for method in ("dgi", "bayes", "tv"):
            window.context.change_options(method=method)
            probe.reset()
            began, before = time.perf_counter(), source.status.shots
            run_for(duration_s)
            elapsed, status = time.perf_counter() - began, source.status
            metrics = window.context.pipeline.meter.newest
            rate = (status.shots - before) / elapsed
            yield [
                method,
                metrics.method,
                round(rate, 1),
                status.lost,
                round(probe.stall_ms),
                round(memory_mb()),
            ]


def beside(fetch: Callable[[], int], duration_s: float = 1.5) -> list[float]:
    """Frames a second on one thread, and small NumPy calls a second on this one."""
    frames, done = [0], threading.Event()

    def pump() -> None:
        while not done.is_set():
            frames[0] += fetch()

    thread = threading.Thread(target=pump)
    thread.start()
    time.sleep(0.3)
    values, calls, before, end = np.ones(4096), 0, frames[0], time.perf_counter() + duration_s
    while time.perf_counter() < end:
        values.sum()
        calls += 1
    rates = [(frames[0] - before) / duration_s, calls / duration_s]
    done.set()
    thread.join()
    return rates


def reading_rows() -> Iterator[list[object]]:
    alone = beside(lambda: time.sleep(0.1) or 0)[1]
    with closing(GenicamCamera(CameraSettings(**CAMERA))) as camera:
        camera.open(TIMING)
        camera.start()
        rate, calls = beside(lambda: len(camera.read(0.05)))
    yield ["labgi", round(rate), f"{calls / alone:.1%}"]
    with Harvester() as harvester:
        harvester.add_file(str(VIKY))
        harvester.update()
        with harvester.create(0) as device:
            nodes = device.remote_device.node_map
            nodes.PixelFormat.value, nodes.AcquisitionFrameRate.value = "Mono8", FULL_RATE_HZ
            nodes.Height.value, nodes.Width.value = CAMERA["shape"]
            device.num_buffers = 16
            device.start()

            def fetch() -> int:
                with device.fetch(timeout=3) as buffer:
                    return buffer.payload.components[0].data.copy().ndim

            rate, calls = beside(fetch)
    yield ["harvesters' `fetch`", round(rate), f"{calls / alone:.1%}"]


def unpacking_rows() -> Iterator[list[object]]:
    for name in ("Mono12Packed", "Mono12p", "Mono10p"):
        for side in (128, 2048):
            raw = np.random.default_rng(0).integers(0, 256, side * side * BIT_DEPTHS[name] // 8, np.uint8)
            ways = (
                partial(unpack, raw, name, (side, side), 0),
                partial(Dictionary.get_proxy(name).expand, raw),
            )
            yield [name, f"{side}×{side}", *(1e3 * seconds(way, 0.15) for way in ways)]


def pattern_rows() -> Iterator[list[object]]:
    for side, count in ((64, 512), (512, 16)):
        shape, random, rows = (side, side), np.random.default_rng(0), scipy.linalg.hadamard(side)
        y, x = np.indices(shape) * 2 * np.pi / side
        plain: dict[str, Callable[[int], Any]] = {
            "binary": lambda n, r=random, s=shape: r.integers(0, 2, s).astype(np.float32),
            "hadamard": lambda n, h=rows: np.float32(np.outer(h[n % len(h)], h[n // len(h)]) > 0),
            "fourier": lambda n, y=y, x=x: np.float32(0.5 + 0.5 * np.cos(n // 8 * y + n % 8 * x)),
            "phase": lambda n, r=random, s=side: (
                abs(np.fft.fftshift(np.fft.fft2(np.exp(2j * np.pi * r.random((s, s))), (2 * s, 2 * s)))) ** 2
            ),
        }
        for kind, one in plain.items():
            sequence = PatternSequence(kind, shape, "far-field" if kind == "phase" else "amplitude")
            numbers = range(count // 4 if kind == "phase" else count)
            sequence.intensity(0)
            ours = seconds(partial(sequence.intensity, numbers), 0.15)
            theirs = seconds(lambda f=one, n=numbers: np.stack([f(k) for k in n]), 0.15)
            yield [kind, f"{side}×{side}", round(len(numbers) / ours), round(len(numbers) / theirs)]


def other_rows() -> Iterator[list[object]]:
    name = list_screens()[0].split("'")[1]
    with closing(HostedSlm(ScreenSettings(screen=name))) as slm:
        began = time.perf_counter()
        info = slm.open(TIMING)
        yield ["Opening the SLM window", f"{time.perf_counter() - began:.2f} s"]
        levels = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
        took_ms = 1e3 * seconds(partial(slm.show, levels, 5.0), 0.5)
        yield [f"Showing and confirming a pattern on {info.settings['panel']} pixels", f"{took_ms:.1f} ms"]
    source, memory = Acquisition(simulator_rig()), []
    for _ in range(CYCLES):
        source.start(2)
        source.wait(10)
        gc.collect()
        memory.append(memory_mb())
    threads = sum(thread.name.startswith("labgi") for thread in threading.enumerate())
    growth = (memory[-1] - memory[3]) / (CYCLES - 4)
    yield [f"{CYCLES} runs on the GenTL simulator", f"{growth:+.2f} MB a run, {threads} threads left"]
    took_s, peak_mb = command("doctor", "--rig", "simulated")
    yield ["`labgi doctor --rig simulated`", f"{took_s:.1f} s, {peak_mb:.0f} MB"]


def main() -> None:
    if qt_platform() is None:
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    table("Unpacking a frame, in ms", ["Format", "Size", "labgi", "harvesters"], unpacking_rows())
    table("Patterns a second", ["Kind", "Cells", "labgi", "NumPy, one by one"], pattern_rows())
    table(
        "Reading the GenTL simulator", ["Reader", "Frames/s", "Speed left to other threads"], reading_rows()
    )
    table("Other", ["What", "Measured"], other_rows())
    table(
        f"The GenTL simulator at {FULL_RATE_HZ} Hz behind the window",
        ["Method", "Ran", "Shots/s", "Lost so far", "Longest pause (ms)", "Memory (MB)"],
        window_rows(),
    )


if __name__ == "__main__":
    main()
