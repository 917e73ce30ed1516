"""Errors and news: a banner for what must not be missed, and a dock with everything."""

import time

from PyQt6.QtCore import QEvent, QObject
from PyQt6.QtWidgets import QFrame, QHBoxLayout, QPlainTextEdit, QVBoxLayout, QWidget

from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.theme import RAISED, TONES, Tone
from labgi_ui.widgets.rows import icon_button
from labgi_ui.widgets.text import Text

_BANNER_CHARACTERS = 500
_MARGIN = 8


class Banner(QFrame):
    """Floats over the foot of `views`, so that nothing moves. It is no dialog, so Stop stays within reach.

    It stays until it is dismissed or another run or source is asked for.
    """

    def __init__(self, context: Context, views: QWidget) -> None:
        super().__init__(views)
        self._views = views
        self.text = Text(wrap=True)
        row = QHBoxLayout(self)
        row.setContentsMargins(10, 6, 6, 6)
        row.addWidget(self.text, stretch=1)
        row.addWidget(icon_button("close", "Dismiss. View > Messages keeps it.", self.hide))
        self.hide()
        views.installEventFilter(self)
        context.message.connect(self._show_message)
        context.moved_on.connect(self.hide)

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if event is not None and event.type() == QEvent.Type.Resize:
            self._place()
        return False

    def _show_message(self, text: str, tone: Tone) -> None:
        error_is_showing = not self.isHidden() and self.text.tone == "bad"
        if tone == "bad" or (tone == "warning" and not error_is_showing):
            too_long = len(text) > _BANNER_CHARACTERS
            self.setStyleSheet(
                f"Banner {{ background: {RAISED}; border: 1px solid {TONES[tone]}; border-radius: 5px; }}"
                f"QLabel {{ color: {TONES[tone]}; }}"
            )
            self.text.say(f"{text[:_BANNER_CHARACTERS]}… (see View > Messages)" if too_long else text, tone)
            self.show()
            self.raise_()
            self._place()

    def _place(self) -> None:
        width = self._views.width() - 2 * _MARGIN
        height = max(self.heightForWidth(width), self.minimumSizeHint().height())
        self.setGeometry(_MARGIN, self._views.height() - height - _MARGIN, width, height)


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

    def _append(self, text: str) -> None:
        self.lines.appendPlainText(f"{time.strftime('%H:%M:%S')}  {text}")
