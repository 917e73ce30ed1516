"""Where the panels sit in the window, and how that is remembered."""

from collections.abc import Sequence

from PyQt6.QtCore import QByteArray, Qt
from PyQt6.QtWidgets import QDockWidget, QFrame, QMainWindow, QScrollArea, QTabWidget, QWidget

from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.panels import PanelEntry, Place

_AREAS: dict[Place, Qt.DockWidgetArea] = {
    "left": Qt.DockWidgetArea.LeftDockWidgetArea,
    "left-lower": Qt.DockWidgetArea.LeftDockWidgetArea,
    "right": Qt.DockWidgetArea.RightDockWidgetArea,
    "right-middle": Qt.DockWidgetArea.RightDockWidgetArea,
    "right-lower": Qt.DockWidgetArea.RightDockWidgetArea,
    "bottom": Qt.DockWidgetArea.BottomDockWidgetArea,
}
_DOCK_CHARACTERS = 37  # the first width of a side dock


class Workspace:
    def __init__(self, window: QMainWindow, context: Context, entries: Sequence[PanelEntry]) -> None:
        self._window = window
        self._entries = {entry.title: entry for entry in entries}
        self.panels = {entry.title: entry.build(context) for entry in entries}
        self.views = QTabWidget()
        self.views.setDocumentMode(True)
        self.docks: dict[str, QDockWidget] = {}
        self._set_aside: list[QDockWidget] = []
        for entry in entries:
            holder = _scrolling(self.panels[entry.title])
            if entry.place == "view":
                self.views.addTab(holder, entry.title)
            else:
                self.docks[entry.title] = dock = QDockWidget(entry.title, window)
                dock.setObjectName(entry.title)
                dock.setWidget(holder)
        window.setTabPosition(Qt.DockWidgetArea.AllDockWidgetAreas, QTabWidget.TabPosition.North)
        window.setCorner(Qt.Corner.BottomLeftCorner, Qt.DockWidgetArea.LeftDockWidgetArea)
        window.setCorner(Qt.Corner.BottomRightCorner, Qt.DockWidgetArea.RightDockWidgetArea)
        self.views.currentChanged.connect(self._suit_docks_to_view)
        context.view_wanted.connect(self.show_kind)
        context.panel_wanted.connect(self.show_panel)

    def reset(self) -> None:
        self._set_aside.clear()
        for dock in self.docks.values():
            dock.setFloating(False)
            self._window.removeDockWidget(dock)
        width = _DOCK_CHARACTERS * self._window.fontMetrics().horizontalAdvance("n")
        for place, area in _AREAS.items():
            titles = [title for title in self.docks if self._entries[title].place == place]
            docks = [self.docks[title] for title in titles]
            for title, dock in zip(titles, docks, strict=True):
                self._window.addDockWidget(area, dock)
                if dock is not docks[0]:
                    self._window.tabifyDockWidget(docks[0], dock)
                dock.setVisible(self._entries[title].shown)
            for dock in docks[:1]:
                dock.raise_()
                if place != "bottom":
                    narrowed = min(width, self._window.width() // 4)
                    self._window.resizeDocks([dock], [narrowed], Qt.Orientation.Horizontal)
        self._share_heights()
        self._suit_docks_to_view()

    def _share_heights(self) -> None:
        """In each column the panels get the height they ask for, and one that can use the rest takes it."""
        fronts = {self._entries[title].place: title for title in reversed(self.docks)}
        line = self._window.fontMetrics().height()
        for column in (("left-lower", "left"), ("right", "right-lower", "right-middle")):
            if titles := [fronts[place] for place in column if place in fronts]:
                frame = (6 if column[0] == "left-lower" else 2) * line  # tabs, a title, and text yet to come
                heights = [self.panels[title].sizeHint().height() + frame for title in titles[:-1]]
                heights.append(max(8 * line, self._window.height() - 6 * line - sum(heights)))
                self._window.resizeDocks([self.docks[t] for t in titles], heights, Qt.Orientation.Vertical)

    def state(self) -> QByteArray:
        self._bring_back()
        return self._window.saveState()

    def show_panel(self, panel: Panel, wanted: bool = True) -> None:
        title = next(title for title, each in self.panels.items() if each is panel)
        if title in self.docks:
            self.docks[title].setVisible(wanted)
            self.docks[title].raise_()
        elif wanted:
            self.views.setCurrentIndex(self.view_titles.index(title))

    def show_kind(self, kind: str) -> None:
        if suitable := [title for title in self.view_titles if self._entries[title].kind == kind]:
            self.show_panel(self.panels[suitable[0]])

    def suit_view_to_run(self, kind: str) -> None:
        """Leave a view that is for the other kind of rig."""
        if self._kind_in_view not in (None, kind):
            self.show_kind(kind)

    def refresh(self) -> None:
        for panel in self.panels.values():
            if not panel.visibleRegion().isEmpty():  # a dock behind another's tab still counts as visible
                panel.refresh()

    @property
    def view_titles(self) -> list[str]:
        return [title for title in self.panels if title not in self.docks]

    @property
    def _kind_in_view(self) -> str | None:
        return self._entries[self.view_titles[self.views.currentIndex()]].kind if self.view_titles else None

    def _bring_back(self) -> None:
        while self._set_aside:
            self._set_aside.pop().show()

    def _suit_docks_to_view(self) -> None:
        self._bring_back()
        for title, dock in self.docks.items():
            if len({self._kind_in_view, self._entries[title].kind} - {None}) == 2 and not dock.isHidden():
                self._set_aside.append(dock)
                dock.hide()


def _scrolling(panel: QWidget) -> QScrollArea:
    """On a small screen a panel scrolls, rather than push the window off the screen."""
    area = QScrollArea()
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setWidgetResizable(True)
    area.setWidget(panel)
    return area
