"""What a file may declare, and the errors for one that cannot be read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

from labgi.data.errors import LabgiError

MAX_PIXELS = 80_000_000  # of one picture: above a lab camera's, and under Pillow's own limit
MAX_LOADED_BYTES = 4 * 2**30  # for formats that can only be read whole
MAX_TABLE_BYTES = 2**30  # of text, which takes several times its size to parse


def sized(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def listed(numbers: Any) -> str:
    """The first few of some line numbers."""
    return ", ".join(map(str, numbers[:5])) + (f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else "")


def check_pixels(name: object, shape: Sequence[int]) -> None:
    if not 0 < prod(shape) <= MAX_PIXELS:
        raise LabgiError(
            f"{name} declares a picture of {sized(shape)} pixels; labgi reads from 1 to {MAX_PIXELS:,}. "
            "If the file is not damaged, crop or bin it."
        )


def check_loadable(name: object, size: int, limit: int = MAX_LOADED_BYTES) -> None:
    if size > limit:
        raise LabgiError(
            f"{name} declares {size / 2**30:,.1f} GiB, and at most {limit // 2**30} GiB of this kind can be "
            "loaded. If the file is not damaged, save it as NPY or HDF5, which are read piece by piece."
        )


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file in any failure to read it. Parsers raise almost any exception on damaged input."""
    if not path.exists():
        raise LabgiError(f"{path} does not exist. Check the name.")
    try:
        yield
    except LabgiError:
        raise
    except (PermissionError, IsADirectoryError) as error:
        raise LabgiError(f"{path} cannot be opened: {error.strerror}.") from error
    except Exception as error:
        raise LabgiError(
            f"{path} cannot be read as {kind} ({str(error).rstrip('.') or type(error).__name__}). "
            "It is cut short, damaged or of another kind: copy or save it again."
        ) from error
