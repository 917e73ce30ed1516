import pytest
from PyQt6.QtCore import QSettings

from labgi_ui.application import load_rig
from labgi_ui.main_window import MainWindow
from labgi_ui.theme import apply_theme

PATIENCE_MS = 60_000


@pytest.fixture(scope="session")
def themed(qapp):
    apply_theme(qapp)


@pytest.fixture
def open_window(qtbot, themed, tmp_path):
    """Opens the whole window. All of a test's windows share one file of preferences."""
    windows = []

    def open_one():
        window = MainWindow(QSettings(str(tmp_path / "window.ini"), QSettings.Format.IniFormat))
        windows.append(window)
        window.resize(1366, 768)
        window.show()
        return window

    yield open_one
    for window in windows:
        for panel in window.panels.values():
            panel.may_close = lambda: True
        window.close()
        window.deleteLater()


@pytest.fixture
def window(open_window):
    return open_window()


@pytest.fixture
def until(qtbot):
    """Waits for a condition, patiently enough for a loaded machine."""
    return lambda condition: qtbot.waitUntil(lambda: bool(condition()), timeout=PATIENCE_MS)


@pytest.fixture
def run_rig(window, until):
    """Starts a shipped rig in `window`, with changes as `Rig.changed` takes them, and gives its source."""
    from labgi.acquisition.run import Acquisition
    from labgi.rig import load_rig as read_rig

    def run(name="simulated", changes=None):
        before = window.context.source
        if changes is None:
            load_rig(window, name, start=True)
        else:
            rig = read_rig(name).changed(changes)
            window.context.configure(window.context.settings.starting_from(rig.live))
            window.context.use(Acquisition(rig), name, start=True)
        until(lambda: window.context.source is not before and window.context.info)
        return window.context.source

    return run
