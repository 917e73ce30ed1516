"""Opening the window as a program."""

import gc
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PyQt6.QtCore import QSettings
from PyQt6.QtWidgets import QApplication

from labgi.rig import rig_names
from labgi_ui.log_file import start_logging
from labgi_ui.main_window import MainWindow
from labgi_ui.rig.panel import RigPanel
from labgi_ui.theme import apply_theme


def prepare_application() -> QApplication:
    app = QApplication(["labgi"])
    apply_theme(app)
    # Painting takes the GIL many times a frame, and waits this long each time for a busy thread.
    sys.setswitchinterval(0.0005)
    # A full collection over everything that torch and SciPy have loaded would freeze the window.
    gc.freeze()
    return app


def load_rig(window: MainWindow, rig: str, start: bool, changes: Mapping[str, Any] | None = None) -> None:
    next(panel for panel in window.panels.values() if isinstance(panel, RigPanel)).load(rig, start, changes)


def run(
    rig: str | None, changes: Mapping[str, Any], path: Path | None, start: bool, device: str = "auto"
) -> int:
    """Show the window until it is closed. With no rig named, it offers the last one, and starts nothing."""
    start_logging()
    app = prepare_application()
    preferences = QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "labgi", "window")
    window = MainWindow(preferences)
    # Left alone, PyQt ends the program at an exception in a slot, and any recording with it.
    sys.excepthook = lambda _kind, error, _traceback: window.context.report(error)
    signal.signal(signal.SIGINT, lambda *_: window.close())
    window.context.change_options(device=device)
    window.show()
    if rig is not None or path is None:
        last = preferences.value("rig", "simulated")
        usual = last if last in rig_names() or Path(last).is_file() else "simulated"
        load_rig(window, rig or usual, start, changes)
    if path is not None:
        window.open_path(path)
    return app.exec()
