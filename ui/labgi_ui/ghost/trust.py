"""The dock that says how far the image can be trusted, with no truth to compare it with."""

import math

from PyQt6.QtWidgets import QVBoxLayout

from labgi.live.results import LiveImage
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.widgets.text import Readings, Text

_TIPS = {
    "Signal": "Whether the buckets hold an image for these patterns, beyond what shifted buckets show.",
    "Fits the data": "Whether the image predicts unseen buckets at least as well as the textbook image does.",
    "Contrast to noise": "Bright less dark in the textbook image, over the noise in one pixel.",
    "Halves agree": "The correlation between two images, each from half the shots: 0 for noise, 1 at best.",
    "Prediction error": "The held-out residual: the error in unseen buckets over their spread. 0 is exact.",
    "Independent shots": "The shots with a new pattern. A diffuser or a basis repeats with every cycle.",
    "PSNR": "Against the simulated object, after a fitted gain and offset. A real bench has no such truth.",
    "SSIM": "The structural similarity to the simulated object: 1 is a perfect likeness.",
}


class TrustPanel(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.readings = Readings(_TIPS)
        self.notes = Text(wrap=True)
        self._shown: LiveImage | None = None
        column = QVBoxLayout(self)
        column.setContentsMargins(6, 6, 6, 6)
        column.addWidget(self.readings)
        column.addWidget(self.notes)
        column.addStretch()

    def refresh(self) -> None:
        image = self.context.pipeline.image if self.context.pipeline else None
        self._show_scores()
        if image is self._shown:
            return
        self._shown = image
        if image is None:
            self.readings.clear()
            self.notes.say("")
            return
        result, trust = image.reconstruction, image.reconstruction.trust
        for name, holds in (("Signal", result.has_signal), ("Fits the data", result.fits)):
            self.readings[name].say("yes" if holds else "no", "good" if holds else "bad")
        for name, value, digits in (
            ("Contrast to noise", trust.contrast_to_noise, 1),
            ("Halves agree", trust.split_half, 2),
            ("Prediction error", trust.held_out_residual, 2),
            ("Independent shots", trust.independent_shots, 0),
        ):
            self.readings[name].say(f"{value:,.{digits}f}" if math.isfinite(value) else "–")
        scope = ["These figures are of the newest shots that were checked."] * image.is_streamed
        self.notes.say("\n".join([*result.warnings, *scope]), "warning" if result.warnings else "plain")

    def _show_scores(self) -> None:
        metrics = self.context.pipeline.meter.newest if self.context.pipeline else None
        is_known = metrics is not None and metrics.psnr_db is not None
        for name in ("PSNR", "SSIM"):
            self.readings.show_row(name, is_known)
        if metrics is not None and is_known:
            self.readings["PSNR"].say(f"{metrics.psnr_db:.1f} dB")
            self.readings["SSIM"].say(f"{metrics.ssim:.2f}")
