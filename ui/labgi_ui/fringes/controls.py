"""Small controls and file dialogs that the fringe pages share."""

from collections.abc import Callable
from pathlib import Path

from PyQt6.QtWidgets import QCheckBox, QFileDialog, QHBoxLayout, QLabel, QPushButton, QSpinBox, QWidget

from labgi_ui.widgets.text import plain_tip

_FORMATS = {
    "Float TIFF (*.tif)": ".tif",
    "PNG picture (*.png)": ".png",
    "PDF figure (*.pdf)": ".pdf",
    "SVG figure (*.svg)": ".svg",
    "NumPy array (*.npy)": ".npy",
}


def row(*items: QWidget | str) -> QHBoxLayout:
    """Widgets and their labels, from the left."""
    layout = QHBoxLayout()
    layout.setContentsMargins(0, 0, 0, 0)
    for item in items:
        layout.addWidget(QLabel(item) if isinstance(item, str) else item)
    layout.addStretch()
    return layout


def button(text: str, tip: str, run: Callable[[], object]) -> QPushButton:
    widget = QPushButton(text)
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


def choose_files(parent: QWidget, title: str) -> list[Path]:
    return [Path(name) for name in QFileDialog.getOpenFileNames(parent, title)[0]]


def choose_output(parent: QWidget, suggestion: Path) -> tuple[Path, bool] | None:
    """A file to write, and whether the dialog has asked about replacing that very file."""
    name, chosen = QFileDialog.getSaveFileName(parent, "Save", str(suggestion), ";;".join(_FORMATS))
    if not name:
        return None
    if Path(name).suffix.lower() in (*_FORMATS.values(), ".tiff"):
        return Path(name), True
    return Path(name + _FORMATS.get(chosen, ".tif")), False
