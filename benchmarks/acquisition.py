"""Shots a second from the devices to a reader of the ring, and the cost of watching the bench's health."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import psutil
import torch

from benchmarks.looping import looping_source
from benchmarks.measure import seconds, table
from labgi.acquisition.run import Acquisition
from labgi.data.calibration import Region
from labgi.diagnostics.diagnosis import newest_signal_check
from labgi.diagnostics.survey import survey
from labgi.rig import load_rig

SECONDS = 2.5


def paced(name: str, rate_hz: float, **changes: object) -> Acquisition:
    timing = {"timing.rate_hz": rate_hz, "timing.exposure_us": 5e5 / rate_hz, "timing.ring_mb": rate_hz / 100}
    return Acquisition(load_rig(name).changed(timing | {k.replace("__", "."): v for k, v in changes.items()}))


def streamed(label: str, source: Acquisition) -> tuple[object, ...]:
    """Reads every shot, as the recorder does. Memory is watched once the ring has been filled."""
    process = psutil.Process()
    with source, source.ring.reader("benchmark", start=0) as reader:
        source.ring.wait_for(1, 30)
        deadline = time.perf_counter() + 4
        while reader.position < 1.1 * source.ring.capacity and time.perf_counter() < deadline:
            reader.read(512, 1.0)
        start, cpu, first, memory = time.perf_counter(), time.process_time(), reader.position, []
        while (elapsed := time.perf_counter() - start) < SECONDS:
            reader.read(512, 1.0)
            memory.append(process.memory_info().rss / 1e6)
        share, shots = (time.process_time() - cpu) / elapsed, reader.position - first
    return (
        label,
        round(shots / elapsed),
        source.status.lost,
        f"{share:.0%}",
        round(max(memory)),
        round(memory[-1] - memory[0]),
    )


def runs() -> Iterator[tuple[object, ...]]:
    yield streamed("looping source, 128×128, 2,500 Hz", looping_source((128, 128), 2500, 256))
    yield streamed("looping source, 128×128, 20,000 Hz", looping_source((128, 128), 20_000, 256))
    yield streamed("looping source, 1024×1024, 200 Hz", looping_source((1024, 1024), 200, 4))
    yield streamed("simulated, 64×64, 1,000 Hz", paced("simulated", 1000))
    yield streamed("simulated, 64×64, 5,000 Hz", paced("simulated", 5000))
    yield streamed("simulated-rotating, 1,000 Hz", paced("simulated-rotating", 1000))
    yield streamed("simulated-two-cameras, 1,000 Hz", paced("simulated-two-cameras", 1000))
    flat_out = paced("simulated-slm", 10_000, slm__settle_ms=0, slm__refresh_hz=20_000)
    yield streamed("simulated-slm, no settle time", flat_out)


def health(name: str, side: int, shots: int) -> tuple[object, ...]:
    changes = {"simulator.shape": [side, side], "timing.rate_hz": 900, "timing.timeout_s": 30}
    source = Acquisition(load_rig(name).changed(changes))
    source.start(shots)
    source.wait(60)
    costs = [1e3 * seconds(partial(job, source), 0.3) for job in (survey, newest_signal_check)]
    block = source.ring.newest(64)
    frames = block.channels["frame"]
    dark = np.zeros((side, side), np.float32)
    source.calibration = replace(source.calibration, dark=dark, binning=2, region=Region(0, 0, side, side))

    def plain() -> None:
        (frames - dark).reshape(len(frames), side // 2, 2, side // 2, 2).mean((2, 4))

    rates = [round(len(block) / seconds(work, 0.2)) for work in (partial(source.measurement, block), plain)]
    return f"{name}, {side}×{side}", *costs, *rates


def main() -> None:
    torch.set_num_threads(1)
    columns = ["source", "shots/s", "lost", "share of one core", "peak MB", "growth MB"]
    table("From the devices to a reader of the ring", columns, runs())
    cases = [("simulated", 64, 600), ("simulated-two-cameras", 64, 600), ("simulated", 512, 130)]
    columns = [
        "rig",
        "survey ms",
        "lag search ms",
        "dark and 2×2 binning, shots/s",
        "the same in plain NumPy",
    ]
    table("Diagnostics and calibration", columns, (health(*case) for case in cases))


if __name__ == "__main__":
    main()
