"""Input widgets that suit a narrow dock."""

from collections.abc import Iterable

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
