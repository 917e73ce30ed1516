"""The file dialogs that panels share."""

from pathlib import Path

from PyQt6.QtWidgets import QFileDialog, QWidget

IMAGE_FILTERS = "Float TIFF (*.tif);;PNG (*.png);;NumPy (*.npy);;Figure (*.pdf);;Figure (*.svg)"


def choose_files(parent: QWidget, title: str) -> list[Path]:
    return [Path(name) for name in QFileDialog.getOpenFileNames(parent, title)[0]]


def choose_output(parent: QWidget, title: str, filters: str, suggestion: Path) -> Path | None:
    """A file that may be written. The dialog adds the suffix itself, so it asks about the very file."""
    dialog = QFileDialog(parent, title, str(suggestion.parent), filters)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.filterSelected.connect(lambda chosen: dialog.setDefaultSuffix(_suffix(chosen)))
    dialog.setDefaultSuffix(_suffix(filters))
    dialog.selectFile(suggestion.name.replace(".", "_"))  # what follows a dot would pass for the suffix
    path = Path(dialog.selectedFiles()[0]) if dialog.exec() else None
    dialog.deleteLater()
    return path


def _suffix(filters: str) -> str:
    return filters.partition("*.")[2].partition(")")[0]
