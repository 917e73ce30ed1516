"""A row of small controls, each with its tooltip."""

from collections.abc import Callable

from PyQt6.QtWidgets import QCheckBox, QHBoxLayout, QLabel, QPushButton, QSpinBox, QToolButton, QWidget

from labgi_ui.theme import icon
from labgi_ui.widgets.text import plain_tip


def row(*items: QWidget | str) -> QHBoxLayout:
    """Widgets and their labels, from the left."""
    layout = QHBoxLayout()
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(6)
    for item in items:
        layout.addWidget(QLabel(item) if isinstance(item, str) else item)
    layout.addStretch()
    return layout


def button(text: str, tip: str, run: Callable[[], object]) -> QPushButton:
    widget = QPushButton(text)
    widget.setToolTip(plain_tip(tip))
    widget.clicked.connect(lambda: run())
    return widget


def icon_button(name: str, tip: str, run: Callable[[], object]) -> QToolButton:
    widget = QToolButton()
    widget.setIcon(icon(name))
    widget.setAutoRaise(True)
    widget.setToolTip(plain_tip(tip))
    widget.clicked.connect(lambda: run())
    return widget


def check_box(text: str, tip: str, changed: Callable[[], object]) -> QCheckBox:
    widget = QCheckBox(text)
    widget.setToolTip(plain_tip(tip))
    widget.toggled.connect(lambda: changed())
    return widget


def counter(low: int, high: int, tip: str, lowest_text: str = "") -> QSpinBox:
    widget = QSpinBox()
    widget.setRange(low, high)
    widget.setSpecialValueText(lowest_text)
    widget.setToolTip(plain_tip(tip))
    return widget
