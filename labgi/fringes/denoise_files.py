"""Fringe pictures and stacks from files, and clean fringes to files."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from labgi import __version__
from labgi.data.errors import LabgiError
from labgi.data.json_values import to_json
from labgi.files.figures import Picture, panel_figure, save_figure
from labgi.files.images import FIGURE_SUFFIXES, check_image_output, write_image
from labgi.files.output import new_file
from labgi.fringes.cycles import RecordedCycles
from labgi.fringes.denoising import Denoised, skeleton
from labgi.fringes.films import Film, open_film
from labgi.fringes.phase_files import recording_in

UNSURE_RGBA = (255, 150, 0, 90)  # the tint of an unsure area, in the window and in figures
_LABEL = "Fringes (0 to 1)"
_TIFF_SUFFIXES = (".tif", ".tiff")
CLASSIC_TIFF_BYTES = 2**32 - 2**26  # its offsets have 32 bits, and the pages' tags need some room


@dataclass(frozen=True, slots=True)
class Pairs:
    """Pictures that are read one at a time, each with its reference frame if it is a raw frame."""

    count: int
    read: Callable[[int], tuple[NDArray[Any], NDArray[Any] | None]]  # from 0
    record: Mapping[str, object]  # what a saved result says of them
    is_live: bool = False  # whether they are a session's


def open_pairs(path: Path, references: Film | None = None, rolling: int = 0) -> Pairs:
    """Of a picture, a stack or a folder; or of a session, with a page for each cycle of steps.

    With `rolling`, the reference is that many pages before, once there are so many.
    """
    session = recording_in(path)
    cycles = None if session is None else RecordedCycles(session)
    if cycles is not None and not len(cycles):
        raise LabgiError(f"{path} holds too few shots for a fringe pattern.")
    film = (
        open_film([path], colours=True)
        if cycles is None
        else Film(len(cycles), lambda n: cycles.as_seen(n)[0].frames[0])
    )

    def read(number: int) -> tuple[NDArray[Any], NDArray[Any] | None]:
        if rolling and (number >= rolling or not references):
            return film.read(number), film.read(max(0, number - rolling))
        if references:
            return film.read(number), _reference_page(references, number, film.count)
        if cycles is None:
            return film.read(number), None
        cycle, reference = cycles.as_seen(number)
        return cycle.frames[0], reference.frames[0]

    record = {"rolling": rolling, **({} if session is None else {"simulated": session.record.simulated})}
    return Pairs(film.count, read, record, session is not None)


def _reference_page(references: Film, number: int, count: int) -> NDArray[Any]:
    """The reference for page `number` of `count`: the only one, or the page with the same number."""
    if references.count not in (1, count):
        needed = "one frame" if count == 1 else f"one frame, or {count} like the stack"
        raise LabgiError(f"The reference has {references.count} pages. Give {needed}.")
    return references.read(number if references.count > 1 else 0)


@dataclass(frozen=True, slots=True)
class Output:
    """Where the clean fringes of one input go, and what goes beside them.

    A stack goes into multi-page TIFFs if `path` is a TIFF, and otherwise into NAME-1, NAME-2 and so on.
    """

    path: Path
    with_skeleton: bool = False
    with_confidence: bool = False
    overwrite: bool = False

    def files(self, pages: int = 1) -> list[Path]:
        """Every file that `save` writes for this many pages."""
        if pages > 1 and not self._is_tiff:
            return [path for number in range(pages) for path in self._page(number, pages).files()]
        beside = {
            "-skeleton" + (".png" if pages == 1 else ".tif"): self.with_skeleton,
            "-confidence.tif": self.with_confidence,
        }
        return [
            self.path,
            *(self.path.with_name(self.path.stem + end) for end, wanted in beside.items() if wanted),
        ]

    def save(self, results: Iterable[Denoised], pages: int, record: Mapping[str, object]) -> None:
        """Save each result as it comes, with `record`, so that a long stack is never in memory."""
        for path in self.files(pages):
            check_image_output(path, self.overwrite)
        if pages == 1:
            (result,) = results
            self._save_one(result, record)
        elif self._is_tiff:
            self._save_stack(results, pages, record)
        else:
            for number, result in enumerate(results):
                self._page(number, pages)._save_one(result, {**record, "page": number + 1})

    @property
    def _is_tiff(self) -> bool:
        return self.path.suffix.lower() in _TIFF_SUFFIXES

    def _page(self, number: int, pages: int) -> "Output":
        path = self.path.with_stem(f"{self.path.stem}-{number + 1:0{len(str(pages))}}")
        return Output(path, self.with_skeleton, self.with_confidence, self.overwrite)

    def _images(self, result: Denoised) -> list[NDArray[Any]]:
        """In the order of `files`."""
        images: list[NDArray[Any]] = [result.fringes]
        if self.with_skeleton:
            images.append(skeleton(result.fringes))
        if self.with_confidence:
            assert result.confidence is not None
            images.append(result.confidence)
        return images

    def _save_one(self, result: Denoised, record: Mapping[str, object]) -> None:
        record = {**record, "notices": result.notices}
        for path, image in zip(self.files(), self._images(result), strict=True):
            if path.suffix.lower() in FIGURE_SUFFIXES:
                _save_figure(path, result, record, self.overwrite)
            else:
                write_image(path, image, image, record, self.overwrite)

    def _save_stack(self, results: Iterable[Denoised], pages: int, record: Mapping[str, object]) -> None:
        with ExitStack() as files:
            writers: list[tifffile.TiffWriter] = []
            for number, result in enumerate(results):
                if not writers:
                    is_big = pages * result.fringes.nbytes > CLASSIC_TIFF_BYTES
                    for path in self.files(pages):
                        partial = files.enter_context(new_file(path, self.overwrite))
                        writers.append(files.enter_context(tifffile.TiffWriter(partial, bigtiff=is_big)))
                settings = to_json(
                    {"labgi": __version__, **record, "page": number + 1, "notices": result.notices}
                )
                for writer, image in zip(writers, self._images(result), strict=True):
                    pixels = image * np.uint8(255) if image.dtype == bool else image
                    writer.write(pixels, photometric="minisblack", description=settings, metadata=None)


def _save_figure(path: Path, result: Denoised, record: Mapping[str, object], overwrite: bool) -> None:
    # matplotlib takes half a second to load.
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    # With its own levels, an even grey would be stretched into a pattern.
    picture = Picture(result.fringes, label=_LABEL, levels=(0, 1))
    figure = panel_figure([picture], "Simulated data" if record.get("simulated") else "")
    axes = figure.axes[0]
    if result.unsure.any():
        red, green, blue, alpha = (part / 255 for part in UNSURE_RGBA)
        tint = ListedColormap([(0, 0, 0, 0), (red, green, blue, alpha)])
        axes.imshow(result.unsure, cmap=tint, vmin=0, vmax=1, interpolation="none")
        key = Patch(color=(red, green, blue, alpha), label="Unsure")
        axes.legend(handles=[key], loc="upper left", bbox_to_anchor=(0, 0), frameon=False, fontsize="small")
    with new_file(path, overwrite) as partial:
        save_figure(figure, partial, to_json({"labgi": __version__, **record}))
