"""Rates, latency, losses and scores. A simulated object's truth reaches this module and no other."""

import time
from collections import deque
from dataclasses import dataclass

from labgi.acquisition.source import Source
from labgi.live.preview import Previewer
from labgi.live.results import LiveImage
from labgi.live.running_sums import RunningSums
from labgi.live.stage import Stage
from labgi_models.scoring import Score, fitted_score

_PERIOD_S = 0.25
_RATE_SAMPLES = 9  # rates are averaged over two seconds
_SCORE_RESTS = 20  # times as long as a score took, which for a large image is long
_HISTORY_S = 12 * 3600


@dataclass(frozen=True, slots=True)
class Metrics:
    """None stands for what is not known. Scores are taken after a fitted gain and offset."""

    time_s: float = 0.0
    shots: int = 0
    shots_per_s: float = 0.0
    images_per_s: float = 0.0
    correlation_latency_ms: float | None = None
    image_latency_ms: float | None = None
    ring_fill: float = 0.0
    lost: int = 0
    dropped_frames: int = 0
    missed_triggers: int = 0
    method: str | None = None
    has_signal: bool | None = None
    psnr_db: float | None = None
    ssim: float | None = None

    def __str__(self) -> str:
        rates = f"{self.shots:,} shots, {self.shots_per_s:,.0f} a second, {self.lost} lost"
        if self.method is None:
            return rates
        scores = "" if self.psnr_db is None else f", PSNR {self.psnr_db:.1f} dB, SSIM {self.ssim:.2f}"
        return f"{rates}; {self.method}{scores if self.has_signal else ', no signal'}"


class Meter:
    def __init__(self, source: Source, sums: RunningSums, previewer: Previewer) -> None:
        self._source, self._ring, self._sums, self._previewer = source, source.ring, sums, previewer
        self._began = time.monotonic()
        self._counts = deque([(0.0, self._ring.written, 0)], maxlen=_RATE_SAMPLES)
        self._scored: tuple[LiveImage | None, Score | None] = (None, None)
        self._scores_due_s = 0.0
        self.newest = Metrics()
        self.history: deque[Metrics] = deque(maxlen=_HISTORY_S)  # one a second, while the run lasts
        self.problem = ""
        self.stage = Stage("metrics", self._step, self._failed)

    def measure(self) -> Metrics:
        now, ring = time.monotonic() - self._began, self._ring
        then, shots, images = self._counts[0]
        span_s = max(now - then, _PERIOD_S)
        status, correlation, image = self._source.status, self._sums.newest, self._previewer.newest
        scores = self._score(image)
        slow = image is not None and image.latency_s > 0.5 and not ring.closed  # too few images to count
        return Metrics(
            time_s=now,
            shots=ring.written,
            shots_per_s=(ring.written - shots) / span_s,
            images_per_s=1 / image.latency_s
            if image and slow
            else (self._previewer.images - images) / span_s,
            correlation_latency_ms=None if correlation is None else 1e3 * correlation.latency_s,
            image_latency_ms=None if image is None else 1e3 * image.latency_s,
            ring_fill=ring.fill,
            lost=status.lost,
            dropped_frames=status.dropped_frames,
            missed_triggers=status.missed_triggers,
            method=None if image is None else image.reconstruction.method,
            has_signal=None if image is None else image.reconstruction.has_signal,
            psnr_db=None if scores is None else scores.psnr,
            ssim=None if scores is None else scores.ssim,
        )

    def _step(self) -> float:
        self.newest = metrics = self.measure()
        self._counts.append((metrics.time_s, metrics.shots, self._previewer.images))
        if not self.history or (
            metrics.time_s >= self.history[-1].time_s + 1
            and (not self._ring.closed or metrics.shots != self.history[-1].shots)
        ):
            self.history.append(metrics)
        return _PERIOD_S

    def _score(self, image: LiveImage | None) -> Score | None:
        if image is None:
            return None
        scored, scores = self._scored
        if image is not scored and (time.monotonic() >= self._scores_due_s or self._ring.closed):
            result, began = image.reconstruction, time.monotonic()
            base = image.span.first + round(image.options.base_shot)
            truth = self._source.truth(
                image.span.last if result.motion is None or image.is_streamed else max(0, base)
            )
            scores = None
            if truth is not None and truth.shape == result.values.shape:
                scores = fitted_score(result.values, truth)
            self._scored = (image, scores)
            self._scores_due_s = began + _SCORE_RESTS * (time.monotonic() - began)
        return scores

    def _failed(self, problem: str) -> None:
        self.problem = problem
