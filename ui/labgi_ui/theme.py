"""A dim theme, for a dark room."""

from functools import cache
from pathlib import Path
from typing import Literal

import pyqtgraph as pg
from PyQt6.QtGui import QColor, QIcon, QPalette
from PyQt6.QtWidgets import QApplication

Tone = Literal["plain", "good", "warning", "bad"]

BACKGROUND = "#1d2025"
CANVAS = "#121417"
RAISED = "#282c33"
BORDER = "#3d434d"
TEXT = "#ccd0d6"
DIM = "#8d949e"
ACCENT = "#56a8d9"
TONES: dict[Tone, str] = {"plain": TEXT, "good": "#6cc788", "warning": "#e6b450", "bad": "#f07f78"}
CURVES = (ACCENT, TONES["warning"], TONES["good"], TONES["bad"], "#b794e6", TEXT, "#5fd0c5", "#e58fc4")

_ICONS = Path(__file__).with_name("icons")
_STYLE = f"""
QDockWidget::title {{ background: {RAISED}; padding: 4px 8px; }}
QMainWindow::separator {{ background: {CANVAS}; width: 3px; height: 3px; }}
QToolBar {{ border: none; border-bottom: 1px solid {CANVAS}; spacing: 4px; padding: 2px 4px; }}
QToolButton:checked {{ color: {ACCENT}; }}
QTabWidget::pane {{ border: none; }}
QTabBar {{ qproperty-drawBase: 0; }}
QTabBar::tab {{ color: {DIM}; padding: 5px 7px; border: none; border-bottom: 2px solid {RAISED}; }}
QTabBar::tab:hover {{ color: {TEXT}; }}
QTabBar::tab:selected {{ color: {TEXT}; border-bottom-color: {ACCENT}; }}
QCheckBox::indicator, QListView::indicator {{
    width: 13px; height: 13px; border: 1px solid {DIM}; border-radius: 3px; background: {CANVAS};
}}
QCheckBox::indicator:checked, QListView::indicator:checked {{
    image: url("{(_ICONS / "check.svg").as_posix()}"); background: {ACCENT}; border-color: {ACCENT};
}}
QCheckBox::indicator:disabled {{ border-color: {BORDER}; }}
QCheckBox::indicator:checked:disabled {{ background: {BORDER}; }}
QLineEdit[frame="true"] {{ border: 1px solid {BORDER}; padding: 2px; background: {CANVAS}; }}
QLineEdit[frame="true"]:focus {{ border-color: {ACCENT}; }}
QDialogButtonBox {{ dialogbuttonbox-buttons-have-icons: 0; }}
QStatusBar {{ border-top: 1px solid {CANVAS}; }}
QStatusBar::item {{ border: none; }}
QToolTip {{ color: {TEXT}; background: {RAISED}; border: 1px solid {DIM}; }}
"""


@cache
def icon(name: str) -> QIcon:
    """One of the files in icons/."""
    return QIcon(str(_ICONS / f"{name}.svg"))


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
    app.setWindowIcon(icon("labgi"))
