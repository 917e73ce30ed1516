"""The real window, for the benchmarks to drive. With no screen, Qt draws off screen."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from labgi.cli.gui import qt_platform

# isort: split
from labgi_ui.application import prepare_application
from labgi_ui.main_window import MainWindow

# isort: split
from PyQt6.QtCore import QEventLoop, QSettings, Qt, QTimer


@contextmanager
def open_window() -> Iterator[MainWindow]:
    if qt_platform() is None:
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    app = prepare_application()
    with tempfile.TemporaryDirectory() as folder:
        window = MainWindow(QSettings(str(Path(folder) / "window.ini"), QSettings.Format.IniFormat))
        window.resize(1366, 768)
        window.workspace.reset()
        window.show()
        try:
            yield window
        finally:
            window.panels["Recording"].may_close = lambda: True  # it would ask about an unsaved run
            window.close()
            window.context.preferences.sync()
            app.processEvents()


def run_for(duration_s: float) -> None:
    loop = QEventLoop()
    QTimer.singleShot(round(1e3 * duration_s), Qt.TimerType.PreciseTimer, loop.quit)
    loop.exec()


def run_until(condition: Callable[[], object], limit_s: float = 60) -> None:
    deadline = time.monotonic() + limit_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("The window did not get there in time.")
        run_for(0.005)
