"""The dock that changes the simulated bench while it runs."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, get_args

from pydantic.fields import FieldInfo
from PyQt6.QtCore import QSignalBlocker, Qt
from PyQt6.QtGui import QWheelEvent
from PyQt6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFileDialog,
    QGroupBox,
    QHBoxLayout,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from labgi.acquisition.run import Acquisition
from labgi.rig import Rig
from labgi.rig.simulation import Faults, Simulation
from labgi.simulator.bench import Bench
from labgi_models.optics.objects import OBJECTS
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.widgets.choices import narrow_combo
from labgi_ui.widgets.text import Text, form_layout, plain_tip

_PICTURE = "a picture…"
_FAST_HZ = 3000
_FIELDS = Simulation.model_fields | Faults.model_fields

# Each group: whether a rig has it, and the label and step of each of its settings.
_GROUPS: dict[str, tuple[Callable[[Rig], bool], dict[str, tuple[str, float]]]] = {
    "Object": (
        lambda rig: rig.kind == "ghost",
        {
            "object": ("Shape", 0),
            "degrees_per_shot": ("Turn, °/shot", 0.05),
            "centre_offset_px": ("Axis, px", 1),
            "pixels_per_shot": ("Slide, px/shot", 0.01),
            "speed_drift": ("Speed drift", 0.05),
            "swing_degrees": ("Swing, °", 5),
            "shake_px": ("Shake, px", 0.5),
            "orbit_px": ("Orbit, px", 2),
            "approach": ("Approach", 0.05),
            "bend_px": ("Bend, px", 0.5),
            "period_shots": ("Period, shots", 100),
            "object_scale": ("Size", 0.1),
            "background": ("Behind it", 0),
        },
    ),
    "Plate": (
        lambda rig: rig.kind == "espi",
        {
            "load_fringes": ("Load, fringes", 0.25),
            "load_swing_fringes": ("Swing, fringes", 1),
            "decorrelation_per_fringe": ("Decorrelation", 0.005),
            "piezo_gain_error": ("Piezo error", 0.05),
        },
    ),
    "Light": (
        lambda rig: True,
        {
            "brightness": ("Brightness", 0.05),
            "beam_width": ("Beam width", 0.1),
            "laser_drift": ("Laser drift", 0.1),
            "blocked": ("Blocked", 0),
        },
    ),
    "Room": (
        lambda rig: rig.kind == "ghost",
        {"room_light": ("Room light", 0.01), "background_drift": ("Its drift", 0.01)},
    ),
    "Detector": (
        lambda rig: "bucket" in rig.devices and not getattr(rig.devices["bucket"].settings, "photons_hz", 0),
        {
            "photons_per_v": ("Photons a volt", 1000),
            "response_shots": ("Slow, shots", 0.5),
            "ac_coupling_shots": ("AC, shots", 10),
            "hum_v": ("Hum, V", 0.02),
            "hum_hz": ("Hum, Hz", 10),
            "dropouts": ("Dropouts", 0.005),
            "spikes": ("Spikes", 0.005),
            "saturation_v": ("Clips at, V", 0.1),
            "inverted": ("Inverted", 0),
            "lost_trigger_shots": ("Miss 1 trigger in", 1000),
            "false_trigger_shots": ("Double 1 in", 1000),
        },
    ),
    "Speckle": (lambda rig: rig.patterns is None, {"grain_px": ("Grain, px", 0.5)}),
    "Diffuser": (
        lambda rig: rig.kind == "ghost" and rig.patterns is None,
        {
            "diffuser_stopped": ("Stopped", 0),
            "smear": ("Smear", 1),
            "diffuser_turn_shots": ("Turn, shots", 100),
        },
    ),
    "SLM": (
        lambda rig: "slm" in rig.devices,
        {"slm_response_ms": ("Response, ms", 1), "slm_gamma": ("Gamma", 0.1)},
    ),
    "Object arm": (
        lambda rig: rig.kind == "ghost",
        {
            "lag_shots": ("Lag, shots", 1),
            "mirrored": ("Mirrored", 0),
            "magnification": ("Magnified", 0.05),
            "rotation_deg": ("Rotated, °", 5),
            "shift_px": ("Shifted, px", 1),
            "defocus_px": ("Defocus, px", 0.5),
        },
    ),
    "Devices": (
        lambda rig: True,
        {
            "dropped_frames": ("Drop frames", 0.01),
            "missed_triggers": ("Miss triggers", 0.01),
            "overflow_shots": ("Overflow, shots", 1000),
            "stalled": ("Stalled", 0),
            "unplugged": ("Unplugged", 0),
        },
    ),
    "All faults": (lambda rig: True, {"from_shot": ("From shot", 1000), "until_shot": ("Until shot", 1000)}),
}


class _Number(QDoubleSpinBox):
    def __init__(self, field: FieldInfo, step: float) -> None:
        super().__init__()
        limits = {
            key: getattr(each, key) for each in field.metadata for key in ("ge", "le") if hasattr(each, key)
        }
        self._whole = field.annotation is int
        self.set_step(step)
        self.setRange(limits.get("ge", -999), limits.get("le", 999))
        self.setKeyboardTracking(False)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setMinimumWidth(50)

    def set_step(self, step: float) -> None:
        with QSignalBlocker(self):
            self.setDecimals(0 if self._whole else max(1, 1 - math.floor(math.log10(step))))
        self.setSingleStep(step)

    def wheelEvent(self, event: QWheelEvent | None) -> None:
        """Scrolling the dock must not change what passes under the pointer."""
        if self.hasFocus():
            super().wheelEvent(event)
        elif event is not None:
            event.ignore()


class SimulatorPanel(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.editors: dict[str, list[Any]] = {}  # two for a (row, column) pair
        self._groups = {title: QGroupBox(title) for title in _GROUPS}
        self._hint = Text("Choose a simulated rig to change its object, motion and faults here.", wrap=True)
        self.mend = QPushButton("Clear all faults")
        self.mend.clicked.connect(self._mend)
        self._shown: object = None
        column = QVBoxLayout(self)
        column.setContentsMargins(6, 6, 6, 6)
        column.addWidget(self._hint)
        column.addWidget(self.mend)
        for title, group in self._groups.items():
            form = form_layout(group)
            for key, (label, step) in _GROUPS[title][1].items():
                form.addRow(label, self._row(key, step))
            column.addWidget(group)
        column.addStretch()
        context.source_changed.connect(self._show_rig)
        self._show_rig()

    @property
    def _bench(self) -> Bench | None:
        source = self.context.source
        return source.bench if isinstance(source, Acquisition) and isinstance(source.bench, Bench) else None

    def refresh(self) -> None:
        if (bench := self._bench) is None or (bench.settings, bench.faults) == self._shown:
            return
        self._shown = bench.settings, bench.faults
        values = vars(bench.settings) | vars(bench.faults)
        for key, editors in self.editors.items():
            for editor, value in zip(
                editors, values[key] if len(editors) > 1 else [values[key]], strict=True
            ):
                with QSignalBlocker(editor):
                    _show_value(editor, value)

    def _row(self, key: str, step: float) -> QWidget:
        field, row, edited = _FIELDS[key], QWidget(), partial(self._edited, key)
        editors: list[Any]
        if field.annotation is bool:
            editors = [QCheckBox()]
            editors[0].toggled.connect(edited)
        elif step:
            editors = [_Number(field, step) for _ in range(2 if isinstance(field.default, tuple) else 1)]
            for editor in editors:
                editor.valueChanged.connect(edited)
        else:
            pictures = {"object": [*OBJECTS, _PICTURE], "background": ["none", *OBJECTS, _PICTURE]}
            names = pictures.get(key) or ["none", *get_args(get_args(field.annotation)[0])]
            editors = [narrow_combo("", names)]
            editors[0].activated.connect(edited)
        line = QHBoxLayout(row)
        line.setContentsMargins(0, 0, 0, 0)
        for editor in editors:
            editor.setToolTip(plain_tip(field.description or key))
            line.addWidget(editor)
        self.editors[key] = editors
        return row

    def _show_rig(self) -> None:
        source = self.context.source
        rig = source.rig if isinstance(source, Acquisition) and source.bench else None
        self._hint.setVisible(rig is None)
        self.mend.setVisible(rig is not None)
        for title, group in self._groups.items():
            group.setVisible(rig is not None and _GROUPS[title][0](rig))
        # A speed is counted in shots, so a fast bench needs finer steps.
        fineness = 0.01 if rig is not None and rig.timing.rate_hz > _FAST_HZ else 1
        for key in ("degrees_per_shot", "pixels_per_shot"):
            for editor in self.editors[key]:
                editor.set_step(fineness * _GROUPS["Object"][1][key][1])
        self._shown = None
        self.refresh()

    def _edited(self, key: str, _: object = None) -> None:
        values = [_value_of(editor) for editor in self.editors[key]]
        value = tuple(values) if len(values) > 1 else values[0]
        if value == _PICTURE:
            value = QFileDialog.getOpenFileName(self, "Choose a picture of the object")[0]
        if (bench := self._bench) is None or value == "":
            self._shown = None
        elif key in Faults.model_fields:
            bench.faults = bench.faults.changed(**{key: value})
        else:

            def change() -> None:  # may have to read a picture
                with bench.lock:
                    bench.settings = bench.settings.changed(**{key: value})

            self.context.tasks.run(change, failed=self._refused, key=(self, key))

    def _refused(self, error: Exception) -> None:
        self._shown = None
        self.context.report(error)

    def _mend(self) -> None:
        if (bench := self._bench) is not None:
            bench.faults = Faults()


def _value_of(editor: Any) -> Any:
    if isinstance(editor, QComboBox):
        return None if editor.currentText() == "none" else editor.currentText()
    return editor.isChecked() if isinstance(editor, QCheckBox) else editor.value()


def _show_value(editor: Any, value: Any) -> None:
    if isinstance(editor, QComboBox):
        if editor.findText(value or "none") < 0:
            editor.addItem(value)
        editor.setCurrentText(value or "none")
    elif isinstance(editor, QCheckBox):
        editor.setChecked(value)
    elif editor.value() != value:
        editor.setValue(value)
