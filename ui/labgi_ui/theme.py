"""A dim theme, for a dark room."""

from typing import Literal

import pyqtgraph as pg
from PyQt6.QtGui import QColor, QPalette
from PyQt6.QtWidgets import QApplication

Tone = Literal["plain", "good", "warning", "bad"]

BACKGROUND = "#1d2025"
CANVAS = "#121417"
TEXT = "#ccd0d6"
DIM = "#8d949e"
ACCENT = "#56a8d9"
TONES: dict[Tone, str] = {"plain": TEXT, "good": "#6cc788", "warning": "#e6b450", "bad": "#f07f78"}

_STYLE = f"""
QDockWidget::title {{ background: #282c33; padding: 3px 6px; }}
QToolBar {{ border: none; spacing: 4px; padding: 2px; }}
QToolButton:checked {{ color: {ACCENT}; }}
QTabWidget::pane {{ border: none; }}
QToolTip {{ color: {TEXT}; background: #282c33; border: 1px solid {DIM}; }}
"""


def apply_theme(app: QApplication) -> None:
    pg.setConfigOptions(imageAxisOrder="row-major", background=CANVAS, foreground=DIM)
    role = QPalette.ColorRole
    palette = QPalette(QColor("#30353d"), QColor(BACKGROUND))
    for roles, colour in (
        ((role.WindowText, role.Text, role.ButtonText), TEXT),
        ((role.Base, role.HighlightedText), CANVAS),
        ((role.AlternateBase,), BACKGROUND),
        ((role.Highlight, role.Link, role.Accent), ACCENT),
        ((role.PlaceholderText,), DIM),
    ):
        for each in roles:
            palette.setColor(each, QColor(colour))
    for each in (role.WindowText, role.Text, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, each, QColor("#5f656e"))
    app.setStyle("Fusion")
    app.setPalette(palette)
    app.setStyleSheet(_STYLE)
