"""The dock that sets the method, the prior and the shots, while the run goes on."""

from pathlib import Path

import torch
from PyQt6.QtCore import QSignalBlocker, Qt
from PyQt6.QtWidgets import QCheckBox, QFileDialog, QHBoxLayout, QPushButton, QToolButton

from labgi.ghost.methods import PRIORS, find_method, installed_methods
from labgi.ghost.options import MOTIONS
from labgi.rig.tables import SHORTEST_WINDOW
from labgi_models.compute import find_device
from labgi_models.ghost.networks import load_trained
from labgi_models.weights import Weights, load_weights
from labgi_ui.context import Context
from labgi_ui.panel import Panel
from labgi_ui.widgets.choices import narrow_combo, number_box
from labgi_ui.widgets.text import form_layout, plain_tip

_MODES = ("accumulate", "sliding window", "fading memory")
_KNOWN = "known"


class ReconstructionPanel(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        methods = installed_methods()
        self.method = narrow_combo("How the shots become an image.", methods)
        for index, method in enumerate(methods.values()):
            self.method.setItemData(index, plain_tip(method.description), Qt.ItemDataRole.ToolTipRole)
        self.prior = narrow_combo("What kind of object to expect. A prior for digits draws digits.")
        for name in PRIORS:
            self.prior.addItem(name, name)
        load = QToolButton()
        load.setText("…")
        load.setToolTip("Load weights that you trained with labgi train.")
        self.tv_weight = number_box("A factor on the weight that tv chooses. More is flatter.", 0.01, 100, 2)
        self.tv_weight.setSingleStep(0.25)
        self.mode = narrow_combo("Keep every shot, follow the newest ones, or let older ones fade.", _MODES)
        self.shots = number_box(
            "The shots in the sliding window, or after which a shot's weight has faded to 37 %. "
            "A sliding window of a basis is one cycle.",
            SHORTEST_WINDOW,
            100_000,
        )
        self.shots.setSingleStep(64)
        self.shots.setSuffix(" shots")
        self.solve_again = QPushButton("Solve again from the shots")
        self.solve_again.setToolTip(
            "The last image came from running sums. This makes it as labgi reconstruct does, which may take "
            "a minute."
        )
        self.clears = QCheckBox("Clear when the scene changes")
        self.clears.setToolTip("Begin the images again by themselves, as Clear does.")
        devices = ["auto", "cpu", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]
        self.device = narrow_combo("Where the images are computed. auto takes a GPU that works.", devices)
        self.find_lag = QCheckBox("auto")
        self.find_lag.setToolTip("Use the calibrated lag, or else search for it.")
        self.lag = number_box("How many shots late the bucket is.", -1000, 1000)
        self.motion = narrow_combo("The motion to find and undo. The Motion view has more.", MOTIONS)
        self.motion.setPlaceholderText(_KNOWN)
        priors, lags = QHBoxLayout(), QHBoxLayout()
        priors.addWidget(self.prior, stretch=1)
        priors.addWidget(load)
        lags.addWidget(self.find_lag)
        lags.addWidget(self.lag, stretch=1)
        self._form = form = form_layout(self)
        form.addRow("Method", self.method)
        form.addRow("Prior", priors)
        form.addRow("Flatness", self.tv_weight)
        form.addRow("Shots to use", self.mode)
        form.addRow("Memory", self.shots)
        form.addRow(self.clears)
        form.addRow("Bucket lag", lags)
        form.addRow("Motion", self.motion)
        form.addRow("Compute on", self.device)
        form.addRow(self.solve_again)
        form.setRowVisible(self.solve_again, False)
        form.setRowVisible(self.device, torch.cuda.device_count() > 0)
        self._show_settings()
        self.clears.toggled.connect(lambda on: context.change_settings(clears_on_change=on))
        self.device.textActivated.connect(lambda name: context.change_options(device=name))
        self.method.currentIndexChanged.connect(self._set_method)
        self.prior.currentIndexChanged.connect(self._set_method)
        self.mode.currentIndexChanged.connect(
            lambda index: context.change_settings(accumulate=index == 0, fading=index == 2)
        )
        self.shots.valueChanged.connect(lambda shots: context.change_settings(shots_per_image=int(shots)))
        self.tv_weight.valueChanged.connect(lambda weight: context.change_options(tv_weight=weight))
        self.find_lag.toggled.connect(self._set_lag)
        self.lag.valueChanged.connect(self._set_lag)
        self.motion.currentTextChanged.connect(self._set_motion)
        self.solve_again.clicked.connect(self._solve_again)
        load.clicked.connect(self._choose_weights)
        context.settings_changed.connect(self._show_settings)
        self.add_command("File", "Load ghost imaging &weights…", self._choose_weights)

    def refresh(self) -> None:
        is_offered = self.context.pipeline is not None and self.context.pipeline.can_solve_again
        if is_offered == self.solve_again.isHidden():
            self._form.setRowVisible(self.solve_again, is_offered)
        correlation = self.context.pipeline.correlation if self.context.pipeline else None
        if correlation is not None and self.find_lag.isChecked() and self.lag.value() != correlation.lag:
            with QSignalBlocker(self.lag):
                self.lag.setValue(correlation.lag)

    def open_path(self, path: Path) -> bool:
        if path.suffix.lower() != ".safetensors":
            return False

        def loaded(weights: Weights) -> None:
            # `auto` runs whichever network the file holds.
            self.context.change_options(method="auto", prior=str(path.absolute()))
            self.prior.setItemData(
                self.prior.currentIndex(), plain_tip(weights.card.limits), Qt.ItemDataRole.ToolTipRole
            )
            self.context.inform(f"Loaded {path.name}, trained on: {weights.card.data}")

        def load() -> Weights:
            load_trained(path, find_device("cpu"))  # refuses weights that are for something else
            return load_weights(path)

        self.context.tasks.run(load, loaded, key=self)
        return True

    def _solve_again(self) -> None:
        if self.context.pipeline is not None:
            self.context.pipeline.solve_again()

    def _choose_weights(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Load weights", "", "Weights (*.safetensors)")[0]:
            self.open_path(Path(name))
            self.context.opened.emit(Path(name))

    def _set_method(self) -> None:
        method = self.method.currentData() or self.method.currentText()
        prior = self.prior.currentData() if find_method(method).takes_prior else "general"
        self.context.change_options(method=method, prior=prior)

    def _set_lag(self) -> None:
        self.context.change_options(lag="auto" if self.find_lag.isChecked() else int(self.lag.value()))

    def _set_motion(self, motion: str) -> None:
        self.context.change_options(motion=motion, estimator="likelihood")

    def _show_settings(self) -> None:
        settings, options = self.context.settings, self.context.settings.options
        inputs = (
            self.method,
            self.prior,
            self.tv_weight,
            self.mode,
            self.shots,
            self.find_lag,
            self.lag,
            self.motion,
        )
        for widget in inputs:
            widget.blockSignals(True)
        method = find_method(options.method)
        if callable(options.method) and self.method.findText(method.name) < 0:
            self.method.addItem(method.name, options.method)
        self.method.setCurrentText(method.name)
        self.tv_weight.setValue(options.tv_weight)
        self._form.setRowVisible(self.tv_weight, method.name == "tv" or options.tv_weight != 1)
        self.prior.setEnabled(method.takes_prior)
        if self.prior.isEnabled():  # otherwise it keeps the choice, for the next method that takes one
            if self.prior.findData(str(options.prior)) < 0:
                self.prior.addItem(Path(options.prior).stem, str(options.prior))
            self.prior.setCurrentIndex(self.prior.findData(str(options.prior)))
        self.mode.setCurrentIndex(0 if settings.accumulate else 1 + settings.fading)
        self.shots.setValue(settings.shots_per_image)
        self._form.setRowVisible(self.shots, not settings.accumulate)
        self._form.setRowVisible(self.clears, settings.accumulate)
        self.clears.setChecked(settings.clears_on_change)
        self.device.setCurrentText(options.device)
        self.find_lag.setChecked(options.lag == "auto")
        self.lag.setEnabled(options.lag != "auto")
        if options.lag != "auto":
            self.lag.setValue(int(options.lag))
        self.motion.setCurrentIndex(MOTIONS.index(options.motion) if options.motion in MOTIONS else -1)
        for widget in inputs:
            widget.blockSignals(False)
