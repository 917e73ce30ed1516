"""A pixel-exact window that fills the SLM's screen. Runs only in the SLM's own process."""

import os
import time
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PyQt6.QtCore import QEvent, QEventLoop, Qt, QTimer, QtMsgType, qInstallMessageHandler
from PyQt6.QtGui import QCursor, QGuiApplication, QImage, QPainter, QPaintEvent, QRasterWindow, QScreen

from labgi_drivers.errors import DeviceError
from labgi_drivers.slm.hosted import ScreenSettings

EXPOSE_LIMIT_S = 10.0  # for the window system to show a new full-screen window


class _Window(QRasterWindow):
    """A raster window, because an OpenGL one resamples at some display scales."""

    image = QImage()
    painted = False

    def paintEvent(self, event: QPaintEvent | None) -> None:
        # The background is never erased: that flashes between patterns.
        self.image.setDevicePixelRatio(self.devicePixelRatio())
        with QPainter(self) as painter:
            painter.drawImage(0, 0, self.image)
        self.painted = True

    def event(self, event: QEvent | None) -> bool:
        if event is not None and event.type() == QEvent.Type.Close:  # a stray Alt-F4
            event.ignore()
            return True
        return super().event(event)


class ScreenDisplay:
    def __init__(self, settings: ScreenSettings) -> None:
        self._app = _application()
        screen = _choose(settings.screen)
        self.name = " ".join(filter(None, ("screen", screen.name(), screen.model())))
        self.shape = _pixels(screen)
        self.refresh_hz: float | None = screen.refreshRate() or None
        if screen.depth() < 24:
            raise DeviceError(f"The {self.name} has {screen.depth()}-bit colour. Set it to 24 bits.")
        self._screen, self._geometry = screen, screen.geometry()
        window = self._window = _Window()
        window.setFlags(
            Qt.WindowType.FramelessWindowHint
            | Qt.WindowType.WindowStaysOnTopHint
            | Qt.WindowType.WindowDoesNotAcceptFocus
        )
        window.setTitle("labgi SLM")
        window.setCursor(QCursor(Qt.CursorShape.BlankCursor))
        window.setScreen(screen)
        window.setGeometry(self._geometry)
        window.setWindowStates(Qt.WindowState.WindowFullScreen)
        window.setVisible(True)  # showFullScreen would also ask for the keyboard
        deadline = time.monotonic() + EXPOSE_LIMIT_S
        while not self._fills_screen() and time.monotonic() < deadline:
            time.sleep(0.005)

    def present(self, frame: NDArray[np.uint8]) -> None:
        window = self._window
        # Grey becomes R = G = B, so it does not matter which colour the SLM reads.
        self._pixels, (rows, columns) = frame.tobytes(), frame.shape  # the image does not own its pixels
        window.image = QImage(self._pixels, columns, rows, columns, QImage.Format.Format_Grayscale8)
        window.painted = False
        window.update()
        self._app.sendEvent(window, QEvent(QEvent.Type.UpdateRequest))  # now, not at Qt's next tick
        self._app.sync()  # returns when the window system has drawn it
        if not (window.painted and self._fills_screen()):
            raise DeviceError(
                f"The pattern window no longer fills the {self.name}. Check the SLM's cable and the "
                "computer's display settings, then start again."
            )

    def idle(self) -> None:
        # Qt says that the window system has gone only by ending its event loops with an error.
        loop = QEventLoop()
        QTimer.singleShot(0, loop.quit)
        self._connected = loop.exec() == 0

    def close(self) -> None:
        self._window.destroy()

    def _fills_screen(self) -> bool:
        self.idle()
        window = self._window
        if not self._connected or self._screen not in self._app.screens() or window.screen() != self._screen:
            return False
        return window.isExposed() and window.geometry() == self._geometry == self._screen.geometry()


def describe_screens() -> list[str]:
    return [_describe(screen) for screen in _application().screens()]


@cache
def _application() -> QGuiApplication:
    # Count in the panel's own pixels, whatever the desktop's scale.
    for name in ("QT_SCALE_FACTOR", "QT_SCREEN_SCALE_FACTORS"):
        os.environ.pop(name, None)
    os.environ["QT_ENABLE_HIGHDPI_SCALING"] = "0"
    qInstallMessageHandler(_explain_fatal)
    return QGuiApplication(["labgi"])


def _explain_fatal(kind: QtMsgType, context: object, text: str | None) -> None:
    """Qt is about to abort. The parent shows the last line that this process printed."""
    print(text, flush=True)
    if kind == QtMsgType.QtFatalMsg:
        print(
            "Qt cannot use the screens. Run this on the desktop; `labgi gui` names any missing library.",
            flush=True,
        )
        os._exit(1)


def _choose(wanted: str | None) -> QScreen:
    screens = QGuiApplication.screens()
    if wanted is None:
        matches = [screen for screen in screens if screen != QGuiApplication.primaryScreen()]
    else:
        matches = [screen for screen in screens if screen.name() == wanted] or [
            screen for screen in screens if wanted and wanted.casefold() in screen.model().casefold()
        ]
    if len(matches) == 1:
        return matches[0]
    problem = "It is not clear which screen is the SLM" if wanted is None else f"No one screen is {wanted!r}"
    raise DeviceError(
        f"{problem}. Extend the desktop onto the SLM (do not mirror it), and set `screen` to one of these: "
        f"{'; '.join(describe_screens())}."
    )


def _pixels(screen: QScreen) -> tuple[int, int]:
    size = screen.size() * screen.devicePixelRatio()
    return size.height(), size.width()


def _describe(screen: QScreen) -> str:
    rows, columns = _pixels(screen)
    main = ", the main screen" if screen == QGuiApplication.primaryScreen() else ""
    name = f"'{screen.name()}' {screen.model()}".strip()
    return f"{name}, {columns}×{rows} at {screen.refreshRate():.4g} Hz{main}"
