"""The dock that switches off or fixes each flaw of the bench model, and shows the size that was found."""

from dataclasses import fields, replace
from functools import partial

from PyQt6.QtCore import QSignalBlocker
from PyQt6.QtWidgets import QComboBox, QDoubleSpinBox, QHBoxLayout, QLabel

from labgi.live.results import LiveImage
from labgi_models.bench_model.flaws import Flaws
from labgi_models.errors import ModelError
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.widgets.choices import narrow_combo, number_box
from labgi_ui.widgets.text import Text, form_layout, plain_tip

_TIPS = {
    "drift": "A slow change of the background, in the bucket's unit.",
    "steps": "Sudden changes of the background, in the bucket's unit.",
    "hum": "A periodic background, by its frequency in cycles a shot.",
    "gain": "A change in the size of the signal, as a share of it.",
    "monitor": "The laser's power, as its monitor read it.",
    "slow_detector": "The share of each reading that is left over from the reading before.",
    "ac_coupling": "The share of the signal that a coupling capacitor loses in each shot.",
    "previous_shot": "The share of each exposure that falls on the pattern before.",
    "next_shot": "The share of each exposure that falls on the pattern after.",
    "gamma": "A projector whose light is not in proportion to its levels. For Fourier patterns.",
    "clipping": "Readings at the detector's limit.",
    "blocked": "Spans of shots in which no light came.",
    "spikes": "Single readings that are far off, dropouts included.",
    "photon_noise": "Counts, whose variance is their mean.",
    "inverted": "A detector whose reading falls as the light rises.",
}
_SWITCHES = {"auto": None, "off": False, "on": True}
_FIXED = "fixed"
_GREATEST_SIZE = 0.99  # of any flaw that takes a number; `Flaws` has each one's own limit


class BenchModelPanel(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.choices: dict[str, QComboBox] = {}
        self.sizes: dict[str, QDoubleSpinBox] = {}
        self.found: dict[str, Text] = {}
        self._shown: LiveImage | None = None
        form = form_layout(self)
        for name in (each.name for each in fields(Flaws)):
            tip, row = _TIPS.get(name, ""), QHBoxLayout()
            third = [_FIXED] if _takes(name, 0.1) else ["on"] if _takes(name, True) else []
            self.choices[name] = narrow_combo(
                f"{tip} auto allows for it on evidence.", ["auto", "off", *third]
            )
            self.choices[name].currentTextChanged.connect(partial(self._edited, name))
            self.found[name] = Text()
            self.found[name].setToolTip(plain_tip(f"As found in the newest image. {tip}"))
            row.addWidget(self.choices[name])
            row.addWidget(self.found[name], stretch=1)
            if _FIXED in third:
                self.sizes[name] = number_box(tip, 0, _GREATEST_SIZE, 4)
                self.sizes[name].valueChanged.connect(partial(self._edited, name))
                row.addWidget(self.sizes[name], stretch=1)
            form.addRow(QLabel(flaw_title(name)), row)
        self._show_settings()
        context.settings_changed.connect(self._show_settings)

    def refresh(self) -> None:
        image = self.context.pipeline.image if self.context.pipeline else None
        if image is self._shown:
            return
        self._shown, sizes = image, image.reconstruction.flaws if image else {}
        for name, label in self.found.items():
            label.say(f"{sizes[name]:.3g}" if name in sizes else "", "warning")
            if name in sizes and name in self.sizes and self.sizes[name].isHidden():
                with QSignalBlocker(self.sizes[name]):  # so that "fixed" starts from what was found
                    self.sizes[name].setValue(sizes[name])

    def _edited(self, name: str, _: object) -> None:
        choice = self.choices[name].currentText()
        value = self.sizes[name].value() if choice == _FIXED else _SWITCHES[choice]
        try:
            flaws = replace(self.context.settings.options.flaws, **{name: value})  # type: ignore[arg-type]
        except ModelError as error:
            self.context.warn(str(error))
        else:
            self.context.change_options(flaws=flaws)
        self._show_settings()

    def _show_settings(self) -> None:
        for name, choice in self.choices.items():
            value = getattr(self.context.settings.options.flaws, name)
            text = next((text for text, switch in _SWITCHES.items() if switch is value), _FIXED)
            if value is False and choice.currentText() == _FIXED and not self.sizes[name].value():
                text = _FIXED  # a size of 0 equals off, but the user is about to type another
            with QSignalBlocker(choice):
                choice.setCurrentText(text)
            self.found[name].setVisible(text != _FIXED)
            if name in self.sizes:
                self.sizes[name].setVisible(text == _FIXED)
                if text == _FIXED:
                    with QSignalBlocker(self.sizes[name]):
                        self.sizes[name].setValue(value)


def flaw_title(code: str) -> str:
    """The code of a flaw or a notice, in words."""
    return code.replace("_", " ").capitalize().replace("Ac ", "AC ")


def _takes(name: str, value: float | bool) -> bool:
    try:
        Flaws(**{name: value})  # type: ignore[arg-type]
    except ModelError:
        return False
    return True
