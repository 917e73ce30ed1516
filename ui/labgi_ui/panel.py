"""What every view and dock of the window is."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from PyQt6.QtGui import QAction
from PyQt6.QtWidgets import QWidget

from labgi.files.figures import Picture, Plot
from labgi_ui.context import Context
from labgi_ui.theme import icon
from labgi_ui.widgets.image_view import ImageView
from labgi_ui.widgets.text import plain_tip

Menu = Literal["File", "Run", "View", "Tools", "Help"]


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
        on_toolbar: str = "",
        icon_name: str = "",
    ) -> QAction:
        """Put a command in the window's menus. Call it in `__init__`. `on_toolbar` is its name there."""
        action = new_action(self, text, run, shortcut, tip, icon_name)
        action.setIconText(on_toolbar)
        self.commands.append(Command(menu, action, bool(on_toolbar)))
        return action

    def bring_forward(self) -> None:
        self.context.panel_wanted.emit(self, True)

    def put_away(self) -> None:
        """Hide this panel's dock."""
        self.context.panel_wanted.emit(self, False)

    def refresh(self) -> None:
        """Show the newest results. Called about 30 times a second while visible, so it must be quick."""

    def figure(self) -> list[Picture | Plot]:
        """What Save figure saves while this view is in front. By default, its images as they are shown."""
        return [panel for view in self.findChildren(ImageView) if view.isVisible() for panel in view.figure()]

    def figure_record(self) -> dict[str, Any]:
        """What is kept in that figure's file."""
        info = self.context.info
        return {"input": self.context.source_name, "simulated": info.simulated} if info else {}

    def open_path(self, path: Path) -> bool:
        """Begin to open a file or folder that the user chose or dropped. False if it is for another panel."""
        return False

    def may_close(self) -> bool:
        """Whether the window may close. Ask the user here."""
        return True

    def abandon(self) -> None:
        """Cut short this panel's tasks, since the window is closing and waits for them."""

    def shut_down(self) -> None:
        """End this panel's threads. The run has already stopped."""


def new_action(
    parent: QWidget,
    text: str,
    run: Callable[[], object],
    shortcut: str = "",
    tip: str = "",
    icon_name: str = "",
) -> QAction:
    action = QAction(icon(icon_name), text, parent) if icon_name else QAction(text, parent)
    tip = tip or text.replace("&", "")
    action.setShortcut(shortcut)
    action.setToolTip(plain_tip(f"{tip} ({shortcut})" if shortcut else tip))
    action.triggered.connect(lambda: run())
    return action
