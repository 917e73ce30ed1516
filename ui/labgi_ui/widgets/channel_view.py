"""An image of any number of channels: three as colour, and others with a slider and a spectrum."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QHBoxLayout, QSlider, QWidget

from labgi_ui.theme import Tone
from labgi_ui.widgets.image_view import ImageView, range_of
from labgi_ui.widgets.text import Text
from labgi_ui.widgets.trace import Trace

_COLOURS = 3  # red, green and blue


class ChannelView(ImageView):
    """A ghost image. All the channels share one scale, so that they can be compared."""

    def __init__(self, title: str, *, tools: bool = False) -> None:
        self.channels: NDArray[Any] | None = None  # (C, H, W), unless they show as colour
        self.slider, self._number = QSlider(Qt.Orientation.Horizontal), Text()
        self.spectrum = Trace("Mean spectrum", "Channel")
        super().__init__(title, tools=tools, relative=True)
        self.slider.setToolTip("The channel to show.")
        self.slider.valueChanged.connect(self._show_channel)
        self._chooser = QWidget()
        row = QHBoxLayout(self._chooser)
        row.setContentsMargins(0, 0, 0, 0)
        row.addWidget(self._number, stretch=1)
        row.addWidget(self.slider, stretch=2)
        self.column.addWidget(self._chooser)
        self.column.addWidget(self.spectrum, stretch=1)
        self.column.setStretchFactor(self.canvas, 2)
        self._keep(None)

    def set_channels(self, values: NDArray[Any]) -> None:
        """Show (H, W) or (C, H, W)."""
        is_stack = values.ndim == 3 and len(values) != _COLOURS
        self._keep(values if is_stack else None)
        if is_stack:
            self.slider.setMaximum(len(values) - 1)
            self._show_channel()
        else:
            self.set_image(values if values.ndim == 2 else np.moveaxis(values, 0, 2))

    def clear(self, notice: str = "", tone: Tone = "plain") -> None:
        self._keep(None)
        super().clear(notice, tone)

    def read_pixel(self) -> None:
        super().read_pixel()
        if self.channels is None:
            return
        if (pixel := self.pointed_pixel) is None:
            title, spectrum = "Mean spectrum", self._mean
        else:
            title, spectrum = "Spectrum under the pointer", self.channels[:, *pixel]
        self.spectrum.title.say(title)
        self.spectrum.set_data(np.arange(len(spectrum)), spectrum / self.bar.scale)

    def _keep(self, channels: NDArray[Any] | None) -> None:
        self.channels = channels
        for widget in (self._chooser, self.spectrum):
            widget.setVisible(channels is not None)
        if channels is not None:
            self._mean, self._levels = channels.mean((1, 2)), range_of(np.moveaxis(channels, 0, 2))

    def _show_channel(self) -> None:
        if self.channels is not None:
            self._number.say(f"Channel {self.slider.value()}")
            self.set_image(self.channels[self.slider.value()], self._levels)
