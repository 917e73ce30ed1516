"""The dock that says how far the image can be trusted, with no truth to compare it with."""

import math

from PyQt6.QtWidgets import QVBoxLayout

from labgi.live.results import LiveImage
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.widgets.text import Readings, Text

_TIPS = {
    "Signal": "Whether the buckets hold an image for these patterns, beyond what shifted buckets show.",
    "Fits": "Whether the image predicts buckets that it has not seen, as well as the textbook image does.",
    "Contrast to noise": "Bright less dark in the textbook image, over the noise in one pixel.",
    "Split half": "The correlation between the images of two halves of the shots: 0 for noise, 1 at best.",
    "Held-out residual": "The error in predicting unseen buckets, over their spread: 1 is no skill, 0 exact.",
    "Independent shots": "The shots with a new pattern. A diffuser or a basis repeats with every cycle.",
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
        if image is self._shown:
            return
        self._shown = image
        if image is None:
            self.readings.clear()
            self.notes.say("")
            return
        result, trust = image.reconstruction, image.reconstruction.trust
        for name, holds in (("Signal", result.has_signal), ("Fits", result.fits)):
            self.readings[name].say("yes" if holds else "no", "good" if holds else "bad")
        for name, value, digits in (
            ("Contrast to noise", trust.contrast_to_noise, 1),
            ("Split half", trust.split_half, 2),
            ("Held-out residual", trust.held_out_residual, 2),
            ("Independent shots", trust.independent_shots, 0),
        ):
            self.readings[name].say(f"{value:,.{digits}f}" if math.isfinite(value) else "–")
        scope = ["These figures are of the newest shots that were checked."] * image.is_streamed
        self.notes.say("\n".join([*result.warnings, *scope]), "warning" if result.warnings else "plain")
