"""The dock of rates, latency, losses and scores."""

from PyQt6.QtWidgets import QVBoxLayout

from labgi.live.metrics import Metrics
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.widgets.text import Readings

_TIPS = {
    "Shots a second": "Paired shots that reach the ring, averaged over two seconds.",
    "Images a second": "Reconstructions by the chosen method, averaged over two seconds.",
    "Latency": "From a shot's arrival in the ring to the correlation, and to the reconstruction, in ms.",
    "Ring fill": "How far the slowest reader is behind, as a share of the ring. A recording stops at 100 %.",
    "Lost shots": "Triggers that gave no shot. Each costs one shot, and never shifts the others.",
    "Dropped; missed": "Frames that were exposed but not delivered, and triggers that a camera ignored.",
    "PSNR; SSIM": "Against the simulated object, after a fitted gain and offset. A real bench has no truth.",
}


class MetricsPanel(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.readings = Readings(_TIPS)
        self._shown: Metrics | None = None
        column = QVBoxLayout(self)
        column.setContentsMargins(6, 6, 6, 6)
        column.addWidget(self.readings)
        column.addStretch()

    def refresh(self) -> None:
        metrics = self.context.pipeline.meter.newest if self.context.pipeline else None
        if metrics is self._shown:
            return
        self._shown, readings = metrics, self.readings
        if metrics is None:
            readings.clear()
            return
        latencies = (metrics.correlation_latency_ms, metrics.image_latency_ms)
        readings["Shots a second"].say(f"{metrics.shots_per_s:,.{0 if metrics.shots_per_s > 20 else 1}f}")
        readings["Images a second"].say(f"{metrics.images_per_s:.1f}")
        readings["Latency"].say("; ".join("–" if ms is None else f"{ms:,.0f} ms" for ms in latencies))
        readings["Ring fill"].say(
            f"{metrics.ring_fill:.0%}", "warning" if metrics.ring_fill > 0.5 else "plain"
        )
        readings["Lost shots"].say(f"{metrics.lost:,}", "warning" if metrics.lost else "plain")
        readings["Dropped; missed"].say(f"{metrics.dropped_frames:,}; {metrics.missed_triggers:,}")
        known = metrics.psnr_db is not None
        readings["PSNR; SSIM"].say(f"{metrics.psnr_db:.1f} dB; {metrics.ssim:.2f}" if known else "–")
