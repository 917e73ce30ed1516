"""What every view and dock of the window is."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from PyQt6.QtGui import QAction
from PyQt6.QtWidgets import QWidget

from labgi_ui.context import Context
from labgi_ui.widgets.text import plain_tip

Menu = Literal["File", "Run", "View", "Tools"]


class Command(NamedTuple):
    menu: Menu
    action: QAction
    on_toolbar: bool


class Panel(QWidget):
    """Override what applies, and add one entry to `labgi_ui.panels.PANELS`."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.commands: list[Command] = []

    def add_command(
        self,
        menu: Menu,
        text: str,
        run: Callable[[], object],
        *,
        shortcut: str = "",
        tip: str = "",
        on_toolbar: bool = False,
    ) -> QAction:
        """Put a command in the window's menus. Call it in `__init__`."""
        action = new_action(self, text, run, shortcut, tip)
        self.commands.append(Command(menu, action, on_toolbar))
        return action

    def bring_forward(self) -> None:
        self.context.panel_wanted.emit(self, True)

    def put_away(self) -> None:
        """Hide this panel's dock."""
        self.context.panel_wanted.emit(self, False)

    def refresh(self) -> None:
        """Show the newest results. Called about 30 times a second while visible, so it must be quick."""

    def open_path(self, path: Path) -> bool:
        """Begin to open a file or folder that the user chose or dropped. False if it is for another panel."""
        return False

    def may_close(self) -> bool:
        """Whether the window may close. Ask the user here."""
        return True

    def shut_down(self) -> None:
        """End this panel's threads. The run has already stopped."""


def new_action(
    parent: QWidget, text: str, run: Callable[[], object], shortcut: str = "", tip: str = ""
) -> QAction:
    action = QAction(text, parent)
    action.setShortcut(shortcut)
    action.setToolTip(plain_tip(f"{tip or text} ({shortcut})" if shortcut else tip or text))
    action.triggered.connect(lambda: run())
    return action
