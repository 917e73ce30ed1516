"""Errors and news: a banner for what must not be missed, and a dock with everything."""

import time

from PyQt6.QtCore import QUrl
from PyQt6.QtGui import QDesktopServices
from PyQt6.QtWidgets import QFrame, QHBoxLayout, QPlainTextEdit, QToolButton, QVBoxLayout

from labgi_ui.context import Context
from labgi_ui.log_file import log_path
from labgi_ui.panel import Panel
from labgi_ui.theme import Tone
from labgi_ui.widgets.text import Text

_BANNER_CHARACTERS = 500


class Banner(QFrame):
    """Stays until it is dismissed or a run is asked for. It is no dialog, so Stop is always within reach."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.setFrameShape(QFrame.Shape.StyledPanel)
        self.text = Text(wrap=True)
        dismiss = QToolButton()
        dismiss.setText("Dismiss")
        dismiss.clicked.connect(self.hide)
        row = QHBoxLayout(self)
        row.setContentsMargins(6, 3, 3, 3)
        row.addWidget(self.text, stretch=1)
        row.addWidget(dismiss)
        self.hide()
        context.message.connect(self._show_message)
        context.start_asked.connect(self.hide)

    def _show_message(self, text: str, tone: Tone) -> None:
        error_is_showing = not self.isHidden() and self.text.tone == "bad"
        if tone == "bad" or (tone == "warning" and not error_is_showing):
            too_long = len(text) > _BANNER_CHARACTERS
            self.text.say(f"{text[:_BANNER_CHARACTERS]}… (see View > Messages)" if too_long else text, tone)
            self.show()


class MessagesPanel(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.lines = QPlainTextEdit()
        self.lines.setReadOnly(True)
        self.lines.setMaximumBlockCount(1000)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self.lines)
        context.message.connect(self._append)
        self.add_command(
            "Tools",
            "Open the log file",
            lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(str(log_path()))),
        )

    def _append(self, text: str) -> None:
        self.lines.appendPlainText(f"{time.strftime('%H:%M:%S')}  {text}")
