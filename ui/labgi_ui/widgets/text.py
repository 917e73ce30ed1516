"""Labels that show text as text. A bare QLabel would read a file called `<b>.npy` as markup."""

import html
import math
from collections.abc import Mapping

from PyQt6.QtCore import Qt
from PyQt6.QtGui import QColor, QPalette
from PyQt6.QtWidgets import QFormLayout, QLabel, QSizePolicy, QWidget

from labgi_ui.theme import TONES, Tone


def plain_tip(text: str) -> str:
    """`text` as a tooltip, which Qt wraps and never reads as markup."""
    return f"<qt>{html.escape(text)}</qt>"


def number_text(value: float) -> str:
    """To three figures, with an exponent only where nothing else is readable."""
    if not math.isfinite(value):
        return "–"
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value + 0.0:.3g}"


class Text(QLabel):
    """A plain-text label. Unless it wraps, it is clipped rather than widen its panel."""

    def __init__(self, text: str = "", *, wrap: bool = False, bold: bool = False, scale: float = 1.0) -> None:
        super().__init__()
        self.tone: Tone = "plain"
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(wrap)
        policy = self.sizePolicy()
        policy.setHorizontalPolicy(QSizePolicy.Policy.Ignored)
        self.setSizePolicy(policy)
        font = self.font()
        font.setBold(bold)
        font.setPointSizeF(font.pointSizeF() * scale)
        self.setFont(font)
        self.setText(text)

    def say(self, text: str, tone: Tone = "plain") -> None:
        self.setText(text)
        if tone != self.tone:
            self.tone = tone
            palette = self.palette()
            palette.setColor(QPalette.ColorRole.WindowText, QColor(TONES[tone]))
            self.setPalette(palette)


def form_layout(parent: QWidget | None = None) -> QFormLayout:
    """A form whose fields take the width of a narrow dock."""
    form = QFormLayout(parent)
    form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    form.setContentsMargins(6, 6, 6, 6)
    form.setVerticalSpacing(4)
    form.setHorizontalSpacing(10)
    return form


class Readings(QWidget):
    """A column of named values, from a mapping of each name to its tooltip. `readings[name]` is a `Text`."""

    def __init__(self, tips: Mapping[str, str]) -> None:
        super().__init__()
        self._form = form_layout(self)
        self._form.setContentsMargins(0, 0, 0, 0)
        self._values = {name: Text("–") for name in tips}
        for name, value in self._values.items():
            label = QLabel(name)
            for widget in (label, value):
                widget.setToolTip(plain_tip(tips[name]))
            self._form.addRow(label, value)

    def __getitem__(self, name: str) -> Text:
        return self._values[name]

    def show_row(self, name: str, is_shown: bool) -> None:
        self._form.setRowVisible(self._values[name], is_shown)

    def clear(self) -> None:
        for value in self._values.values():
            value.say("–")
