"""A minute of `simulated-dmd` into a session, and the cost of following a DMD that its own software runs."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import labgi
from benchmarks.measure import peak_memory_mb, table
from labgi.acquisition.cycle_search import CycleSearch
from labgi.acquisition.cycles import CycleLock, DataMarker, SyncMarker
from labgi.data.shots import Shots
from labgi_models.optics.objects import named_object
from labgi_models.optics.patterns import PatternSequence
from labgi_models.optics.speckle import beam_profile

RATE_HZ, SECONDS = 20_000, 60
LOST_ONE_IN = 250_000


def recorded() -> tuple[object, ...]:
    """With no noise, a mispaired shot is one whose bucket is not its own pattern's light."""
    quiet = {"bucket.noise_v": 0, "bucket.photons_per_v": 1e18, "bucket.offset_v": 0}
    rig = labgi.load_rig("simulated-dmd", quiet | {"faults.lost_trigger_shots": LOST_ONE_IN})
    bench = labgi.Acquisition(rig)
    with tempfile.TemporaryDirectory() as folder, peak_memory_mb() as peak:
        start, cpu = time.perf_counter(), time.process_time()
        session = labgi.record(rig, Path(folder) / "run.labgi", RATE_HZ * SECONDS)
        elapsed, cpu = time.perf_counter() - start, time.process_time() - cpu
        triggers, numbers, buckets = (
            np.asarray(each[:])
            for each in (session.triggers, session.channels["pattern"], session.channels["bucket"])
        )
    lit = bench.truth(0) * beam_profile(bench.sequence.shape, rig.simulator.beam_width).numpy()
    volts = rig.devices["bucket"].settings.gain_v * rig.simulator.brightness / lit.size
    mispaired = np.abs(buckets - volts * bench.sequence.basis(numbers).forward(lit)) > 1e-5
    missing = np.setdiff1d(np.arange(triggers[-1]), triggers)
    injected = (missing + 1) % LOST_ONE_IN == 0
    counts = injected.sum(), (~injected).sum(), mispaired.sum()
    return f"{len(buckets):,}", elapsed, *counts, f"{cpu / elapsed:.0%}", round(peak[0])


def followed() -> Iterator[tuple[object, ...]]:
    for side, period in ((32, 400), (128, 2048), (256, 4000)):
        sequence = PatternSequence("hadamard", (side, side), set_size=period)
        numbers = np.arange(77, 77 + 10 * RATE_HZ)
        light = sequence.basis(numbers).forward(named_object("chart", sequence.shape).numpy())
        shots = Shots(numbers - 77, numbers / RATE_HZ, {"bucket": light, "sync": numbers % period == 0})
        cpu = time.process_time()
        search = CycleSearch(sequence, period)
        row: list[object] = [f"{period:,} of {side}×{side}", time.process_time() - cpu]
        for marker in (SyncMarker(period), DataMarker(search, period, 0)):
            lock, cpu = CycleLock(marker, period, RATE_HZ, print), time.process_time()
            for start in range(0, len(shots), 200):
                lock.take(shots[start : start + 200])
            row.append(f"{(time.process_time() - cpu) / 10:.1%}")
        yield tuple(row)


if __name__ == "__main__":
    header = ("Patterns", "Preparing `data`, s", "`sync`, of one core", "`data`, of one core")
    table("Following 20,000 shots a second", header, followed())
    header = ("Shots", "Seconds", "Injected losses", "Other losses", "Mispaired", "Of one core", "Peak MB")
    table("A recorded minute", header, [recorded()])
