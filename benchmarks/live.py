"""The live pipeline behind the real window, fed by a source that costs next to nothing.

python -m benchmarks.live [--seconds S] [--methods M ...]. With no screen, Qt draws off screen.
"""

import argparse
import time
from collections.abc import Iterator

import numpy as np
import psutil

from benchmarks.looping import looping_source
from benchmarks.measure import seconds, table
from benchmarks.window import MainWindow, open_window, run_for, run_until
from labgi.acquisition.run import Acquisition
from labgi.ghost.options import Options
from labgi.live.accumulators import DenseAccumulator
from labgi.live.settings import LiveSettings
from labgi.rig import load_rig
from labgi_models.compute import limit_torch, spare_a_core

# isort: split
from PyQt6.QtCore import QEvent, QObject, Qt, QTimer

_BEAT_MS = 10


class Probe(QObject):
    """Watches the window from inside: its pauses, each new correlation that it paints, and that one's age."""

    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        self._window, self._view = window, window.panels["Ghost image"]
        self._painted = None
        self.reset()
        self._view.correlation.canvas.viewport().installEventFilter(self)
        timer = QTimer(self)
        timer.setTimerType(Qt.TimerType.PreciseTimer)
        timer.timeout.connect(self._beat)
        timer.start(_BEAT_MS)

    def reset(self) -> None:
        self.ages_ms: list[float] = []
        self.stall_ms, self._last_beat = 0.0, time.perf_counter()

    def _beat(self) -> None:
        now = time.perf_counter()
        self.stall_ms, self._last_beat = max(self.stall_ms, 1e3 * (now - self._last_beat)), now

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Paint:
            shown, info = self._view.shown_correlation, self._window.context.info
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


def watch(window: MainWindow, probe: Probe, duration_s: float) -> list[object]:
    source, pipeline = window.context.source, window.context.pipeline
    probe.reset()
    began, shots, memory, images = time.perf_counter(), source.status.shots, [], {}
    while time.perf_counter() < began + duration_s:
        run_for(0.025)
        memory.append(memory_mb())
        if image := pipeline.image:
            images[image.span.last] = image.span.count
    elapsed, half = time.perf_counter() - began, len(memory) // 2
    summed = pipeline.correlation.span
    ages = np.percentile(probe.ages_ms, [50, 100]) if probe.ages_ms else None
    return [
        round((source.status.shots - shots) / elapsed),
        source.status.lost,
        summed.last + 1 - summed.count if window.context.settings.accumulate else "–",
        round(len(probe.ages_ms) / elapsed, 1) if probe.ages_ms else "–",
        "–" if ages is None else f"{ages[0]:.0f}, {ages[1]:.0f}",
        round(probe.stall_ms),
        round((len(images) - 1) / elapsed, 1),
        pipeline.image.span.count,
        f"{max(memory[:half]):.0f}, {max(memory[half:]):.0f}",
    ]


def window_rows(duration_s: float, methods: list[str]) -> Iterator[list[object]]:
    with open_window() as window:
        probe = Probe(window)
        context = window.context
        source = looping_source((128, 128), 2500)
        begin(window, source, LiveSettings(Options("dgi")))
        # The ring's pages count as memory once they are written.
        run_until(lambda: source.ring.written > source.ring.capacity)
        for method in methods:
            context.change_options(method=method)
            yield [f"128×128, {method}", *watch(window, probe, duration_s)]
        context.configure(LiveSettings(Options("tv"), accumulate=False, shots_per_image=2048))
        run_until(lambda: (image := context.pipeline.image) and 2000 < image.span.count <= 2048)
        yield ["128×128, tv, window of 2,048", *watch(window, probe, duration_s)]
        for side, rate_hz, loop in ((32, 20_000, 2048), (512, 150, 128)):
            begin(window, looping_source((side, side), rate_hz, loop), LiveSettings())
            yield [f"{side}×{side}, auto", *watch(window, probe, duration_s)]
        rig = load_rig("simulated-rotating").changed({"timing.rate_hz": 1000, "timing.exposure_us": 800})
        begin(window, Acquisition(rig), LiveSettings().starting_from(rig.live))
        yield ["64×64 simulated, turning, auto", *watch(window, probe, duration_s)]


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
    parser.add_argument("--methods", nargs="*", default=["dgi", "auto", "bayes", "tv"])
    chosen = parser.parse_args(arguments or [])
    table(
        "Running sums on one core, in shots a second",
        ["Frames", "Accumulating", "Window of 512", "NumPy, shot by shot"],
        sums_rows(),
    )
    header = [
        "Run",
        "Shots/s",
        "Lost",
        "Not summed",
        "Frames/s",
        "Age: median, most (ms)",
        "Longest pause (ms)",
    ]
    table(
        "The window, live",
        [*header, "Images/s", "Shots an image", "Peak MB: first half, second"],
        window_rows(chosen.seconds, chosen.methods),
    )


if __name__ == "__main__":
    import sys

    main(sys.argv[1:])
