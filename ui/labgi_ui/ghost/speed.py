"""The dock of rates, delays and losses."""

from PyQt6.QtWidgets import QVBoxLayout

from labgi.live.metrics import Metrics
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.widgets.text import Readings

_TIPS = {
    "Shots a second": "Shots that arrived whole, averaged over two seconds.",
    "Images a second": "Reconstructions by the chosen method, averaged over two seconds.",
    "Image delay": "From a shot's arrival to the reconstruction that uses it.",
    "Correlation delay": "From a shot's arrival to the plain correlation that uses it.",
    "Backlog": "The share of the shot memory that is still waiting to be read. A recording stops at 100 %.",
    "Lost shots": "Triggers that gave no shot. Each costs one shot, and never shifts the others.",
    "Dropped frames": "Of the lost shots: frames that a camera exposed, but never delivered.",
    "Missed triggers": "Of the lost shots: triggers that a camera ignored.",
}


class SpeedPanel(Panel):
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
        readings["Shots a second"].say(f"{metrics.shots_per_s:,.{0 if metrics.shots_per_s > 20 else 1}f}")
        readings["Images a second"].say(f"{metrics.images_per_s:.1f}")
        for name, ms in (
            ("Image delay", metrics.image_latency_ms),
            ("Correlation delay", metrics.correlation_latency_ms),
        ):
            readings[name].say("–" if ms is None else f"{ms:,.0f} ms")
        readings["Backlog"].say(f"{metrics.ring_fill:.0%}", "warning" if metrics.ring_fill > 0.5 else "plain")
        for name, count in (
            ("Lost shots", metrics.lost),
            ("Dropped frames", metrics.dropped_frames),
            ("Missed triggers", metrics.missed_triggers),
        ):
            readings[name].say(f"{count:,}", "warning" if count else "plain")
