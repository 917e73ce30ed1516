"""Known poses from a file, and a path to one."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError, translated
from labgi.files.choices import named
from labgi.files.formats import open_arrays
from labgi.files.limits import listed
from labgi.files.output import write_csv
from labgi.files.readings import all_series
from labgi.files.stored import Stored
from labgi_models.motion.kinds import Series, Trajectory

# Each part of a pose, its column in a saved path, and its value for an object that does not move.
PARTS = {
    "degrees": ("degrees", 0),
    "down": ("down_px", 0),
    "right": ("right_px", 0),
    "scale": ("scale", 1),
    "stretch": ("stretch", 0),
    "shear": ("shear", 0),
}
_CHOICE = re.compile(r"(\w+)=(.+?)(?:\*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?))?")


def read_column(path: Path, name: str) -> Series:
    """One column of a file, by its name."""
    return _values(named(all_series(open_arrays(path)), name, "column", str(path))[1])


def _values(column: Stored) -> Series:
    column.check()
    return column.read().astype(np.float64)


@translated()
def read_poses(path: Path, choices: Sequence[str], shots: slice = slice(None)) -> Trajectory:
    """From the columns that are chosen, as PART=COLUMN or PART=COLUMN*FACTOR.

    With no choice, the columns are named as in a saved path, or the file is one table without names.
    """
    arrays = open_arrays(path)
    series, found = all_series(arrays), {}
    for choice in choices:
        if not (match := _CHOICE.fullmatch(choice.strip())) or match[1].lower() not in PARTS:
            raise LabgiError(
                f"{choice!r} is not PART=COLUMN, such as degrees=encoder. The parts are {', '.join(PARTS)}."
            )
        found[match[1].lower()] = _values(named(series, match[2], "column", str(path))[1]) * float(
            match[3] or 1
        )
    if not choices:
        found = {part: _values(series[name]) for name in series if (part := _part_of(name, path))}
    if not found:
        return Trajectory.of(_unnamed(path, arrays)[shots])
    if len(counts := {len(each) for each in found.values()}) > 1:
        raise LabgiError(f"The poses' columns in {path} differ in length. Each needs a value for every shot.")
    count = counts.pop()
    table = np.stack([found.get(part, np.full(count, rest)) for part, (_, rest) in PARTS.items()], 1)[shots]
    return Trajectory(table[:, 0], table[:, 1:3], table[:, 3], table[:, 4:])


def _part_of(name: str, path: Path) -> str | None:
    """The part of a pose that a column's name gives, in any case and with any punctuation."""
    words: list[str] = re.findall(r"[^\W_]+", name.lower())
    if not words or words[0] not in PARTS or words[-1] == "error":
        return None
    if "_".join(words) not in (words[0], PARTS[words[0]][0]):
        raise LabgiError(
            f"The column {name!r} of {path} may not be in pixels or degrees. Name it with its factor, as in "
            f"--pose-column '{words[0]}={name}*1'."
        )
    return words[0]


def _unnamed(path: Path, arrays: Mapping[str, Stored]) -> Series:
    is_bare = path.suffix.lower() == ".npy" or all(re.fullmatch(r"column \d+", name) for name in arrays)
    if not is_bare:
        raise LabgiError(
            f"{path} has no column called {', '.join(PARTS)}. Say which of {listed(list(arrays))} is which, "
            "as in --pose-column degrees=NAME."
        )
    return np.column_stack([_values(each) for each in all_series(arrays).values()])


def write_path(
    path: Path,
    trajectory: Trajectory,
    shots: NDArray[np.int64],
    time_s: Series | None,
    overwrite: bool = False,
) -> None:
    """A CSV with a row for each shot: every part of its pose, beside one standard deviation."""
    values, errors = (
        np.column_stack([getattr(trajectory, name + suffix) for name in Trajectory.FIELDS]).T
        for suffix in ("", "_error")
    )
    columns = {"shot": shots} | ({} if time_s is None else {"time_s": time_s.round(9)})
    for (header, _), value, error in zip(PARTS.values(), values, errors, strict=True):
        columns |= {header: value.round(6) + 0.0, f"{header}_error": error.round(6)}
    write_csv(path, list(columns), zip(*(each.tolist() for each in columns.values()), strict=True), overwrite)
