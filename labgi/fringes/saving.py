"""Clean fringes and their skeleton as files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from labgi.files.images import write_image


def skeleton_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}-skeleton.png")


def save_fringes(
    path: Path, clean: NDArray[Any], lines: NDArray[Any] | None, record: Mapping[str, object], overwrite: bool
) -> None:
    """The skeleton goes beside the fringes, and is replaced with them: an old one would not match."""
    write_image(path, clean, clean, record, overwrite, label="Fringes (0 to 1)")
    if lines is not None:
        write_image(skeleton_path(path), lines, lines, record, overwrite)
