"""The view that sets several methods side by side, on the shots that are open."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PyQt6.QtWidgets import QCheckBox, QFileDialog, QGridLayout, QInputDialog, QLineEdit

from labgi.acquisition.replay import Replay
from labgi.acquisition.run import Acquisition
from labgi.acquisition.scripting import measurement_of
from labgi.data.errors import LabgiError
from labgi.data.measurement import Measurement, shot_range
from labgi.files.choices import parse_counts
from labgi.files.interpretation import as_stack
from labgi.ghost.methods import MethodFunction, installed_methods
from labgi.sessions.session import Session
from labgi.studies.comparing import compare, save_comparison
from labgi.studies.own_methods import functions_in
from labgi.studies.report import Study, StudyFolder, Watch
from labgi_ui.context import Context
from labgi_ui.sessions.path_field import PathField
from labgi_ui.studies.view import StudyView
from labgi_ui.widgets.rows import button, row
from labgi_ui.widgets.text import form_layout, plain_tip

_FIRST_CHOICE = ("dgi", "tv", "auto")
_BOXES_A_ROW = 12
_FEWEST_SHOTS = 32  # of the counts that are tried unasked


class CompareView(StudyView):
    def __init__(self, context: Context) -> None:
        super().__init__(
            context, "Compare", "Reconstructs the open session, or the last run, by each method."
        )
        self.methods: dict[str, QCheckBox] = {}
        self._functions: dict[str, MethodFunction] = {}
        self._boxes = QGridLayout()
        self._boxes.setHorizontalSpacing(14)
        self._boxes.setColumnStretch(_BOXES_A_ROW, 1)
        for name, method in installed_methods().items():
            self._add_box(name, method.description, name in _FIRST_CHOICE)
        self.own_button = button(
            "Add your own…",
            "Run a Python file of yours, and add its function from patterns and buckets to an image.",
            self._choose_own,
        )
        self.shots = QLineEdit()
        self.shots.setPlaceholderText("an eighth, a quarter, half and all")
        self.shots.setToolTip("The numbers of shots to try, such as 500, 1000, 2000.")
        self.shots.setFixedWidth(30 * self.fontMetrics().horizontalAdvance("n"))
        self.truth = PathField(
            "A picture of the object, to score against.",
            {"…": lambda: QFileDialog.getOpenFileName(self, "A picture of the object")[0]},
        )
        self.truth.edit.setPlaceholderText("the simulator's, or else held-out buckets")
        self.truth.setMinimumWidth(42 * self.fontMetrics().horizontalAdvance("n"))
        self.save_button = button(
            "Save all…", "Save every image, the table and the figure in a folder.", self.save
        )
        self.save_button.setEnabled(False)
        self.actions_row.addWidget(self.save_button)
        form = form_layout()
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow("Methods", self._boxes)
        form.addRow("Shots", row(self.shots, "  Truth", self.truth, self.own_button))
        self.choices.addLayout(form)

    def add_method(self, name: str, function: MethodFunction) -> None:
        name = f"my {name}" if name in installed_methods() else name
        self._functions[name] = function
        if name not in self.methods:
            self._add_box(name, "Your own function", True)

    def begin(self) -> None:
        methods = {
            name: self._functions.get(name, name) for name, box in self.methods.items() if box.isChecked()
        }
        options, size_um = (
            replace(self.context.settings.options, base_shot=0),
            self.context.image_pixel_size_um,
        )
        try:
            counts, read = parse_counts(self.shots.text()), self._shots_in_hand()
        except LabgiError as error:
            self.context.report(error)
            return
        given = self.truth.path if self.truth.text else None

        def work(watch: Watch) -> Study:
            measurement, truth = read()
            measurement = replace(measurement, origin={**measurement.origin, "pixel_size_um": size_um})
            usual = [count for n in (3, 2, 1) if (count := len(measurement) >> n) >= _FEWEST_SHOTS]
            tried = counts or [*usual, len(measurement)]
            return compare(measurement, methods, tried, given or truth, options=options, watch=watch)

        self.save_button.setEnabled(False)
        self.launch(work, Study("compare", "method"), len(methods) * (len(counts) or 4))

    def ended(self, study: Study | None) -> str:
        self.save_button.setEnabled(study is not None)
        return study.scoring if study else ""

    def save(self) -> None:
        if self.study and (name := QFileDialog.getExistingDirectory(self, "A folder for the comparison")):
            work = partial(save_comparison, self.study, StudyFolder(Path(name), "compare"))
            self.context.tasks.run(work, lambda _: self.context.inform(f"Saved the comparison in {name}."))

    def _shots_in_hand(self) -> Callable[[], tuple[Measurement, Any]]:
        """Gives the slow reading of the measurement, and of its truth where the simulator is at hand."""
        source, info = self.context.source, self.context.info
        if isinstance(source, Replay):
            return partial(_replayed, source)
        if (
            not isinstance(source, Acquisition)
            or info is None
            or info.kind != "ghost"
            or not source.ring.written
        ):
            raise LabgiError(
                "There are no shots to compare on. Open a session or a measurement, or start a run."
            )
        history, pipeline = self.context.history, self.context.pipeline
        summed = pipeline.correlation if pipeline and self.context.settings.accumulate else None

        def read() -> tuple[Measurement, Any]:
            ring = source.ring
            shots = ring.newest(ring.capacity if ring.closed else ring.capacity * 3 // 4)
            shots = (
                shots[int(shots.trigger.searchsorted(summed.span.first)) :] if summed else shots
            )  # since Clear
            changes = history.changes(ring.written - len(shots), ring.written) if history else []
            is_exchanged = any("simulator.object" in values for _, values in changes)
            return measurement_of(source, shots), None if is_exchanged else source.truth(
                int(shots.trigger[0])
            )

        return read

    def _add_box(self, name: str, tip: str, is_checked: bool) -> None:
        box = QCheckBox(name.replace("&", "&&"))
        box.setToolTip(plain_tip(tip))
        box.setChecked(is_checked)
        self._boxes.addWidget(box, *divmod(len(self.methods), _BOXES_A_ROW))
        self.methods[name] = box

    def _choose_own(self) -> None:
        def loaded(functions: dict[str, MethodFunction]) -> None:
            name, is_chosen = next(iter(functions)), True
            if len(functions) > 1:
                name, is_chosen = QInputDialog.getItem(
                    self, "Your method", "Function", list(functions), 0, False
                )
            if is_chosen:
                self.add_method(name, functions[name])

        if path := QFileDialog.getOpenFileName(self, "Run a Python file of yours", "", "Python (*.py)")[0]:
            self.context.tasks.run(partial(functions_in, Path(path)), loaded)


def _replayed(replay: Replay) -> tuple[Measurement, None]:
    """With the range of shots, the region and the binning that the Replay dock has."""
    recording, calibration = replay.recording, replay.calibration
    if isinstance(recording, Session):
        return recording.measurement(replay.span, calibration), None
    part = recording.measurement.part(shot_range(replay.span, len(recording.measurement)))
    if calibration.region or calibration.binning > 1:
        origin = {**part.origin, "region": calibration.region, "binning": calibration.binning}
        patterns = as_stack(part.patterns).map(calibration.cropped)
        part = replace(part, patterns=patterns, origin=origin, object_frames=None)
    return part, None
