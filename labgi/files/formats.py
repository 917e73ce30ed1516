"""Which reader opens which file."""

from contextlib import suppress
from enum import Enum, auto
from importlib import import_module
from pathlib import Path

import tifffile

from labgi.data.errors import LabgiError
from labgi.files.images import image_format
from labgi.files.limits import reading
from labgi.files.readings import MAX_COLUMNS
from labgi.files.stored import Stored

# Suffix: (what it is, module, function). Readers load on use: pandas alone takes half a second.
FORMATS = {
    ".npy": ("a NumPy file", "arrays", "npy_arrays"),
    ".npz": ("a NumPy file", "arrays", "npz_arrays"),
    ".mat": ("a MATLAB file", "matlab", "mat_arrays"),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), ("HDF5", "arrays", "hdf5_arrays")),
    **dict.fromkeys((".tif", ".tiff"), ("a TIFF stack", "frames", "tiff_frames")),
    ".xlsx": ("an Excel workbook", "instruments", "xlsx_columns"),
    ".tdms": ("TDMS", "instruments", "tdms_columns"),
    ".lvm": ("a LabVIEW measurement", "instruments", "lvm_columns"),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), ("a table", "tables", "text_columns")),
}
_FOLDER = ("a folder of pictures", "frames", "folder_frames")


def open_arrays(path: Path) -> dict[str, Stored]:
    """The arrays of real numbers in a file or folder, by name. An unknown suffix is tried as a text table."""
    kind, module, function = _FOLDER if path.is_dir() else FORMATS.get(path.suffix.lower(), FORMATS[".txt"])
    with reading(path, kind):
        if function == "text_columns" and image_format(path) in ("png", "jpeg"):
            raise LabgiError(f"{path} is one picture. Give the folder that holds the whole series.")
        found: dict[str, Stored] = getattr(import_module(f"labgi.files.{module}"), function)(path)
    arrays = {
        name: each for name, each in found.items() if each.dtype.kind in "buif" and each.sides and each.nbytes
    }
    if not arrays:
        held = "".join(
            f" {name} is {each.dtype} of shape {each.shape}." for name, each in list(found.items())[:5]
        )
        raise LabgiError(f"{path} holds no series of real numbers.{held} Check that it is the right file.")
    return arrays


class Role(Enum):
    BUCKETS = auto()  # perhaps with their patterns
    PATTERNS = auto()
    PICTURES = auto()  # patterns, or fringe images


def likely_role(path: Path) -> Role | None:
    """What a dropped file is, judged from its name and header alone. None if it is no measurement."""
    if path.is_dir():
        return Role.PICTURES
    suffix = path.suffix.lower()
    with suppress(Exception):  # whoever opens a damaged file reports it
        if suffix in (".tif", ".tiff"):
            with tifffile.TiffFile(path) as tiff:
                return Role.PATTERNS if tiff.pages.is_multipage else Role.PICTURES
        if suffix == ".npy":
            sides = next(iter(open_arrays(path).values())).sides
            if len(sides) == 1 or (len(sides) == 2 and min(sides) <= MAX_COLUMNS):
                return Role.BUCKETS
            return Role.PICTURES if len(sides) == 2 or sides[2:] in ((3,), (4,)) else Role.PATTERNS
    if suffix in (".tif", ".tiff", ".npy"):
        return Role.PICTURES
    return Role.BUCKETS if suffix in FORMATS else None
