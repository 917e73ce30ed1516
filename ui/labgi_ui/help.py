"""The Help menu, and the manual, which comes with the program and needs no network."""

from pathlib import Path

from PyQt6.QtCore import QUrl
from PyQt6.QtGui import QAction, QDesktopServices, QPixmap, QTextDocument
from PyQt6.QtWidgets import QDialog, QMessageBox, QTextBrowser, QVBoxLayout, QWidget

from labgi import __version__
from labgi_ui.log_file import log_path
from labgi_ui.panel import new_action
from labgi_ui.widgets.rows import button, row

_INSTALLED = Path(__file__).parents[1] / "labgi_manual"  # where the wheel holds the source tree's docs/
PAGES = (_INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2]) / "docs"
_PICTURE_WIDTH = 860
_ABOUT = (
    f"labgi {__version__}\n\nGhost imaging and speckle fringe analysis. It implements arXiv 2209.00196 and "
    "arXiv 1901.00361, and uses PyQt6 under the GPL."
)


class _Pages(QTextBrowser):
    def loadResource(self, kind: int, name: QUrl) -> object:
        if kind != QTextDocument.ResourceType.ImageResource:
            return super().loadResource(kind, name)
        picture = QPixmap(str(PAGES / name.path()))
        picture.setDevicePixelRatio(max(1.0, picture.width() / _PICTURE_WIDTH))
        return picture


class Manual(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("The labgi manual")
        self.pages = _Pages()
        self.pages.setOpenExternalLinks(True)
        self.pages.setSearchPaths([str(PAGES)])
        back = button("Back", "Return to the last page.", self.pages.backward)
        self.pages.backwardAvailable.connect(back.setEnabled)
        column = QVBoxLayout(self)
        column.addLayout(row(back, button("Contents", "List every page.", lambda: self.turn_to("index.md"))))
        column.addWidget(self.pages)
        self.resize(_PICTURE_WIDTH + 70, parent.height() - 40)

    def turn_to(self, page: str) -> None:
        self.pages.setSource(QUrl.fromLocalFile(str(PAGES / page)))
        self.show()
        self.raise_()


def help_actions(window: QWidget) -> list[QAction]:
    def read(page: str) -> None:
        (window.findChild(Manual) or Manual(window)).turn_to(page)

    return [
        new_action(window, "&Manual", lambda: read("index.md"), "F1"),
        new_action(window, "Your &first ghost image", lambda: read("first-image.md")),
        new_action(window, "The &window and its keys", lambda: read("window.md")),
        new_action(
            window,
            "Open the &log file",
            lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(str(log_path()))),
        ),
        new_action(window, "&About labgi", lambda: QMessageBox.about(window, "About labgi", _ABOUT)),
    ]
