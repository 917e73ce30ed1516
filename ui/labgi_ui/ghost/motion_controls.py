"""What is known of the motion, and how the rest is found."""

from PyQt6.QtWidgets import QCheckBox, QVBoxLayout, QWidget

from labgi.ghost.options import ESTIMATORS, MOTIONS
from labgi_models.motion.kinds import Motion, Rotation, Translation
from labgi_ui.context import Context
from labgi_ui.widgets.choices import narrow_combo, number_box
from labgi_ui.widgets.text import form_layout

_KNOWN_ROTATION, _KNOWN_TRANSLATION = "known rotation", "known translation"


class MotionControls(QWidget):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context
        self._showing = False
        self.marked: tuple[float, float] | None = None  # where the centre is drawn
        self.motion = narrow_combo(
            "auto takes the simplest motion that explains the buckets. Or name the model to fit, "
            "or give a motion that you know.",
            (*MOTIONS, _KNOWN_ROTATION, _KNOWN_TRANSLATION),
        )
        self.estimator = narrow_combo(
            "likelihood needs only patterns and buckets. frames is the paper's correlation of an object-arm "
            "camera's frames, and images its correlation of rough images.",
            ESTIMATORS,
        )
        self.degrees = number_box("Anticlockwise, in degrees a shot.", -180, 180, 4, " °/shot")
        self.down = number_box("Downwards, in pixels a shot.", -100, 100, 4, " px/shot down")
        self.right = number_box("To the right, in pixels a shot.", -100, 100, 4, " px/shot right")
        self.find_centre = QCheckBox("found from the shots")
        self.find_centre.setToolTip("Drag the marker in the left image to fix the centre of rotation.")
        self.base = number_box(
            "The object is drawn where it was this many shots after the image's first.",
            -1e6,
            1e6,
            0,
            "",
        )
        self.base.setSingleStep(50)
        self._velocity = QVBoxLayout()
        self._velocity.addWidget(self.down)
        self._velocity.addWidget(self.right)
        self._form = form = form_layout(self)
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow("Motion", self.motion)
        form.addRow("Found by", self.estimator)
        form.addRow("Speed", self.degrees)
        form.addRow("Velocity", self._velocity)
        form.addRow("Centre", self.find_centre)
        form.addRow("Draw it at shot", self.base)
        self._show_settings()
        for combo in (self.motion, self.estimator):
            combo.currentIndexChanged.connect(self._edited)
        for box in (self.degrees, self.down, self.right, self.base):
            box.valueChanged.connect(self._edited)
        self.find_centre.toggled.connect(lambda found: self.set_centre(None if found else self.marked))
        context.settings_changed.connect(self._show_settings)

    def set_centre(self, centre: tuple[float, float] | None) -> None:
        if not self._showing:
            self._context.change_options(motion=self._chosen(centre), centre=centre)
            self._show_settings()

    def _chosen(self, centre: tuple[float, float] | None) -> str | Motion:
        name = self.motion.currentText()
        if name == _KNOWN_ROTATION:
            return Rotation(self.degrees.value(), centre)
        return Translation((self.down.value(), self.right.value())) if name == _KNOWN_TRANSLATION else name

    def _edited(self) -> None:
        if not self._showing:
            motion = self._chosen(self._context.settings.options.centre)
            estimator = self.estimator.currentText() if motion == "rotation" else "likelihood"
            self._context.change_options(motion=motion, estimator=estimator, base_shot=self.base.value())

    def _show_settings(self) -> None:
        self._showing = True
        options = self._context.settings.options
        match options.motion:
            case Rotation(degrees_per_shot=degrees):
                name = _KNOWN_ROTATION
                self.degrees.setValue(degrees)
            case Translation(pixels_per_shot=(down, right)):
                name = _KNOWN_TRANSLATION
                self.down.setValue(down)
                self.right.setValue(right)
            case _:
                name = options.motion if isinstance(options.motion, str) else ""
        self.motion.setCurrentText(name)
        self.estimator.setCurrentText(options.estimator)
        self.find_centre.setChecked(options.centre is None)
        self.find_centre.setText("the image's middle" if name == _KNOWN_ROTATION else "found from the shots")
        self.base.setValue(options.base_shot)
        self._form.setRowVisible(self.estimator, name == "rotation")
        self._form.setRowVisible(self.degrees, name == _KNOWN_ROTATION)
        self._form.setRowVisible(self._velocity, name == _KNOWN_TRANSLATION)
        self._form.setRowVisible(self.find_centre, name in ("rotation", _KNOWN_ROTATION))
        self._form.setRowVisible(self.base, name != "none")
        self._showing = False
