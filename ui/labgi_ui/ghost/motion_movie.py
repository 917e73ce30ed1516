"""Playing, scrubbing and saving the movie of a finished image."""

from collections.abc import Callable
from pathlib import Path

from PyQt6.QtCore import QSignalBlocker, Qt, QTimer, pyqtSignal
from PyQt6.QtWidgets import QHBoxLayout, QPushButton, QSlider, QWidget

from labgi.data.errors import LabgiError
from labgi.files.movies import FRAMES_PER_S
from labgi.ghost.record import result_record, save_movie, save_path
from labgi.ghost.result import MOVIE_FRAMES
from labgi.live.results import LiveImage
from labgi_ui.context import Context
from labgi_ui.widgets.dialogs import choose_output

_MOVIE_FILTERS = "MP4 (*.mp4);;GIF (*.gif);;Float TIFF stack (*.tif)"


class MovieBar(QWidget):
    """Its slider counts shots from the image's first. It rests while new shots keep coming."""

    frame_chosen = pyqtSignal(int, object)  # the trigger, and the scene then

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context, self._timer = context, QTimer(self)
        self._image: LiveImage | None = None
        self.play, self.slider = QPushButton("Play"), QSlider(Qt.Orientation.Horizontal)
        self.play.setToolTip("Play the scene over the shots of this image, again and again.")
        self.play.setCheckable(True)
        self.slider.setToolTip("The shot at which the scene is drawn. Stop or pause the run to use it.")
        row = QHBoxLayout(self)
        row.setContentsMargins(2, 0, 2, 0)
        row.addWidget(self.play)
        row.addWidget(self.slider, stretch=1)
        for text, tip, run in (
            ("Save movie…", "As an MP4, a GIF or a TIFF stack.", self.save_movie),
            ("Save path…", "Each shot's pose and its errors, as a CSV.", self.save_path),
        ):
            button = QPushButton(text)
            button.setToolTip(tip)
            button.clicked.connect(lambda _, run=run: run())
            row.addWidget(button)
        self._timer.setInterval(1000 // FRAMES_PER_S)
        self._timer.timeout.connect(self._advance)
        self.play.toggled.connect(lambda on: self._timer.start() if on else self._timer.stop())
        self.slider.valueChanged.connect(self._draw)
        self.setEnabled(False)

    def offer(self, image: LiveImage | None) -> None:
        """The newest image."""
        self._image = image if image is not None and image.reconstruction.moving is not None else None
        self.setEnabled(self._image is not None)
        self.play.setChecked(False)
        if self._image is not None and (moving := self._image.reconstruction.moving) is not None:
            with QSignalBlocker(self.slider):
                self.slider.setRange(0, span := int(moving.timeline.shots[-1]))
                self.slider.setPageStep(max(1, span // 10))
                self.slider.setValue(round(self._image.options.base_shot) if moving.newest is None else span)

    def _advance(self) -> None:
        count = self.slider.maximum() + 1
        self.slider.setValue((self.slider.value() + -(-count // MOVIE_FRAMES)) % count)

    def _draw(self, shot: int) -> None:
        if self._image is not None:
            result = self._image.reconstruction
            self.frame_chosen.emit(result.first_trigger + shot, result.movie(shot))

    def save_movie(self) -> None:
        def save(path: Path, image: LiveImage) -> None:
            source = {"input": name, "simulated": info is not None and info.simulated}
            record = source | result_record(image.reconstruction, image.options)
            save_movie(path, image.reconstruction, record, MOVIE_FRAMES, overwrite=True)

        name, info = self._context.source_name, self._context.info
        self._save("movie", _MOVIE_FILTERS, save)

    def save_path(self) -> None:
        self._save(
            "path", "CSV (*.csv)", lambda path, image: save_path(path, image.reconstruction, overwrite=True)
        )

    def _save(self, what: str, filters: str, save: Callable[[Path, LiveImage], None]) -> None:
        if (image := self._image) is None:
            self._context.report(
                LabgiError(f"No motion was found in these shots, so there is no {what} to save.")
            )
        elif path := choose_output(self, f"Save the {what}", filters, Path.cwd() / what):
            self._context.tasks.run(
                lambda: save(path, image), lambda _: self._context.inform(f"Saved {path}.")
            )
