"""Input widgets that suit a narrow dock."""

from collections.abc import Iterable

from PyQt6.QtCore import QLocale
from PyQt6.QtWidgets import QComboBox, QDoubleSpinBox, QSizePolicy

from labgi_ui.widgets.text import plain_tip


def narrow_combo(tip: str, names: Iterable[str] = ()) -> QComboBox:
    """A menu that a long name cannot widen."""
    combo = QComboBox()
    combo.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo.setMinimumContentsLength(6)
    combo.setToolTip(plain_tip(tip))
    combo.addItems(names)
    return combo


class CompactNumber(QDoubleSpinBox):
    """A number of any size, with no trailing zeros. It is reported when it has been typed."""

    def __init__(self, tip: str, low: float, high: float, suffix: str = "") -> None:
        super().__init__()
        self.setLocale(QLocale.c())
        self.setDecimals(9)
        self.setRange(low, high)
        self.setSuffix(suffix)
        self.setKeyboardTracking(False)
        self.setStepType(QDoubleSpinBox.StepType.AdaptiveDecimalStepType)
        self.setToolTip(plain_tip(tip))

    def textFromValue(self, value: float) -> str:
        return f"{value:.9f}".rstrip("0").rstrip(".")


def number_box(tip: str, low: float, high: float, decimals: int = 0, suffix: str = "") -> QDoubleSpinBox:
    """A number that is reported when it has been typed, and not digit by digit."""
    box = QDoubleSpinBox()
    box.setDecimals(decimals)
    box.setRange(low, high)
    box.setSingleStep(10 ** -max(0, decimals - 2))
    box.setSuffix(suffix)
    box.setKeyboardTracking(False)
    box.setToolTip(plain_tip(tip))
    box.setMinimumWidth(70)
    box.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    return box
