"""Every method, from a file to its result, through the API, the command line and the window.

python -m benchmarks.interfaces
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import labgi
from benchmarks.measure import command, table
from benchmarks.protocols import bench_objects, cases
from benchmarks.window import MainWindow, open_window, run_for, run_until
from labgi.acquisition.run import Acquisition
from labgi.fringes.methods import METHODS as FRINGE_METHODS
from labgi.ghost.methods import METHODS
from labgi.rig import load_rig
from labgi_models.fringe.noise_models import bench_frames, bench_fringes, examples

Row = tuple[object, ...]
HEADER = ("Input", "Method", "API, ms", "Window, ms", "Command, ms", "Its peak MB")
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

    for side, shots, degrees in ((64, 128, 0), (128, 1000, 0), (64, 300, 0.15)):
        (case,) = cases(bench_objects(3, side, seed=6)[2:], shots, "speckle", 25, degrees)
        path = folder / f"{shots}.npz"
        np.savez(path, patterns=case.patterns.astype(np.uint16), buckets=case.buckets)
        for method in ["auto"] if degrees else METHODS:
            motion = "rotation" if degrees else "none"
            times = (_ms(partial(run, path, method, motion)) for run in (api, drop))
            shell = _command(folder, "reconstruct", path, "--method", method, "--motion", motion)
            yield f"{side}², {shots}{', turning' * bool(degrees)}", method, *times, *shell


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
            if side == 4096 and method in ("fpd-cnn", "ced"):  # a minute each; the command alone shows it
                yield f"{side}²", method, "", "", *_command(folder, "denoise", path, "--method", method)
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

    def drop() -> None:
        panel.phase.use_camera()
        panel.phase.use_reference([before])
        panel.phase.open([after])
        run_until(lambda: panel.phase.result)

    for side in (256, 2048):
        frames = bench_frames((side, side), torch.Generator().manual_seed(0), (0, 1.6, 3.2, 4.8))
        for path, stack in zip((before, after), frames, strict=False):
            np.save(path, stack.numpy().astype(np.uint8))
        api_ms = _ms(lambda: labgi.phase_from_steps(np.load(after), np.load(before)).unwrap())
        shell = _command(folder, "phase", after, "--reference", before)
        yield f"{side}²", "four steps", api_ms, _ms(drop), *shell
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
