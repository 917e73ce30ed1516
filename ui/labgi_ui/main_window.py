"""The window's frame: menus, toolbar, status bar, opening and closing."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from PyQt6.QtCore import QSettings, QSize, Qt, QTimer
from PyQt6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from PyQt6.QtWidgets import (
    QFileDialog,
    QMainWindow,
    QMenu,
    QMenuBar,
    QStatusBar,
    QToolBar,
    QVBoxLayout,
    QWidget,
)

from labgi import __version__
from labgi.data.runs import RunState
from labgi_ui.context import Context
from labgi_ui.messages import Banner
from labgi_ui.panel import Menu, new_action
from labgi_ui.panels import PANELS, PanelEntry
from labgi_ui.recent_files import RecentFiles
from labgi_ui.widgets.text import Text
from labgi_ui.workspace import Workspace

_FRAME_MS = 30


class MainWindow(QMainWindow):
    def __init__(self, preferences: QSettings, entries: Sequence[PanelEntry] = PANELS) -> None:
        super().__init__()
        self.setAcceptDrops(True)
        self.context = context = Context(preferences, self)
        self.banner = Banner(context)
        self.workspace = Workspace(self, context, entries)
        self.panels = self.workspace.panels
        middle = QWidget()
        column = QVBoxLayout(middle)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self.banner)
        column.addWidget(self.workspace.views, stretch=1)
        self.setCentralWidget(middle)
        self.recent = RecentFiles(preferences, self.open_path, self)
        self.start_action = new_action(self, "Start", context.start, "F5", "Begin a run")
        self.stop_action = new_action(self, "Stop", context.stop, "F6", "End the run")
        self.clear_action = new_action(self, "Clear", context.clear, "F7", "Begin the images again")
        self.source_label = Text(bold=True)
        self.news = Text()
        status_bar = QStatusBar()
        status_bar.addWidget(self.source_label, stretch=2)
        status_bar.addWidget(self.news, stretch=3)
        self.setStatusBar(status_bar)
        self._build_menus()
        self._restore_layout()
        context.state_changed.connect(self._show_state)
        context.started.connect(self._show_run)
        context.message.connect(self.news.say)
        context.opened.connect(self.recent.remember)
        context.ticked.connect(self.workspace.refresh)
        self._show_state()
        self._timer = QTimer(self)
        self._timer.setTimerType(Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(context.tick)
        self._timer.start(_FRAME_MS)

    def open_path(self, path: Path) -> None:
        if not path.exists():
            self.context.report(f"There is no file or folder {path}.")
        elif any(panel.open_path(path) for panel in self.panels.values()):
            self.recent.remember(path)
        else:
            self.context.report(f"{path} is not a session, measurement, picture, rig or weights file.")

    def dragEnterEvent(self, event: QDragEnterEvent | None) -> None:
        if event is not None and _dropped_paths(event):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent | None) -> None:
        for path in _dropped_paths(event) if event is not None else ():
            self.open_path(path)

    def closeEvent(self, event: QCloseEvent | None) -> None:
        if event is None or not self._timer.isActive():
            return
        if not all(panel.may_close() for panel in self.panels.values()):
            event.ignore()
            return
        self._timer.stop()
        self.context.preferences.setValue("geometry", self.saveGeometry())
        self.context.preferences.setValue("docks", self.workspace.state())
        self.hide()
        self.context.close()
        for panel in self.panels.values():
            panel.shut_down()

    def _build_menus(self) -> None:
        bar = QMenuBar()
        self.setMenuBar(bar)
        menus = {name: QMenu(f"&{name}", self) for name in get_args(Menu)}
        for menu in menus.values():
            bar.addMenu(menu)
        toolbar = QToolBar("Run")
        toolbar.setObjectName("Run")
        toolbar.setMovable(False)
        self.addToolBar(toolbar)
        menus["File"].addAction(new_action(self, "&Open…", self._choose_file, "Ctrl+O"))
        menus["File"].addAction(
            new_action(self, "Open a session or &folder…", self._choose_folder, "Ctrl+Shift+O")
        )
        menus["File"].addMenu(self.recent)
        menus["File"].addSeparator()
        for holder in (menus["Run"], toolbar):
            holder.addActions([self.start_action, self.stop_action, self.clear_action])
            holder.addSeparator()
        for number, title in enumerate(self.workspace.view_titles, 1):
            menus["View"].addAction(
                new_action(self, title, self.panels[title].bring_forward, f"Ctrl+{number}")
            )
        menus["View"].addSeparator()
        for dock in self.workspace.docks.values():
            menus["View"].addAction(dock.toggleViewAction())
        menus["View"].addSeparator()
        menus["View"].addAction(new_action(self, "Reset the layout", self.workspace.reset))
        menus["View"].addAction(new_action(self, "Full screen", self._toggle_full_screen, "F11"))
        for panel in self.panels.values():
            for command in panel.commands:
                menus[command.menu].addAction(command.action)
                if command.on_toolbar:
                    toolbar.addAction(command.action)
        menus["File"].addSeparator()
        menus["File"].addAction(new_action(self, "&Quit", self.close, "Ctrl+Q"))

    def _restore_layout(self) -> None:
        preferences = self.context.preferences
        size, screen = QSize(1366, 768), self.screen()
        self.resize(size.boundedTo(screen.availableSize()) if screen else size)
        self.workspace.reset()
        if preferences.contains("geometry"):
            self.restoreGeometry(preferences.value("geometry"))
            self.restoreState(preferences.value("docks"))

    def _show_state(self) -> None:
        context = self.context
        active = context.state in (RunState.STARTING, RunState.RUNNING)
        self.start_action.setEnabled(context.source is not None and not active)
        self.stop_action.setEnabled(active)
        self.clear_action.setEnabled(context.running and context.pipeline is not None)
        simulated = context.info is not None and context.info.simulated
        name = f"{context.state} · {context.source_name}" if context.source else "No rig"
        self.source_label.say(
            f"SIMULATED DATA · {name}" if simulated else name, "warning" if simulated else "plain"
        )
        self.setWindowTitle(f"{context.source_name} – labgi {__version__}".removeprefix(" – "))

    def _show_run(self) -> None:
        if self.context.info is not None:
            self.workspace.suit_view_to_run(self.context.info.kind)

    def _toggle_full_screen(self) -> None:
        self.setWindowState(self.windowState() ^ Qt.WindowState.WindowFullScreen)

    def _choose_file(self) -> None:
        self._open_chosen(QFileDialog.getOpenFileName(self, "Open", self._last_folder)[0])

    def _choose_folder(self) -> None:
        self._open_chosen(
            QFileDialog.getExistingDirectory(self, "Open a session or folder", self._last_folder)
        )

    def _open_chosen(self, name: str) -> None:
        if name:
            self.open_path(Path(name))

    @property
    def _last_folder(self) -> str:
        return next((str(path.parent) for path in self.recent.paths), "")


def _dropped_paths(event: QDropEvent) -> list[Path]:
    data = event.mimeData()
    return [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()] if data else []
