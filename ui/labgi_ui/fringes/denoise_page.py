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
from labgi.fringes.denoise_files import UNSURE_RGBA, Output, open_pairs
from labgi.fringes.denoising import Denoised, Denoiser, skeleton
from labgi.fringes.films import open_film
from labgi.fringes.methods import METHODS
from labgi.fringes.wrapped_maps import looks_wrapped
from labgi_models.scoring import score
from labgi_ui.context import Context
from labgi_ui.fringes.pair import Corners, ImagePair, MaskOutline, polygon_mask
from labgi_ui.widgets.choices import narrow_combo
from labgi_ui.widgets.dialogs import IMAGE_FILTERS, choose_files, choose_output
from labgi_ui.widgets.rows import button, check_box, counter, row
from labgi_ui.widgets.text import Text

Image = NDArray[Any]
_LOOKS_WRAPPED = "This looks like a wrapped phase map, whose jumps a denoiser blurs. Use the Phase page."


@dataclass(frozen=True, slots=True)
class Shown:
    """One result, as the page shows and saves it."""

    noisy: Image  # the picture, or the size of two frames' difference
    denoised: Denoised
    lines: Image | None
    summary: str
    record: dict[str, object]  # what a saved file says of it


@dataclass(frozen=True, slots=True)
class Request:
    """The page's choices at one moment, for use on another thread."""

    denoiser: Denoiser
    outline: Corners | None
    wants_skeleton: bool

    def run(
        self, image: Image, reference: Image | None, record: dict[str, object], truth: Image | None = None
    ) -> Shown:
        record = {**record, **self.denoiser.record(), "mask": self.outline}
        start = time.perf_counter()
        result = self.denoiser.run(image, reference, polygon_mask(self.outline, image.shape))
        method, weights = self.denoiser.method, self.denoiser.weights
        name = f"{method} ({Path(weights).name})" if weights else method
        summary = f"{name}, {1000 * (time.perf_counter() - start):.0f} ms"
        if truth is not None:
            psnr, ssim, mae = score(result.fringes, truth)
            summary += f". PSNR {psnr:.2f} dB, SSIM {ssim:.3f}, MAE {mae:.4f} (data range 1)"
        noisy = image if reference is None else np.abs(np.subtract(image, reference, dtype=np.float32))
        return Shown(
            noisy, result, skeleton(result.fringes) if self.wants_skeleton else None, summary, record
        )


