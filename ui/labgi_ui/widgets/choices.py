"""Input widgets that suit a narrow dock."""

from collections.abc import Iterable

from PyQt6.QtCore import QLocale, Qt
from PyQt6.QtGui import QValidator, QWheelEvent
from PyQt6.QtWidgets import QComboBox, QDoubleSpinBox, QSizePolicy

from labgi_ui.widgets.text import plain_tip


class _Combo(QComboBox):
    def wheelEvent(self, event: QWheelEvent | None) -> None:
        """Scrolling through a form must not change what passes under the pointer."""
        if event is not None:
            event.ignore()


def narrow_combo(tip: str, names: Iterable[str] = ()) -> QComboBox:
    """A menu that a long name cannot widen."""
    combo = _Combo()
    combo.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo.setMinimumContentsLength(6)
    combo.setToolTip(plain_tip(tip))
    combo.addItems(names)
    return combo


class CompactNumber(QDoubleSpinBox):
    """A number of any size, with no trailing zeros."""

    def __init__(self, tip: str, low: float, high: float, suffix: str = "") -> None:
        super().__init__()
        self.setLocale(QLocale.c())
        self.setDecimals(9)
        self.setRange(low, high)
        self.setSuffix(suffix)
        self.setStepType(QDoubleSpinBox.StepType.AdaptiveDecimalStepType)
        self.setToolTip(plain_tip(tip))

        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def wheelEvent(self, event: QWheelEvent | None) -> None:
        if self.hasFocus():
            super().wheelEvent(event)
        elif event is not None:
            event.ignore()

    def validate(self, text: str | None, position: int) -> tuple[QValidator.State, str, int]:
        """Qt would drop a decimal comma, and read 12,5 as 125."""
        return super().validate((text or "").replace(",", "."), position)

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
