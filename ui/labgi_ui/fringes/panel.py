"""The fringe panel, which hands opened files and the camera to its two pages."""

from pathlib import Path

import numpy as np
from PyQt6.QtCore import QTimer
from PyQt6.QtWidgets import QTabWidget, QVBoxLayout

from labgi.data.errors import LabgiError
from labgi.files.figures import Picture, Plot
from labgi.files.images import image_format
from labgi.fringes.films import is_one_picture, open_film
from labgi.fringes.methods import method_of
from labgi.fringes.wrapped_maps import looks_wrapped
from labgi_ui.context import Context
from labgi_ui.fringes.denoise_page import DenoisePage
from labgi_ui.fringes.live_bar import REFERENCE_KEY, LiveBar
from labgi_ui.fringes.phase_page import PhasePage
from labgi_ui.panel import Panel


class FringePanel(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.fringes, self.phase = DenoisePage(context), PhasePage(context)
        self.live = LiveBar(context, self.fringes, self.phase)
        self.live.series_wanted.connect(lambda: self.pages.setCurrentWidget(self.phase))
        self.pages = QTabWidget()
        self.pages.addTab(self.fringes, "Denoise")
        self.pages.addTab(self.phase, "Phase")
        self.pages.setTabToolTip(0, "Remove the speckle from fringes.")
        self.pages.setTabToolTip(1, "Measure the phase and the displacement, of one state or of a series.")
        self._dropped: list[Path] = []
        column = QVBoxLayout(self)
        column.setContentsMargins(4, 4, 4, 0)
        column.addWidget(self.live)
        column.addWidget(self.pages, stretch=1)
        self.add_command("Run", "Take ESPI reference", self._take_reference, shortcut=REFERENCE_KEY)

    def refresh(self) -> None:
        self.live.feed(self.pages.currentWidget() or self.fringes)

    def figure(self) -> list[Picture | Plot]:
        if self.pages.currentWidget() is self.phase:
            return [*super().figure(), *self.phase.series.figure()]
        if (shown := self.fringes.result) is None or not shown.denoised.unsure.any():
            return super().figure()
        # A figure has no tint, so the unsure area gets a panel of its own.
        size_um, confidence = self.context.pixel_size_um, np.asarray(shown.denoised.confidence)
        return [
            *super().figure(),
            Picture(confidence, "Confidence", "Unsure below 0.75", "viridis", (0, 1), size_um),
        ]

    def shut_down(self) -> None:
        self.phase.cancel()

    def open_path(self, path: Path) -> bool:
        if path.suffix.lower() == ".safetensors":
            return self._open_weights(path)
        wants_frames = self.pages.currentWidget() is self.phase and self.isVisible()
        is_picture = path.is_file() and image_format(path) and (wants_frames or is_one_picture(path))
        if not (is_picture or (wants_frames and path.is_dir())):
            return False
        if not self._dropped:  # the files of one drop arrive one by one, and belong together
            QTimer.singleShot(0, self._open_dropped)
        self._dropped.append(path)
        self.bring_forward()
        return True

    def _open_dropped(self) -> None:
        paths, self._dropped = self._dropped, []
        if self.pages.currentWidget() is self.fringes:
            self.fringes.open(paths)

        def route(wrapped: bool) -> None:
            if wrapped or self.pages.currentWidget() is self.phase:
                self.phase.open(paths, wrapped)
                self.pages.setCurrentWidget(self.phase)

        self.context.tasks.run(
            lambda: len(paths) == 1 and _is_wrapped_map(paths[0]),
            route, failed=lambda _: route(False), key=self,  # the page that reads it says what is wrong
        )  # fmt: skip

    def _open_weights(self, path: Path) -> bool:
        try:
            method = method_of(path)
        except LabgiError as error:
            self.context.report(error)
            return True
        if method is not None:
            self.fringes.use_weights(method, path)
            self.bring_forward()
        return method is not None

    def _take_reference(self) -> None:
        self.live.take_reference()
        self.bring_forward()


def _is_wrapped_map(path: Path) -> bool:
    film = open_film([path], colours=True)
    return film.count == 1 and looks_wrapped(film.read(0))
