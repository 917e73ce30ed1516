"""The commands that save the image, a figure, the metrics, or the whole session."""

from collections.abc import Callable
from dataclasses import astuple, fields
from pathlib import Path

from PyQt6.QtWidgets import QMessageBox, QProgressBar

from labgi.acquisition.replay import Replay
from labgi.data.errors import LabgiError
from labgi.files.export import export_session
from labgi.files.exported import open_recording
from labgi.files.figures import write_figure
from labgi.files.images import STD_SUFFIXES, write_image
from labgi.files.output import write_csv
from labgi.ghost.record import result_record
from labgi.live.metrics import Metrics
from labgi.sessions.session import Session
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.widgets.dialogs import choose_output
from labgi_ui.widgets.rows import row

_IMAGES = "Float TIFF (*.tif);;8-bit PNG (*.png);;NumPy (*.npy)"
_FIGURES = "PDF (*.pdf);;SVG (*.svg);;PNG, 300 dots an inch (*.png)"
_SESSIONS = "HDF5 (*.h5);;MATLAB (*.mat);;Buckets and times (*.csv)"


class Exports(Panel):
    """It sits in the status bar, where it shows only the progress of a session's export."""

    def __init__(self, context: Context, view_in_front: Callable[[], Panel]) -> None:
        super().__init__(context)
        self._view_in_front = view_in_front
        self._done: float | None = None  # of a session's export
        self._closing = False
        self.progress = QProgressBar()
        self.progress.setFormat("Exporting %p%")
        self.setLayout(row(self.progress))
        self.image_action = self.add_command(
            "File",
            "Save the &image…",
            self.save_image,
            shortcut="Ctrl+E",
            tip="Save the ghost image's own pixels, with the settings that made it",
            on_toolbar="Save image",
            icon_name="save",
        )
        self.figure_action = self.add_command(
            "File",
            "Save a &figure…",
            self.save_figure,
            shortcut="Ctrl+Shift+E",
            tip="Save this view for a paper, with its colours, levels and scale bars",
            on_toolbar="Save figure",
            icon_name="figure",
        )
        self.metrics_action = self.add_command("File", "Save the run's &metrics…", self.save_metrics)
        self.session_action = self.add_command("File", "&Export the session…", self.save_session)
        context.ticked.connect(self._show)
        self._show()

    def save_figure(self) -> None:
        view = self._view_in_front()
        panels, record = view.figure(), view.figure_record()
        if not panels:
            self.context.warn("This view shows no image yet, so there is no figure to save.")
            return
        self._save("Save a figure", _FIGURES, lambda path: write_figure(path, panels, record, overwrite=True))

    def save_image(self) -> None:
        """The image as it was when asked for; but in place of an outdated one, the one that is being made."""
        source, info, pipeline = self.context.source, self.context.info, self.context.pipeline
        if source is None or info is None or pipeline is None:
            return
        is_live, name = self.context.running, self.context.source_name
        shown = pipeline.image if is_live and not pipeline.outdated else None
        size_um, with_std = self.context.image_pixel_size_um, self.context.shows_error

        def write(path: Path) -> str:
            image, calibration = shown or pipeline.wait_for_image(), source.calibration
            result = image.reconstruction
            record = {
                "input": name,
                "simulated": info.simulated,
                "preview": is_live,
                "streamed": image.is_streamed,
                **result_record(result, image.options),
                "calibration": calibration.to_record()[0],
                "source": info,
            }
            std = result.std if with_std and path.suffix.lower() in STD_SUFFIXES else None
            write_image(path, result.values, result.image, record, True, pixel_size_um=size_um, std=std)
            return f" It is a preview from {image.span}. Stop the run for the last image." * is_live

        if self._save("Save the image", _IMAGES, write) and pipeline.outdated:
            self.context.inform("The image will be saved as soon as it is finished.")

    def save_metrics(self) -> None:
        if (pipeline := self.context.pipeline) is not None and (info := self.context.info) is not None:
            rows = [
                (*astuple(each), info.simulated)
                for each in (*pipeline.meter.history.copy(), pipeline.meter.newest)
            ]
            header = [*(each.name for each in fields(Metrics)), "simulated"]
            self._save("Save the metrics", "CSV (*.csv)", lambda path: write_csv(path, header, rows, True))

    def save_session(self) -> None:
        if (session := self._session) is None:
            return

        def advance(done: float) -> None:
            self._done = done
            if self._closing:
                raise LabgiError("The export was abandoned.")

        def export(path: Path) -> None:
            try:
                export_session(open_recording(session.path), path, True, advance)
            finally:
                self._done = None

        self._save("Export the session", _SESSIONS, export)

    def may_close(self) -> bool:
        if self._done is not None:
            answer = QMessageBox.question(self, "Export", "This abandons the export. Go on?")
            self._closing = answer == QMessageBox.StandardButton.Yes
            return self._closing
        return True

    def choose_path(self, title: str, filters: str) -> Path | None:
        folder = Path(self.context.preferences.value("exports", ""))
        return choose_output(self, title, filters, folder / f"{Path(self.context.source_name).stem}-export")

    @property
    def _session(self) -> Session | None:
        source = self.context.source
        return (
            source.recording if isinstance(source, Replay) and isinstance(source.recording, Session) else None
        )

    def _save(self, title: str, filters: str, write: Callable[[Path], str | None]) -> bool:
        """Whether the user chose a file. `write` may give a remark to follow the word that it is saved."""
        if (path := self.choose_path(title, filters)) is not None:
            self.context.preferences.setValue("exports", str(path.parent))
            self._closing = False
            self.context.tasks.run(
                lambda: write(path), lambda remark: self.context.inform(f"Saved {path}.{remark or ''}")
            )
        return path is not None

    def _show(self) -> None:
        pipeline, done = self.context.pipeline, self._done
        self.image_action.setEnabled(pipeline is not None and pipeline.image is not None)
        self.metrics_action.setEnabled(pipeline is not None)
        self.session_action.setEnabled(self._session is not None and done is None)
        self.setVisible(done is not None)
        self.progress.setValue(round(100 * (done or 0)))
