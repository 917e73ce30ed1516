"""Camera stacks: a multi-page TIFF, or a folder of numbered pictures."""

from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.files.images import NUMBER, grey, list_images, read_image, tiff_pixels
from labgi.files.limits import check_pixels, reading, sized
from labgi.files.stored import Key, Stored


def numbered_pictures(folder: Path) -> dict[str, list[Path]]:
    """Each family of names, so that ref_1.png and obj_1.png, or a dark frame, stay apart."""
    families: dict[str, list[Path]] = {}
    for path in list_images(folder):
        if NUMBER.search(path.stem):
            families.setdefault(NUMBER.sub("#", path.stem.lower()) + path.suffix.lower(), []).append(path)
    return {name: paths for name, paths in families.items() if len(paths) > 1}


def folder_frames(folder: Path) -> dict[str, Stored]:
    found = {name: _family(paths) for name, paths in numbered_pictures(folder).items()}
    if not found:
        raise LabgiError(
            f"{folder} holds no series of numbered pictures (1.png, 2.png...). Check the folder."
        )
    return found


def _family(paths: list[Path]) -> Stored:
    first = read_image(paths[0])

    def get(key: Key) -> NDArray[Any]:
        frames = []
        for path in paths[key[0]]:
            frames.append(read_image(path))
            if frames[-1].shape != first.shape:
                raise LabgiError(
                    f"{path} is {sized(frames[-1].shape)}, but {paths[0].name} is {sized(first.shape)}. "
                    "Move the pictures that are not patterns out of the folder."
                )
        return np.stack(frames)[:, *key[1:]]

    # Mostly consecutive numbers are a count, where a hole would shift every later frame's bucket.
    numbers = [NUMBER.findall(path.stem.lower())[-1] for path in paths]
    files = list(zip(map(int, numbers), paths, strict=True)) if all(map(str.isdecimal, numbers)) else []
    holes = [(before, after) for before, after in pairwise(files) if after[0] - before[0] > 1]
    fault = ""
    if holes and len(holes) < len(files) / 4:
        (_, before), (_, after) = holes[0]
        fault = (
            f"{before.parent} has no frame between {before.name} and {after.name}. Restore it, or remove "
            "its bucket and number the frames again."
        )
    return Stored((len(paths), *first.shape), first.dtype, get, fault, frames=True)


def tiff_frames(path: Path) -> dict[str, Stored]:
    with tifffile.TiffFile(path) as tiff:
        page, series = tiff.pages.first, tiff.series[0]
        check_pixels(path, (page.imagelength, page.imagewidth * page.imagedepth))
        # One block of plain values is read as an array: ImageJ above 4 GB describes only its first page.
        plain = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK and len(tiff.series) == 1
        if plain and series.dataoffset is not None and (page.samplesperpixel == 1 or len(series.shape) == 3):
            stack = len(series.shape) == 3 and page.samplesperpixel == 1
            layout = (np.dtype(tiff.byteorder + series.dtype.char), "r", series.dataoffset, series.shape)
            block = partial(_mapped, path, layout)
            block((slice(0, 0),))  # refuses a file that is cut short
            return {path.stem: Stored(series.shape, series.dtype, block, frames=stack)}
        offsets = [each.offset for each in tiff.pages]
        first = _frame(page)

    def get(key: Key) -> NDArray[Any]:
        frames = []
        with reading(path, "a TIFF stack"), tifffile.TiffFile(path) as tiff:
            for number in range(len(offsets))[key[0]]:
                tiff.filehandle.seek(offsets[number])  # or each read would walk the pages before it
                each = tifffile.TiffPage(tiff, number)
                if each.shape != page.shape:
                    raise LabgiError(f"{path}: page {number + 1} has another size than page 1. Remove it.")
                frames.append(_frame(each))
        return np.stack(frames)[:, *key[1:]]

    return {path.stem: Stored((len(offsets), *first.shape), first.dtype, get, frames=True)}


def _mapped(path: Path, layout: tuple[Any, ...], key: Key) -> NDArray[Any]:
    with reading(path, "a TIFF stack"):
        return np.array(np.memmap(path, *layout)[key])


def _frame(page: tifffile.TiffPage) -> NDArray[Any]:
    pixels = tiff_pixels(page)
    return grey(pixels) if pixels.ndim == 3 else pixels
