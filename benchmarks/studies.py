"""Measuring, figures, comparisons, plans and sweeps, through the API, the window and the command line.

python -m benchmarks.studies
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

import labgi
from benchmarks.measure import command, seconds, table
from benchmarks.window import MainWindow, open_window, run_until
from labgi.rig import rig_names
from labgi_ui.application import load_rig
from labgi_ui.widgets.image_view import ImageView

Row = tuple[object, ...]
METHODS = ("auto", "dgi", "tv")  # as the Compare view first has them
SMALL, LARGE = {"patterns.shape": [32, 32]}, {"patterns.shape": [256, 256], "patterns.set_size": 8192}
_numbers = count()


def _once(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _new(folder: Path, suffix: str = "") -> Path:
    return folder / f"{next(_numbers)}{suffix}"


def _sets(changes: dict[str, object]) -> list[str]:
    return [part for key, value in changes.items() for part in ("--set", f"{key}={value}")]


def measuring(folder: Path) -> Iterator[Row]:
    view = ImageView("", tools=True)
    view.resize(800, 700)
    view.show()
    labgi.line_profile(np.eye(8), (0, 4), (7, 4))  # loads SciPy's part, as the next does matplotlib
    labgi.write_figure(_new(folder, ".png"), [labgi.Picture(np.eye(8))])
    for side in (64, 1024, 4096):
        bars = np.sin(np.arange(side) * 40 / side) + np.random.default_rng(0).normal(0, 0.1, (side, side))
        image, ends = bars.astype(np.float32), ((side / 2, 0), (side / 2, side - 1))
        works = [
            partial(labgi.line_profile, image, *ends, thickness=9),
            partial(labgi.region_statistics, image, (0, 0, side // 4, side // 4)),
            partial(view.set_image, image),
        ]
        times = [seconds(work, 0.2) for work in works]
        for tool in (view.line_tool, view.region_tool):
            tool.trigger()
        times.append(seconds(works[-1], 0.2))
        panels = view.figure()
        for suffix in (".png", ".pdf"):
            times.append(
                seconds(lambda s=suffix, panels=panels: labgi.write_figure(_new(folder, s), panels), 0.8)
            )
        for tool in (view.line_tool, view.region_tool):
            tool.trigger()
        yield f"{side}²", *(1e3 * each for each in times)
    view.close()


def comparing(window: MainWindow, folder: Path) -> Iterator[Row]:
    view, context = window.panels["Compare"], window.context
    view.bring_forward()
    context.change_options(method="dgi")

    def press() -> None:
        view.go.click()
        run_until(view.go.isEnabled, 600)

    for name, rig, shots in (
        ("Speckle, 32², 256 shots", labgi.load_rig("simulated", {"simulator.shape": [32, 32]}), 256),
        ("Speckle, 64², 1,024 shots", labgi.load_rig("simulated"), 1024),
        ("Hadamard, 256², 8,192 shots", labgi.load_rig("simulated-dmd", LARGE), 8192),
    ):
        session, counts = labgi.record(rig, _new(folder, ".labgi"), shots), [shots // 2, shots]
        labgi.compare(session, METHODS, counts[:1])  # loads the weights
        start = time.perf_counter()
        study = labgi.compare(session, METHODS, counts)
        api_s, found = time.perf_counter() - start, session.measurement()
        blind = labgi.Measurement(found.patterns, found.buckets, found.triggers)
        window.open_path(session.path)
        run_until(lambda path=session.path: context.source_name == path.name and context.state == "finished")
        context.pipeline.wait_until_settled(60)
        view.shots.setText(listed := ",".join(map(str, counts)))
        yield (
            name,
            sum(trial.seconds for trial in study.trials),
            api_s,
            _once(partial(labgi.compare, blind, METHODS, counts)),
            _once(press),
            *command("compare", session.path, "--shots", listed, "-o", _new(folder)),
        )


def sweeping(window: MainWindow, folder: Path) -> Iterator[Row]:
    view, context, values = window.panels["Sweep"], window.context, [10, 15, 20, 30, 40]
    view.bring_forward()
    view.folder.edit.setText(str(folder))
    view.plan.ending.setCurrentText("Whole cycles")

    def press() -> None:
        view.go.click()
        run_until(view.go.isEnabled, 600)

    for name, changes in (("32², 2,048 shots", SMALL), ("256², 8,192 shots", LARGE)):
        rig, before = labgi.load_rig("simulated-dmd", changes), context.source
        load_rig(window, "simulated-dmd", False, changes)
        run_until(lambda before=before: context.source is not before)
        view.values.setText(listed := ",".join(map(str, values)))
        start = time.perf_counter()
        study = labgi.sweep(rig, "timing.exposure_us", values, _new(folder), cycles=1)
        api_s = time.perf_counter() - start
        needed_s = sum(trial.seconds + trial.shots / rig.timing.rate_hz for trial in study.trials)
        sets = _sets({**changes, "timing.exposure_us": listed})
        yield (
            name,
            needed_s,
            api_s,
            _once(press),
            *command("sweep", "--rig", "simulated-dmd", *sets, "--cycles", 1, "-o", _new(folder)),
        )


def steady(folder: Path) -> Iterator[Row]:
    """How good the image is where the plan stops, and what twice the shots would add."""
    for name, changes in (("simulated", (0.1, 0.05)), ("simulated-dmd", (0.05,))):
        for change in changes:
            shots = len(labgi.record(name, _new(folder, ".labgi"), 50_000, until_steady=change))
            longer = labgi.record(name, _new(folder, ".labgi"), 2 * shots)
            then, later = labgi.compare(longer, ["auto"], [shots, 2 * shots]).trials
            yield name, change, shots, then.psnr_db, later.psnr_db


def rig_forms(window: MainWindow) -> Iterator[Row]:
    form = window.panels["Rig"].form
    times = {name: seconds(partial(form.show_rig, labgi.load_rig(name)), 0.03) for name in rig_names()}
    yield from ((name, 1e3 * times[name]) for name in (min(times, key=times.get), max(times, key=times.get)))


def main() -> None:
    with tempfile.TemporaryDirectory() as name, open_window() as window:
        folder, shell = Path(name), ("Window", "Command", "Its peak MB")
        header = ("Image", "Profile", "Region", "Showing it", "With both tools", "PNG figure", "PDF figure")
        table("Measuring, ms", header, measuring(folder))
        header = ("Session", "The reconstructions alone", "API", "API, no truth", *shell)
        table("Three methods at two numbers of shots, s", header, comparing(window, folder))
        header = ("Each run", "Shots and reconstructions alone", "API", *shell)
        table("A sweep of five values, s", header, sweeping(window, folder))
        table(
            "Until it is steady", ("Rig", "Change", "Shots", "PSNR", "With twice the shots"), steady(folder)
        )
        table("Building the Rig form", ("Rig", "ms"), rig_forms(window))


if __name__ == "__main__":
    main()
