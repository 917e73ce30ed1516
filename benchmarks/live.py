"""The live pipeline behind the real window, while it records.

python -m benchmarks.live [--seconds S] [--rows N ...]. With no screen, Qt draws off screen.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import labgi
from benchmarks.looping import looping_source
from benchmarks.measure import seconds, table
from benchmarks.window import MainWindow, open_window, run_for, run_until
from labgi.acquisition.recorder import Recorder
from labgi.acquisition.run import Acquisition
from labgi.live.accumulators import DenseAccumulator
from labgi.live.results import LiveImage
from labgi.live.settings import LiveSettings
from labgi.rig import load_rig
from labgi_models.compute import limit_torch, spare_a_core
from labgi_models.scoring import fitted, score

# isort: split
from PyQt6.QtCore import QEvent, QObject, Qt, QTimer

_BEAT_MS = 10
_WARM_UP_S = 4.0  # in which a stream of dense patterns gets its second start


class Probe(QObject):
    """Watches the window from inside: its pauses, each new image that it paints, and that one's age."""

    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        self._window, self._view = window, window.panels["Ghost image"]
        self._painted = None
        self.reset()
        self._view.reconstruction.canvas.viewport().installEventFilter(self)
        window.context.ticked.connect(self._count_tick)
        timer = QTimer(self)
        timer.setTimerType(Qt.TimerType.PreciseTimer)
        timer.timeout.connect(self._beat)
        timer.start(_BEAT_MS)

    def reset(self) -> None:
        self.ages_ms: list[float] = []
        self.ticks = 0
        self.stall_ms, self._last_beat = 0.0, time.perf_counter()

    def _count_tick(self) -> None:
        self.ticks += 1

    def _beat(self) -> None:
        now = time.perf_counter()
        self.stall_ms, self._last_beat = max(self.stall_ms, 1e3 * (now - self._last_beat)), now

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Paint:
            shown, info = self._view.shown_image, self._window.context.info
            if shown is not self._painted and shown is not None and info is not None:
                self._painted = shown
                self.ages_ms.append(1e3 * (time.time() - info.started_unix_s - shown.span.time_s))
        return False


def memory_mb() -> float:
    return psutil.Process().memory_info().rss / 1e6


def begin(window: MainWindow, source: Acquisition, settings: LiveSettings) -> None:
    context = window.context
    context.configure(settings)
    context.use(source, "benchmark", start=True)
    run_until(lambda: context.source is source and context.pipeline and context.pipeline.image)


def simulated(name: str, **changes: object) -> Acquisition:
    return Acquisition(load_rig(name).changed({k.replace("__", "."): v for k, v in changes.items()}))


DMD = partial(simulated, "simulated-dmd")
ACCUMULATE, SLIDE = LiveSettings(), LiveSettings(accumulate=False)
ROWS = (
    (
        "Speckle, 64×64",
        partial(simulated, "simulated", timing__rate_hz=1000, timing__exposure_us=800),
        ACCUMULATE,
    ),
    ("Speckle, 128×128", partial(looping_source, (128, 128), 2500), ACCUMULATE),
    ("1,024 Hadamard of 128×128", DMD, ACCUMULATE),
    ("The same, sliding", DMD, SLIDE),
    (
        "2,000 Hadamard of 256×256, sliding",
        partial(DMD, patterns__shape=[256, 256], patterns__set_size=4000),
        SLIDE,
    ),
    ("Speckle, 512×512", partial(looping_source, (512, 512), 150, 128), ACCUMULATE),
    ("Speckle, 1280×1024", partial(looping_source, (1024, 1280), 30, 64), ACCUMULATE),
)
_COMPARED_SHOTS = 3000  # of dense patterns; the offline image of more takes most of a minute