class DenoisePage(QWidget):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.result: Shown | None = None
        self._truth: Path | None = None
        self._reference: Path | None = None
        self._weights: dict[str, Path] = {}
        self.files = narrow_combo("The picture to show, or the camera")
        self.files.setMinimumContentsLength(16)
        self.page = counter(1, 1, "The page of a multi-page TIFF. `labgi denoise` does them all")
        self.page.setPrefix("Page ")
        self.page.hide()
        self.method = narrow_combo("; ".join(f"{name}: {m.summary}" for name, m in METHODS.items()), METHODS)
        self.strength = counter(0, 100, "The share of the noise to remove. The rest of it is left in")
        self.strength.setSuffix(" %")
        self.strength.setSingleStep(10)
        self.strength.setValue(100)
        self.time_averaged = check_box(
            "Time-averaged", "Let a vibration's fringes fade away from its nodes", self.update_file
        )
        self.draw_mask = check_box(
            "Draw mask", "Drag the corners, or click an edge to add one", self._toggle_mask
        )
        self.skeleton = check_box("Skeleton", "Draw the bright fringes' centre lines", self.update_file)
        self.save_button = button(
            "Save…", "Save the clean fringes, and their skeleton if shown", self._choose_output
        )
        self.save_button.setEnabled(False)
        self.pair = ImagePair(("Noisy", "Clean"), "grey", UNSURE_RGBA, context)
        self.pair.left.set_notice("Drop a fringe image here, or start an ESPI rig.")
        self.outline = MaskOutline(self.pair.left)
        self.summary, self.warning = Text(), Text(wrap=True)
        self.files.currentIndexChanged.connect(self._file_changed)
        for changed in (
            self.method.currentIndexChanged,
            self.strength.valueChanged,
            self.page.valueChanged,
            self.outline.sigRegionChangeFinished,
        ):
            changed.connect(lambda _: self.update_file())
        opener = button("Open…", "Open fringe images", lambda: self.open(choose_files(self, "Open fringes")))
        self.reference = button(
            "Reference…",
            "Take the pictures as raw frames, against one from before the load",
            self._choose_reference,
        )
        self.reference.setCheckable(True)
        self.compare = button(
            "Compare…", "Score against a clean picture in 0..1 or at full scale", self._choose_truth
        )
        column = QVBoxLayout(self)
        column.setContentsMargins(4, 4, 4, 0)
        column.addLayout(row(opener, self.files, self.page, self.reference, self.compare, self.save_button))
        column.addLayout(
            row(
                "Method",
                self.method,
                "Strength",
                self.strength,
                self.time_averaged,
                self.draw_mask,
                self.skeleton,
            )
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
    def request(self) -> Request:
        method = self.method.currentText()
        denoiser = Denoiser(
            method,
            self._weights.get(method),
            self.context.settings.options.device,
            self.strength.value() / 100,
            self.time_averaged.isChecked() and self.time_averaged.isEnabled(),
            quick=self.path is None,
        )
        return Request(denoiser, self.outline.corners, self.skeleton.isChecked())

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

    def use_reference(self, path: Path | None) -> None:
        """Take the listed files as raw frames after a load, and this one as the frame before it."""
        self._reference = path
        self.reference.setChecked(path is not None)
        self._enable_choices()
        self.update_file()

    def update_file(self) -> None:
        path, truth, reference, request = self.path, self._truth, self._reference, self.request
        if path is None:
            self.context.tasks.cancel(self)
            return
        wanted = self.page.value() - 1

        def work() -> tuple[Shown, int, str]:
            pages = open_pairs(path, open_film([reference], colours=True) if reference else None)
            number = min(wanted, pages.count - 1)
            image, before = pages.read(number)
            clean = read_image(truth, unit=True) if truth else None
            if truth and clean is not None:
                check_same_size({path.name: image.shape, truth.name: clean.shape})
            record: dict[str, object] = {"input": path.name, "reference": reference and reference.name}
            if pages.count > 1:
                record["page"] = number + 1
            hint = _LOOKS_WRAPPED if before is None and looks_wrapped(image) else ""
            return request.run(image, before, record, clean), pages.count, hint

        def done(outcome: tuple[Shown, int, str]) -> None:
            shown, pages, hint = outcome
            self._count_pages(pages)
            self.show_result(shown, hint)

        self.summary.say("Working…")
        self.context.tasks.run(work, done, failed=self._failed, key=self)

    def show_result(self, result: Shown, warning: str) -> None:
        self.result, denoised = result, result.denoised
        # Speckle's brightest grains would leave the rest dark, and make a live picture flicker.
        step = 1 + max(result.noisy.shape) // 128
        low, high = np.nanpercentile(result.noisy[::step, ::step], (0.5, 99.5))
        reference = result.record.get("reference")
        self.pair.left.title.setText(f"Difference from {reference}" if reference else "Noisy")
        self.pair.left.set_notice("")
        self.pair.left.set_image(result.noisy, (float(low), float(high)))
        self.pair.right.title.setText("Clean; orange is unsure" if denoised.unsure.any() else "Clean")
        self.pair.show_result(denoised.fringes, denoised.unsure, (0.0, 1.0), result.lines)
        self.summary.say(result.summary)
        self.warning.say(" ".join([warning, *map(str, denoised.notices)]).strip(), "warning")
        self.save_button.setEnabled(True)

    def clear(self, notice: str = "") -> None:
        self.result = None
        self.pair.left.clear()
        self.pair.clear_result(notice)
        self.summary.say("")
        self.warning.say("")
        self.save_button.setEnabled(False)

    def save(self, path: Path, overwrite: bool = False, result: Shown | None = None) -> None:
        saved = result or self.result
        assert saved is not None
        output = Output(path, with_skeleton=saved.lines is not None, overwrite=overwrite)
        self.context.tasks.run(
            lambda: output.save([saved.denoised], 1, saved.record),
            lambda _: self.context.inform(f"Saved {path}."),
        )

    def _file_changed(self) -> None:
        self._truth = None  # it belonged to the last picture
        self._count_pages(1)
        self._enable_choices()
        self.clear()
        self.update_file()

    def _count_pages(self, count: int) -> None:
        with QSignalBlocker(self.page):
            self.page.setMaximum(count)
        self.page.setVisible(count > 1)

    def _enable_choices(self) -> None:
        is_camera = self.path is None and self.files.count() > 0
        self.compare.setEnabled(not is_camera)
        self.reference.setEnabled(not is_camera)  # the camera has its own
        self.time_averaged.setEnabled(not is_camera and self._reference is None)

    def _toggle_mask(self) -> None:
        self.outline.switch(self.draw_mask.isChecked())
        self.update_file()

    def _choose_reference(self) -> None:
        chosen = (
            choose_files(self, "Open the frame from before the load") if self.reference.isChecked() else []
        )
        self.use_reference(chosen[0] if chosen else None)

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
