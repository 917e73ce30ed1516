"""Single pictures, in and out."""

import logging
import re
import warnings
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from natsort import natsorted, ns
from numpy.typing import NDArray
from PIL import Image, ImageOps, PngImagePlugin

from labgi import __version__
from labgi.data.errors import LabgiError
from labgi.data.json_values import to_json
from labgi.files import figures
from labgi.files.figures import Picture, error_picture, ghost_picture, panel_figure, save_figure, side_by_side
from labgi.files.limits import check_pixels, reading, sized
from labgi.files.output import check_output, new_file

READ_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg", ".pgm", ".npy")
FIGURE_SUFFIXES = (".pdf", ".svg")
WRITE_SUFFIXES = (".png", ".tif", ".tiff", ".npy", *FIGURE_SUFFIXES)
STD_SUFFIXES = (".tif", ".tiff", *FIGURE_SUFFIXES)
NUMBER = re.compile(r"(\d+(?:[.,]\d+)?(?:e[-+]\d\d)?)")  # in a picture's name

_SIGNATURES = {
    b"\x93NUMPY": "npy",
    b"II*\0": "tiff",
    b"MM\0*": "tiff",
    b"II+\0": "tiff",
    b"MM\0+": "tiff",
    b"\x89PNG": "png",
    b"\xff\xd8\xff": "jpeg",
    b"BM": "bmp",
    b"P5": "pgm",
    b"P2": "pgm",
}

# Oversized and damaged files get one message of ours, and none from the libraries.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def image_format(path: Path) -> str | None:
    """The format by the file's first bytes: frame grabbers often save with no suffix."""
    with path.open("rb") as file:
        start = file.read(8)
    return next((name for signature, name in _SIGNATURES.items() if start.startswith(signature)), None)


