"""The toolbar's fields, and the status bar's account of the run."""

import math
from typing import Literal

from PyQt6.QtCore import QSignalBlocker, pyqtSignal
from PyQt6.QtWidgets import QComboBox, QDoubleSpinBox, QSizePolicy, QWidget

from labgi.acquisition.run import Acquisition
from labgi.studies.plans import Plan
from labgi_ui.context import Context
from labgi_ui.theme import Tone
from labgi_ui.widgets.choices import CompactNumber
from labgi_ui.widgets.rows import counter, row
from labgi_ui.widgets.text import plain_tip

Ending = Literal["stop", "shots", "cycles", "steady"]

# Each ending: its words, and its number's suffix, first value, greatest value and tooltip.
_ENDINGS: dict[Ending, tuple[str, str, int, int, str]] = {
    "stop": ("Until I stop it", "", 1, 1, ""),
    "shots": ("A number of shots", "", 2000, 10**9, "A lost shot is made up for."),
    "cycles": ("Whole cycles", "", 1, 10**6, "How many times the patterns or the phase steps go round."),
    "steady": (
        "Until it is steady",
        " %",
        5,
        99,
        "The run ends once the newest half of its shots changed the image by less than this.",
    ),
}


class PlanField(QWidget):
    """When a run ends."""

    changed = pyqtSignal()

    def __init__(self, may_be_endless: bool = True) -> None:
        super().__init__()
        self.ending = QComboBox()
        self.ending.setToolTip("When the next run ends.")
        for name, (words, *_) in _ENDINGS.items():
            if may_be_endless or name != "stop":
                self.ending.addItem(words, name)
        self.number = counter(1, 1, "")
        self.number.setFixedWidth(12 * self.fontMetrics().horizontalAdvance("0"))
        self.setLayout(row(self.ending, self.number))
        self.ending.currentIndexChanged.connect(self._show_ending)
        self.number.valueChanged.connect(self.changed)
        self._show_ending()

    @property
    def plan(self) -> Plan:
        ending, number = self.ending.currentData(), self.number.value()
        return Plan(
            number if ending == "shots" else None,
            number if ending == "cycles" else None,
            number / 100 if ending == "steady" else None,
        )

    def _show_ending(self) -> None:
        _, suffix, first, greatest, tip = _ENDINGS[self.ending.currentData()]
        with QSignalBlocker(self.number):
            self.number.setMaximum(greatest)
            self.number.setValue(first)
        self.number.setSuffix(suffix)
        self.number.setToolTip(plain_tip(tip))
        self.number.setVisible(bool(tip))
        self.changed.emit()


def pixel_size_field(context: Context) -> QDoubleSpinBox:
    box = CompactNumber(
        "The width on the object of one pixel, before binning. It sets the scale bars and the measured "
        "lengths, and is saved with the rig and with each recording.",
        0,
        1e9,
        " µm",
    )
    box.setSizePolicy(QSizePolicy())
    box.setSpecialValueText("unknown")
    box.setFixedWidth(13 * box.fontMetrics().horizontalAdvance("0"))
    box.valueChanged.connect(lambda size: context.set_pixel_size(size or None))

    def show() -> None:
        if box.value() != (context.pixel_size_um or 0):  # or it would rewrite what is being typed
            box.setValue(context.pixel_size_um or 0)

    context.pixel_size_changed.connect(show)
    return box


def run_progress(context: Context) -> tuple[str, Tone]:
    source = context.source
    if not isinstance(source, Acquisition) or context.info is None:
        return "", "plain"
    status, change = source.status, context.steadiness.change
    parts = [f"{status.shots:,}{f' of {context.most_shots:,}' if context.most_shots else ''} shots"]
    if context.running and context.plan.until_steady and math.isfinite(change):
        parts.append(f"still changing by {change:.0%}")
    if status.lost:
        parts.append(f"{status.lost:,} lost")
    return ", ".join(parts), "warning" if status.lost else "plain"
