"""Where the panels sit in the window, which of them the present job needs, and how that is remembered."""

from collections.abc import Sequence

from PyQt6.QtCore import QByteArray, Qt
from PyQt6.QtWidgets import (
    QWIDGETSIZE_MAX,
    QDockWidget,
    QFrame,
    QMainWindow,
    QScrollArea,
    QTabWidget,
    QWidget,
)

from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.panels import PanelEntry, Place
from labgi_ui.theme import icon

_AREAS: dict[Place, Qt.DockWidgetArea] = {
    "left": Qt.DockWidgetArea.LeftDockWidgetArea,
    "left-lower": Qt.DockWidgetArea.LeftDockWidgetArea,
    "right": Qt.DockWidgetArea.RightDockWidgetArea,
    "right-lower": Qt.DockWidgetArea.RightDockWidgetArea,
    "bottom": Qt.DockWidgetArea.BottomDockWidgetArea,
}
_DOCK_CHARACTERS = 34  # the first width of a side dock


class Workspace:
    def __init__(self, window: QMainWindow, context: Context, entries: Sequence[PanelEntry]) -> None:
        self._window, self._context = window, context
        self._entries = {entry.title: entry for entry in entries}
        self.panels = {entry.title: entry.build(context) for entry in entries}
        self.views = QTabWidget()
        self.views.setDocumentMode(True)
        self.docks: dict[str, QDockWidget] = {}
        self._set_aside: set[str] = set()
        self._fronts: dict[Place, str] = {}  # the tab that was last seen in each place
        self._no_titles: dict[str, QWidget] = {}
        for entry in entries:
            holder = _scrolling(self.panels[entry.title])
            if entry.place == "view":
                self.views.setTabToolTip(self.views.addTab(holder, icon(entry.icon), entry.title), entry.tip)
            else:
                self.docks[entry.title] = dock = QDockWidget(entry.title, window)
                dock.setObjectName(entry.title)
                dock.setWidget(holder)
                self._no_titles[entry.title] = QWidget(dock)
        window.setDockOptions(window.dockOptions() | QMainWindow.DockOption.GroupedDragging)
        window.setTabPosition(Qt.DockWidgetArea.AllDockWidgetAreas, QTabWidget.TabPosition.North)
        window.setCorner(Qt.Corner.BottomLeftCorner, Qt.DockWidgetArea.LeftDockWidgetArea)
        window.setCorner(Qt.Corner.BottomRightCorner, Qt.DockWidgetArea.RightDockWidgetArea)
        self.views.currentChanged.connect(self.suit_docks)
        context.source_changed.connect(self.suit_docks)
        context.view_wanted.connect(self.show_kind)
        context.panel_wanted.connect(self.show_panel)

    def reset(self) -> None:
        self._set_aside.clear()
        self._fronts.clear()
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
            if titles:
                self._fronts[place] = titles[0]
                docks[0].raise_()
            if titles and place != "bottom":
                narrowed = min(width, self._window.width() // 4)
                self._window.resizeDocks(docks[:1], [narrowed], Qt.Orientation.Horizontal)
        self.suit_docks()

    def state(self) -> QByteArray:
        for title in self._set_aside:
            self.docks[title].show()
        self._set_aside.clear()
        return self._window.saveState()

    def show_panel(self, panel: Panel, wanted: bool = True) -> None:
        title = next(title for title, each in self.panels.items() if each is panel)
        if title in self.docks:
            self._set_aside.discard(title)
            self.docks[title].setVisible(wanted)
            self.docks[title].raise_()
            self._fronts[self._entries[title].place] = title
        elif wanted:
            self.views.setCurrentIndex(self.view_titles.index(title))

    def show_kind(self, kind: str) -> None:
        if suitable := [title for title in self.view_titles if self._entries[title].kind == kind]:
            self.show_panel(self.panels[suitable[0]])

    def suit_view_to_run(self, kind: str) -> None:
        """Leave a view that is for the other kind of rig."""
        if self._entries[self.view_title].kind not in (None, kind):
            self.show_kind(kind)

    def suit_docks(self) -> None:
        """Set aside the docks that the view in front and the source have no use for."""
        for title, dock in self.docks.items():
            entry = self._entries[title]
            if entry.needed(self._context) and (not entry.views or self.view_title in entry.views):
                if title in self._set_aside:
                    self._set_aside.remove(title)
                    dock.show()
            elif not dock.isHidden():
                self._set_aside.add(title)
                dock.hide()
        for title in self._fronts.values():
            self.docks[title].raise_()
        self.tidy()

    def refresh(self) -> None:
        for title, panel in self.panels.items():
            if not panel.visibleRegion().isEmpty():  # a dock behind another's tab still counts as visible
                panel.refresh()
                if (
                    title in self.docks
                    and self._fronts.get(place := self._entries[title].place) not in self._set_aside
                ):
                    self._fronts[place] = title

    def tidy(self) -> None:
        """Follow the user's rearranging of the docks, and the rows that come and go in them."""
        for title, dock in self.docks.items():
            # Its tab already names a dock.
            has_tab = any(not each.isHidden() for each in self._window.tabifiedDockWidgets(dock))
            if has_tab != (dock.titleBarWidget() is not None):
                dock.setTitleBarWidget(self._no_titles[title] if has_tab else None)
            if self._entries[title].snug and (holder := dock.widget()) is not None:
                self._fit(holder, self.panels[title], is_free=has_tab or dock.isFloating())

    def _fit(self, holder: QWidget, panel: Panel, is_free: bool) -> None:
        """Give a panel just the height that it needs, so that its neighbour gets the rest of the column."""
        needed = max(panel.minimumSizeHint().height(), panel.heightForWidth(panel.width()))
        height = min(needed, self._window.height() // 2)
        limits = (0, QWIDGETSIZE_MAX) if is_free else (height, height)
        if limits != (holder.minimumHeight(), holder.maximumHeight()):
            holder.setMinimumHeight(limits[0])
            holder.setMaximumHeight(limits[1])

    @property
    def view_titles(self) -> list[str]:
        return [title for title in self.panels if title not in self.docks]

    @property
    def view_title(self) -> str:
        """Of the view in front."""
        return self.view_titles[self.views.currentIndex()]


def _scrolling(panel: QWidget) -> QScrollArea:
    """On a small screen a panel scrolls, rather than push the window off the screen."""
    area = QScrollArea()
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setWidgetResizable(True)
    area.setWidget(panel)
    return area
