"""Noisy and clean fringes, from files or from the camera."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PyQt6.QtCore import QSignalBlocker
from PyQt6.QtWidgets import QVBoxLayout, QWidget

from labgi.files.images import read_image
from labgi.fringes.arrays import check_same_size
from labgi.fringes.denoising import denoise, provenance, skeleton
from labgi.fringes.methods import METHODS
from labgi.fringes.phase_files import looks_wrapped
from labgi.fringes.saving import save_fringes
from labgi_models.scoring import score
from labgi_ui.context import Context
from labgi_ui.fringes.pair import ImagePair
from labgi_ui.widgets.choices import narrow_combo
from labgi_ui.widgets.dialogs import IMAGE_FILTERS, choose_files, choose_output
from labgi_ui.widgets.rows import button, check_box, row
from labgi_ui.widgets.text import Text

Image = NDArray[Any]


@dataclass(frozen=True, slots=True)
class Denoised:
    noisy: Image
    clean: Image
    lines: Image | None
    summary: str
    record: dict[str, object]  # what a saved file says of it


@dataclass(frozen=True, slots=True)
class Denoiser:
    """The page's choices at one moment, for use on another thread."""

    method: str
    weights: Path | None
    wants_skeleton: bool
    device: str

    def run(self, noisy: Image, truth: Image | None, record: dict[str, object]) -> Denoised:
        record = {**record, **provenance(self.method, self.weights)}
        start = time.perf_counter()
        clean = denoise(noisy, self.method, self.weights, self.device)
        name = f"{self.method} ({self.weights.name})" if self.weights else self.method
        summary = f"{name}, {1000 * (time.perf_counter() - start):.0f} ms"
        if truth is not None:
            psnr, ssim, mae = score(clean, truth)
            summary += f". PSNR {psnr:.2f} dB, SSIM {ssim:.3f}, MAE {mae:.4f} (data range 1)"
        return Denoised(noisy, clean, skeleton(clean) if self.wants_skeleton else None, summary, record)


class DenoisePage(QWidget):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.result: Denoised | None = None
        self._truth: Path | None = None
        self._weights: dict[str, Path] = {}
        self.files = narrow_combo("The picture to show, or the camera")
        self.files.setMinimumContentsLength(16)
        self.method = narrow_combo("; ".join(f"{name}: {m.summary}" for name, m in METHODS.items()), METHODS)
        self.skeleton = check_box("Skeleton", "Draw the bright fringes' centre lines", self.update_file)
        self.save_button = button(
            "Save…", "Save the clean fringes, and their skeleton if shown", self._choose_output
        )
        self.save_button.setEnabled(False)
        self.pair = ImagePair(("Noisy", "Clean"), "grey", (255, 60, 60, 255))
        self.pair.left.set_notice("Drop a fringe image here, or start an ESPI rig.")
        self.summary, self.warning = Text(), Text(wrap=True)
        self.files.currentIndexChanged.connect(self._file_changed)
        self.method.currentIndexChanged.connect(self.update_file)
        opener = button("Open…", "Open fringe images", lambda: self.open(choose_files(self, "Open fringes")))
        self.compare = button(
            "Compare…", "Score against a clean picture in 0..1 or at full scale", self._choose_truth
        )
        column = QVBoxLayout(self)
        column.setContentsMargins(4, 4, 4, 0)
        column.addLayout(
            row(opener, self.files, "Method", self.method, self.skeleton, self.compare, self.save_button)
        )
        column.addWidget(self.pair, stretch=1)
        column.addWidget(self.summary)
        column.addWidget(self.warning)

    @property
    def path(self) -> Path | None:
        """The file on show, or None for the camera."""
        path: Path | None = self.files.currentData()
        return path

    @property
    def denoiser(self) -> Denoiser:
        method = self.method.currentText()
        return Denoiser(
            method, self._weights.get(method), self.skeleton.isChecked(), self.context.settings.options.device
        )

    def open(self, paths: list[Path] | list[None]) -> None:
        """List these files, or None for the camera, and show the first."""
        if not paths:
            return
        known, shown = [self.files.itemData(n) for n in range(self.files.count())], self.files.currentIndex()
        with QSignalBlocker(self.files):  # or each change of the list would start a denoising of its own
            for path in paths:
                if path not in known:
                    known.append(path)
                    self.files.addItem(path.name if path else "Camera", path)
            self.files.setCurrentIndex(known.index(paths[0]))
        if self.files.currentIndex() == shown:
            self.update_file()
        else:
            self._file_changed()

    def use_weights(self, method: str, path: Path) -> None:
        self._weights[method] = path
        self.method.setCurrentText(method)
        self.update_file()

    def compare_with(self, truth: Path) -> None:
        self._truth = truth
        self.update_file()

    def update_file(self) -> None:
        path, truth, denoiser = self.path, self._truth, self.denoiser
        if path is None:
            self.context.tasks.cancel(self)
            return

        def work() -> tuple[Denoised, bool]:
            noisy = read_image(path)
            clean = read_image(truth, unit=True) if truth else None
            if truth and clean is not None:
                check_same_size({path.name: noisy.shape, truth.name: clean.shape})
            return denoiser.run(noisy, clean, {"input": path.name}), looks_wrapped(noisy)

        def done(outcome: tuple[Denoised, bool]) -> None:
            hint = "This looks like a wrapped phase map, whose jumps a denoiser blurs. Use the Phase tab."
            self.show_result(outcome[0], hint if outcome[1] else "")

        self.summary.say("Working…")
        self.context.tasks.run(work, done, failed=self._failed, key=self)

    def show_result(self, result: Denoised, warning: str) -> None:
        self.result = result
        # Speckle's brightest grains would leave the rest dark, and make a live picture flicker.
        step = 1 + max(result.noisy.shape) // 128
        low, high = np.percentile(result.noisy[::step, ::step], (0.5, 99.5))
        self.pair.left.set_notice("")
        self.pair.left.set_image(result.noisy, (float(low), float(high)))
        self.pair.show_result(result.clean, result.lines, (0.0, 1.0))
        self.summary.say(result.summary)
        self.warning.say(warning, "warning")
        self.save_button.setEnabled(True)

    def clear(self, notice: str = "") -> None:
        self.result = None
        self.pair.left.clear()
        self.pair.clear_result(notice)
        self.summary.say("")
        self.warning.say("")
        self.save_button.setEnabled(False)

    def save(self, path: Path, overwrite: bool = False, result: Denoised | None = None) -> None:
        saved = result or self.result
        assert saved is not None
        self.context.tasks.run(
            lambda: save_fringes(path, saved.clean, saved.lines, saved.record, overwrite),
            lambda _: self.context.inform(f"Saved {path}."),
        )

    def _file_changed(self) -> None:
        self._truth = None  # it belonged to the last picture
        self.compare.setEnabled(self.path is not None)
        self.clear()
        self.update_file()

    def _failed(self, error: Exception) -> None:
        self._truth = None
        self.clear()
        self.warning.say(str(error), "bad")
        self.context.report(error)

    def _choose_truth(self) -> None:
        for path in choose_files(self, "Open the clean picture")[:1]:
            self.compare_with(path)

    def _choose_output(self) -> None:
        result = self.result  # a live picture moves on while the dialog is open
        source = self.path or Path("fringes")
        if path := choose_output(self, "Save", IMAGE_FILTERS, source.with_name(f"{source.stem}-clean")):
            self.save(path, path.exists(), result)