def watch(window: MainWindow, probe: Probe, duration_s: float) -> list[object]:
    source, memory = window.context.source, []
    probe.reset()
    began, used, shots = time.perf_counter(), time.process_time(), source.status.shots
    while (elapsed := time.perf_counter() - began) < duration_s:
        run_for(0.1)
        memory.append(memory_mb())
    half = len(memory) // 2
    return [
        round((source.status.shots - shots) / elapsed),
        source.status.lost,
        round(len(probe.ages_ms) / elapsed, 1),
        "{:.0f}, {:.0f}".format(*np.percentile(probe.ages_ms, [50, 100])) if probe.ages_ms else "–",
        round(probe.ticks / elapsed),
        round((time.process_time() - used) / elapsed, 2),
        f"{max(memory[:half]):.0f}, {max(memory[half:]):.0f}",
    ]


def under_offline_db(image: LiveImage, session: Path, truth: np.ndarray) -> float:
    """The session begins with the run, so its rows are the triggers unless shots were lost."""
    whole = labgi.open_session(session)
    first, last = np.searchsorted(whole.measurement().triggers, [image.span.first, image.span.last])
    offline = labgi.reconstruct(whole.measurement(slice(first, last + 1)))
    ours, theirs = (score(fitted(each.values, truth), truth).psnr for each in (image.reconstruction, offline))
    return round(theirs - ours, 1)


def window_row(window: MainWindow, probe: Probe, row: int, duration_s: float, folder: Path) -> list[object]:
    (name, make, settings), context = ROWS[row], window.context
    source = make()
    context.configure(settings)
    context.use(source, "benchmark", start=True)
    run_until(lambda: context.source is source and context.pipeline)
    recorder, pipeline = Recorder(source, folder / f"{row}.labgi"), context.pipeline
    run_until(lambda: pipeline.image)
    is_speckle, is_looped = source.sequence is None, source.rig.simulator.loop_shots
    run_until(lambda: source.status.shots > _COMPARED_SHOTS * (not is_looped))
    early = pipeline.image
    run_for(_WARM_UP_S)
    figures, last = watch(window, probe, duration_s), pipeline.image
    pipeline.abandon()
    context.stop()
    run_until(lambda: recorder.wait(0))
    loss = (
        "–" if is_looped else under_offline_db(early if is_speckle else last, recorder.path, source.truth(0))
    )
    return [name, *figures, last.span.count if last else "–", loss]


def window_rows(duration_s: float, rows: list[int]) -> Iterator[list[object]]:
    with open_window() as window:
        probe = Probe(window)
        for row in rows:
            with tempfile.TemporaryDirectory() as folder:
                yield window_row(window, probe, row, duration_s, Path(folder))


def sums_rows() -> Iterator[list[object]]:
    limit_torch(1)
    for side, count in ((32, 300), (128, 40), (512, 8)):
        random = np.random.default_rng(0)
        block = (
            random.integers(0, 4096, (count, side, side), np.uint16),
            random.random(count),
            np.arange(count),
        )
        sums = np.zeros((3, side, side))

        def plain(block: tuple = block, sums: np.ndarray = sums) -> None:
            for pattern, bucket in zip(*block[:2], strict=True):
                sums[0] += pattern
                sums[1] += bucket * pattern
                sums[2] += pattern.sum(dtype=float) * pattern

        accumulators = (DenseAccumulator(0, None), DenseAccumulator(0, 512))
        ours = [count / seconds(lambda t=each, b=block: t.add(*b), 0.3) for each in accumulators]
        yield [f"{side}×{side}", *(round(rate) for rate in (*ours, count / seconds(plain, 0.3)))]
    spare_a_core(False)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=7, help="for each row")
    parser.add_argument("--rows", nargs="*", type=int, default=range(len(ROWS)), help="by number, from 0")
    chosen = parser.parse_args(arguments or [])
    table(
        "Running sums on one core, in shots a second",
        ["Frames", "Accumulating", "Window of 512", "NumPy, shot by shot"],
        sums_rows(),
    )
    header = ["Patterns", "Shots/s", "Lost", "Images/s", "Age: median, most (ms)", "Frames/s", "Cores"]
    table(
        "The window, live and recording",
        [*header, "Peak MB: first half, second", "Shots in the image", "dB under offline"],
        window_rows(chosen.seconds, chosen.rows),
    )


if __name__ == "__main__":
    import sys

    main(sys.argv[1:])
