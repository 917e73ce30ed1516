"""The window's frame: menus, toolbar, status bar, opening and closing."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from PyQt6.QtCore import QDeadlineTimer, QMargins, QSettings, QSize, Qt, QTimer
from PyQt6.QtGui import QAction, QCloseEvent, QDragEnterEvent, QDropEvent
from PyQt6.QtWidgets import (
    QFileDialog,
    QLabel,
    QMainWindow,
    QMenu,
    QMenuBar,
    QStatusBar,
    QToolBar,
    QToolButton,
)

from labgi import __version__
from labgi.acquisition.replay import Replay
from labgi.data.runs import RunState
from labgi_ui.context import Context
from labgi_ui.help import help_actions
from labgi_ui.messages import Banner
from labgi_ui.panel import Menu, new_action
from labgi_ui.panels import PANELS, PanelEntry
from labgi_ui.recent_files import RecentFiles
from labgi_ui.run_controls import PlanField, pixel_size_field, run_progress
from labgi_ui.sessions.export import Exports
from labgi_ui.theme import icon
from labgi_ui.widgets.channel_view import ChannelView
from labgi_ui.widgets.text import Text
from labgi_ui.workspace import Workspace

_FRAME_MS = 30
_CHORES_MS = 200  # what changes slowly is not worth the time of every frame
_USUAL_SIZE = QSize(1600, 940)
_FRAME = QMargins(8, 40, 8, 8)


class MainWindow(QMainWindow):
    def __init__(self, preferences: QSettings, entries: Sequence[PanelEntry] = PANELS) -> None:
        super().__init__()
        self.setAcceptDrops(True)
        self.context = context = Context(preferences, self)
        self.workspace = workspace = Workspace(self, context, entries)
        self.exports = Exports(context, lambda: workspace.panels[workspace.view_title])
        self.panels = {**workspace.panels, "Export": self.exports}
        self.setCentralWidget(workspace.views)
        self._ghost_images = workspace.views.findChildren(ChannelView)
        self._chores_due = QDeadlineTimer(0)
        self.banner = Banner(context, workspace.views)
        self.recent = RecentFiles(preferences, self.open_path, self)
        self.start_action = new_action(self, "Start", context.start, "F5", "Begin a run", "start")
        self.stop_action = new_action(self, "Stop", context.stop, "F6", "End the run", "stop")
        self.clear_action = new_action(self, "Clear", context.clear, "F7", "Begin the images again", "clear")
        self.plan, self.pixel_size = PlanField(), pixel_size_field(context)
        self.plan.changed.connect(self._take_plan)
        self.source_label, self.progress, self.news = Text(bold=True), Text(), Text()
        self.source_label.setIndent(4)
        status_bar = QStatusBar()
        for widget, stretch in (
            (self.source_label, 3),
            (self.progress, 2),
            (self.news, 5),
            (self.exports, 1),
        ):
            status_bar.addWidget(widget, stretch)
        self.setStatusBar(status_bar)
        self._build_menus()
        self._restore_layout()
        context.state_changed.connect(self._show_state)
        context.started.connect(self._show_run)
        context.message.connect(lambda text, tone: self.news.say(text if tone == "plain" else ""))
        context.opened.connect(self.recent.remember)
        context.ticked.connect(self._tick)
        for signal in (context.state_changed, context.pixel_size_changed):
            signal.connect(self._do_chores)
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
        self.context.preferences.setValue("layout", self.workspace.state())
        self.hide()
        for panel in self.panels.values():
            panel.abandon()
        self.context.close()
        for panel in self.panels.values():
            panel.shut_down()

    def _build_menus(self) -> None:
        bar = QMenuBar()
        self.setMenuBar(bar)
        menus = {name: QMenu(f"&{name}", self) for name in get_args(Menu)}
        for menu in menus.values():
            bar.addMenu(menu)
        open_file = new_action(self, "&Open…", self._choose_file, "Ctrl+O", "Open data, a picture or a rig")
        open_folder = new_action(self, "Open a session or &folder…", self._choose_folder, "Ctrl+Shift+O")
        menus["File"].addActions([open_file, open_folder])
        menus["File"].addMenu(self.recent)
        menus["File"].addSeparator()
        menus["Run"].addActions([self.start_action, self.stop_action, self.clear_action])
        menus["Run"].addSeparator()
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
        menus["File"].addSeparator()
        menus["File"].addAction(new_action(self, "&Quit", self.close, "Ctrl+Q"))
        menus["Help"].addActions(help_actions(self))
        self._build_toolbar([open_file, open_folder])

    def _build_toolbar(self, openers: list[QAction]) -> None:
        toolbar = QToolBar("Toolbar")
        toolbar.setObjectName("Run")
        toolbar.setMovable(False)
        toolbar.setIconSize(QSize(18, 18))
        toolbar.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.addToolBar(toolbar)
        opener = QToolButton()
        opener.setText("Open")
        opener.setIcon(icon("open"))
        opener.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        opener.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        opener.setStyleSheet("::menu-indicator { image: none; }")
        opener.addActions(openers)
        opener.addAction(self.recent.menuAction())
        toolbar.addWidget(opener)
        toolbar.addSeparator()
        toolbar.addActions([self.start_action, self.stop_action, self.clear_action])
        shown = [
            command for panel in self.panels.values() for command in panel.commands if command.on_toolbar
        ]
        toolbar.addActions([command.action for command in shown if command.menu == "Run"])
        toolbar.addSeparator()
        self._plan_action = toolbar.addWidget(self.plan)
        toolbar.addSeparator()
        toolbar.addActions([command.action for command in shown if command.menu != "Run"])
        toolbar.addSeparator()
        toolbar.addWidget(QLabel("Pixel size"))
        toolbar.addWidget(self.pixel_size)

    def _restore_layout(self) -> None:
        preferences, screen = self.context.preferences, self.screen()
        # The desktop draws a frame and a title around the window, and does not say how large they will be.
        room = screen.availableSize().shrunkBy(_FRAME) if screen else _USUAL_SIZE
        self.resize(_USUAL_SIZE.boundedTo(room))
        self.workspace.reset()
        if preferences.contains("geometry"):
            self.restoreGeometry(preferences.value("geometry"))
        if preferences.contains("layout"):
            self.restoreState(preferences.value("layout"))
            self.workspace.suit_docks()

    def _take_plan(self) -> None:
        self.context.plan = self.plan.plan

    def _tick(self) -> None:
        if self._chores_due.hasExpired():
            self._do_chores()
        self.workspace.refresh()

    def _do_chores(self) -> None:
        self._chores_due.setRemainingTime(_CHORES_MS)
        self.progress.say(*run_progress(self.context))
        self.workspace.tidy()
        for view in self._ghost_images:
            view.set_pixel_size(self.context.image_pixel_size_um)

    def _show_state(self) -> None:
        context = self.context
        active = context.state in (RunState.STARTING, RunState.RUNNING)
        self.start_action.setEnabled(context.source is not None and not active)
        self.stop_action.setEnabled(active)
        self.clear_action.setEnabled(context.running and context.pipeline is not None)
        self.plan.setEnabled(not active)
        if self._plan_action is not None:
            self._plan_action.setVisible(not isinstance(context.source, Replay))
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