def list_images(folder: Path) -> list[Path]:
    """A folder's pictures in natural order (2 before 10), without hidden files."""
    files = (path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    pictures = (
        path
        for path in files
        if path.suffix.lower() in READ_SUFFIXES or image_format(path) in ("bmp", "tiff")
    )
    found = natsorted(pictures, key=lambda path: path.stem, alg=ns.IGNORECASE)
    if not any(re.search(r"\d[.,]\d", path.stem) for path in found):
        return found
    # As times, 0.25 comes before 0.5. Where 1.1 and 1.10 both occur, the point only separates two counts.
    keys = {path: _with_decimals(path.stem) for path in found}
    return (
        sorted(found, key=keys.__getitem__)
        if len(set(keys.values())) == len({p.stem for p in found})
        else found
    )


def _with_decimals(name: str) -> tuple[Any, ...]:
    parts = NUMBER.split(name.lower())
    return tuple(Decimal(part.replace(",", ".")) if place % 2 else part for place, part in enumerate(parts))


def read_image(path: str | Path, *, unit: bool = False) -> NDArray[Any]:
    """Read one picture as grey values.

    Args:
        path: A PNG, TIFF, BMP, JPEG, PGM or NPY file.
        unit: Give float32, with integers divided by their type's full scale, so that they run from 0 to 1.

    Returns:
        (H, W), all finite. A grey file keeps its type and counts. Colour becomes the float32 mean of its
        channels, and alpha is dropped.
    """
    path = Path(path)
    with reading(path, "a picture"):
        pixels = read_pixels(path)
    if pixels.dtype.kind not in "buif":
        raise LabgiError(f"{path} holds {pixels.dtype} values. Save the intensity as real numbers.")
    picture = grey(pixels) if pixels.ndim == 3 else pixels
    if picture.dtype.kind == "f" and not np.isfinite(picture).all():
        bad = np.argwhere(~np.isfinite(picture))
        raise LabgiError(
            f"{path} has NaN or infinity in {len(bad)} pixels, first at row {bad[0, 0]}, column {bad[0, 1]}. "
            "Replace those values, or crop them away."
        )
    if unit:
        full_scale = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "ui" else 1
        return picture.astype(np.float32) / np.float32(full_scale)
    return picture.astype(np.uint8 if picture.dtype == bool else picture.dtype.newbyteorder("="), order="C")


def grey(pixels: NDArray[Any]) -> NDArray[Any]:
    """Drop a last axis of grey, grey and alpha, RGB or RGBA. Laser light has no use for luma weights."""
    first = pixels[..., 0]
    if pixels.shape[-1] < 3 or ((first == pixels[..., 1]) & (first == pixels[..., 2])).all():
        return first
    return np.asarray(pixels[..., :3].mean(axis=-1, dtype=np.float32))


def tiff_pixels(page: tifffile.TiffPage) -> NDArray[Any]:
    """A TIFF page as (row, column) or (row, column, channel), larger meaning brighter."""
    pixels = page.asarray()
    if page.axes.startswith("S"):
        pixels = np.moveaxis(pixels, 0, -1)
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu":
        return ~pixels if pixels.dtype == bool else np.asarray(2**page.bitspersample - 1 - pixels)
    # ImageJ's palette is only a way of viewing the counts.
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None and not page.is_imagej:
        return np.asarray(page.colormap.T[pixels.astype(np.intp)])
    return pixels


def read_pixels(path: Path) -> NDArray[Any]:
    """The file's own values, (H, W) or (H, W, channels), NaN included. Call it within `reading`."""
    kind = image_format(path)
    if kind is None:
        raise LabgiError(f"{path} is not a picture. Give a PNG, TIFF, BMP, JPEG, PGM or NPY file.")
    if kind == "npy":
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        mapped = mapped.squeeze() if mapped.ndim > 2 else mapped
        if mapped.ndim != 2 and not (mapped.ndim == 3 and mapped.shape[2] <= 4):
            raise LabgiError(f"{path} holds an array of {sized(mapped.shape)}. Save one picture to a file.")
        check_pixels(path, mapped.shape[:2])
        return np.array(mapped)
    if kind == "tiff":
        with tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            check_pixels(path, (page.imagelength, page.imagewidth * page.imagedepth))
            pages = max(
                tiff.series[0].size // page.size, sum(other.shape == page.shape for other in tiff.pages)
            )
            if pages > 1 or page.samplesperpixel > 4:
                raise LabgiError(f"{path} is a stack of pictures. Save one picture to a file.")
            return tiff_pixels(page)
    with Image.open(path) as picture:
        check_pixels(path, picture.size[::-1])
        if kind == "png" and picture.mode in ("RGB", "RGBA"):
            picture.verify()
            return imagecodecs.png_decode(path.read_bytes())  # Pillow cuts 16-bit colour to 8 bits
        upright = ImageOps.exif_transpose(picture)
        return np.asarray(upright.convert("RGBA") if upright.mode in ("P", "PA", "CMYK") else upright)


def check_image_output(
    path: Path, overwrite: bool = False, with_std: bool = False, as_figure: bool = False
) -> None:
    """Refuse what `write_image` would refuse, before the work is done."""
    check_output(path, overwrite, figures.SUFFIXES if as_figure else WRITE_SUFFIXES)
    if with_std and not as_figure and path.suffix.lower() not in STD_SUFFIXES:
        raise LabgiError(f"{path} has no room for each pixel's error. Use one of {', '.join(STD_SUFFIXES)}.")
    if path.suffix.lower() == ".npy":
        check_output(_sidecar(path), overwrite)


def write_image(
    path: str | Path,
    values: NDArray[Any],
    image: NDArray[Any],
    metadata: Mapping[str, Any],
    overwrite: bool = False,
    *,
    pixel_size_um: float | None = None,
    label: str | None = None,
    colours: str = "gray",
    std: NDArray[Any] | None = None,
    as_figure: bool = False,
) -> None:
    """Save a result with the settings that made it. The suffix picks the format.

    TIFF and NPY hold `values` as float32, PNG holds `image` (0..1) in 8 bits, and PDF and SVG are a figure of
    `values`, whose colour bar has `label` and `colours`, or else runs up to 1. NPY's settings go in
    NAME.npy.json. Of channels (C, H, W), pictures show three as colour, and any other number side by side.
    `std`, the error of each value, follows the image: in a TIFF as a second series, in a figure as a panel.
    `as_figure` makes a PNG a figure too.
    """
    path = Path(path)
    check_image_output(path, overwrite, std is not None, as_figure)
    pixel_size_um = pixel_size_um or metadata.get("pixel_size_um")  # a session's own
    size = {"pixel_size_um": pixel_size_um} if pixel_size_um else {}
    settings = to_json({"labgi": __version__, **metadata, **size})
    suffix = path.suffix.lower()
    with new_file(path, overwrite) as partial:
        if suffix == ".npy":
            np.save(partial, np.asarray(values, np.float32))
            with new_file(_sidecar(path), overwrite) as sidecar:
                sidecar.write_text(settings, encoding="utf-8")
        elif suffix == ".png" and not as_figure:
            text = PngImagePlugin.PngInfo()
            text.add_text("Description", settings)
            counts = np.rint(np.clip(np.nan_to_num(image), 0, 1) * 255).astype(np.uint8)
            counts = np.moveaxis(counts, 0, -1) if counts.shape[:-2] == (3,) else side_by_side(counts)
            Image.fromarray(counts).save(partial, pnginfo=text)
        elif suffix in figures.SUFFIXES:
            picture = (
                ghost_picture(values, "", pixel_size_um)
                if label is None
                else Picture(side_by_side(values), "", label, colours, pixel_size_um=pixel_size_um)
            )
            note = "Simulated data" if metadata.get("simulated") else ""
            errors = [] if std is None else [error_picture(values, std, pixel_size_um)]
            save_figure(panel_figure([picture, *errors], note), partial, settings)
        else:
            with tifffile.TiffWriter(partial) as tiff:
                for name, series in {"image": values, "std": std}.items():
                    if series is not None:
                        tiff.write(
                            np.asarray(series, np.float32),
                            photometric="minisblack",
                            description=settings,
                            metadata=None if std is None else {"name": name},
                            resolution=(1e4 / pixel_size_um,) * 2 if pixel_size_um else None,
                            resolutionunit="CENTIMETER" if pixel_size_um else None,
                        )


def _sidecar(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")
