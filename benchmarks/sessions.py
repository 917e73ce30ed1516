"""Recording, reconstructing a large session, and surviving kill -9.

python -m benchmarks.sessions [record] [large] [crash] [--gb 10] [--seconds 30] [--kills 50]
"""

import argparse
import os
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import zarr

import labgi
from benchmarks.looping import looping_source
from benchmarks.measure import command, peak_memory_mb, table
from labgi.acquisition.recorder import Recorder
from labgi.data.calibration import Calibration
from labgi.data.runs import FinishReason, SourceInfo
from labgi.data.shots import Shots
from labgi.sessions.writer import SessionWriter
from labgi_drivers.channels import Channel

SHAPE = (128, 128)
BLOCK = 256
Row = tuple[object, ...]


def blocks(count: int) -> Iterator[Shots]:
    """Shots of a slit. Windows onto one long random sequence make every frame different at no cost."""
    noise = np.random.default_rng(0).integers(0, 4096, (count + BLOCK) * 17 + 128 * 128, dtype=np.uint16)
    frames = np.lib.stride_tricks.sliding_window_view(noise, 128 * 128)
    order = np.random.default_rng(1).permutation(count) * 17
    for start in range(0, count, BLOCK):
        block = frames[order[start : start + BLOCK]].reshape(-1, *SHAPE)
        triggers = np.arange(start, start + len(block))
        yield Shots(triggers, triggers / 2500, {"frame": block, "bucket": block[:, 40:90, 60:64].sum((1, 2))})


def write_session(path: Path, count: int) -> None:
    channels = {"frame": Channel(SHAPE, "uint16"), "bucket": Channel((), "float64")}
    info = SourceInfo(
        name="slit", kind="ghost", simulated=True, rate_hz=2500, exposure_us=1, channels=channels
    )
    writer = SessionWriter(path, info, Calibration())
    for number, shots in enumerate(blocks(count)):
        writer.append(shots)
        if number % 4 == 3:
            writer.commit()
    writer.commit()
    writer.close(FinishReason.COMPLETED)


def write_with_zarr(path: Path, count: int) -> None:
    array = zarr.create_array(
        path, shape=(0, *SHAPE), chunks=(BLOCK, *SHAPE), dtype="uint16", compressors=None
    )
    for shots in blocks(count):
        array.append(shots.channels["frame"])


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def recording(folder: Path, seconds: float) -> Iterator[Row]:
    for name, write in (
        ("session writer, synced", write_session),
        ("zarr's append, never synced", write_with_zarr),
    ):
        yield name, round(20_000 / timed(lambda: write(folder / "flat-out", 20_000))), "", ""  # noqa: B023
        shutil.rmtree(folder / "flat-out")
    source, count, fill = looping_source(SHAPE, 2500, loop_shots=256), int(2500 * seconds), 0.0
    source.start(count)
    recorder = Recorder(source, folder / "live.labgi")
    while not recorder.wait(0.05):
        fill = max(fill, source.ring.fill)
    session = labgi.open_session(recorder.path)
    rate = (len(session) - 1) / np.ptp(session.times_s)
    yield (
        f"a 2,500 Hz rig for {seconds:g} s",
        round(rate),
        count - len(session) + source.status.lost,
        f"{fill:.0%}",
    )
    shutil.rmtree(recorder.path)


def large(folder: Path, gigabytes: float) -> Iterator[Row]:
    path = folder / "large.labgi"
    write_session(path, int(gigabytes * 1e9 / (2 * 128 * 128)))
    session, chunks = labgi.open_session(path), list(path.glob("frame/c.*"))
    labgi.reconstruct(session.frames[:64], session.buckets[:64], "dgi")  # loads torch

    def read() -> None:
        for _ in session.frames.blocks():
            pass

    def read_with_zarr() -> None:
        array = zarr.open_array(path / "frame", mode="r")
        for start in range(0, len(session), 2 * BLOCK):
            array[start : start + 2 * BLOCK]

    def forget() -> None:
        for chunk in chunks:
            with chunk.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    works: dict[str, Callable[[], object]] = {
        "reading": read,
        "reading with zarr": read_with_zarr,
        "labgi.reconstruct, dgi": lambda: labgi.reconstruct(session.frames, session.buckets, "dgi"),
    }
    places = {"file cache": lambda: None} | ({"disk": forget} if hasattr(os, "posix_fadvise") else {})
    read()  # fills the file cache
    for place, prepare in places.items():
        for name, work in works.items():
            prepare()
            with peak_memory_mb() as peak:
                seconds = timed(work)
            yield name, place, seconds, gigabytes / seconds, round(peak[0])
        prepare()
        seconds, peak_mb = command(
            "reconstruct", path, "--method", "dgi", "-o", folder / "a.tif", "--overwrite"
        )
        yield "labgi reconstruct --method dgi", place, seconds, gigabytes / seconds, round(peak_mb)
    shutil.rmtree(path)


def crashes(folder: Path, kills: int) -> Iterator[Row]:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.sessions import killed_after  # it checks every value of every shot

    moments, missing = random.Random(0), []
    for _ in range(kills):
        missing.append(killed_after(folder / "killed.labgi", moments.uniform(0, 1.5), 128, 2500))
        shutil.rmtree(folder / "killed.labgi")
    yield kills, len(missing), float(np.median(missing)), max(missing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["record", "large", "crash"])
    parser.add_argument("--gb", type=float, default=1.0)
    parser.add_argument("--seconds", type=float, default=5.0)
    parser.add_argument("--kills", type=int, default=5)
    chosen = parser.parse_args()
    # Not the system's temporary folder, which may be in memory.
    with tempfile.TemporaryDirectory(dir=".", prefix=".benchmark-") as name:
        folder = Path(name)
        if "record" in chosen.parts:
            header = ["Writer", "Shots a second", "Lost", "Fullest ring"]
            table("Recording 128×128 uint16", header, recording(folder, chosen.seconds))
        if "large" in chosen.parts:
            header = ["Work", "From", "Seconds", "GB/s", "Peak MB"]
            table(f"A session of {chosen.gb:g} GB", header, large(folder, chosen.gb))
        if "crash" in chosen.parts:
            header = ["Kills", "Opened whole", "Median loss (s)", "Largest loss (s)"]
            table("kill -9 at 2,500 shots a second", header, crashes(folder, chosen.kills))


if __name__ == "__main__":
    main()
