"""Every method, from a file to its result, through the API, the command line and the window.

python -m benchmarks.interfaces
"""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import labgi
from benchmarks.fringes import growing_load
from benchmarks.measure import command, table
from benchmarks.motion_paths import path_case
from benchmarks.protocols import Array, bench_objects, cases
from benchmarks.window import MainWindow, open_window, run_for, run_until
from labgi.acquisition.run import Acquisition
from labgi.fringes.maps import WrappedPhase
from labgi.fringes.methods import METHODS as FRINGE_METHODS
from labgi.ghost.methods import METHODS
from labgi.rig import load_rig
from labgi_models.fringe.noise_models import bench_frames, bench_fringes, examples

Row = tuple[object, ...]
HEADER = ("Input", "Method", "API, ms", "Window, ms", "Command, ms", "Its peak MB")
HILL = 2  # the place of that choice on the Phase page
LARGEST = {"fpd-cnn": 256, "ced": 1024}  # sides; the next size takes minutes
_numbers = count()


def _ms(work: Callable[[], object]) -> int:
    """The faster of two runs, or one slow run."""
    times: list[float] = []
    while len(times) < 2 and sum(times) < 1.5:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return round(1e3 * min(times))


def _command(folder: Path, *arguments: object) -> tuple[int, int]:
    elapsed_s, peak_mb = command(*arguments, "-o", folder / f"out-{next(_numbers)}.tif")
    return round(1e3 * elapsed_s), round(peak_mb)


def ghost(window: MainWindow, folder: Path) -> Iterator[Row]:
    context = window.context

    def api(path: Path, method: str, motion: str) -> None:
        found = labgi.load_measurement(path)
        labgi.reconstruct(found.patterns, found.buckets, method, motion=motion)

    def drop(path: Path, method: str, motion: str) -> None:
        before = context.pipeline
        window.open_path(path)
        run_until(lambda: context.pipeline not in (None, before))
        context.change_options(method=method, motion=motion)  # opening a file resets the motion
        run_until(lambda: not context.running and context.pipeline.settled and context.pipeline.image)

    for name, patterns, buckets, methods, motion in _measurements():
        np.savez(path := folder / f"{next(_numbers)}.npz", patterns=patterns, buckets=buckets)
        movie = ("--movie", path.with_suffix(".mp4")) * ("swinging" in name)
        for method in methods:
            times = (_ms(partial(run, path, method, motion)) for run in (api, drop))
            shell = _command(folder, "reconstruct", path, "--method", method, "--motion", motion, *movie)
            yield name, method, *times, *shell


def _measurements() -> Iterator[tuple[str, Array, Array, Iterable[str], str]]:
    """Each with its name, the methods to try, and the motion to ask for."""
    for side, shots, degrees in ((64, 128, 0), (128, 1000, 0), (64, 300, 0.15)):
        ((patterns, buckets, _),) = cases(bench_objects(3, side, seed=6)[2:], shots, "speckle", 25, degrees)
        name, asked = (", turning", (["auto"], "rotation")) if degrees else ("", (METHODS, "auto"))
        yield f"{side}², {shots}{name}", patterns.astype(np.uint16), buckets, *asked
    for shots in (600, 6000):
        yield f"64², {shots}, swinging", *path_case("swing", 0, shots, 30)[:2], ["auto"], "auto"
    for side, functions in ((32, 256), (128, 4096)):
        basis = labgi.hadamard((side, side), count=functions, pairs=True)
        colours = np.array(bench_objects(12, side, seed=6)[3::4])
        yield f"{side}², {len(basis)} Hadamard, colour", basis[:], basis.forward(colours), ["auto"], "auto"


def fringes(window: MainWindow, folder: Path) -> Iterator[Row]:
    page = window.panels["Fringes"].fringes
    noisy = examples(bench_fringes, 1, 0)[0].noisy.numpy().astype(np.uint8)

    def drop(path: Path) -> None:
        page.clear()
        window.open_path(path)
        run_until(lambda: page.result and not window.context.tasks.busy())

    for side in (256, 1024, 4096):
        path = folder / f"{side}.tif"
        Image.fromarray(np.tile(noisy, (side // 256,) * 2)).save(path)
        for method in FRINGE_METHODS:
            if side > LARGEST.get(method, side):
                continue
            page.open([None])
            page.method.setCurrentText(method)
            api_ms = _ms(lambda path=path, method=method: labgi.denoise(labgi.read_image(path), method))
            shell = _command(folder, "denoise", path, "--method", method)
            yield f"{side}²", method, api_ms, _ms(partial(drop, path)), *shell


def phase(window: MainWindow, folder: Path) -> Iterator[Row]:
    panel = window.panels["Fringes"]
    panel.pages.setCurrentWidget(panel.phase)
    before, after = folder / "before.npy", folder / "after.npy"

    def drop(kind: int = 0) -> None:
        panel.phase.use_camera()
        panel.phase.kind.setCurrentIndex(kind)
        panel.phase.use_reference([before])
        panel.phase.open([after])
        run_until(lambda: panel.phase.result)

    def row(frames: Iterable[Array], api: Callable[..., object], kind: int = 0, *options: str) -> Row:
        for path, stack in zip((before, after), frames, strict=True):
            np.save(path, np.asarray(stack).astype(np.uint8))
        api_ms = _ms(lambda: api(np.load(after), reference=np.load(before)))
        shell = _command(folder, "phase", after, "--reference", before, *options)
        return api_ms, _ms(partial(drop, kind)), *shell

    def one_state(measure: Callable[..., WrappedPhase], **more: str) -> Callable[..., object]:
        return lambda frames, reference: measure(frames, reference=reference, **more).unwrap()

    for side in (256, 2048):
        frames = bench_frames((side, side), torch.Generator().manual_seed(0), (0, 1.6, 3.2, 4.8))[:2]
        yield f"{side}²", "four steps", *row(frames, one_state(labgi.phase_from_steps))
        pair, hill = [each[0] for each in frames], one_state(labgi.phase_from_fringes, shape="hill")
        yield f"{side}²", "closed fringes", *row(pair, hill, HILL, "--hill")
    for side in (128, 512):
        first, *states = growing_load(side, 0)[0]
        yield f"{side}²", "50 states", *row((first, states), labgi.phase_series)
    panel.pages.setCurrentWidget(panel.fringes)


def live_espi(window: MainWindow) -> Iterator[Row]:
    page, shown = window.panels["Fringes"].fringes, set()
    page.open([None])
    page.method.setCurrentText("unet")
    window.context.use(Acquisition(load_rig("simulated-espi")), "simulated-espi", start=True)
    window.context.ticked.connect(lambda: page.result and shown.add(page.result.record["trigger"]))
    for duration_s in (2, 4):  # the first run warms up
        shown.clear()
        run_for(duration_s)
    yield "simulated-espi, 256×256 at 25 Hz, unet", len(shown) / duration_s


def main() -> None:
    table("Start-up", ("Command", "s", "Peak MB"), [("labgi --help", *command("--help"))])
    with tempfile.TemporaryDirectory() as folder, open_window() as window:
        for title, rows in (("Ghost imaging", ghost), ("Denoising", fringes), ("Phase", phase)):
            table(title, HEADER, rows(window, Path(folder)))
        table("Live ESPI", ("Run", "Clean images a second"), live_espi(window))


if __name__ == "__main__":
    main()
