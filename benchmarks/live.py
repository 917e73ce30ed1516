"""The live pipeline behind the real window, while it records.

python -m benchmarks.live [--seconds S] [--rows N ...] [--compare S ...]. With no screen, Qt draws off screen.
`--rows 0 --seconds 600` sets the end of a long run beside its beginning.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import labgi
from benchmarks.measure import seconds, table
from benchmarks.window import MainWindow, open_window, run_for, run_until
from labgi.acquisition.recorder import Recorder
from labgi.acquisition.run import Acquisition
from labgi.live.accumulators import DenseAccumulator
from labgi.live.results import LiveImage
from labgi.live.settings import LiveSettings
from labgi.rig import load_rig
from labgi_models.compute import limit_torch, spare_a_core
from labgi_models.optics.bases import BasisPatterns
from labgi_models.scoring import fitted_score

# isort: split
from PyQt6.QtCore import QEvent, QObject, Qt, QTimer

_BEAT_MS = 10
_WARM_UP_S = 3.0  # in which the first check is made, and a stream catches up
_SPAN_S = 10.0  # over which the figures of a row are taken
_SAMPLED_SIDE = 128  # of the pixels in which flicker is measured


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
        self.changes: list[float] = []  # from each image to the next: the deviation over the range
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
                if self._painted is not None:
                    self.changes.append(_change(self._painted, shown))
                self._painted = shown
                self.ages_ms.append(1e3 * (time.time() - info.started_unix_s - shown.span.time_s))
        return False


def _change(before: LiveImage, after: LiveImage) -> float:
    step = -(-max(after.reconstruction.values.shape) // _SAMPLED_SIDE)
    old, new = (each.reconstruction.values[..., ::step, ::step] for each in (before, after))
    return float((new - old).std() / np.ptp(new)) if old.shape == new.shape else 0.0


def memory_mb() -> float:
    return psutil.Process().memory_info().rss / 1e6


def begin(window: MainWindow, source: Acquisition, settings: LiveSettings) -> None:
    context = window.context
    context.configure(settings)
    context.use(source, "benchmark", start=True)
    run_until(lambda: context.source is source and context.pipeline and context.pipeline.image)


def simulated(name: str, **changes: object) -> Acquisition:
    return Acquisition(load_rig(name).changed({k.replace("__", "."): v for k, v in changes.items()}))


def speckle(rows: int, columns: int, rate_hz: int, grain_px: float = 3.0) -> Acquisition:
    """The shipped rig, with the light that it has in each exposure."""
    brighter = max(1.0, rate_hz / 1000)
    return simulated(
        "simulated",
        simulator__shape=[rows, columns],
        simulator__grain_px=grain_px,
        simulator__brightness=0.1 * brighter,
        timing__rate_hz=rate_hz,
        timing__exposure_us=800 / brighter,
        bucket__gain_v=80 / brighter,
    )


DMD = partial(simulated, "simulated-dmd")
LARGE_DMD = partial(DMD, patterns__shape=[256, 256], patterns__set_size=4000)
ACCUMULATE, SLIDE = LiveSettings(), LiveSettings(accumulate=False)
FADE = LiveSettings(accumulate=False, fading=True)
ROWS = (
    ("Speckle, 64×64", partial(speckle, 64, 64, 1000), ACCUMULATE),
    ("Speckle, 128×128", partial(speckle, 128, 128, 2500), ACCUMULATE),
    ("1,024 Hadamard of 128×128", DMD, ACCUMULATE),
    ("2,000 Hadamard of 256×256", LARGE_DMD, ACCUMULATE),
    ("Speckle, 64×64, sliding", partial(speckle, 64, 64, 1000), SLIDE),
    ("Speckle, 64×64, fading", partial(speckle, 64, 64, 1000), FADE),
    ("1,024 Hadamard of 128×128, sliding", DMD, SLIDE),
    ("2,000 Hadamard of 256×256, sliding", LARGE_DMD, SLIDE),
    ("Speckle, 512×512", partial(speckle, 512, 512, 100, 12), ACCUMULATE),
    ("Speckle, 1280×1024", partial(speckle, 1024, 1280, 20, 24), ACCUMULATE),
    ("A swinging object, 64×64", partial(simulated, "simulated-swinging"), ACCUMULATE),
)
HEADER = [
    "Patterns",
    "Shots/s",
    "Lost",
    "Images/s",
    "Age: median, 99 %, most (ms)",
    "Frames/s",
    "Flicker (%)",
]
HEADER += ["Cores", "MB", "Shots in the image", "dB", "Last image (s)"]


class Painted(NamedTuple):
    """An image as it was shown, to be compared with the offline one."""

    name: str
    image: LiveImage
    session: Path
    truth: np.ndarray


def watch(window: MainWindow, probe: Probe, duration_s: float) -> list[object]:
    source, memory = window.context.source, []
    probe.reset()
    began, used, shots = time.perf_counter(), time.process_time(), source.status.shots
    while (elapsed := time.perf_counter() - began) < duration_s:
        window.panels["Ghost image"].bring_forward()  # a motion brings its own view forward
        run_for(0.1)
        memory.append(memory_mb())
    image = window.context.pipeline.image
    return [
        round((source.status.shots - shots) / elapsed),
        source.status.lost,
        round(len(probe.ages_ms) / elapsed, 1),
        "{:.0f}, {:.0f}, {:.0f}".format(*np.percentile(probe.ages_ms or [np.nan], [50, 99, 100])),
        round(probe.ticks / elapsed),
        round(100 * max(probe.changes, default=np.nan), 1),
        round((time.process_time() - used) / elapsed, 2),
        round(max(memory)),
        image.span.count,
        psnr(image.reconstruction.values, source.truth(image.span.last)),
    ]


def psnr(values: np.ndarray, truth: np.ndarray) -> float:
    return round(fitted_score(values, truth).psnr, 1)


def compared(painted: Painted) -> list[object]:
    session, span = labgi.open_session(painted.session), painted.image.span
    first, last = np.searchsorted(session.measurement().triggers, [span.first, span.last])
    shots = session.measurement(slice(first, last + 1))
    ours, offline = (
        psnr(each.values, painted.truth) for each in (painted.image.reconstruction, labgi.reconstruct(shots))
    )
    is_basis = isinstance(shots.patterns, BasisPatterns)
    plain = psnr(labgi.reconstruct(shots, method="lsq").values, painted.truth) if is_basis else "–"
    return [painted.name, len(shots), ours, offline, round(offline - ours, 1), plain]


def window_row(
    window: MainWindow, probe: Probe, row: int, chosen: argparse.Namespace, folder: Path, kept: list[Painted]
) -> Iterator[list[object]]:
    (name, make, settings), context = ROWS[row], window.context
    source = make()
    context.configure(settings)
    context.use(source, "benchmark", start=True)
    run_until(lambda: context.source is source and context.pipeline)
    recorder, pipeline = Recorder(source, folder / f"{row}.labgi"), context.pipeline

    def keep() -> None:
        if pipeline.image is not None and not source.ring.closed:
            kept.append(Painted(name, pipeline.image, recorder.path, source.truth(0)))

    for moment_s in chosen.compare:
        QTimer.singleShot(round(1e3 * moment_s), keep)
    run_for(_WARM_UP_S)
    run_until(lambda: pipeline.image)
    figures = watch(window, probe, min(chosen.seconds, _SPAN_S))
    if chosen.seconds >= 3 * _SPAN_S:
        yield [name, *figures, "–"]
        yield ["The middle of that run", *watch(window, probe, chosen.seconds - 2 * _SPAN_S), "–"]
        name, figures = "Its last ten seconds", watch(window, probe, _SPAN_S)
    stopped = time.perf_counter()
    context.stop()
    run_until(lambda: source.ring.closed and pipeline.settled, 600)
    yield [name, *figures, round(time.perf_counter() - stopped, 2)]
    run_until(lambda: recorder.wait(0))


def window_rows(chosen: argparse.Namespace, folder: Path, kept: list[Painted]) -> Iterator[list[object]]:
    with open_window() as window:
        probe = Probe(window)
        for row in chosen.rows:
            yield from window_row(window, probe, row, chosen, folder, kept)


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
    parser.add_argument("--seconds", type=float, default=_SPAN_S, help="for each row")
    parser.add_argument("--rows", nargs="*", type=int, default=range(len(ROWS)), help="by number, from 0")
    parser.add_argument(
        "--compare",
        nargs="*",
        type=float,
        default=[],
        help="seconds into each run at which its image is set beside the offline one, which takes a minute",
    )
    chosen, kept = parser.parse_args(arguments or []), []
    with tempfile.TemporaryDirectory() as folder:
        table("The window, live and recording", HEADER, window_rows(chosen, Path(folder), kept))
        if kept:
            header = ["Patterns", "Shots", "Live", "Offline", "Under offline", "Plain inverse"]
            table("Fitted PSNR of the same shots, in dB", header, map(compared, kept))
    if not arguments:
        header = ["Frames", "Accumulating", "Window of 512", "NumPy, shot by shot"]
        table("Running sums on one core, in shots a second", header, sums_rows())


if __name__ == "__main__":
    import sys

    main(sys.argv[1:])
